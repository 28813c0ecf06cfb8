//! An application's attempts, and their containers.

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use triply_hadoop::records::int;
use triply_hadoop::rest::{Document, Failure, Format, ListWriter, parse_id};
use triply_hadoop::view::{AttemptView, ContainerView, master_log_url};
use triply_model::CallError;
use triply_proto::v1::{
    ApplicationId, ApplicationReport, AttemptId, AttemptReport, ContainerId, ContainerReport,
    GetApplicationRequest, GetApplicationResponse,
};

use super::lists::{framed, long_list, pieces, send};
use super::shapes::{Reply, elapsed_ms, entries, list};
use crate::context::{Routes, with};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/apps/{id}/appattempts", get(attempts))
        .route("/apps/{id}/appattempts/{attempt}", get(one_attempt))
        .route("/apps/{id}/appattempts/{attempt}/containers", get(containers))
        .route("/apps/{id}/appattempts/{attempt}/containers/{container}", get(one_container))
}

async fn attempts(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let request =
        GetApplicationRequest { id: parse_id(&id)?, with_wants: true, ..Default::default() };
    let found = viewable(visitor.call(request).await?)?;
    let blacklist = found.wants.map(|wants| wants.blacklist.join(", ")).unwrap_or_default();
    let all = list(&found.attempts, |each| {
        let is_present = each.id == found.application.attempt.id;
        let has_master = each.master_container.is_some();
        // The cluster itself bars a master from no node, and no container has ports mapped for it.
        let shunned = json!({
            "blacklistedNodes": if is_present { blacklist.as_str() } else { "" },
            "nodesBlacklistedBySystem": has_master.then_some(""),
            "exportPorts": if has_master { "null" } else { "" },
        });
        with(attempt(each, &found.application), shunned)
    });
    Ok(Document::named("appAttempts", json!({ "appAttempt": all })))
}

/// Hadoop gives one attempt other fields than those in its list. This has both.
async fn one_attempt(visitor: Visitor, Path((id, wanted)): Path<(String, String)>) -> Reply {
    let (found, wanted): (_, AttemptId) =
        (viewable(visitor.application(&id).await?)?, parse_id(&wanted)?);
    let report = found.attempts.iter().find(|each| each.id == wanted);
    let report = report.ok_or_else(|| CallError::not_found(format!("{wanted} is not known")))?;
    let view = AttemptView::new(report, &visitor.web.service.addresses().http);
    let master = json!({
        "host": view.endpoint.map_or("N/A", |endpoint| &endpoint.host),
        "rpcPort": view.endpoint.and_then(|endpoint| endpoint.rpc_port).map_or(-1, int),
        "trackingUrl": view.public_url(&found.application),
        "originalTrackingUrl": view.original_tracking_url,
        "amContainerId": report.master_container,
        "startedTime": report.started_ms,
    });
    Ok(Document::named("appAttempt", with(attempt(report, &found.application), master)))
}

async fn containers(
    visitor: Visitor,
    format: Format,
    Path((id, attempt)): Path<(String, String)>,
) -> Result<Response, Failure> {
    let (id, attempt) = (parse_id(&id)?, parse_id(&attempt)?);
    let (writer, pages) =
        (ListWriter { format, item: "container" }, || live(&visitor, id, attempt));
    if format == Format::Xml {
        return Ok(long_list("containers", writer, pages()).await?);
    }
    // Hadoop's manual has the list within `containers`, and its server has it outside. Programs
    // follow either, so it is given twice.
    let Some((outer, inner)) = pieces(writer, pages()).await?.zip(pieces(writer, pages()).await?)
    else {
        return Ok(Document::bare("containers", json!({})).into_response());
    };
    let inner = framed([r#","containers":{"#.into(), "}".into()], inner);
    Ok(send(format, framed(["{".into(), "}".into()], outer.chain(inner).boxed())))
}

fn live(
    visitor: &Visitor,
    id: ApplicationId,
    attempt: AttemptId,
) -> impl Stream<Item = Result<Vec<Value>, CallError>> + use<> {
    let request = GetApplicationRequest { id, detailed: true, ..Default::default() };
    visitor.pages(request).map(move |page| {
        let page = viewable(page?)?;
        let live =
            page.containers.iter().filter(|each| each.exit.is_none() && each.id.attempt == attempt);
        Ok(live.map(|each| container(each, &page.application.user)).collect())
    })
}

/// Anyone else is given no attempts or containers, which must not pass for there being none.
fn viewable(found: GetApplicationResponse) -> Result<GetApplicationResponse, CallError> {
    let ApplicationReport { id, user, restricted, .. } = &found.application;
    if *restricted {
        return Err(CallError::denied(format!(
            "only those who may view {id}, which belongs to {user}, see its attempts and containers"
        )));
    }
    Ok(found)
}

async fn one_container(
    visitor: Visitor,
    Path((id, _, wanted)): Path<(String, String, String)>,
) -> Reply {
    let (id, wanted): (_, ContainerId) = (parse_id(&id)?, parse_id(&wanted)?);
    // A page of one, which begins at that container.
    let (page_size, page_token) = (1, wanted.to_string());
    let request =
        GetApplicationRequest { id, detailed: true, page_size, page_token, ..Default::default() };
    let page = viewable(visitor.call(request).await?)?;
    let found = page.containers.iter().find(|each| each.id == wanted);
    let found = found.ok_or_else(|| CallError::not_found(format!("{wanted} is not known")))?;
    Ok(Document::named("container", container(found, &page.application.user)))
}

fn attempt(attempt: &AttemptReport, application: &ApplicationReport) -> Value {
    let node = attempt.master_node.as_ref();
    json!({
        "id": attempt.id.number,
        "appAttemptId": attempt.id,
        "appAttemptState": attempt.state().word(),
        "startTime": attempt.started_ms,
        // The last one ends when its master unregisters.
        "finishedTime": attempt.finished_ms.or(application.finished_ms).unwrap_or(0),
        "containerId": attempt.master_container.map(|id| id.to_string()).unwrap_or_default(),
        "nodeId": node.map(|node| node.id.to_string()).unwrap_or_default(),
        "nodeHttpAddress": node.map_or("", |node| &node.http),
        "logsLink": master_log_url(attempt, &application.user).unwrap_or_default(),
        "diagnosticsInfo": attempt.diagnostics,
    })
}

fn container(container: &ContainerReport, user: &str) -> Value {
    let view = ContainerView::new(container, user);
    json!({
        "containerId": container.id,
        "containerState": view.state_word(),
        "allocatedMB": container.size.memory_mb,
        "allocatedVCores": container.size.vcores,
        "allocatedResources": entries(container.size.iter()),
        "assignedNodeId": container.node.id,
        "nodeId": container.node.id,
        "nodeHttpAddress": view.node_url,
        "priority": container.priority,
        "startedTime": container.granted_ms,
        "finishedTime": container.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(container.granted_ms, container.finished_ms),
        "exposedPorts": "",
        "logUrl": view.log_url,
        "containerExitStatus": view.exit_status,
        "diagnosticsInfo": view.diagnostics,
    })
}
