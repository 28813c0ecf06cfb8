//! `/ws/v1/node`: the node, its applications and its containers.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;
use triply_hadoop::rest::{Failure, parse_id};
use triply_hadoop::view::log_url;
use triply_proto::exit_status::INVALID;
use triply_proto::v1::ContainerId;

use super::extract::{Shared, Viewer};
use crate::ledger::{Application, Container, Ledger, Stage};
use crate::node::Node;
use crate::viewers::may_view;

pub fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/ws/v1/node", get(info))
        .route("/ws/v1/node/info", get(info))
        .route("/ws/v1/node/apps", get(applications))
        .route("/ws/v1/node/apps/{id}", get(application))
        .route("/ws/v1/node/containers", get(containers))
        .route("/ws/v1/node/containers/{id}", get(container))
}

async fn info(State(node): Shared) -> Json<Value> {
    let (state, ratio) = (node.state.borrow(), node.config.containers.virtual_memory_ratio);
    Json(json!({ "nodeInfo": {
        "id": node.id,
        "nodeHostName": node.id.host,
        "nodeHealthy": state.unhealthy.is_none(),
        "healthReport": state.unhealthy.as_deref().unwrap_or_default(),
        "lastNodeUpdateTime": state.health_checked_ms,
        "nmStartupTime": node.started_ms,
        "nodeManagerVersion": env!("CARGO_PKG_VERSION"),
        "totalPmemAllocatedContainersMB": node.offered.memory_mb,
        "totalVmemAllocatedContainersMB": (node.offered.memory_mb as f64 * ratio.unwrap_or(1.0)) as u64,
        "totalVCoresAllocatedContainers": node.offered.vcores,
        "pmemCheckEnabled": true,
        "vmemCheckEnabled": ratio.is_some(),
    }}))
}

#[derive(Deserialize)]
struct Filter {
    state: Option<String>,
    user: Option<String>,
}

async fn applications(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Query(filter): Query<Filter>,
) -> Json<Value> {
    let viewer = node.with_groups(&viewer).await;
    let passes = |known: &&Application| {
        filter.user.as_ref().is_none_or(|user| *user == known.user)
            && filter
                .state
                .as_ref()
                .is_none_or(|state| state.eq_ignore_ascii_case(stage_word(known)))
    };
    let listed: Vec<_> = node.read(|ledger| {
        ledger
            .applications()
            .filter(passes)
            .filter(|known| may_view(ledger, &viewer, known.id))
            .map(|known| describe_application(ledger, known))
            .collect()
    });
    Json(json!({ "apps": { "app": listed } }))
}

async fn application(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    let id = parse_id(&id)?;
    node.check_viewer(&viewer, id).await?;
    let found = node.read(|ledger| Some(describe_application(ledger, ledger.application(id)?)));
    Ok(Json(
        json!({ "app": found.ok_or_else(|| Status::not_found(format!("{id} is not on {}", node.id)))? }),
    ))
}

async fn containers(State(node): Shared, Viewer(viewer): Viewer) -> Json<Value> {
    let viewer = node.with_groups(&viewer).await;
    let listed: Vec<_> = node.read(|ledger| {
        let shown = ledger.live().filter(|live| may_view(ledger, &viewer, live.id.application()));
        shown.map(|live| describe_container(&node, ledger, live)).collect()
    });
    Json(json!({ "containers": { "container": listed } }))
}

async fn container(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    let id: ContainerId = parse_id(&id)?;
    node.check_viewer(&viewer, id.application()).await?;
    let found = node.read(|ledger| Some(describe_container(&node, ledger, ledger.container(id)?)));
    Ok(Json(
        json!({ "container": found.ok_or_else(|| Status::not_found(format!("{id} is not on {}", node.id)))? }),
    ))
}

fn stage_word(application: &Application) -> &'static str {
    match application.stage() {
        Stage::Running => "RUNNING",
        Stage::Finishing => "FINISHING_CONTAINERS_WAIT",
        Stage::Retired => "FINISHED",
    }
}

fn describe_application(ledger: &Ledger, application: &Application) -> Value {
    let containers: Vec<_> =
        ledger.live().map(|live| live.id).filter(|id| id.application() == application.id).collect();
    json!({ "id": application.id, "state": stage_word(application), "user": application.user, "containerids": containers })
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
