//! Triply's reports in Hadoop's shapes, with the placeholders that its clients expect.

use triply_hadoop::proto::yarn::{
    self, FinalApplicationStatus, LogAggregationStatus, YarnApplicationAttemptState,
    YarnApplicationState,
};
use triply_hadoop::records::{attribute_list, int, long};
use triply_hadoop::view::{
    AttemptView, ContainerView, NodeView, Ratio, diagnostics, partition_name, proxy_url,
};
use triply_proto::v1::{
    self, ApplicationState, AttemptState, FinalStatus, LogAggregation, Resources,
};

use super::lifetimes;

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
        FinalStatus::Ended => FinalApplicationStatus::Ended,
    };
    let log_aggregation = match ours.log_aggregation() {
        LogAggregation::Disabled => LogAggregationStatus::Disabled,
        LogAggregation::NotStart => LogAggregationStatus::NotStart,
        LogAggregation::Running => LogAggregationStatus::Running,
        LogAggregation::Succeeded => LogAggregationStatus::Succeeded,
        LogAggregation::Failed => LogAggregationStatus::Failed,
    };
    let (app_resource_usage, lifetime) = (usage(&ours), lifetimes::report(&ours));
    let (attempt, diagnostics) = (attempt(&ours.attempt, &ours, http), diagnostics(&ours));
    let report = yarn::ApplicationReport {
        application_id: ours.id.into(),
        user: ours.user,
        queue: ours.queue,
        name: ours.name,
        host: attempt.host,
        rpc_port: attempt.rpc_port,
        yarn_application_state: state.into(),
        tracking_url: attempt.tracking_url,
        diagnostics,
        start_time: long(ours.submitted_ms),
        finish_time: ours.finished_ms.map_or(0, long),
        final_application_status: final_status.into(),
        app_resource_usage,
        original_tracking_url: attempt.original_tracking_url,
        current_application_attempt_id: attempt.application_attempt_id,
        progress: ours.progress,
        application_type: ours.kind,
        am_rm_token: None,
        client_to_am_token: None,
        application_tags: ours.tags,
        log_aggregation_status: Some(log_aggregation.into()),
        unmanaged_application: ours.unmanaged,
        priority: ours.priority.into(),
        app_node_label_expression: match ours.names_partition {
            true => partition_name(&ours.partition),
            false => "<Not set>".into(),
        },
        am_node_label_expression: ours.master_partition.as_deref().map(partition_name),
        app_timeouts: vec![lifetime],
        launch_time: ours.launched_ms.map_or(0, long),
        submit_time: long(ours.submitted_ms),
    };
    if ours.restricted {
        restricted(report)
    } else if ours.attempt.id.number == 0 {
        without_attempt(yarn::ApplicationReport {
            tracking_url: proxy_url(http, ours.id),
            ..report
        })
    } else {
        report
    }
}

/// What a caller who may not view an application is shown of it.
fn restricted(report: yarn::ApplicationReport) -> yarn::ApplicationReport {
    yarn::ApplicationReport {
        diagnostics: UNKNOWN.into(),
        progress: 0.0,
        ..without_attempt(yarn::ApplicationReport { tracking_url: UNKNOWN.into(), ..report })
    }
}

fn without_attempt(mut report: yarn::ApplicationReport) -> yarn::ApplicationReport {
    report.current_application_attempt_id.attempt_id = -1;
    yarn::ApplicationReport {
        original_tracking_url: UNKNOWN.into(),
        app_resource_usage: no_usage(),
        log_aggregation_status: None,
        ..report
    }
}

/// Hadoop's `DUMMY_APPLICATION_RESOURCE_USAGE_REPORT`.
fn no_usage() -> yarn::ApplicationResourceUsageReport {
    let none = yarn::Resource { memory: -1, virtual_cores: -1, ..Default::default() };
    yarn::ApplicationResourceUsageReport {
        num_used_containers: -1,
        num_reserved_containers: -1,
        used_resources: none.clone(),
        reserved_resources: none.clone(),
        needed_resources: none,
        ..Default::default()
    }
}

fn usage(ours: &v1::ApplicationReport) -> yarn::ApplicationResourceUsageReport {
    let (memory_seconds, vcore_seconds) = (long(ours.memory_mb_seconds), long(ours.vcore_seconds));
    let seconds = [(Resources::MEMORY, memory_seconds), (Resources::VCORES, vcore_seconds)];
    let held = yarn::ApplicationResourceUsageReport {
        num_used_containers: int(ours.running_containers),
        used_resources: (&ours.allocated).into(),
        reserved_resources: (&ours.reserved).into(),
        // In Hadoop, what is used and what is reserved.
        needed_resources: (&(&ours.allocated + &ours.reserved)).into(),
        queue_usage_percentage: Ratio::from_ppm(ours.queue_usage_ppm).percent() as f32,
        cluster_usage_percentage: Ratio::from_ppm(ours.cluster_usage_ppm).percent() as f32,
        ..Default::default()
    };
    yarn::ApplicationResourceUsageReport {
        memory_seconds,
        vcore_seconds,
        preempted_memory_seconds: long(ours.preempted_memory_mb_seconds),
        preempted_vcore_seconds: long(ours.preempted_vcore_seconds),
        application_resource_usage_map: seconds
            .map(|(key, value)| yarn::StringLongMap { key: key.into(), value })
            .into(),
        ..if ours.attempt.finished_ms.is_some() { no_usage() } else { held }
    }
}

pub fn attempt(
    ours: &v1::AttemptReport,
    application: &v1::ApplicationReport,
    http: &str,
) -> yarn::ApplicationAttemptReport {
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
    let view = AttemptView::new(ours, http);
    let tracking_url = view.public_url(application).unwrap_or(UNKNOWN).to_owned();
    let original_tracking_url = view.original_tracking_url.unwrap_or_else(|| UNKNOWN.into());
    // The last attempt shares the application's words, and ends when its master unregisters.
    let is_last = ours.id == application.attempt.id;
    let finished_ms = ours.finished_ms.or(application.finished_ms);
    yarn::ApplicationAttemptReport {
        application_attempt_id: ours.id.into(),
        host: view.endpoint.map_or(UNKNOWN, |endpoint| &endpoint.host).into(),
        rpc_port: view.endpoint.and_then(|endpoint| endpoint.rpc_port).map_or(-1, int),
        tracking_url,
        diagnostics: match is_last && ours.diagnostics.is_empty() {
            true => diagnostics(application),
            false => ours.diagnostics.clone(),
        },
        yarn_application_attempt_state: state.into(),
        am_container_id: ours.master_container.map(Into::into),
        original_tracking_url,
        start_time: long(ours.started_ms),
        finish_time: finished_ms.map_or(0, long),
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
        diagnostics_info: ours.exit.is_some().then_some(view.diagnostics),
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
        containers_utilization: ours.used.map(Into::into),
        node_utilization: ours.machine_used.map(Into::into),
        decommissioning_timeout: (ours.drain_timeout.and_then(|timeout| timeout.ms))
            .map(|ms| int(ms / 1000).cast_unsigned()),
        node_update_type: None,
        node_attributes: attribute_list(ours.attributes),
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
