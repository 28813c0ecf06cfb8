//! `triply config hadoop`: a configuration folder that points Hadoop's clients at the cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use serde_json::json;
use triply_client::rpc::RpcClient;
use triply_hadoop::client_conf::{self, Replica};
use triply_proto::v1::{GetClusterRequest, ReplicaAddresses};

use crate::{Global, site};

/// For each replica to say where its other ports are.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write. A core-site.xml that is already there is kept
    #[arg(default_value = site::HADOOP_CONF)]
    dir: PathBuf,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let cluster = global.connect()?;
        let addresses = cluster.call(GetClusterRequest { stale: false }).await?.replicas;
        let mut replicas =
            try_join_all(addresses.iter().map(|address| describe(&cluster, address))).await?;
        replicas.sort_by(|a, b| a.name.cmp(&b.name));

        let dir = std::path::absolute(self.dir)?;
        client_conf::write(&dir, &replicas)
            .with_context(|| format!("cannot write {}", dir.display()))?;
        let names: Vec<_> = replicas.iter().map(|replica| &replica.name).collect();
        let written = json!({ "dir": dir, "replicas": names });
        global.print(&written, |_| format!("export HADOOP_CONF_DIR={}", site::quoted(&dir)))
    }
}

/// Only a replica itself knows its Hadoop and HTTP addresses.
async fn describe(cluster: &RpcClient, address: &str) -> anyhow::Result<Replica> {
    let replica =
        RpcClient::new(&[address.to_owned()], cluster.tls().clone())?.with_timeout(CALL_TIMEOUT);
    let answer = replica.call(GetClusterRequest { stale: true }).await.with_context(|| {
        format!("Hadoop's clients keep a fixed list of replicas, so start {address} or remove it from the cluster first")
    })?;
    let ReplicaAddresses { name, hadoop, http } = answer.answered_by;
    Ok(Replica { name, ipc: hadoop, http })
}
