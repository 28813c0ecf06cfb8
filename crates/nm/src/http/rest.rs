//! `/ws/v1/node`: the node, its applications and its containers, as in Hadoop's `NMWebServices`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;
use triply_hadoop::rest::{Failure, parse_id};

use super::extract::{Shared, Viewer};
use super::shapes;
use crate::node::Node;

/// Those of Hadoop's `ApplicationState`. A node's applications are never in the first two.
const APPLICATION_STATES: [&str; 6] = [
    "NEW",
    "INITING",
    "RUNNING",
    "FINISHING_CONTAINERS_WAIT",
    "APPLICATION_RESOURCES_CLEANINGUP",
    "FINISHED",
];

type Reply = Result<Json<Value>, Failure>;

pub fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/ws/v1/node", get(info))
        .route("/ws/v1/node/info", get(info))
        .route("/ws/v1/node/apps", get(applications))
        .route("/ws/v1/node/apps/{id}", get(application))
        .route("/ws/v1/node/containers", get(containers))
        .route("/ws/v1/node/containers/{id}", get(container))
        .route("/ws/v1/node/resources/{*name}", get(resource))
        .route("/ws/v1/node/auxiliaryservices", get(no_manifest).put(no_manifest))
}

async fn info(State(node): Shared) -> Json<Value> {
    Json(json!({ "nodeInfo": shapes::node(&node) }))
}

#[derive(Deserialize)]
struct Filter {
    state: Option<String>,
    user: Option<String>,
}

async fn applications(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Query(Filter { state, user }): Query<Filter>,
) -> Reply {
    let state = state.filter(|state| !state.is_empty());
    if let Some(unknown) = state.as_deref().filter(|state| !APPLICATION_STATES.contains(state)) {
        let problem = format!("{unknown:?} is not one of {}", APPLICATION_STATES.join(", "));
        return Err(Status::invalid_argument(problem).into());
    }
    if user.as_deref() == Some("") {
        return Err(
            Status::invalid_argument("You must specify a non-empty string for the user").into()
        );
    }
    let mut listed = shapes::applications(&node, &viewer).await;
    for (key, wanted) in [("state", state), ("user", user)] {
        listed.retain(|shape| wanted.as_ref().is_none_or(|wanted| shape[key] == *wanted));
    }
    Ok(Json(json!({ "apps": list("app", listed) })))
}

async fn application(State(node): Shared, Viewer(viewer): Viewer, Path(id): Path<String>) -> Reply {
    Ok(Json(json!({ "app": shapes::application(&node, &viewer, parse_id(&id)?).await? })))
}

async fn containers(State(node): Shared, Viewer(viewer): Viewer) -> Json<Value> {
    let mut listed = shapes::containers(&node, &viewer).await;
    for shape in &mut listed {
        shapes::add_log_files(&node, &viewer, shape).await;
    }
    Json(json!({ "containers": list("container", listed) }))
}

async fn container(State(node): Shared, Viewer(viewer): Viewer, Path(id): Path<String>) -> Reply {
    let mut shape = shapes::container(&node, &viewer, parse_id(&id)?).await?;
    shapes::add_log_files(&node, &viewer, &mut shape).await;
    Ok(Json(json!({ "container": shape })))
}

/// How much of a named resource the node offers. As in Hadoop, any other name gives zero.
async fn resource(State(node): Shared, Path(name): Path<String>) -> Json<Value> {
    let amount = node.offered.named.get(&name).unwrap_or(&0);
    Json(json!({ "nmResourceInfo": { "resourceValue": amount } }))
}

/// Hadoop's answer too, unless it loads its services from a manifest.
async fn no_manifest() -> Failure {
    Status::invalid_argument("Auxiliary services manifest is not enabled").into()
}

/// Hadoop leaves an empty list out.
fn list(name: &str, items: Vec<Value>) -> Value {
    if items.is_empty() { json!({}) } else { json!({ name: items }) }
}
