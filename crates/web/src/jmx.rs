//! The JMX beans that Hadoop's monitors read, as `/jmx` gives them.

use std::fmt::Write;

use axum::Json;
use axum::extract::Query;
use axum::routing::get;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use triply_hadoop::servlets::selects;
use triply_hadoop::view::{ClusterView, NodeView, QueueTree};
use triply_proto::v1::{
    GetClusterRequest, GetClusterResponse, GetQueuesRequest, ListNodesRequest, ListNodesResponse,
    NodeReport, NodeState, QueueReport,
};

use crate::context::{Reply, Routes};
use crate::guard::Visitor;

const DOMAIN: &str = "Hadoop:service=ResourceManager,name=";

pub(crate) fn routes() -> Routes {
    Routes::new().route("/jmx", get(beans))
}

#[derive(Deserialize)]
struct Selection {
    qry: Option<String>,
}

async fn beans(visitor: Visitor, Query(Selection { qry }): Query<Selection>) -> Reply {
    let wanted = |name: &str| qry.as_ref().is_none_or(|pattern| selects(pattern, name));
    let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
    let queues = visitor.call(GetQueuesRequest { stale: true }).await?.queues;
    let mut beans = vec![cluster_bean(&cluster)];
    let tree = QueueTree::new(&queues);
    beans.extend(queues.iter().map(|queue| queue_bean(&tree, queue, &cluster)));
    beans.retain(|bean| bean["name"].as_str().is_some_and(wanted));

    // Monitors take this bean's presence to mean that the replica is the active one.
    let name = format!("{DOMAIN}RMNMInfo");
    if wanted(&name) && visitor.web.service.is_active() {
        let states = [NodeState::Running, NodeState::Unhealthy, NodeState::Decommissioning]
            .map(Into::into)
            .into();
        let pages = visitor.pages(ListNodesRequest { states, stale: true, ..Default::default() });
        let write = |page: ListNodesResponse| -> Vec<_> {
            page.nodes.iter().map(|node| live_node(node).to_string()).collect()
        };
        // Hadoop gives the list as one string, which therefore cannot be streamed.
        let live = format!("[{}]", pages.map_ok(write).try_concat().await?.join(","));
        beans.push(json!({ "name": name, "modelerType": "RMNMInfo", "LiveNodeManagers": live }));
    }
    Ok(Json(json!({ "beans": beans })))
}

fn cluster_bean(cluster: &GetClusterResponse) -> Value {
    json!({
        "name": format!("{DOMAIN}ClusterMetrics"),
        "modelerType": "ClusterMetrics",
        "tag.Context": "yarn",
        "NumActiveNMs": cluster.nodes.running,
        "NumDecommissioningNMs": cluster.nodes.decommissioning,
        "NumDecommissionedNMs": cluster.nodes.decommissioned,
        "NumLostNMs": cluster.nodes.lost,
        "NumUnhealthyNMs": cluster.nodes.unhealthy,
        "NumRebootedNMs": 0,
        "NumShutdownNMs": cluster.nodes.shutdown,
        "CapabilityMB": cluster.capacity.memory_mb,
        "CapabilityVirtualCores": cluster.capacity.vcores,
    })
}

fn queue_bean(tree: &QueueTree, queue: &QueueReport, cluster: &GetClusterResponse) -> Value {
    let mut kind = "QueueMetrics".to_owned();
    for (depth, part) in queue.path.split('.').enumerate() {
        _ = write!(kind, ",q{depth}={part}");
    }
    let available = tree.view(queue).available;
    let mut bean = json!({
        "name": format!("{DOMAIN}{kind}"),
        "modelerType": kind,
        "tag.Queue": queue.path,
        "tag.Context": "yarn",
        "AppsRunning": queue.running_applications,
        "AppsPending": queue.waiting_applications,
        "AllocatedMB": queue.allocated.memory_mb,
        "AllocatedVCores": queue.allocated.vcores,
        "AllocatedContainers": queue.containers,
        "AvailableMB": available.memory_mb,
        "AvailableVCores": available.vcores,
        "PendingMB": queue.pending.memory_mb,
        "PendingVCores": queue.pending.vcores,
        "ReservedMB": queue.reserved.memory_mb,
        "ReservedVCores": queue.reserved.vcores,
        "ActiveUsers": queue.users.len(),
    });
    // These are counted for the cluster as a whole.
    if queue.path == "root" {
        let apps = cluster.applications;
        bean["AppsSubmitted"] = ClusterView::new(cluster).submitted_applications.into();
        bean["AppsCompleted"] = apps.finished.into();
        bean["AppsFailed"] = apps.failed.into();
        bean["AppsKilled"] = apps.killed.into();
        bean["PendingContainers"] = cluster.pending_containers.into();
    }
    bean
}

fn live_node(node: &NodeReport) -> Value {
    let view = NodeView::new(node);
    json!({
        "HostName": node.addresses.id.host,
        "Rack": node.rack,
        "State": node.state().word(),
        "NodeId": node.addresses.id,
        "NodeHTTPAddress": node.addresses.http,
        "LastHealthUpdate": view.last_health_update_ms,
        "HealthReport": node.health_report,
        "NodeManagerVersion": node.version,
        "NumContainers": node.containers,
        "UsedMemoryMB": node.allocated.memory_mb,
        "AvailableMemoryMB": view.available.memory_mb,
    })
}
