//! `triply config hadoop`: a configuration folder that points Hadoop's clients at the cluster.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use serde_json::json;
use triply_client::rpc::RpcClient;
use triply_hadoop::client_conf::{self, Replica, add_spark_shuffle_port};
use triply_hadoop::client_security::ClientSecurity;
use triply_proto::v1::{GetClusterRequest, GetSettingsRequest, ListNodesRequest, ReplicaAddresses};

use crate::{Global, pages, site};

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
        let mut described =
            try_join_all(addresses.iter().map(|address| describe(&cluster, address))).await?;
        described.sort_by(|a, b| a.name.cmp(&b.name));
        let kerberos: Vec<_> = described.iter().filter_map(|each| each.kerberos.clone()).collect();
        let rules = match kerberos.is_empty() {
            true => None,
            false => cluster.call(GetSettingsRequest {}).await?.settings.access_rules,
        };
        let security = ClientSecurity::of(&kerberos, rules.unwrap_or_default().auth_to_local);
        let replicas: Vec<_> = described
            .into_iter()
            .map(|ReplicaAddresses { name, hadoop, http, https_authorities, .. }| Replica {
                name,
                ipc: hadoop,
                http,
                https_authorities,
            })
            .collect();

        let spark_port = spark_shuffle_port(&cluster).await?;

        let dir = std::path::absolute(self.dir)?;
        client_conf::write(&dir, &replicas)
            .and_then(|()| spark_port.map_or(Ok(()), |port| add_spark_shuffle_port(&dir, port)))
            .and_then(|()| security.iter().try_for_each(|security| security.add_to(&dir)))
            .with_context(|| format!("cannot write {}", dir.display()))?;
        let names: Vec<_> = replicas.iter().map(|replica| &replica.name).collect();
        let written = json!({ "dir": dir, "replicas": names });
        global.print(&written, |_| format!("export HADOOP_CONF_DIR={}", site::quoted(&dir)))
    }
}

/// The port that the nodes have set, if they have. Spark can use only one.
async fn spark_shuffle_port(cluster: &RpcClient) -> anyhow::Result<Option<u16>> {
    let nodes = pages::all_nodes(cluster, ListNodesRequest::default()).await?;
    let ports: BTreeSet<_> = nodes.iter().filter_map(|node| node.spark_shuffle_port).collect();
    if ports.len() > 1 {
        eprintln!(
            "The nodes differ in `spark_shuffle.port` ({ports:?}), and Spark is given the lowest."
        );
    }
    Ok(ports.first().and_then(|port| u16::try_from(*port).ok()))
}

/// Only a replica itself knows its Hadoop and HTTP addresses.
async fn describe(cluster: &RpcClient, address: &str) -> anyhow::Result<ReplicaAddresses> {
    let replica =
        RpcClient::new(&[address.to_owned()], cluster.tls().clone())?.with_timeout(CALL_TIMEOUT);
    let answer = replica.call(GetClusterRequest { stale: true }).await.with_context(|| {
        format!("Hadoop's clients keep a fixed list of replicas, so start {address} or remove it from the cluster first")
    })?;
    Ok(answer.answered_by)
}
