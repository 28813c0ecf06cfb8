//! The Capacity Scheduler's keys, which `yarn schedulerconf` reads and changes.

use axum::body::Bytes;
use axum::http::{HeaderMap, header};
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use triply_config::queues::{Mutation, Properties, capacity_properties, mutate};
use triply_hadoop::rest::{Document, Failure, Format, aside, read_body};
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{ApplyQueuesRequest, GetQueuesRequest, QueueConfig, RefreshQueuesRequest};

use super::shapes::{Reply, list};
use crate::context::Routes;
use crate::guard::{Changer, Visitor};
use crate::payload::Payload;

/// Each try fails only because another administrator's change came first.
const TRIES: usize = 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/scheduler-conf", get(read).put(change))
        .route("/scheduler-conf/validate", post(validate))
        .route("/scheduler-conf/version", get(version))
        .route("/scheduler-conf/format", get(format))
}

/// The aliases are what the `yarn schedulerconf` of Hadoop 3.5.0 sends.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Update {
    #[serde(alias = "addQueueInfo")]
    add_queue: Vec<Queue>,
    #[serde(alias = "removeQueueInfo")]
    remove_queue: Vec<String>,
    #[serde(alias = "updateQueueInfo")]
    update_queue: Vec<Queue>,
    #[serde(alias = "globalParams")]
    global_updates: Properties,
    /// For federation's router.
    #[serde(rename = "subClusterId")]
    _sub_cluster: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Queue {
    #[serde(rename = "queue-name", alias = "queue")]
    path: String,
    #[serde(default)]
    params: Properties,
}

impl From<Update> for Mutation {
    fn from(update: Update) -> Self {
        let pairs =
            |all: Vec<Queue>| all.into_iter().map(|each| (each.path, each.params)).collect();
        Self {
            remove: update.remove_queue,
            add: pairs(update.add_queue),
            update: pairs(update.update_queue),
            global: update.global_updates,
        }
    }
}

async fn read(visitor: Visitor, format: Format) -> Result<Response, Failure> {
    visitor.require_administrator().await?;
    configuration(visitor.call(GetQueuesRequest::default()).await?.config, format).await
}

async fn version(visitor: Visitor) -> Reply {
    visitor.require_administrator().await?;
    let revision = visitor.call(GetQueuesRequest::default()).await?.revision;
    Ok(Document::named("configversion", json!({ "versionID": revision })))
}

async fn change(visitor: Visitor, Payload(body): Payload) -> Result<&'static str, Failure> {
    apply(&visitor, body, false).await?;
    Ok("Configuration change successfully applied.")
}

async fn validate(
    visitor: Visitor,
    format: Format,
    Payload(body): Payload,
) -> Result<Response, Failure> {
    configuration(apply(&visitor, body, true).await?, format).await
}

/// Goes back to the leader's queue file. Hadoop makes this change on a GET.
async fn format(Changer(visitor): Changer, headers: HeaderMap) -> Result<&'static str, Failure> {
    visitor.require_administrator().await?;
    // A program that has been tricked into fetching a URL does not choose its headers.
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    if !accepted.is_some_and(|types| types.starts_with("application/")) {
        let remedy =
            "this undoes every change to the queues; send `Accept: application/json` to mean it";
        return Err(CallError::invalid(remedy).into());
    }
    visitor.call(RefreshQueuesRequest::default()).await?;
    Ok("Configuration under store successfully formatted.")
}

async fn apply(visitor: &Visitor, body: Bytes, dry_run: bool) -> Result<QueueConfig, CallError> {
    visitor.require_administrator().await?;
    let mutation = Mutation::from(read_body::<Update>("sched-conf", body).await?);
    for _ in 0..TRIES {
        let current = visitor.call(GetQueuesRequest::default()).await?;
        let (mutation, expected_revision) = (mutation.clone(), Some(current.revision));
        let config = aside(move || mutate(&current.config, &mutation)).await?.map_err(refusal)?;
        match visitor
            .call(ApplyQueuesRequest { config: config.clone(), expected_revision, dry_run })
            .await
        {
            Err(error) if error.kind == ErrorKind::Superseded => {}
            outcome => return outcome.map(|_| config),
        }
    }
    Err(CallError::unavailable("nothing changed, as others kept changing the queues; try again"))
}

async fn configuration(config: QueueConfig, format: Format) -> Result<Response, Failure> {
    let written = aside(move || {
        let property = |(name, value)| json!({ "name": name, "value": value });
        let all = list(capacity_properties(&config).map_err(refusal)?, property);
        Ok(Document::bare("configuration", json!({ "property": all })).into_answer(format))
    });
    written.await?
}

fn refusal(cause: impl ToString) -> CallError {
    CallError::invalid(cause.to_string())
}
