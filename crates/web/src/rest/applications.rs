//! Applications: listing them, reading one, and changing its state, queue or priority.

use std::pin::pin;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use triply_hadoop::rest::{Failure, parse_id};
use triply_model::CallError;
use triply_proto::v1::{
    ApplicationState, AttemptId, ContainerId, FinalStatus, GetApplicationRequest,
    KillApplicationRequest, ListApplicationsRequest, TimeRange, UpdateApplicationRequest,
};

use super::lists::long_list;
use super::params::{items, parse_body, states};
use super::shapes;
use crate::context::{Reply, Routes};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/apps", get(list))
        .route("/appstatistics", get(statistics))
        .route("/apps/{id}", get(one))
        .route("/apps/{id}/appattempts", get(attempts))
        .route("/apps/{id}/appattempts/{attempt}", get(attempt))
        .route("/apps/{id}/appattempts/{attempt}/containers", get(containers))
        .route("/apps/{id}/appattempts/{attempt}/containers/{container}", get(container))
        .route("/apps/{id}/state", get(state).put(kill))
        .route("/apps/{id}/queue", get(queue).put(move_to))
        .route("/apps/{id}/priority", get(priority).put(reprioritise))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    state: String,
    states: String,
    final_status: String,
    user: String,
    queue: String,
    name: Option<String>,
    limit: Option<u32>,
    application_types: String,
    application_tags: String,
    started_time_begin: Option<u64>,
    started_time_end: Option<u64>,
    finished_time_begin: Option<u64>,
    finished_time_end: Option<u64>,
}

impl TryFrom<Filter> for ListApplicationsRequest {
    type Error = CallError;

    fn try_from(filter: Filter) -> Result<Self, CallError> {
        let names = |list| items(list).map(str::to_owned).collect();
        let range = |begin: Option<u64>, end: Option<u64>| {
            begin.or(end).map(|_| TimeRange {
                begin_ms: begin.unwrap_or(0),
                end_ms: end.unwrap_or(u64::MAX),
            })
        };
        Ok(Self {
            states: states(
                &format!("{},{}", filter.states, filter.state),
                ApplicationState::from_word,
            )?,
            final_statuses: states(&filter.final_status, FinalStatus::from_word)?,
            users: names(&filter.user),
            queues: names(&filter.queue),
            kinds: names(&filter.application_types),
            tags: names(&filter.application_tags),
            name: filter.name,
            submitted: range(filter.started_time_begin, filter.started_time_end),
            finished: range(filter.finished_time_begin, filter.finished_time_end),
            ..Self::default()
        })
    }
}

async fn list(visitor: Visitor, Query(filter): Query<Filter>) -> Result<Response, Failure> {
    let limit = filter.limit;
    let request = ListApplicationsRequest { limit, ..filter.try_into()? };
    let address = visitor.web.service.addresses().http.clone();
    // The service applies `limit` to each page, so the sum is counted here.
    let (pages, wanted) = (visitor.pages(request).boxed(), limit.unwrap_or(u32::MAX) as usize);
    let limited = stream::try_unfold((pages, wanted), |(mut pages, wanted)| async move {
        let page = if wanted > 0 { pages.try_next().await? } else { None };
        let Some(mut reports) = page.map(|page| page.applications) else { return Ok(None) };
        reports.truncate(wanted);
        let still_wanted = wanted - reports.len();
        Ok::<_, CallError>(Some((reports, (pages, still_wanted))))
    });
    let shaped = limited.map_ok(move |reports| {
        reports.iter().map(|report| shapes::application(report, &address)).collect()
    });
    Ok(long_list("apps", "app", shaped).await?)
}

async fn statistics(visitor: Visitor, Query(filter): Query<Filter>) -> Reply {
    use ApplicationState::{Accepted, Failed, Finished, Killed, Running};
    let kind = items(&filter.application_types).next().unwrap_or("*").to_lowercase();
    let request = ListApplicationsRequest::try_from(filter)?;
    let mut counts = Vec::new();
    for state in [Accepted, Running, Finished, Failed, Killed] {
        if request.states.is_empty() || request.states.contains(&state.into()) {
            let counting = ListApplicationsRequest {
                states: vec![state.into()],
                limit: Some(0),
                ..request.clone()
            };
            counts.push(json!({ "state": state.word(), "type": kind, "count": visitor.call(counting).await?.total }));
        }
    }
    Ok(Json(json!({ "appStatInfo": { "statItem": counts } })))
}

async fn one(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let report = visitor.application(&id).await?.application;
    Ok(Json(json!({ "app": shapes::application(&report, &visitor.web.service.addresses().http) })))
}

async fn attempts(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let found = visitor.application(&id).await?;
    let attempts: Value =
        found.attempts.iter().map(|each| shapes::attempt(each, &found.application.user)).collect();
    Ok(Json(json!({ "appAttempts": { "appAttempt": attempts } })))
}

async fn attempt(visitor: Visitor, Path((id, attempt)): Path<(String, String)>) -> Reply {
    let (found, wanted): (_, AttemptId) = (visitor.application(&id).await?, parse_id(&attempt)?);
    let attempt = found.attempts.iter().find(|each| each.id == wanted);
    let attempt = attempt.ok_or_else(|| CallError::not_found(format!("{wanted} is not known")))?;
    Ok(Json(json!({ "appAttempt": shapes::attempt(attempt, &found.application.user) })))
}

async fn containers(
    visitor: Visitor,
    Path((id, attempt)): Path<(String, String)>,
) -> Result<Response, Failure> {
    let attempt: AttemptId = parse_id(&attempt)?;
    let pages = visitor.pages(with_containers(&id)?).map_ok(move |page| {
        let live = page.containers.iter().filter(|each| each.exit.is_none());
        live.filter(|each| each.id.attempt == attempt)
            .map(|each| shapes::container(each, &page.application.user))
            .collect()
    });
    Ok(long_list("containers", "container", pages).await?)
}

async fn container(
    visitor: Visitor,
    Path((id, _, container)): Path<(String, String, String)>,
) -> Reply {
    let wanted: ContainerId = parse_id(&container)?;
    let mut pages = pin!(visitor.pages(with_containers(&id)?));
    while let Some(page) = pages.try_next().await? {
        if let Some(found) = page.containers.iter().find(|each| each.id == wanted) {
            let shape = shapes::container(found, &page.application.user);
            return Ok(Json(json!({ "container": shape })));
        }
    }
    Err(CallError::not_found(format!("{wanted} is not known")).into())
}

fn with_containers(id: &str) -> Result<GetApplicationRequest, CallError> {
    Ok(GetApplicationRequest { id: parse_id(id)?, detailed: true, ..Default::default() })
}

async fn state(visitor: Visitor, Path(id): Path<String>) -> Reply {
    Ok(Json(json!({ "state": visitor.application(&id).await?.application.state().word() })))
}

async fn queue(visitor: Visitor, Path(id): Path<String>) -> Reply {
    Ok(Json(json!({ "queue": visitor.application(&id).await?.application.queue })))
}

async fn priority(visitor: Visitor, Path(id): Path<String>) -> Reply {
    Ok(Json(json!({ "priority": visitor.application(&id).await?.application.priority })))
}

async fn kill(visitor: Visitor, Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        state: String,
        #[serde(default)]
        diagnostics: String,
    }
    let wanted: Wanted = parse_body(&body)?;
    if ApplicationState::from_word(&wanted.state) != Some(ApplicationState::Killed) {
        return Err(CallError::invalid("the only state that can be set is KILLED").into());
    }
    visitor.call(KillApplicationRequest { id: parse_id(&id)?, reason: wanted.diagnostics }).await?;
    state(visitor, Path(id)).await
}

async fn move_to(visitor: Visitor, Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        queue: String,
    }
    let wanted: Wanted = parse_body(&body)?;
    visitor
        .call(UpdateApplicationRequest {
            id: parse_id(&id)?,
            queue: Some(wanted.queue),
            priority: None,
        })
        .await?;
    queue(visitor, Path(id)).await
}

async fn reprioritise(visitor: Visitor, Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Wanted {
        priority: i32,
    }
    let wanted: Wanted = parse_body(&body)?;
    visitor
        .call(UpdateApplicationRequest {
            id: parse_id(&id)?,
            queue: None,
            priority: Some(wanted.priority),
        })
        .await?;
    priority(visitor, Path(id)).await
}
