//! Putting the node together, and taking it down.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use triply_hadoop::shuffle;
use triply_tls::{Role, Tls};

use crate::config::OnStop;
use crate::disks::Disks;
use crate::heartbeat::Heartbeat;
use crate::ledger::Ledger;
use crate::localize::Cache;
use crate::metrics::Metrics;
use crate::node::{Node, State};
use crate::recovery::DYING_TIME;
use crate::{
    Config, aggregation, grpc, hadoop, health, http, machine, monitor, now_ms, recovery, upkeep,
};

/// Each container takes a descriptor, and the usual soft limit is 1024.
const OPEN_FILES: u64 = 65_536;

/// Runs a node until `shutdown` resolves. The program must have called [`crate::run_helper`].
pub async fn run(mut config: Config, shutdown: impl Future<Output = ()>) -> Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES).min(hard), hard)?;
    let tls = Tls::load_as(&config.tls, Role::Node)?;
    let api = listen(&config, "api_port", config.listen.api_port).await?;
    let ipc = listen(&config, "hadoop_port", config.listen.hadoop_port).await?;
    let web = listen(&config, "http_port", config.listen.http_port).await?;

    let _lock = recovery::lock(&mut config)?;
    let (record, ledger) = recovery::open_ledger(&config, machine::node_id(&config)?).await?;
    let node = Arc::new(spawn_blocking(|| assemble(config, tls, ledger)).await??);
    let _halt = node.halt.clone().drop_guard();
    let mut heartbeat = Heartbeat::new(node.clone()).context("`replicas`")?;
    machine::warn_of_closed_folders(&node.config);
    recovery::resume(&node).await;
    health::publish(&node, None);
    node.spawn(health::run(node.clone()));
    node.spawn(monitor::run(node.clone()));
    node.spawn(upkeep::run(node.clone()));
    node.spawn(aggregation::sweep_regularly(node.clone()));
    tracing::info!("node {} offers {}", node.id, node.offered);

    let life = async {
        tokio::select! {
            () = heartbeat.run() => {}
            () = shutdown => {}
        }
        if node.config.on_stop == OnStop::EndContainers {
            heartbeat.leave().await;
        }
        node.saved().await;
    };
    tokio::select! {
        failure = node.keep_record(record) => failure,
        failure = grpc::serve(node.clone(), api) => failure,
        failure = http::serve(node.clone(), web) => failure,
        () = triply_hadoop::ipc::serve(ipc, hadoop::Door(node.clone())) => Ok(()),
        () = life => Ok(()),
    }
}

async fn listen(config: &Config, key: &str, port: u16) -> Result<TcpListener> {
    let address = SocketAddr::new(config.listen.address, port);
    let began = Instant::now();
    loop {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse && began.elapsed() < DYING_TIME => {
                tokio::time::sleep(DYING_TIME / 100).await;
            }
            bound => {
                return bound
                    .with_context(|| format!("cannot listen on {address} (`listen.{key}`)"));
            }
        }
    }
}

fn assemble(config: Config, tls: Tls, ledger: Ledger) -> Result<Node> {
    let local_disks = Disks::new("local", config.local_dirs(), &config);
    Ok(Node {
        id: ledger.membership().node.clone(),
        tls,
        offered: machine::offered(&config)?,
        started_ms: now_ms(),
        cache: Cache::load(&local_disks),
        local_disks,
        log_disks: Disks::new("log", config.log_dirs(), &config),
        cgroups: machine::cgroups(&config),
        inherited: machine::inherited(&config),
        binary: machine::runnable_binary(&config)?.display().to_string(),
        services: [(shuffle::SERVICE.into(), shuffle::metadata(config.listen.http_port))].into(),
        metrics: Metrics::default(),
        state: watch::Sender::new(State { ledger, unhealthy: None, health_checked_ms: 0 }),
        tasks: Default::default(),
        saved: watch::Sender::new(0),
        halt: CancellationToken::new(),
        config,
    })
}
