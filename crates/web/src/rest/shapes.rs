//! Reports in Hadoop's JSON shapes.

use serde_json::{Value, json};
use triply_proto::exit_status::INVALID;
use triply_proto::v1::{
    ApplicationCounts, ApplicationReport, AttemptReport, ContainerId, ContainerReport,
    ContainerState, NodeAddresses, NodeReport, Resources,
};

use crate::context::now_ms;

pub(crate) fn resources(resources: &Resources) -> Value {
    let information = |(name, value): (&str, u64)| {
        let units = if name == Resources::MEMORY { "Mi" } else { "" };
        json!({ "name": name, "value": value, "units": units, "resourceType": "COUNTABLE" })
    };
    json!({
        "memory": resources.memory_mb,
        "vCores": resources.vcores,
        "resourceInformations": { "resourceInformation": resources.iter().map(information).collect::<Value>() },
    })
}

/// `web` is this replica's HTTP address, whose proxy leads to the application's page.
pub(crate) fn application(report: &ApplicationReport, web: &str) -> Value {
    let (attempt, over) = (&report.attempt, report.state().is_final());
    let has_page =
        attempt.endpoint.as_ref().is_some_and(|endpoint| !endpoint.tracking_url.is_empty());
    let tracking_ui = match (over, has_page) {
        (true, _) => "History",
        (false, true) => "ApplicationMaster",
        (false, false) => "UNASSIGNED",
    };
    let rpc_address = attempt
        .endpoint
        .as_ref()
        .and_then(|endpoint| Some(format!("{}:{}", endpoint.host, endpoint.rpc_port?)));
    // YARN reports the use of an application that has ended as -1.
    let held = |amount: u64| if over { json!(-1) } else { json!(amount) };
    let mut shape = json!({
        "id": report.id,
        "user": report.user,
        "name": report.name,
        "queue": report.queue,
        "state": report.state().word(),
        "finalStatus": report.final_status().word(),
        "progress": report.progress * 100.0,
        "trackingUI": tracking_ui,
        "trackingUrl": format!("http://{web}/proxy/{}/", report.id),
        "diagnostics": report.diagnostics,
        "clusterId": report.id.cluster_timestamp,
        "applicationType": report.kind,
        "applicationTags": report.tags.join(","),
        "priority": report.priority,
        "startedTime": report.submitted_ms,
        "finishedTime": report.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(report.submitted_ms, report.finished_ms),
        "amContainerLogs": master_logs(attempt, &report.user),
        "amHostHttpAddress": attempt.master_node.as_ref().map(|node| &node.http),
        "amRPCAddress": rpc_address,
        "masterNodeId": attempt.master_node.as_ref().map(|node| &node.id),
        "allocatedMB": held(report.allocated.memory_mb),
        "allocatedVCores": held(report.allocated.vcores),
        "runningContainers": held(report.running_containers.into()),
        "memorySeconds": report.memory_mb_seconds,
        "vcoreSeconds": report.vcore_seconds,
        "numNonAMContainerPreempted": report.preempted_containers,
        "logAggregationStatus": report.log_aggregation().word(),
        "unmanagedApplication": report.unmanaged,
        "appNodeLabelExpression": report.partition,
    });
    drop_nulls(&mut shape);
    shape
}

pub(crate) fn attempt(attempt: &AttemptReport, user: &str) -> Value {
    let node = attempt.master_node.as_ref();
    json!({
        "id": attempt.id.number,
        "appAttemptId": attempt.id,
        "appAttemptState": attempt.state().word(),
        "startTime": attempt.started_ms,
        "finishedTime": attempt.finished_ms.unwrap_or(0),
        "containerId": attempt.master_container.map(|id| id.to_string()).unwrap_or_default(),
        "nodeId": node.map(|node| node.id.to_string()).unwrap_or_default(),
        "nodeHttpAddress": node.map_or("", |node| &node.http),
        "logsLink": master_logs(attempt, user).unwrap_or_default(),
        "diagnosticsInfo": attempt.diagnostics,
    })
}

pub(crate) fn container(container: &ContainerReport, user: &str) -> Value {
    let state = match container.state() {
        ContainerState::Allocated => "NEW",
        ContainerState::Running | ContainerState::Stopping => "RUNNING",
        ContainerState::Complete => "COMPLETE",
    };
    json!({
        "containerId": container.id,
        "containerState": state,
        "allocatedMB": container.size.memory_mb,
        "allocatedVCores": container.size.vcores,
        "assignedNodeId": container.node.id,
        "nodeId": container.node.id,
        "nodeHttpAddress": format!("http://{}", container.node.http),
        "priority": container.priority,
        "startedTime": container.granted_ms,
        "finishedTime": container.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(container.granted_ms, container.finished_ms),
        "logUrl": logs(&container.node, container.id, user),
        "containerExitStatus": container.exit.as_ref().map_or(INVALID, |exit| exit.status),
        "diagnosticsInfo": container.exit.as_ref().map_or("", |exit| &exit.diagnostics),
    })
}

pub(crate) fn node(node: &NodeReport) -> Value {
    let (free, used) = (&node.capacity - &node.allocated, node.used.unwrap_or_default());
    let mut shape = json!({
        "id": node.addresses.id,
        "state": node.state().word(),
        "rack": node.rack,
        "nodeHostName": node.addresses.id.host,
        "nodeHTTPAddress": node.addresses.http,
        "lastHealthUpdate": node.last_heard_ms.unwrap_or(0),
        "version": node.version,
        "healthReport": node.health_report,
        "numContainers": node.containers,
        "usedMemoryMB": node.allocated.memory_mb,
        "availMemoryMB": free.memory_mb,
        "usedVirtualCores": node.allocated.vcores,
        "availableVirtualCores": free.vcores,
        "nodeLabels": (!node.partition.is_empty()).then_some([&node.partition]),
        "resourceUtilization": {
            "aggregatedContainersPhysicalMemoryMB": used.memory_mb,
            "containersCPUUsage": used.millicores as f64 / 1000.0,
        },
        "usedResource": resources(&node.allocated),
        "availableResource": resources(&free),
        "totalResource": resources(&node.capacity),
    });
    drop_nulls(&mut shape);
    shape
}

pub(crate) fn submitted(counts: ApplicationCounts) -> u64 {
    counts.accepted + counts.running + counts.finished + counts.failed + counts.killed
}

fn master_logs(attempt: &AttemptReport, user: &str) -> Option<String> {
    Some(logs(attempt.master_node.as_ref()?, attempt.master_container?, user))
}

fn logs(node: &NodeAddresses, container: ContainerId, user: &str) -> String {
    let user: String = url::form_urlencoded::byte_serialize(user.as_bytes()).collect();
    format!("http://{}/node/containerlogs/{container}/{user}", node.http)
}

fn elapsed_ms(since_ms: u64, until_ms: Option<u64>) -> u64 {
    until_ms.unwrap_or_else(now_ms).saturating_sub(since_ms)
}

/// Hadoop leaves out a field that has no value.
fn drop_nulls(shape: &mut Value) {
    if let Value::Object(fields) = shape {
        fields.retain(|_, value| !value.is_null());
    }
}
