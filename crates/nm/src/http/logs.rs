//! Containers' logs, for Hadoop's `yarn logs` and for the links in reports and consoles.

use std::fs::File;
use std::io::{Cursor, Seek, SeekFrom};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;
use tonic::Status;
use triply_hadoop::rest::{Document, Failure, parse_id};
use triply_hadoop::spnego::is_browser;
use triply_proto::limits::USER_NAME_BYTES;
use triply_proto::v1::{Caller, ContainerId, ContainerLogs, LogFile};
use triply_storage::INCOMPLETE;

use super::extract::{Shared, Viewer};
use crate::aggregation::reading::{self, Banner, time_text};
use crate::clock::now_ms;
use crate::node::Node;

/// A longer tail is sent as plain text, which needs no memory.
const TAIL_PAGE_BYTES: i64 = 1 << 20;

pub fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/ws/v1/node/containers/{id}/logs", get(list))
        .route("/ws/v1/node/containers/{id}/logs/{file}", get(with_banner))
        .route("/ws/v1/node/containerlogs/{id}/{file}", get(with_banner))
        .route("/node/containerlogs/{id}/{user}", get(index))
        .route("/node/containerlogs/{id}/{user}/", get(index))
        .route("/node/containerlogs/{id}/{user}/{file}", get(plain))
        .route("/node/containerlogs/{id}/{user}/{file}/", get(plain))
}

/// A negative number counts from the end.
#[derive(Deserialize)]
struct Part {
    start: Option<i64>,
    size: Option<i64>,
}

/// Hadoop's listing cannot say that it is cut, so one that is gets a file which says why.
async fn all_logs(
    node: &Arc<Node>,
    viewer: &Caller,
    id: ContainerId,
) -> Result<ContainerLogs, Status> {
    let mut logs = node.container_logs(viewer, id, Vec::new()).await?;
    if !logs.incomplete.is_empty() {
        let size = logs.incomplete.len() as u64;
        logs.files.push(LogFile { name: INCOMPLETE.into(), size, modified_ms: now_ms(), start: 0 });
    }
    Ok(logs)
}

async fn list(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path(id): Path<String>,
) -> Result<Document, Failure> {
    let logs = all_logs(&node, &viewer, parse_id(&id)?).await?;
    let describe = |name: &str, size: u64, modified_ms| json!({ "fileName": name, "fileSize": size.to_string(), "lastModifiedTime": time_text(modified_ms) });
    let place = |place: &str, files: Vec<Value>| json!({ "containerId": logs.id, "nodeId": node.id, "logAggregationType": place, "containerLogInfo": files });
    let local = logs.files.iter().map(|it| describe(&it.name, it.size - it.start, it.modified_ms));
    let mut places = vec![place("LOCAL", local.collect())];
    let moved = match reading::list(&node, logs.id).await {
        Ok(files) => files.iter().map(|it| describe(&it.name, it.size, it.modified_ms)).collect(),
        // Asking for this file gives the reason.
        Err(_) => vec![describe(INCOMPLETE, 0, now_ms())],
    };
    if !moved.is_empty() {
        places.push(place("AGGREGATED", moved));
    }
    // As in Hadoop, a list of one is written as its item.
    let places = if places.len() == 1 { places.remove(0) } else { places.into() };
    Ok(Document::bare("containerLogsInfoes", json!({ "containerLogsInfo": places })))
}

/// `yarn logs` prints this as it comes, so it has the lines that scripts look for around a log.
async fn with_banner(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path((id, name)): Path<(String, String)>,
    Query(part): Query<Part>,
) -> Result<Response, Failure> {
    let id = parse_id(&id)?;
    let logs = if name == INCOMPLETE {
        all_logs(&node, &viewer, id).await?
    } else {
        node.container_logs(&viewer, id, vec![name.clone()]).await?
    };
    let file = logs.files.iter().find(|file| file.name == name);
    if file.is_none() && node.last_roll(id.application()).is_none() {
        return Err(Status::not_found(format!("{id} has no log {name:?}")).into());
    }
    let moved = reading::print(&node, id, name.clone(), part.size);
    let Some(file) = file else { return Ok(text(moved)) };
    let banner = Banner {
        container: id,
        node: &node.id,
        place: "LOCAL",
        name: &name,
        size: file.size - file.start,
        modified_ms: file.modified_ms,
        is_finished: logs.finished,
    };
    let (head, foot) = (banner.head(), banner.foot());
    if name == INCOMPLETE && !logs.incomplete.is_empty() {
        return Ok(text(moved.chain(Cursor::new([head, logs.incomplete, foot].concat()))));
    }
    let content = part.of(file.start, node.open_log(&viewer, id, name).await?)?;
    Ok(text(moved.chain(Cursor::new(head)).chain(content).chain(Cursor::new(foot))))
}

async fn plain(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path((id, _, name)): Path<(String, String, String)>,
    Query(part): Query<Part>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let id = parse_id(&id)?;
    let file = node.open_log(&viewer, id, name.clone()).await?;
    let content = part.of(node.start_of_log(id, &file)?, file)?;
    // Spark links to the last 4 KiB, and its reader needs a way to the rest.
    let is_short_tail = |start: &i64| (-TAIL_PAGE_BYTES..0).contains(start);
    let Some(start) = part.start.filter(is_short_tail).filter(|_| is_browser(&headers)) else {
        return Ok(text(content));
    };
    let mut tail = Vec::new();
    content.take(start.unsigned_abs()).read_to_end(&mut tail).await?;
    let (name, bytes, tail) =
        (escaped(&name), tail.len(), escaped(&String::from_utf8_lossy(&tail)));
    let page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<title>{name}</title>\n<p>The last {bytes} bytes of {name}. <a href=\"?start=0\">Show all of it.</a></p>\n<pre>{tail}</pre>\n"
    );
    Ok(Html(page).into_response())
}

async fn index(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path((id, user)): Path<(String, String)>,
) -> Result<Html<String>, Failure> {
    let id: ContainerId = parse_id(&id)?;
    // The name is repeated in the link to each file.
    if user.len() > USER_NAME_BYTES {
        let problem = format!("a user's name has at most {USER_NAME_BYTES} bytes");
        return Err(Status::invalid_argument(problem).into());
    }
    let item = |LogFile { name, size, start, .. }: LogFile| {
        let size = size - start;
        let [user, file] = [&user, &name].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let name = escaped(&name);
        format!(
            "<li><a href=\"/node/containerlogs/{id}/{user}/{file}\">{name}</a>, {size} bytes</li>\n"
        )
    };
    let logs = node.container_logs(&viewer, id, Vec::new()).await?;
    let items: String = logs.files.into_iter().map(item).collect();
    let warning = match logs.incomplete.as_str() {
        "" => String::new(),
        reason => format!("<p>This list is incomplete: {}.</p>\n", escaped(reason)),
    };
    Ok(Html(format!(
        "<!doctype html>\n<html lang=\"en\">\n<title>{id}</title>\n<h1>Logs of {id}</h1>\n{warning}<ul>\n{items}</ul>\n"
    )))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

impl Part {
    /// The bytes before `first` are no longer in the file.
    fn of(&self, first: u64, mut file: File) -> std::io::Result<impl AsyncRead + use<>> {
        let length = file.metadata()?.len();
        let start = match self.size.filter(|size| *size < 0).or(self.start).unwrap_or(0) {
            from_end @ ..0 => length.saturating_add_signed(from_end).max(first),
            from_start => first.saturating_add(from_start.unsigned_abs()),
        };
        let start = start.min(length);
        file.seek(SeekFrom::Start(start))?;
        let size = self.size.map_or(u64::MAX, i64::unsigned_abs);
        Ok(tokio::fs::File::from_std(file).take(size.min(length - start)))
    }
}

fn text(content: impl AsyncRead + Send + 'static) -> Response {
    let body = Body::from_stream(ReaderStream::with_capacity(content, 64 << 10));
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response()
}
