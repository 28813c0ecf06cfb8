//! Reports in Hadoop's JSON shapes.

use serde_json::{Value, json};
use triply_hadoop::view::{
    ApplicationView, ContainerView, NodeView, master_log_url, resource_units,
};
use triply_proto::v1::{ApplicationReport, AttemptReport, ContainerReport, NodeReport, Resources};

use crate::context::now_ms;

pub(crate) fn resources(resources: &Resources) -> Value {
    let information = |(name, value): (&str, u64)| {
        let units = resource_units(name);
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
    let view = ApplicationView::new(report, web);
    // YARN reports the use of an application that has ended as -1.
    let in_use = |amount: u64| if over { json!(-1) } else { json!(amount) };
    let mut shape = json!({
        "id": report.id,
        "user": report.user,
        "name": report.name,
        "queue": report.queue,
        "state": report.state().word(),
        "finalStatus": report.final_status().word(),
        "progress": report.progress * 100.0,
        "trackingUI": view.tracking_ui,
        "trackingUrl": view.tracking_url,
        "diagnostics": report.diagnostics,
        "clusterId": report.id.cluster_timestamp,
        "applicationType": report.kind,
        "applicationTags": report.tags.join(","),
        "priority": report.priority,
        "startedTime": report.submitted_ms,
        "finishedTime": report.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(report.submitted_ms, report.finished_ms),
        "amContainerLogs": view.master_log_url,
        "amHostHttpAddress": attempt.master_node.as_ref().map(|node| &node.http),
        "amRPCAddress": view.master_rpc_address,
        "masterNodeId": attempt.master_node.as_ref().map(|node| &node.id),
        "allocatedMB": in_use(report.allocated.memory_mb),
        "allocatedVCores": in_use(report.allocated.vcores),
        "runningContainers": in_use(report.running_containers.into()),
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
        "logsLink": master_log_url(attempt, user).unwrap_or_default(),
        "diagnosticsInfo": attempt.diagnostics,
    })
}

pub(crate) fn container(container: &ContainerReport, user: &str) -> Value {
    let view = ContainerView::new(container, user);
    json!({
        "containerId": container.id,
        "containerState": view.state_word(),
        "allocatedMB": container.size.memory_mb,
        "allocatedVCores": container.size.vcores,
        "assignedNodeId": container.node.id,
        "nodeId": container.node.id,
        "nodeHttpAddress": view.node_url,
        "priority": container.priority,
        "startedTime": container.granted_ms,
        "finishedTime": container.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(container.granted_ms, container.finished_ms),
        "logUrl": view.log_url,
        "containerExitStatus": view.exit_status,
        "diagnosticsInfo": view.diagnostics,
    })
}

pub(crate) fn node(node: &NodeReport) -> Value {
    let (view, used) = (NodeView::new(node), node.used.unwrap_or_default());
    let mut shape = json!({
        "id": node.addresses.id,
        "state": node.state().word(),
        "rack": node.rack,
        "nodeHostName": node.addresses.id.host,
        "nodeHTTPAddress": node.addresses.http,
        "lastHealthUpdate": view.last_health_update_ms,
        "version": node.version,
        "healthReport": node.health_report,
        "numContainers": node.containers,
        "usedMemoryMB": node.allocated.memory_mb,
        "availMemoryMB": view.available.memory_mb,
        "usedVirtualCores": node.allocated.vcores,
        "availableVirtualCores": view.available.vcores,
        "nodeLabels": view.label.map(|label| [label]),
        "resourceUtilization": {
            "aggregatedContainersPhysicalMemoryMB": used.memory_mb,
            "containersCPUUsage": view.cores_in_use,
        },
        "usedResource": resources(&node.allocated),
        "availableResource": resources(&view.available),
        "totalResource": resources(&node.capacity),
    });
    drop_nulls(&mut shape);
    shape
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
