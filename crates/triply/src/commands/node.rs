//! `triply node`: adding nodes, looking at them, and taking them out of service.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::bail;
use futures::TryStreamExt;
use serde_json::{Value, json};
use triply_client::rpc::RpcClient;
use triply_config::duration;
use triply_proto::v1::{
    DrainTimeout, ForgetNodeRequest, ListNodesRequest, NodeMode, NodeReport, RefreshNodesRequest,
    Resources, UpdateNodeRequest,
};

use super::node_add;
use crate::Global;
use crate::figures::{self, age, count, facts};
use crate::output::{self, Table};
use crate::pages::{all_nodes, pages};

const DRAIN_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the folder for one more node, as `init` does; no other host changes
    Add(node_add::Args),
    /// Drop a node that is lost or shut down, and will not be back, from every list
    Forget {
        /// Its id (host:port), or just its host
        node: String,
    },
    /// List the nodes, whatever their state
    List,
    /// Show one node
    Status {
        /// Its id (host:port), or just its host
        node: String,
    },
    /// Give a node no new containers, and let those that run finish
    Drain {
        /// Its id (host:port), or just its host
        node: String,
        /// Stop its containers now; their applications may run them elsewhere
        #[arg(long)]
        evict: bool,
        /// Return only when it has no containers left
        #[arg(long)]
        wait: bool,
    },
    /// Undo a drain
    Resume {
        /// Its id (host:port), or just its host
        node: String,
    },
    /// Apply the leader's include and exclude files; every node that they admit returns to service
    Refresh {
        /// Stop the containers of barred nodes now, rather than let them finish
        #[arg(long)]
        evict: bool,
        /// Stop them after this long, such as 30m, unless the exclude file gives a host its own time
        #[arg(long, value_name = "TIME", conflicts_with = "evict", value_parser = duration::parse)]
        timeout: Option<Duration>,
    },
    /// List the labels in use, or set a node's label
    Labels {
        /// Its id (host:port), or just its host
        #[arg(requires = "change")]
        node: Option<String>,
        /// Its new label; a node has at most one
        #[arg(group = "change")]
        label: Option<String>,
        /// Remove the node's label
        #[arg(long, group = "change", requires = "node")]
        clear: bool,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        if let Self::Add(args) = self {
            return args.run(global);
        }
        let cluster = &global.connect()?;
        let in_mode =
            |mode: NodeMode| UpdateNodeRequest { mode: Some(mode.into()), ..Default::default() };
        let node = match self {
            Self::Add(_) => unreachable!("it needs no cluster, and was run above"),
            Self::Forget { node } => return forget(cluster, &node, global).await,
            Self::List => {
                let pages = pages(cluster, ListNodesRequest::default()).map_ok(|page| page.nodes);
                return global.print_list(pages, summary, HEADER, row).await;
            }
            Self::Labels { node: None, .. } => {
                return print_labels(&search(cluster, "").await?, global);
            }
            Self::Refresh { evict, timeout } => {
                let timeout = DrainTimeout { ms: timeout.map(|time| time.as_millis() as u64) };
                let request = RefreshNodesRequest { graceful: !evict, timeout: Some(timeout) };
                return refresh(cluster, request, global).await;
            }
            Self::Status { node } => find(cluster, &node).await?,
            Self::Drain { node, evict, wait } => {
                let mode = if evict { NodeMode::Evict } else { NodeMode::Drain };
                let node = update(cluster, &node, in_mode(mode)).await?;
                if wait { wait_until_empty(cluster, node).await? } else { node }
            }
            Self::Resume { node } => update(cluster, &node, in_mode(NodeMode::Serve)).await?,
            Self::Labels { node: Some(node), label, .. } => {
                let partition = Some(label.unwrap_or_default());
                update(cluster, &node, UpdateNodeRequest { partition, ..Default::default() })
                    .await?
            }
        };
        global.print(&summary(&node), |_| in_words(&node))
    }
}

async fn search(cluster: &RpcClient, part: &str) -> anyhow::Result<Vec<NodeReport>> {
    Ok(all_nodes(cluster, ListNodesRequest { search: part.into(), ..Default::default() }).await?)
}

async fn find(cluster: &RpcClient, name: &str) -> anyhow::Result<NodeReport> {
    let name = name.trim();
    let mut nodes = search(cluster, name).await?;
    nodes.retain(|NodeReport { addresses, .. }| {
        [&addresses.id.to_string(), &addresses.id.host]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    });
    match nodes.len() {
        0 => bail!("there is no node {name:?}; `triply node list` shows their ids"),
        1 => Ok(nodes.remove(0)),
        many => {
            bail!("{name} has {many} nodes; name one by its id, such as {}", nodes[0].addresses.id)
        }
    }
}

async fn update(
    cluster: &RpcClient,
    name: &str,
    change: UpdateNodeRequest,
) -> anyhow::Result<NodeReport> {
    let id = find(cluster, name).await?.addresses.id;
    cluster.call(UpdateNodeRequest { id, ..change }).await?;
    find(cluster, name).await
}

async fn forget(cluster: &RpcClient, name: &str, global: &Global) -> anyhow::Result<()> {
    let id = find(cluster, name).await?.addresses.id;
    cluster.call(ForgetNodeRequest { id: id.clone() }).await?;
    global.print(&json!({ "id": id }), |_| {
        format!("{id} is forgotten. It may join again until `triply cert revoke` shuts it out.")
    })
}

async fn refresh(
    cluster: &RpcClient,
    request: RefreshNodesRequest,
    global: &Global,
) -> anyhow::Result<()> {
    let answer = cluster.call(request).await?;
    for host in &answer.unresolved_hosts {
        output::note(format!("warning: {host} has no address, so only its name was compared"));
    }
    let summary = json!({
        "leader": answer.leader,
        "included": answer.included,
        "excluded": answer.excluded,
        "unresolved_hosts": answer.unresolved_hosts,
    });
    global.print(&summary, |_| {
        let (leader, included, excluded) = (&answer.leader, answer.included, answer.excluded);
        format!("The files of {leader} are in force: {included} included, {excluded} excluded.")
    })
}

async fn wait_until_empty(cluster: &RpcClient, mut node: NodeReport) -> anyhow::Result<NodeReport> {
    let (cluster, id) = (cluster.with_timeout(Duration::MAX), node.addresses.id.to_string());
    let mut told = 0;
    while node.containers > 0 {
        if std::mem::replace(&mut told, node.containers) != node.containers {
            output::note(format!("waiting for {} on {id}", count(node.containers, "container")));
        }
        tokio::time::sleep(DRAIN_POLL).await;
        node = find(&cluster, &id).await?;
    }
    Ok(node)
}

fn summary(node: &NodeReport) -> Value {
    json!({
        "id": node.addresses.id,
        "state": node.state().word(),
        "rack": node.rack,
        "label": Some(&node.partition).filter(|label| !label.is_empty()),
        "containers": node.containers,
        "capacity": figures::resources(&node.capacity),
        "allocated": figures::resources(&node.allocated),
        "used": node.used.as_ref().map(figures::usage),
        "health_report": node.health_report,
        "not_enforced": node.enforcement.as_ref().map(|enforcement| &enforcement.gaps),
        "last_heard_ms": node.last_heard_ms,
        "http": node.addresses.http,
        "version": node.version,
    })
}

const HEADER: [&str; 8] =
    ["ID", "STATE", "RACK", "LABEL", "CONTAINERS", "ALLOCATED", "CAPACITY", "HEARD"];

fn row(node: &NodeReport) -> [String; 8] {
    [
        node.addresses.id.to_string(),
        node.state().to_string(),
        node.rack.clone(),
        if node.partition.is_empty() { "-".into() } else { node.partition.clone() },
        node.containers.to_string(),
        node.allocated.to_string(),
        node.capacity.to_string(),
        last_heard(node).unwrap_or("-".into()),
    ]
}

fn in_words(node: &NodeReport) -> String {
    facts([
        ("Id", node.addresses.id.to_string()),
        ("State", node.state().to_string()),
        ("Health", node.health_report.clone()),
        ("Rack", node.rack.clone()),
        ("Label", node.partition.clone()),
        ("Capacity", node.capacity.to_string()),
        ("Allocated", format!("{} in {}", node.allocated, count(node.containers, "container"))),
        ("Used", node.used.as_ref().map(figures::usage_in_words).unwrap_or_default()),
        ("Not enforced", not_enforced(node)),
        ("Heard", last_heard(node).unwrap_or_default()),
        ("HTTP", node.addresses.http.clone()),
        ("Version", node.version.clone()),
    ])
}

fn not_enforced(node: &NodeReport) -> String {
    let Some(enforcement) = &node.enforcement else {
        return "unknown, as the node has not said".into();
    };
    let gaps = enforcement.gaps.iter().map(|(name, reason)| format!("{name}: {reason}"));
    gaps.collect::<Vec<_>>().join("\n")
}

fn last_heard(node: &NodeReport) -> Option<String> {
    node.last_heard_ms.map(|ms| format!("{} ago", age(ms)))
}

fn print_labels(nodes: &[NodeReport], global: &Global) -> anyhow::Result<()> {
    let mut by_label = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| !node.partition.is_empty()) {
        by_label.entry(&node.partition).or_default().push(node);
    }
    let (mut entries, mut table) = (Vec::new(), Table::new(["LABEL", "NODES", "CAPACITY"]));
    for (label, nodes) in by_label {
        let capacity: Resources = nodes.iter().map(|node| &node.capacity).sum();
        let ids: Vec<_> = nodes.iter().map(|node| &node.addresses.id).collect();
        entries.push(
            json!({ "label": label, "nodes": ids, "capacity": figures::resources(&capacity) }),
        );
        table.row([label.clone(), ids.len().to_string(), capacity.to_string()]);
    }
    global.print(&entries, |_| table)
}
