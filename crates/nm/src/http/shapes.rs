//! The node, its applications and its containers, with Hadoop's fields. REST and the pages show them.

use std::sync::Arc;

use serde_json::{Value, json};
use tonic::Status;
use triply_hadoop::view::log_url;
use triply_proto::exit_status::INVALID;
use triply_proto::v1::{ApplicationId, Caller, ContainerId};

use crate::ledger::{Application, Container, Ledger, Stage};
use crate::node::Node;
use crate::viewers::may_view;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn node(node: &Node) -> Value {
    let capacity = node.capacity();
    let (state, ratio) = (node.state.borrow(), node.config.containers.virtual_memory_ratio);
    let named = capacity.named.keys().map(String::as_str);
    let types: Vec<_> = ["memory-mb (unit=Mi)", "vcores"].into_iter().chain(named).collect();
    json!({
        "id": node.id,
        "nodeHostName": node.id.host,
        "nodeHealthy": state.unhealthy.is_none(),
        "healthReport": state.unhealthy.as_deref().unwrap_or_default(),
        "lastNodeUpdateTime": state.health_checked_ms,
        "nmStartupTime": node.started_ms,
        "nodeManagerVersion": VERSION,
        "nodeManagerBuildVersion": format!("Triply {VERSION}"),
        "hadoopVersion": triply_hadoop::VERSION,
        "hadoopBuildVersion": format!("{} as served by Triply {VERSION}", triply_hadoop::VERSION),
        "resourceTypes": types.join(", "),
        "totalPmemAllocatedContainersMB": node.offered.memory_mb,
        "totalVmemAllocatedContainersMB": (node.offered.memory_mb as f64 * ratio.unwrap_or(1.0)) as u64,
        "totalVCoresAllocatedContainers": node.offered.vcores,
        "pmemCheckEnabled": true,
        "vmemCheckEnabled": ratio.is_some(),
    })
}

/// Here and below, `viewer` gets only what it may see.
pub async fn applications(node: &Arc<Node>, viewer: &Caller) -> Result<Vec<Value>, Status> {
    let viewer = node.with_groups(viewer).await?;
    Ok(node.read(|ledger| {
        let shown = ledger.applications().filter(|known| may_view(ledger, &viewer, known.id));
        shown.map(|known| describe_application(ledger, known)).collect()
    }))
}

pub async fn application(
    node: &Arc<Node>,
    viewer: &Caller,
    id: ApplicationId,
) -> Result<Value, Status> {
    node.check_viewer(viewer, id).await?;
    let found = node.read(|ledger| Some(describe_application(ledger, ledger.application(id)?)));
    found.ok_or_else(|| Status::not_found(format!("app with id {id} not found")))
}

/// Those that have not ended.
pub async fn containers(node: &Arc<Node>, viewer: &Caller) -> Result<Vec<Value>, Status> {
    let viewer = node.with_groups(viewer).await?;
    Ok(node.read(|ledger| {
        let shown = ledger.live().filter(|live| may_view(ledger, &viewer, live.id.application()));
        shown.map(|live| describe_container(node, ledger, live)).collect()
    }))
}

pub async fn container(
    node: &Arc<Node>,
    viewer: &Caller,
    id: ContainerId,
) -> Result<Value, Status> {
    node.check_viewer(viewer, id.application()).await?;
    let found = node.read(|ledger| Some(describe_container(node, ledger, ledger.container(id)?)));
    found.ok_or_else(|| Status::not_found(format!("container with id, {id}, not found")))
}

/// Adds the names of up to `most` of a container's logs to its shape, if `viewer` may read them.
pub async fn add_log_files(node: &Arc<Node>, viewer: &Caller, container: &mut Value, most: usize) {
    let Some(id) = container["id"].as_str().and_then(|id| id.parse().ok()) else { return };
    let files = node.container_logs(viewer, id, Vec::new()).await.unwrap_or_default().files;
    if !files.is_empty() {
        container["containerLogFiles"] =
            files.into_iter().take(most).map(|file| file.name).collect();
    }
}

fn describe_application(ledger: &Ledger, application: &Application) -> Value {
    let state = match application.stage() {
        Stage::Running => "RUNNING",
        Stage::Finishing => "FINISHING_CONTAINERS_WAIT",
        Stage::Retired => "FINISHED",
    };
    let mut shape = json!({ "id": application.id, "state": state, "user": application.user });
    let containers: Vec<_> =
        ledger.live().map(|live| live.id).filter(|id| id.application() == application.id).collect();
    if !containers.is_empty() {
        shape["containerids"] = json!(containers);
    }
    shape
}

fn describe_container(node: &Node, ledger: &Ledger, container: &Container) -> Value {
    let (id, exit) = (container.id, container.exit.as_ref());
    let user = ledger.application(id.application()).map_or("", |application| &application.user);
    json!({
        "id": id,
        "state": container.phase().word(),
        "exitCode": exit.map_or(INVALID, |exit| exit.status),
        "diagnostics": exit.map_or(&container.notes, |exit| &exit.diagnostics),
        "user": user,
        "totalMemoryNeededMB": container.size.memory_mb,
        "totalVCoresNeeded": container.size.vcores,
        "executionType": "GUARANTEED",
        "containerLogsLink": log_url(&node.address(node.config.listen.http_port), id, user),
        "nodeId": node.id,
    })
}
