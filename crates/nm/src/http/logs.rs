//! Containers' logs, for Hadoop's `yarn logs` and for the links in reports and consoles.

use std::fs::File;
use std::io::{Cursor, Seek, SeekFrom};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::ReaderStream;
use tonic::Status;
use triply_hadoop::rest::{Failure, parse_id};
use triply_proto::v1::{Caller, ContainerId, ContainerLogs, LogFile};
use triply_storage::INCOMPLETE;

use super::extract::{Shared, Viewer};
use crate::clock::now_ms;
use crate::node::Node;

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
        logs.files.push(LogFile { name: INCOMPLETE.into(), size, modified_ms: now_ms() });
    }
    Ok(logs)
}

async fn list(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    let logs = all_logs(&node, &viewer, parse_id(&id)?).await?;
    let describe = |file: &LogFile| json!({ "fileName": file.name, "fileSize": file.size.to_string(), "lastModifiedTime": modified(file) });
    Ok(Json(json!({ "containerLogsInfo": [{
        "containerId": logs.id,
        "nodeId": node.id,
        "logAggregationType": "LOCAL",
        "containerLogInfo": logs.files.iter().map(describe).collect::<Vec<_>>(),
    }]})))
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
    let missing = || Status::not_found(format!("{id} has no log {name:?}"));
    let file = logs.files.iter().find(|file| file.name == name).ok_or_else(missing)?;
    let title = format!("Container: {id} on {}", node.id);
    let head = format!(
        "{title}\nLogAggregationType: LOCAL\n{}\nLogType:{name}\nLogLastModifiedTime:{}\nLogLength:{}\nLogContents:\n",
        "=".repeat(title.len()),
        modified(file),
        file.size
    );
    let caveat =
        format!("This log file belongs to a running container ({id}) and so may not be complete.");
    let end = format!("End of LogType:{name}.{}", if logs.finished { "" } else { &caveat });
    let foot = format!("\n{end}\n{}\n\n", "*".repeat(end.len()));
    if name == INCOMPLETE && !logs.incomplete.is_empty() {
        return Ok(text(Cursor::new([head, logs.incomplete, foot].concat())));
    }
    let content = part.of(node.open_log(&viewer, id, name).await?)?;
    Ok(text(Cursor::new(head).chain(content).chain(Cursor::new(foot))))
}

async fn plain(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path((id, _, name)): Path<(String, String, String)>,
    Query(part): Query<Part>,
) -> Result<Response, Failure> {
    Ok(text(part.of(node.open_log(&viewer, parse_id(&id)?, name).await?)?))
}

async fn index(
    State(node): Shared,
    Viewer(viewer): Viewer,
    Path((id, user)): Path<(String, String)>,
) -> Result<Html<String>, Failure> {
    let id: ContainerId = parse_id(&id)?;
    let item = |LogFile { name, size, .. }: LogFile| {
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
    fn of(&self, mut file: File) -> std::io::Result<impl AsyncRead + use<>> {
        let length = file.metadata()?.len();
        let start = match self.size.filter(|size| *size < 0).or(self.start).unwrap_or(0) {
            from_end @ ..0 => length.saturating_add_signed(from_end),
            from_start => length.min(from_start.unsigned_abs()),
        };
        file.seek(SeekFrom::Start(start))?;
        let size = self.size.map_or(u64::MAX, i64::unsigned_abs);
        Ok(tokio::fs::File::from_std(file).take(size.min(length - start)))
    }
}

fn text(content: impl AsyncRead + Send + 'static) -> Response {
    let body = Body::from_stream(ReaderStream::with_capacity(content, 64 << 10));
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response()
}

fn modified(file: &LogFile) -> String {
    // A container can give its files any time at all, and this format ends with the year 9999.
    let time = UNIX_EPOCH + Duration::from_millis(file.modified_ms.min(now_ms()));
    humantime::format_rfc3339_seconds(time).to_string()
}
