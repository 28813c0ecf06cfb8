//! `/ws/v1/node`: the node, its applications and its containers, as in Hadoop's `NMWebServices`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::routing::{get, put};
use serde::Deserialize;
use serde_json::json;
use tonic::Status;
use triply_hadoop::rest::{Document, Failure, parse_id};
use triply_model::{CallError, ErrorKind};

use super::extract::{Shared, Viewer};
use super::shapes;
use crate::log_service::MAX_FILES_PER_ANSWER;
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

type Reply = Result<Document, Failure>;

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
        .route("/ws/v1/node/yarn/sysfs/{user}/{id}", put(no_sysfs))
}

async fn info(State(node): Shared) -> Document {
    Document::named("nodeInfo", shapes::node(&node))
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
        return Err(Failure::illegal_argument(CallError::invalid(problem)));
    }
    if user.as_deref() == Some("") {
        return Err(
            Status::invalid_argument("You must specify a non-empty string for the user").into()
        );
    }
    let mut listed = shapes::applications(&node, &viewer).await?;
    for (key, wanted) in [("state", state), ("user", user)] {
        listed.retain(|shape| wanted.as_ref().is_none_or(|wanted| shape[key] == *wanted));
    }
    Ok(Document::named("apps", json!({ "app": listed })))
}

async fn application(State(node): Shared, Viewer(viewer): Viewer, Path(id): Path<String>) -> Reply {
    Ok(Document::named("app", shapes::application(&node, &viewer, parse_id(&id)?).await?))
}

async fn containers(State(node): Shared, Viewer(viewer): Viewer) -> Reply {
    let mut listed = shapes::containers(&node, &viewer).await?;
    let most = MAX_FILES_PER_ANSWER / listed.len().max(1);
    for shape in &mut listed {
        shapes::add_log_files(&node, &viewer, shape, most).await;
    }
    Ok(Document::named("containers", json!({ "container": listed })))
}

async fn container(State(node): Shared, Viewer(viewer): Viewer, Path(id): Path<String>) -> Reply {
    let mut shape = shapes::container(&node, &viewer, parse_id(&id)?).await?;
    shapes::add_log_files(&node, &viewer, &mut shape, MAX_FILES_PER_ANSWER).await;
    Ok(Document::named("container", shape))
}

/// How much of a named resource the node offers. As in Hadoop, any other name gives zero.
async fn resource(State(node): Shared, Path(name): Path<String>) -> Document {
    let amount = node.capacity().named.remove(&name).unwrap_or(0);
    Document::named("nmResourceInfo", json!({ "resourceValue": amount }))
}

/// Hadoop's answer too, unless it loads its services from a manifest.
async fn no_manifest() -> Failure {
    Status::invalid_argument("Auxiliary services manifest is not enabled").into()
}

/// Hadoop's fails too, unless it runs containers in Docker.
async fn no_sysfs() -> Failure {
    CallError::new(ErrorKind::Unsupported, "Triply gives containers no sysfs folder").into()
}
