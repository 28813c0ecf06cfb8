//! `triply dev`: a cluster on this machine, until Ctrl-C.

use std::pin::pin;

use crate::dev::{LocalCluster, Options};
use crate::output::{self, Table};
use crate::{Global, signals, site};

pub async fn run(options: Options, global: &Global) -> anyhow::Result<()> {
    let mut stop = pin!(signals::interruption()?);
    let cluster = tokio::select! {
        cluster = LocalCluster::start(&options) => cluster?,
        () = &mut stop => return Ok(()),
    };
    match global.print(&cluster, directions) {
        // As after `triply dev | head -1`: the cluster is still wanted.
        Err(error) if error.is::<output::ClosedPipe>() => {}
        printed => printed?,
    }
    output::note("\nReady. Kill any daemon you like; Ctrl-C stops them all.");
    stop.await;
    output::note("Stopping.");
    Ok(())
}

fn directions(cluster: &LocalCluster) -> String {
    let mut table = Table::new(["ID", "PID", "HTTP", "LOG"]);
    for daemon in cluster.daemons() {
        let log = daemon.log.to_string_lossy();
        table.row([&daemon.id, &daemon.pid.to_string(), &daemon.http, &*log]);
    }
    let replica = triply_rm::Config::load(&cluster.replicas[0].config);
    let scheme = replica.map(|config| config.https.scheme()).unwrap_or_default();
    format!(
        "{table}\n\nConsole: {scheme}://{}/\n\nexport TRIPLY_CONFIG={}\nexport HADOOP_CONF_DIR={}",
        cluster.replicas[0].http,
        site::quoted(&cluster.client_config()),
        site::quoted(&cluster.hadoop_conf()),
    )
}
