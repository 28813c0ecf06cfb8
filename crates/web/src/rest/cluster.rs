//! The cluster's identity and totals.

use axum::routing::get;
use serde_json::json;
use triply_hadoop::rest::Document;
use triply_hadoop::view::{ClusterView, Ratio};
use triply_proto::v1::{GetClusterRequest, GetQueuesRequest};

use super::shapes::{Reply, Shapes};
use crate::context::{Routes, VERSION};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/", get(info))
        .route("/info", get(info))
        .route("/userinfo", get(user_info))
        .route("/metrics", get(metrics))
}

/// Answers without a leader, since this is how tools look for one.
async fn info(visitor: Visitor) -> Reply {
    let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
    let info = json!({
        "id": cluster.cluster_timestamp,
        "startedOn": visitor.web.started_ms,
        "state": "STARTED",
        "haState": if visitor.web.service.is_active() { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": "Raft",
        "resourceManagerVersion": triply_hadoop::VERSION,
        "resourceManagerBuildVersion": format!("Triply {VERSION}"),
        "hadoopVersion": triply_hadoop::VERSION,
        "hadoopBuildVersion": format!("{} as served by Triply {VERSION}", triply_hadoop::VERSION),
    });
    Ok(Document::named("clusterInfo", info))
}

async fn user_info(visitor: Visitor) -> Document {
    let names = json!({ "rmLoginUser": visitor.web.account, "requestedUser": visitor.caller.name });
    Document::bare("clusterUserInfo", names)
}

async fn metrics(visitor: Visitor) -> Reply {
    let cluster = visitor.call(GetClusterRequest::default()).await?;
    let (apps, nodes) = (cluster.applications, cluster.nodes);
    let (view, shapes) = (ClusterView::new(&cluster), Shapes::new(&visitor));
    let queues = visitor.call(GetQueuesRequest { stale: true }).await?.queues;
    let root = queues.into_iter().next().unwrap_or_default();
    let used = visitor.web.service.measured_use().await;
    let (used_mb, used_millicores) = (used.map(|it| it.memory_mb), used.map(|it| it.millicores));
    let percent = |part: u64, whole: u64| Ratio::of(part, whole).times(100);
    // As in Hadoop, the plain amounts are of the nodes without a label.
    let available = &root.maximum - &root.allocated;
    let metrics = json!({
        "appsSubmitted": view.submitted_applications,
        "appsCompleted": apps.finished,
        "appsPending": root.accepted_applications,
        "appsRunning": root.unfinished_applications - root.accepted_applications,
        "appsFailed": apps.failed,
        "appsKilled": apps.killed,
        "totalMB": root.maximum.memory_mb,
        "availableMB": available.memory_mb,
        "allocatedMB": root.allocated.memory_mb,
        "reservedMB": root.reserved.memory_mb,
        "pendingMB": root.pending.memory_mb,
        "utilizedMB": used_mb,
        "utilizedMBPercent": used_mb.map(|mb| percent(mb, cluster.capacity.memory_mb)),
        "totalVirtualCores": root.maximum.vcores,
        "availableVirtualCores": available.vcores,
        "allocatedVirtualCores": root.allocated.vcores,
        "reservedVirtualCores": root.reserved.vcores,
        "pendingVirtualCores": root.pending.vcores,
        "utilizedVirtualCores": used_millicores.map(|millicores| millicores / 1000),
        "utilizedVirtualCoresPercent": used_millicores.map(|millicores| percent(millicores, cluster.capacity.vcores) / 1000),
        "containersAllocated": cluster.containers,
        "containersReserved": root.reserved_containers,
        "containersPending": cluster.pending_containers,
        "totalNodes": view.total_nodes,
        "activeNodes": nodes.running,
        "lostNodes": nodes.lost,
        "unhealthyNodes": nodes.unhealthy,
        "decommissioningNodes": nodes.decommissioning,
        "decommissionedNodes": nodes.decommissioned,
        // A node that restarts is simply running again.
        "rebootedNodes": 0,
        "shutdownNodes": nodes.shutdown,
        "crossPartitionMetricsAvailable": true,
        "totalClusterResourcesAcrossPartition": shapes.resources(&cluster.capacity),
        "totalUsedResourcesAcrossPartition": shapes.resources(&cluster.allocated),
        "totalReservedResourcesAcrossPartition": shapes.resources(&root.reserved),
        "totalAllocatedContainersAcrossPartition": cluster.containers,
    });
    Ok(Document::named("clusterMetrics", metrics))
}
