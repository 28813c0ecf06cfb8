//! The cluster's identity, totals and nodes.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::get;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::rest::{Failure, parse_id};
use triply_hadoop::view::ClusterView;
use triply_model::CallError;
use triply_proto::v1::{GetClusterRequest, GetQueuesRequest, ListNodesRequest, NodeState};

use super::lists::long_list;
use super::params::states;
use super::shapes;
use crate::context::{Reply, Routes, VERSION};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/", get(info))
        .route("/info", get(info))
        .route("/metrics", get(metrics))
        .route("/nodes", get(nodes))
        .route("/nodes/{id}", get(node))
}

/// Answers without a leader, since this is how tools look for one.
async fn info(visitor: Visitor) -> Reply {
    let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
    Ok(Json(json!({ "clusterInfo": {
        "id": cluster.cluster_timestamp,
        "startedOn": visitor.web.started_ms,
        "state": "STARTED",
        "haState": if visitor.web.service.is_active() { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": "Raft",
        "resourceManagerVersion": triply_hadoop::VERSION,
        "resourceManagerBuildVersion": format!("Triply {VERSION}"),
        "hadoopVersion": triply_hadoop::VERSION,
    }})))
}

async fn metrics(visitor: Visitor) -> Reply {
    let cluster = visitor.call(GetClusterRequest::default()).await?;
    let (apps, nodes) = (cluster.applications, cluster.nodes);
    let view = ClusterView::new(&cluster);
    let queues = visitor.call(GetQueuesRequest { stale: true }).await?.queues;
    let reserved = queues.into_iter().next().unwrap_or_default().reserved;
    Ok(Json(json!({ "clusterMetrics": {
        "appsSubmitted": view.submitted_applications,
        "appsCompleted": apps.finished,
        "appsPending": apps.accepted,
        "appsRunning": apps.running,
        "appsFailed": apps.failed,
        "appsKilled": apps.killed,
        "totalMB": cluster.capacity.memory_mb,
        "availableMB": view.available.memory_mb,
        "allocatedMB": cluster.allocated.memory_mb,
        "reservedMB": reserved.memory_mb,
        "pendingMB": cluster.pending.memory_mb,
        "totalVirtualCores": cluster.capacity.vcores,
        "availableVirtualCores": view.available.vcores,
        "allocatedVirtualCores": cluster.allocated.vcores,
        "reservedVirtualCores": reserved.vcores,
        "pendingVirtualCores": cluster.pending.vcores,
        "containersAllocated": cluster.containers,
        // Triply reserves room on a node, but makes no container until the ask fits.
        "containersReserved": 0,
        "containersPending": cluster.pending_containers,
        "totalNodes": view.total_nodes,
        "activeNodes": nodes.running,
        "lostNodes": nodes.lost,
        "unhealthyNodes": nodes.unhealthy,
        "decommissioningNodes": nodes.decommissioning,
        "decommissionedNodes": nodes.decommissioned,
        "rebootedNodes": 0,
        "shutdownNodes": nodes.shutdown,
    }})))
}

#[derive(Deserialize)]
struct NodeFilter {
    #[serde(default)]
    states: String,
}

async fn nodes(visitor: Visitor, Query(filter): Query<NodeFilter>) -> Result<Response, Failure> {
    let states = states(&filter.states, NodeState::from_word)?;
    let pages = visitor.pages(ListNodesRequest { states, ..ListNodesRequest::default() });
    let pages = pages.map_ok(|page| page.nodes.iter().map(shapes::node).collect());
    Ok(long_list("nodes", "node", pages).await?)
}

async fn node(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let listed = visitor
        .call(ListNodesRequest { id: Some(parse_id(&id)?), ..ListNodesRequest::default() })
        .await?;
    let node = listed
        .nodes
        .first()
        .ok_or_else(|| CallError::not_found(format!("node {id} is not known")))?;
    Ok(Json(json!({ "node": shapes::node(node) })))
}
