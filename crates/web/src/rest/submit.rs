//! Submitting an application.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserialize;
use serde_json::json;
use triply_hadoop::records::parse_acl;
use triply_hadoop::rest::Failure;
use triply_model::CallError;
use triply_proto::v1::local_resource::{Kind, Source, Visibility};
use triply_proto::v1::{
    ApplicationId, Launch, LocalResource, LogPatterns, NewApplicationRequest, Resources,
    Submission, SubmitApplicationRequest,
};

use super::params::parse_body;
use super::shapes;
use crate::context::{Reply, Routes};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new().route("/apps/new-application", post(new_application)).route("/apps", post(submit))
}

async fn new_application(visitor: Visitor) -> Reply {
    let issued = visitor.call(NewApplicationRequest {}).await?;
    Ok(Json(json!({
        "application-id": issued.id,
        "maximum-resource-capability": shapes::resources(&issued.maximum_allocation),
    })))
}

async fn submit(visitor: Visitor, body: Bytes) -> Result<impl IntoResponse, Failure> {
    let request = SubmitApplicationRequest::try_from(parse_body::<Context>(&body)?)?;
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
struct Tags {
    tag: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    memory: u64,
    #[serde(rename = "vCores")]
    vcores: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ContainerSpec {
    commands: Commands,
    environment: Entries<String>,
    local_resources: Entries<File>,
    service_data: Entries<String>,
    application_acls: Entries<String>,
    credentials: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
struct Commands {
    command: String,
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

/// How Hadoop writes a map.
#[derive(Default, Deserialize)]
struct Entries<T> {
    entry: Vec<Entry<T>>,
}

#[derive(Deserialize)]
struct Entry<T> {
    key: String,
    value: T,
}

impl<T> Entries<T> {
    fn read<U>(
        self,
        read: impl Fn(T) -> Result<U, CallError>,
    ) -> Result<BTreeMap<String, U>, CallError> {
        self.entry.into_iter().map(|Entry { key, value }| Ok((key, read(value)?))).collect()
    }
}

impl TryFrom<Context> for SubmitApplicationRequest {
    type Error = CallError;

    fn try_from(context: Context) -> Result<Self, CallError> {
        let unnamed = || {
            CallError::invalid("`application-id` is missing; POST to apps/new-application for one")
        };
        let submission = Submission {
            name: context.application_name,
            kind: context.application_type.unwrap_or_else(|| "YARN".to_owned()),
            queue: context.queue,
            priority: context.priority,
            tags: context.application_tags.tag,
            unmanaged: context.unmanaged,
            master_size: Resources::new(context.resource.memory, context.resource.vcores),
            partition: context.app_node_label_expression,
            master_partition: context.am_container_node_label_expression,
            max_attempts: context.max_app_attempts,
            failure_window_ms: context.attempt_failures_validity_interval.try_into().unwrap_or(0),
            keep_containers: context.keep_containers_across_application_attempts,
            log_patterns: context.log_aggregation_context.map(Into::into),
            ..Submission::default()
        };
        Ok(Self {
            id: context.application_id.ok_or_else(unnamed)?,
            submission,
            launch: context.am_container_spec.try_into()?,
        })
    }
}

impl TryFrom<ContainerSpec> for Launch {
    type Error = CallError;

    fn try_from(spec: ContainerSpec) -> Result<Self, CallError> {
        if spec.credentials.is_some() {
            return Err(CallError::invalid(
                "`credentials` cannot be given over REST; submit with Hadoop's client",
            ));
        }
        // Hadoop takes either of base64's alphabets, padded or not.
        let decode = |text: String| {
            let bytes = BASE64_STANDARD_NO_PAD
                .decode(text.trim_end_matches('=').replace('-', "+").replace('_', "/"));
            Ok(bytes
                .map_err(|cause| {
                    CallError::invalid(format!("`service-data` is not base64: {cause}"))
                })?
                .into())
        };
        let mut acls = spec.application_acls.read(|text| Ok(parse_acl(&text)))?;
        Ok(Self {
            commands: vec![spec.commands.command],
            retry: None,
            environment: spec.environment.read(Ok)?,
            resources: spec.local_resources.read(LocalResource::try_from)?,
            service_data: spec.service_data.read(decode)?,
            view_acl: acls.remove("VIEW_APP").unwrap_or_default(),
            modify_acl: acls.remove("MODIFY_APP").unwrap_or_default(),
            credentials: Bytes::new(),
        })
    }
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
