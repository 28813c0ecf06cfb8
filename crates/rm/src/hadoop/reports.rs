//! Triply's reports in Hadoop's shapes, with the placeholders that its clients expect.

use std::time::{Duration, UNIX_EPOCH};

use triply_hadoop::proto::yarn::{
    self, ApplicationTimeoutType, FinalApplicationStatus, LogAggregationStatus,
    YarnApplicationAttemptState, YarnApplicationState,
};
use triply_hadoop::records::{int, long};
use triply_hadoop::view::{ContainerView, NodeView, proxy_url};
use triply_proto::v1::{
    self, ApplicationState, AttemptState, FinalStatus, LogAggregation, Resources,
};

const UNKNOWN: &str = "N/A";

/// `http` is the address of a replica, which proxies the application's page.
pub fn application(ours: v1::ApplicationReport, http: &str) -> yarn::ApplicationReport {
    let state = match ours.state() {
        ApplicationState::Accepted => YarnApplicationState::Accepted,
        ApplicationState::Running => YarnApplicationState::Running,
        ApplicationState::Finished => YarnApplicationState::Finished,
        ApplicationState::Failed => YarnApplicationState::Failed,
        ApplicationState::Killed => YarnApplicationState::Killed,
    };
    let final_status = match ours.final_status() {
        FinalStatus::Undefined => FinalApplicationStatus::Undefined,
        FinalStatus::Succeeded => FinalApplicationStatus::Succeeded,
        FinalStatus::Failed => FinalApplicationStatus::Failed,
        FinalStatus::Killed => FinalApplicationStatus::Killed,
    };
    let log_aggregation = match ours.log_aggregation() {
        LogAggregation::Disabled => LogAggregationStatus::Disabled,
        LogAggregation::NotStart => LogAggregationStatus::NotStart,
        LogAggregation::Running => LogAggregationStatus::Running,
        LogAggregation::Succeeded => LogAggregationStatus::Succeeded,
        LogAggregation::Failed => LogAggregationStatus::Failed,
    };
    let app_resource_usage = usage(&ours);
    let attempt = attempt(ours.attempt, http);
    yarn::ApplicationReport {
        application_id: ours.id.into(),
        user: ours.user,
        queue: ours.queue,
        name: ours.name,
        host: attempt.host,
        rpc_port: attempt.rpc_port,
        yarn_application_state: state.into(),
        tracking_url: attempt.tracking_url,
        diagnostics: ours.diagnostics,
        start_time: long(ours.submitted_ms),
        finish_time: ours.finished_ms.map_or(0, long),
        final_application_status: final_status.into(),
        app_resource_usage,
        original_tracking_url: attempt.original_tracking_url,
        current_application_attempt_id: attempt.application_attempt_id,
        progress: ours.progress,
        application_type: ours.kind,
        am_rm_token: None,
        application_tags: ours.tags,
        log_aggregation_status: log_aggregation.into(),
        unmanaged_application: ours.unmanaged,
        priority: ours.priority.into(),
        app_node_label_expression: if ours.partition.is_empty() {
            "<Not set>".into()
        } else {
            ours.partition
        },
        app_timeouts: vec![lifetime(ours.deadline_ms, ours.remaining_ms)],
        launch_time: attempt.start_time,
        submit_time: long(ours.submitted_ms),
    }
}

fn usage(ours: &v1::ApplicationReport) -> yarn::ApplicationResourceUsageReport {
    let (memory_seconds, vcore_seconds) = (long(ours.memory_mb_seconds), long(ours.vcore_seconds));
    let seconds = [(Resources::MEMORY, memory_seconds), (Resources::VCORES, vcore_seconds)];
    yarn::ApplicationResourceUsageReport {
        num_used_containers: int(ours.running_containers),
        used_resources: (&ours.allocated).into(),
        reserved_resources: Default::default(),
        // In Hadoop, what is used and what is reserved.
        needed_resources: (&ours.allocated).into(),
        memory_seconds,
        vcore_seconds,
        application_resource_usage_map: seconds
            .map(|(key, value)| yarn::StringLongMap { key: key.into(), value })
            .into(),
    }
}

fn lifetime(deadline_ms: Option<u64>, remaining_ms: Option<u64>) -> yarn::AppTimeoutsMap {
    let deadline = deadline_ms.and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
    // Hadoop's format has no room for a later year than 9999.
    let (expire_time, remaining_time) =
        match deadline.filter(|_| deadline_ms < Some(253_402_300_800_000)) {
            Some(deadline) => (
                humantime::format_rfc3339_millis(deadline).to_string().replace('Z', "+0000"),
                long(remaining_ms.unwrap_or(0) / 1000),
            ),
            None => ("UNLIMITED".into(), -1),
        };
    let application_timeout_type = ApplicationTimeoutType::Lifetime.into();
    let application_timeout =
        yarn::ApplicationTimeout { application_timeout_type, expire_time, remaining_time };
    yarn::AppTimeoutsMap { application_timeout_type, application_timeout }
}

pub fn attempt(ours: v1::AttemptReport, http: &str) -> yarn::ApplicationAttemptReport {
    let state = match ours.state() {
        AttemptState::Scheduled => YarnApplicationAttemptState::Scheduled,
        AttemptState::Allocated => YarnApplicationAttemptState::Allocated,
        AttemptState::Launched => YarnApplicationAttemptState::Launched,
        AttemptState::Running => YarnApplicationAttemptState::Running,
        AttemptState::Finishing => YarnApplicationAttemptState::Finishing,
        AttemptState::Finished => YarnApplicationAttemptState::Finished,
        AttemptState::Failed => YarnApplicationAttemptState::Failed,
        AttemptState::Killed => YarnApplicationAttemptState::Killed,
    };
    let endpoint = ours.endpoint.unwrap_or_default();
    let or_unknown = |text: String| if text.is_empty() { UNKNOWN.into() } else { text };
    yarn::ApplicationAttemptReport {
        application_attempt_id: ours.id.into(),
        host: or_unknown(endpoint.host),
        rpc_port: endpoint.rpc_port.map_or(-1, int),
        tracking_url: proxy_url(http, ours.id.application),
        diagnostics: ours.diagnostics,
        yarn_application_attempt_state: state.into(),
        am_container_id: ours.master_container.map(Into::into),
        original_tracking_url: or_unknown(endpoint.tracking_url),
        start_time: long(ours.started_ms),
        finish_time: ours.finished_ms.map_or(0, long),
    }
}

pub fn container(ours: &v1::ContainerReport, user: &str) -> yarn::ContainerReport {
    let view = ContainerView::new(ours, user);
    yarn::ContainerReport {
        container_id: ours.id.into(),
        resource: (&ours.size).into(),
        node_id: ours.node.id.clone().into(),
        priority: ours.priority.into(),
        creation_time: long(ours.granted_ms),
        finish_time: ours.finished_ms.map_or(0, long),
        diagnostics_info: view.diagnostics,
        log_url: view.log_url,
        container_exit_status: view.exit_status,
        container_state: view.state.into(),
        node_http_address: view.node_url,
    }
}

pub fn node(ours: v1::NodeReport) -> yarn::NodeReport {
    let view = NodeView::new(&ours);
    yarn::NodeReport {
        node_state: node_state(ours.state()).into(),
        node_id: ours.addresses.id.into(),
        http_address: ours.addresses.http,
        rack_name: ours.rack,
        used: (&ours.allocated).into(),
        capability: (&ours.capacity).into(),
        num_containers: int(ours.containers),
        health_report: ours.health_report,
        last_health_report_time: long(view.last_health_update_ms),
        node_labels: view.label.into_iter().collect(),
        containers_utilization: ours.used.map(|used| yarn::ResourceUtilization {
            pmem: int(used.memory_mb),
            vmem: Some(int(used.virtual_memory_mb)),
            cpu: view.cores_in_use as f32,
        }),
        node_update_type: None,
    }
}

fn node_state(ours: v1::NodeState) -> yarn::NodeState {
    match ours {
        v1::NodeState::Running => yarn::NodeState::Running,
        v1::NodeState::Unhealthy => yarn::NodeState::Unhealthy,
        v1::NodeState::Decommissioning => yarn::NodeState::Decommissioning,
        v1::NodeState::Decommissioned => yarn::NodeState::Decommissioned,
        v1::NodeState::Lost => yarn::NodeState::Lost,
        v1::NodeState::Shutdown => yarn::NodeState::Shutdown,
    }
}
