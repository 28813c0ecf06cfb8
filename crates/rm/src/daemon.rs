//! Starting a replica, and stopping it.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use tokio::net::TcpListener;
use triply_consensus::{Fatal, Options};
use triply_hadoop::trust::TrustedHosts;
use triply_leader::InitialConfig;
use triply_proto::v1::{QueueConfig, ReplicaAddresses};
use triply_queue_files::QueueFileError;
use triply_tls::{Role, Tls, TlsError};

use crate::service::Setup;
use crate::{Config, Service, grpc, hadoop, stock};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; free that port, or change `listen.{key}`")]
    Listen { address: SocketAddr, key: &'static str, cause: io::Error },
    #[error("cannot find this host's name: {0}; set `host`")]
    HostName(nix::Error),
    #[error("`initial_queues`: {0}")]
    Queues(#[from] QueueFileError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Raft(#[from] Fatal),
    #[error("the API stopped: {0}")]
    Api(#[from] tonic::transport::Error),
}

/// Runs a replica until `shutdown` resolves, or until it must halt. `web` serves its HTTP port.
pub async fn run<W: Future<Output = ()>>(
    config: Config,
    web: impl FnOnce(Service, TcpListener) -> W,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let tls = Tls::load_as(&config.tls, Role::Replica)?;
    let initial_queues = config.initial_queues.as_deref().map(read_queues).transpose()?;
    let initial = InitialConfig {
        settings: (&config.cluster).into(),
        queues: initial_queues,
        ..Default::default()
    };
    let host = match config.host {
        Some(host) => host,
        None => nix::unistd::gethostname().map_err(Error::HostName)?.to_string_lossy().into_owned(),
    };

    let ports = &config.listen;
    let bind = async |key, port| {
        let address = SocketAddr::new(ports.address, port);
        triply_listener::bind(address).await.map_err(|cause| Error::Listen { address, key, cause })
    };
    let api = bind("api_port", ports.api_port).await?;
    let ipc = bind("hadoop_port", ports.hadoop_port).await?;
    let tracker = match ports.stock_node_port {
        Some(port) => Some(bind("stock_node_port", port).await?),
        None => None,
    };
    let http = bind("http_port", ports.http_port).await?;
    let peer = bind("peer_port", ports.peer_port).await?;

    let raft = Options {
        name: config.name.clone(),
        data_dir: config.data_dir,
        listener: peer.into_std().expect("the listener is registered with this runtime"),
        peer_address: format!("{host}:{}", ports.peer_port),
        api_address: format!("{host}:{}", ports.api_port),
        tls: tls.clone(),
        tuning: config.raft,
    };
    let addresses = ReplicaAddresses {
        name: config.name,
        hadoop: format!("{host}:{}", ports.hadoop_port),
        http: format!("{host}:{}", ports.http_port),
    };
    let trusted = TrustedHosts::resolve(&config.trusted_hosts);
    let setup = Setup { addresses, tls: tls.clone(), trusted, groups: config.groups };
    tracing::info!(api = raft.api_address, http = setup.addresses.http, "starting {}", raft.name);
    let (service, background) = Service::open(setup, raft, initial).await?;
    let files =
        hadoop::Files { queues: config.initial_queues, excluded_nodes: config.excluded_nodes };
    let endpoint = hadoop::Endpoint { service: service.clone(), files };

    let stock_nodes = async {
        let Some(listener) = tracker else { return std::future::pending().await };
        let endpoint = stock::Endpoint::new(service.clone(), config.stock_log_archive);
        triply_hadoop::ipc::serve(listener, endpoint).await;
    };
    let stop = async {
        shutdown.await;
        // The endpoints stay open during the handover, and forward what arrives.
        service.replica().shutdown().await;
    };
    tokio::select! {
        () = stop => Ok(()),
        fatal = service.replica().halted() => Err(fatal.into()),
        ended = grpc::serve(service.clone(), tls.incoming(api)) => Ok(ended?),
        () = triply_hadoop::ipc::serve(ipc, endpoint) => Ok(()),
        () = stock_nodes => Ok(()),
        () = web(service.clone(), http) => Ok(()),
        () = background.supervise() => Ok(()),
    }
}

pub(crate) fn read_queues(path: &Path) -> Result<QueueConfig, QueueFileError> {
    let file = triply_queue_files::read(path)?;
    file.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(file.config)
}
