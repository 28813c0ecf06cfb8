//! The changes that a signed-in user makes. Each is the call that the command line makes, under the
//! user's own name, so the same rights decide it and the same events record it.

use axum::Json;
use axum::extract::Path;
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::rest::parse_id;
use triply_model::CallError;
use triply_proto::v1::{
    ApplyQueuesRequest, GetQueuesRequest, KillApplicationRequest, NodeMode, QueueConfig,
    UpdateApplicationRequest, UpdateNodeRequest,
};

use super::session::Actor;
use crate::context::{Reply, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/console/act/applications/{id}/kill", post(kill))
        .route("/console/act/applications/{id}/update", post(update))
        .route("/console/act/nodes/{id}", post(set_node))
        .route("/console/act/queues/{path}", post(set_queue))
        .route("/console/act/leader", post(transfer))
}

fn done() -> Reply {
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
struct Kill {
    #[serde(default)]
    reason: String,
}

async fn kill(Actor(visitor): Actor, Path(id): Path<String>, Json(kill): Json<Kill>) -> Reply {
    visitor.call(KillApplicationRequest { id: parse_id(&id)?, reason: kill.reason }).await?;
    done()
}

#[derive(Deserialize)]
struct Update {
    queue: Option<String>,
    priority: Option<i32>,
}

async fn update(
    Actor(visitor): Actor,
    Path(id): Path<String>,
    Json(update): Json<Update>,
) -> Reply {
    let Update { queue, priority } = update;
    visitor.call(UpdateApplicationRequest { id: parse_id(&id)?, queue, priority }).await?;
    done()
}

#[derive(Deserialize)]
struct Switch {
    /// Whether the node or the queue is to take new work.
    open: bool,
}

async fn set_node(
    Actor(visitor): Actor,
    Path(id): Path<String>,
    Json(switch): Json<Switch>,
) -> Reply {
    let mode = if switch.open { NodeMode::Serve } else { NodeMode::Drain };
    let request =
        UpdateNodeRequest { id: parse_id(&id)?, mode: Some(mode.into()), ..Default::default() };
    visitor.call(request).await?;
    done()
}

async fn set_queue(
    Actor(visitor): Actor,
    Path(path): Path<String>,
    Json(switch): Json<Switch>,
) -> Reply {
    // First, so that nobody else is told what is wrong with the change.
    visitor.web.service.require_administrator(&visitor.caller).await?;
    let mut queues = visitor.call(GetQueuesRequest::default()).await?;
    set_stopped(&mut queues.config, &path, !switch.open)?;
    let expected_revision = Some(queues.revision);
    visitor
        .call(ApplyQueuesRequest { config: queues.config, expected_revision, dry_run: false })
        .await?;
    done()
}

fn set_stopped(config: &mut QueueConfig, path: &str, stopped: bool) -> Result<(), CallError> {
    let is_above = |other: &str| path.strip_prefix(other).is_some_and(|rest| rest.starts_with('.'));
    let stopped_above =
        config.queues.iter().find(|each| each.settings.stopped && is_above(&each.path));
    if let Some(above) = stopped_above.filter(|_| !stopped) {
        let above = &above.path;
        return Err(CallError::invalid(format!(
            "{path} is stopped because {above} is; start that first"
        )));
    }
    let undeclared = || {
        CallError::invalid(format!(
            "no queue {path} is declared; one that was created on demand stops with its parent"
        ))
    };
    let queue = config.queues.iter_mut().find(|each| each.path == path).ok_or_else(undeclared)?;
    queue.settings.stopped = stopped;
    Ok(())
}

#[derive(Deserialize)]
struct Transfer {
    to: String,
}

async fn transfer(Actor(visitor): Actor, Json(transfer): Json<Transfer>) -> Reply {
    visitor.web.service.transfer_leadership(&visitor.caller, Some(&transfer.to)).await?;
    done()
}
