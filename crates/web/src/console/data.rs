//! What each view of the console shows. These routes serve the console alone, and change with it.

use std::collections::VecDeque;
use std::pin::pin;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use triply_hadoop::rest::{Failure, parse_id};
use triply_model::CallError;
use triply_proto::v1::{
    ApplicationReport, ApplicationState, ContainerId, GetApplicationRequest, GetClusterRequest,
    GetQueuesRequest, ListApplicationsRequest, ListNodesRequest, LogFile, NodeAddresses, NodeId,
    NodeState, QueueReport,
};
use triply_rm::MemberStatus;

use crate::context::{Reply, Routes, VERSION};
use crate::guard::Visitor;
use crate::outbound::Permit;
use crate::rest::params::states;
use crate::rest::shapes;

const PAGE: u32 = 50;
const LOG_TAIL_BYTES: u64 = 64 << 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/replicas", get(replicas))
        .route("/totals", get(totals))
        .route("/queues", get(queues))
        .route("/nodes", get(nodes))
        .route("/applications", get(applications))
        .route("/applications/{id}", get(application))
        .route("/logs/{node}/{container}", get(log_files))
        .route("/logs/{node}/{container}/{file}", get(log_tail))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    search: String,
    state: String,
    page: u32,
}

impl Visitor {
    /// Without a leader the console shows what this replica has. Each such answer says `stale`.
    fn stale(&self) -> bool {
        !self.web.service.has_leader()
    }

    fn row(&self, report: &ApplicationReport) -> Value {
        let mut row = shapes::application(report, &self.web.service.addresses().http);
        row["waiting"] = json!(report.waiting);
        row["pendingContainers"] = report.pending_containers.into();
        row
    }

    /// The node that holds a container's logs, if this visitor may read them.
    async fn log_source(
        &self,
        node: &str,
        container: &str,
    ) -> Result<(NodeAddresses, ContainerId, Permit), CallError> {
        let (node, container): (NodeId, ContainerId) = (parse_id(node)?, parse_id(container)?);
        let found = self
            .call(GetApplicationRequest {
                id: container.application(),
                detailed: true,
                stale: self.stale(),
                page_size: 1,
                ..Default::default()
            })
            .await?;
        // Only one who may view an application is told of its attempts, and of its nodes.
        if found.attempts.is_empty() {
            let (name, owner) = (&self.caller.name, &found.application.user);
            return Err(CallError::denied(format!("{name} may not read the logs of {owner}")));
        }
        let holder = found.nodes.iter().find(|each| each.id == node);
        let holder = holder
            .ok_or_else(|| CallError::not_found(format!("{container} did not run on {node}")))?;
        let permit = self.web.outbound.permits.acquire(&found.application)?;
        Ok((holder.clone(), container, permit))
    }
}

async fn replicas(visitor: Visitor) -> Reply {
    let members = visitor.web.service.members().await;
    let member = |member: &MemberStatus| {
        let report = member.report.as_ref();
        json!({
            "name": member.name,
            "role": member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase(),
            "address": member.api_address,
            "lag": member.lag,
            "term": report.map(|report| report.term),
            "version": report.map(|report| &report.version),
            "problem": member.problem,
        })
    };
    Ok(Json(json!({
        "members": members.members.iter().map(member).collect::<Value>(),
        "spareVoters": members.spare_voters(),
        "leaders": visitor.web.leaders.latest(),
    })))
}

async fn totals(visitor: Visitor) -> Reply {
    let stale = visitor.stale();
    let cluster = visitor.call(GetClusterRequest { stale }).await?;
    Ok(Json(json!({
        "replica": cluster.answered_by.name,
        "version": VERSION,
        "stale": stale,
        "capacity": shapes::resources(&cluster.capacity),
        "allocated": shapes::resources(&cluster.allocated),
        "containers": cluster.containers,
        "pendingContainers": cluster.pending_containers,
        "running": cluster.applications.running,
        "waiting": cluster.applications.accepted,
        "nodes": cluster.nodes.running,
        "troubledNodes": cluster.nodes.lost + cluster.nodes.unhealthy,
    })))
}

async fn queues(visitor: Visitor) -> Reply {
    let stale = visitor.stale();
    let mut answer = visitor.call(GetQueuesRequest { stale }).await?;
    answer.queues.sort_by(|a, b| a.path.split('.').cmp(b.path.split('.')));
    let queue = |queue: &QueueReport| {
        json!({
            "path": queue.path,
            "state": queue.state().as_str_name().trim_start_matches("QUEUE_STATE_"),
            "guaranteed": queue.guaranteed_ppm as f64 / 1e6,
            "maximum": queue.maximum_ppm as f64 / 1e6,
            "used": queue.allocated_ppm as f64 / 1e6,
            "allocatedMB": queue.allocated.memory_mb,
            "pendingMB": queue.pending.memory_mb,
            "running": queue.running_applications,
            "waiting": queue.waiting_applications,
        })
    };
    Ok(Json(json!({
        "stale": stale,
        "policy": answer.config.policy().as_str_name().trim_start_matches("SCHEDULING_POLICY_").to_lowercase(),
        "queues": answer.queues.iter().map(queue).collect::<Value>(),
    })))
}

async fn nodes(visitor: Visitor, Query(choice): Query<Choice>) -> Reply {
    let stale = visitor.stale();
    let request = ListNodesRequest {
        states: states(&choice.state, NodeState::from_word)?,
        search: choice.search,
        offset: choice.page.saturating_mul(PAGE),
        limit: Some(PAGE),
        stale,
        ..ListNodesRequest::default()
    };
    let listed = visitor.call(request).await?;
    let rows: Value = listed.nodes.iter().map(shapes::node).collect();
    Ok(Json(json!({ "rows": rows, "total": listed.total, "pageSize": PAGE, "stale": stale })))
}

async fn applications(visitor: Visitor, Query(choice): Query<Choice>) -> Reply {
    let stale = visitor.stale();
    let request = ListApplicationsRequest {
        states: states(&choice.state, ApplicationState::from_word)?,
        search: choice.search,
        offset: choice.page.saturating_mul(PAGE),
        limit: Some(PAGE),
        stale,
        ..ListApplicationsRequest::default()
    };
    let listed = visitor.call(request).await?;
    let rows: Value = listed.applications.iter().map(|report| visitor.row(report)).collect();
    Ok(Json(json!({ "rows": rows, "total": listed.total, "pageSize": PAGE, "stale": stale })))
}

async fn application(
    visitor: Visitor,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Reply {
    let (id, stale) = (parse_id(&id)?, visitor.stale());
    let request = GetApplicationRequest { id, detailed: true, stale, ..Default::default() };
    // Containers come oldest first and are shown newest first, so only the last ones are kept.
    let skipped = choice.page as usize * PAGE as usize;
    let (mut newest, mut total, mut first_page) = (VecDeque::new(), 0, None);
    let mut pages = pin!(visitor.pages(request));
    while let Some(mut page) = pages.try_next().await? {
        total += page.containers.len();
        newest.extend(page.containers.drain(..));
        newest.drain(..newest.len().saturating_sub(skipped + PAGE as usize));
        first_page.get_or_insert(page);
    }
    let found = first_page.ok_or_else(|| CallError::internal("the answer had no page"))?;
    let (user, page) = (&found.application.user, newest.iter().rev().skip(skipped));
    Ok(Json(json!({
        "application": visitor.row(&found.application),
        "hasPage": found.application.attempt.endpoint.as_ref().is_some_and(|endpoint| !endpoint.tracking_url.is_empty()),
        "usedMB": found.used.memory_mb,
        "usedCores": found.used.millicores as f64 / 1000.0,
        "attempts": found.attempts.iter().map(|attempt| shapes::attempt(attempt, user)).collect::<Value>(),
        "rows": page.map(|container| shapes::container(container, user)).collect::<Value>(),
        "total": total,
        "stale": stale,
        "pageSize": PAGE,
    })))
}

async fn log_files(visitor: Visitor, Path((node, container)): Path<(String, String)>) -> Reply {
    let (node, container, _permit) = visitor.log_source(&node, &container).await?;
    let files = visitor.web.service.log_files(&node, container, Vec::new()).await?;
    let row = |file: LogFile| json!({ "fileName": file.name, "fileSize": file.size.to_string() });
    let rows: Value = files.into_iter().map(row).collect();
    Ok(Json(json!({ "containerLogsInfo": [{ "containerLogInfo": rows }] })))
}

async fn log_tail(
    visitor: Visitor,
    Path((node, container, file)): Path<(String, String, String)>,
) -> Result<impl IntoResponse, Failure> {
    let (node, container, _permit) = visitor.log_source(&node, &container).await?;
    let body = visitor.web.service.log_tail(&node, container, file, LOG_TAIL_BYTES).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body))
}
