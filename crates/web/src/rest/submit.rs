//! Submitting an application.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::credentials::Credentials;
use triply_hadoop::delegation;
use triply_hadoop::records::{Units, parse_acl};
use triply_hadoop::rest::{Document, Failure, read_body};
use triply_model::CallError;
use triply_proto::v1::local_resource::{Kind, Source, Visibility};
use triply_proto::v1::{
    ApplicationId, Launch, LocalResource, LogPatterns, NewApplicationRequest, Submission,
    SubmitApplicationRequest,
};

use super::params::Size;
use super::shapes::{Reply, Shapes};
use crate::context::Routes;
use crate::guard::Visitor;
use crate::payload::Payload;

pub(super) fn routes() -> Routes {
    Routes::new().route("/apps/new-application", post(new_application)).route("/apps", post(submit))
}

async fn new_application(visitor: Visitor) -> Reply {
    let issued = visitor.call(NewApplicationRequest {}).await?;
    Ok(Document::bare(
        "NewApplication",
        json!({
            "application-id": issued.id,
            "maximum-resource-capability": Shapes::new(&visitor).resources(&issued.maximum_allocation),
        }),
    ))
}

async fn submit(visitor: Visitor, Payload(body): Payload) -> Result<impl IntoResponse, Failure> {
    let context: Context = read_body("application-submission-context", body).await?;
    let request = context.into_request(&visitor.web.service.resource_units())?;
    let location = format!(
        "{}/ws/v1/cluster/apps/{}",
        triply_hadoop::view::daemon_url(&visitor.web.service.addresses().http),
        request.id
    );
    visitor.call(request).await?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)]))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Context {
    application_id: Option<ApplicationId>,
    application_name: String,
    application_type: Option<String>,
    application_tags: Tags,
    queue: String,
    priority: Option<i32>,
    am_container_spec: ContainerSpec,
    #[serde(rename = "unmanaged-AM")]
    unmanaged: bool,
    max_app_attempts: u32,
    attempt_failures_validity_interval: i64,
    keep_containers_across_application_attempts: bool,
    cancel_tokens_when_complete: Option<bool>,
    reservation_id: String,
    resource: Size,
    app_node_label_expression: Option<String>,
    am_container_node_label_expression: Option<String>,
    log_aggregation_context: Option<LogContext>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct LogContext {
    log_include_pattern: Option<String>,
    log_exclude_pattern: Option<String>,
    rolled_log_include_pattern: Option<String>,
    rolled_log_exclude_pattern: Option<String>,
    log_aggregation_policy_class_name: Option<String>,
    log_aggregation_policy_parameters: Option<String>,
}

impl From<LogContext> for LogPatterns {
    fn from(context: LogContext) -> Self {
        Self {
            include: context.log_include_pattern.unwrap_or_default(),
            exclude: context.log_exclude_pattern.unwrap_or_default(),
            rolled_include: context.rolled_log_include_pattern.unwrap_or_default(),
            rolled_exclude: context.rolled_log_exclude_pattern.unwrap_or_default(),
            policy: context.log_aggregation_policy_class_name.unwrap_or_default(),
            policy_parameters: context.log_aggregation_policy_parameters.unwrap_or_default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    tag: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ContainerSpec {
    commands: Commands,
    environment: BTreeMap<String, String>,
    local_resources: BTreeMap<String, File>,
    service_data: BTreeMap<String, String>,
    application_acls: BTreeMap<String, String>,
    credentials: Secrets,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Commands {
    command: Vec<String>,
}

/// By alias.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Secrets {
    tokens: BTreeMap<String, String>,
    secrets: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    resource: String,
    #[serde(rename = "type")]
    kind: String,
    visibility: String,
    size: Option<u64>,
    timestamp: Option<u64>,
    pattern: String,
}

impl Context {
    fn into_request(self, units: &Units) -> Result<SubmitApplicationRequest, CallError> {
        if !self.reservation_id.is_empty() {
            return Err(CallError::invalid(
                "Triply has no reservations; leave out `reservation-id`",
            ));
        }
        let unnamed = || {
            CallError::invalid("`application-id` is missing; POST to apps/new-application for one")
        };
        let submission = Submission {
            name: self.application_name,
            kind: self.application_type.unwrap_or_else(|| "YARN".to_owned()),
            queue: self.queue,
            priority: self.priority,
            tags: self.application_tags.tag,
            unmanaged: self.unmanaged,
            master_size: self.resource.counted_in(units)?,
            partition: self.app_node_label_expression,
            master_partition: self.am_container_node_label_expression,
            max_attempts: self.max_app_attempts,
            failure_window_ms: self.attempt_failures_validity_interval.try_into().unwrap_or(0),
            keep_containers: self.keep_containers_across_application_attempts,
            keep_tokens: self.cancel_tokens_when_complete == Some(false),
            log_patterns: self.log_aggregation_context.map(Into::into),
            fail_if_refused: true,
            ..Submission::default()
        };
        Ok(SubmitApplicationRequest {
            id: self.application_id.ok_or_else(unnamed)?,
            submission,
            launch: self.am_container_spec.try_into()?,
        })
    }
}

impl TryFrom<ContainerSpec> for Launch {
    type Error = CallError;

    fn try_from(spec: ContainerSpec) -> Result<Self, CallError> {
        let is_unknown = |kind: &&String| !["VIEW_APP", "MODIFY_APP"].contains(&kind.as_str());
        if let Some(kind) = spec.application_acls.keys().find(is_unknown) {
            return Err(CallError::invalid(format!(
                "`application-acls` has the key {kind:?}; use VIEW_APP or MODIFY_APP"
            )));
        }
        let acl =
            |kind| spec.application_acls.get(kind).map(|text| parse_acl(text)).unwrap_or_default();
        Ok(Self {
            view_acl: acl("VIEW_APP"),
            modify_acl: acl("MODIFY_APP"),
            commands: spec.commands.command,
            retry: None,
            environment: spec.environment,
            resources: read_values(spec.local_resources, LocalResource::try_from)?,
            service_data: read_values(spec.service_data, |text| decode("service-data", &text))?,
            credentials: spec.credentials.encode()?,
        })
    }
}

impl Secrets {
    fn encode(self) -> Result<Bytes, CallError> {
        if self.tokens.is_empty() && self.secrets.is_empty() {
            return Ok(Bytes::new());
        }
        let token = |text: String| {
            let token = delegation::from_text(text.as_bytes());
            token.map_err(|_| {
                CallError::invalid("one of `tokens` is not a token in Hadoop's URL form")
            })
        };
        let secrets = read_values(self.secrets, |text| decode("secrets", &text))?;
        Ok(Credentials::new(read_values(self.tokens, token)?, secrets).encode().into())
    }
}

fn read_values<T, U>(
    map: BTreeMap<String, T>,
    read: impl Fn(T) -> Result<U, CallError>,
) -> Result<BTreeMap<String, U>, CallError> {
    map.into_iter().map(|(key, value)| Ok((key, read(value)?))).collect()
}

/// Hadoop takes either of base64's alphabets, padded or not.
fn decode(field: &str, text: &str) -> Result<Bytes, CallError> {
    let standard = text.trim().trim_end_matches('=').replace('-', "+").replace('_', "/");
    let bytes = BASE64_STANDARD_NO_PAD.decode(standard);
    Ok(bytes.map_err(|_| CallError::invalid(format!("a value in `{field}` is not base64")))?.into())
}

impl TryFrom<File> for LocalResource {
    type Error = CallError;

    fn try_from(file: File) -> Result<Self, CallError> {
        let kind = Kind::from_str_name(&format!("KIND_{}", file.kind.to_uppercase()));
        let visibility =
            Visibility::from_str_name(&format!("VISIBILITY_{}", file.visibility.to_uppercase()));
        let (Some(kind), Some(visibility)) = (kind, visibility) else {
            return Err(CallError::invalid(format!(
                "{:?} needs a `type` (FILE, ARCHIVE or PATTERN) and a `visibility` (PUBLIC, PRIVATE or APPLICATION)",
                file.resource
            )));
        };
        Ok(Self {
            source: Some(Source::Url(file.resource)),
            kind: kind.into(),
            visibility: visibility.into(),
            modified_ms: file.timestamp,
            size: file.size,
            pattern: file.pattern,
        })
    }
}
