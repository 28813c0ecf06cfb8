//! Reading and changing an application's state, queue, priority and lifetime, and signalling its containers.

use axum::extract::Path;
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::proto::yarn::SignalContainerCommand;
use triply_hadoop::rest::{Document, Failure, parse_id, read_body};
use triply_hadoop::view::expiry_ms;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{
    ApplicationState, AttemptState, KillApplicationRequest, SetDeadlineRequest, Signal,
    SignalContainerRequest, UpdateApplicationRequest,
};

use super::shapes::{LIFETIME, Reply, timeout};
use crate::context::Routes;
use crate::guard::Visitor;
use crate::payload::Payload;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/apps/{id}/state", get(state).put(kill))
        .route("/apps/{id}/queue", get(queue).put(move_to))
        .route("/apps/{id}/priority", get(priority).put(reprioritise))
        .route("/apps/{id}/timeouts", get(timeouts))
        .route("/apps/{id}/timeouts/{type}", get(lifetime))
        .route("/apps/{id}/timeout", put(change_lifetime))
        .route("/containers/{container}/signal/{command}", post(signal))
}

async fn state(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let report = visitor.application(&id).await?.application;
    // Only this route of Hadoop's tells that a master has unregistered, and has yet to exit.
    let is_finishing = report.attempt.state() == AttemptState::Finishing;
    let state = if is_finishing { "FINISHING" } else { report.state().word() };
    Ok(Document::bare("appstate", json!({ "state": state })))
}

async fn queue(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let queue = visitor.application(&id).await?.application.queue;
    Ok(Document::bare("appqueue", json!({ "queue": queue })))
}

async fn priority(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let priority = visitor.application(&id).await?.application.priority;
    Ok(Document::bare("applicationpriority", json!({ "priority": priority })))
}

async fn timeouts(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let report = visitor.application(&id).await?.application;
    Ok(Document::named("timeouts", json!({ "timeout": [timeout(&report)] })))
}

async fn lifetime(visitor: Visitor, Path((id, kind)): Path<(String, String)>) -> Reply {
    let report = visitor.application(&id).await?.application;
    require_lifetime(&kind)?;
    Ok(Document::named("timeout", timeout(&report)))
}

fn require_lifetime(kind: &str) -> Result<(), CallError> {
    let is_known = kind.trim().eq_ignore_ascii_case(LIFETIME);
    is_known.then_some(()).ok_or_else(|| CallError::invalid("the only type of timeout is LIFETIME"))
}

async fn kill(visitor: Visitor, Path(id): Path<String>, Payload(body): Payload) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        state: String,
        #[serde(default)]
        diagnostics: String,
    }
    let wanted: Wanted = read_body("appstate", body).await?;
    let target = ApplicationState::from_word(&wanted.state);
    if target == Some(ApplicationState::Killed) {
        visitor
            .call(KillApplicationRequest { id: parse_id(&id)?, reason: wanted.diagnostics })
            .await?;
    } else if target != Some(visitor.application(&id).await?.application.state()) {
        return Err(CallError::invalid("the only state that can be set is KILLED").into());
    }
    state(visitor, Path(id)).await
}

async fn move_to(visitor: Visitor, Path(id): Path<String>, Payload(body): Payload) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        queue: String,
    }
    let wanted = Some(read_body::<Wanted>("appqueue", body).await?.queue);
    visitor
        .call(UpdateApplicationRequest { id: parse_id(&id)?, queue: wanted, priority: None })
        .await?;
    queue(visitor, Path(id)).await
}

async fn reprioritise(visitor: Visitor, Path(id): Path<String>, Payload(body): Payload) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        priority: i32,
    }
    let wanted = Some(read_body::<Wanted>("applicationpriority", body).await?.priority);
    visitor
        .call(UpdateApplicationRequest { id: parse_id(&id)?, queue: None, priority: wanted })
        .await?;
    priority(visitor, Path(id)).await
}

async fn change_lifetime(
    visitor: Visitor,
    Path(id): Path<String>,
    Payload(body): Payload,
) -> Reply {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        r#type: String,
        expiry_time: String,
    }
    let wanted: Wanted = read_body("timeout", body).await?;
    require_lifetime(&wanted.r#type)?;
    let request =
        SetDeadlineRequest { id: parse_id(&id)?, deadline_ms: expiry_ms(&wanted.expiry_time)? };
    match visitor.call(request).await {
        // As in Hadoop, the owner of an application that has ended hears no error.
        Err(error) if error.kind != ErrorKind::ApplicationOver => Err(error.into()),
        _ => lifetime(visitor, Path((id, wanted.r#type))).await,
    }
}

async fn signal(
    visitor: Visitor,
    Path((id, command)): Path<(String, String)>,
) -> Result<&'static str, Failure> {
    let name = format!("SIGNAL_CONTAINER_COMMAND_{}", command.to_uppercase());
    let command = SignalContainerCommand::from_str_name(&name).ok_or_else(|| {
        CallError::invalid(
            "the commands are OUTPUT_THREAD_DUMP, GRACEFUL_SHUTDOWN and FORCEFUL_SHUTDOWN",
        )
    })?;
    visitor
        .call(SignalContainerRequest { id: parse_id(&id)?, signal: Signal::from(command).into() })
        .await?;
    Ok("signal success")
}
