//! What a stock NodeManager says, as a heartbeat of Triply's.

use triply_hadoop::proto::yarn::{self, ContainerState, LogAggregationStatus};
use triply_hadoop::records::{attribute_map, each, unsigned};
use triply_proto::v1::{
    ApplicationId, ContainerId, ContainerVersion, Exit, FinishedContainer, HeartbeatRequest,
    LogUpload, NodeApplication, NodeSpec, Resources, Usage,
};
use triply_state::{Application, Cluster, Container, Node};

use crate::site::DEFAULT_RACK;

pub fn registration(
    request: yarn::RegisterNodeManagerRequest,
    capacity: Resources,
    log_archive: &Option<String>,
) -> HeartbeatRequest {
    let label = request.node_labels.node_labels.into_iter().next();
    let spec = NodeSpec {
        http_address: format!("{}:{}", request.node_id.host, request.http_port),
        rack: DEFAULT_RACK.into(),
        capacity,
        version: format!("Hadoop {}", request.nm_version),
        partition: label.map(|label| label.name).unwrap_or_default(),
        log_archive: log_archive.clone(),
        ..NodeSpec::default()
    };
    // Only this list has the containers that ended while the node was away.
    let containers = request.container_statuses.into_iter().map(|status| yarn::ContainerStatus {
        container_id: status.container_id,
        state: status.container_state,
        diagnostics: status.diagnostics,
        exit_status: status.container_exit_status,
        ..Default::default()
    });
    let node_status = yarn::NodeStatus {
        node_id: request.node_id,
        containers_statuses: containers.collect(),
        ..request.node_status
    };
    let mut report = heartbeat(yarn::NodeHeartbeatRequest {
        node_status,
        log_aggregation_reports_for_apps: request.log_aggregation_reports_for_apps,
        node_attributes: request.node_attributes,
        ..Default::default()
    });
    add_applications(&mut report, each(request.running_applications));
    HeartbeatRequest { spec: Some(spec), ..report }
}

pub fn heartbeat(request: yarn::NodeHeartbeatRequest) -> HeartbeatRequest {
    let status = request.node_status;
    let usage = |used: yarn::ResourceUtilization| Usage {
        memory_mb: unsigned(used.pmem),
        millicores: (used.cpu * 1000.0) as u64,
        virtual_memory_mb: unsigned(used.vmem()),
    };
    let health = status.node_health_status;
    let mut report = HeartbeatRequest {
        node: status.node_id.into(),
        unhealthy: health
            .filter(|health| !health.is_node_healthy)
            .map(|health| health.health_report),
        log_uploads: request.log_aggregation_reports_for_apps.iter().filter_map(upload).collect(),
        used: status.containers_utilization.map(usage).unwrap_or_default(),
        machine_used: status.node_utilization.map(usage),
        attributes: request.node_attributes.map(|all| attribute_map(all.node_attributes)),
        takes_updates: true,
        ..HeartbeatRequest::default()
    };
    let mut applications = Vec::new();
    for container in status.containers_statuses {
        let id = ContainerId::from(container.container_id);
        applications.push(id.application());
        if container.state() == ContainerState::Complete {
            let exit = Exit::new(container.exit_status, container.diagnostics);
            report.finished.push(FinishedContainer { id, exit });
        } else {
            report.running.push(id);
        }
    }
    add_applications(&mut report, applications);
    report
}

/// A stock node reports no versions, but it does report each container's size.
pub fn resized(cluster: &Cluster, node: &Node, status: &yarn::NodeStatus) -> Vec<ContainerVersion> {
    let has_its_size = |container: &&Container| {
        let (id, size) = (ContainerId::from(container.id), container.granted_size());
        let own = status.containers_statuses.iter().find(|each| id == each.container_id.into());
        own.and_then(|own| own.capability.as_ref()).is_some_and(|reported| {
            (unsigned(reported.memory), unsigned(reported.virtual_cores))
                == (size.memory_mb, size.vcores)
        })
    };
    let confirmed = cluster.unconfirmed_on(node.number).filter(has_its_size);
    confirmed.map(|each| ContainerVersion { id: each.id.into(), version: each.version() }).collect()
}

fn upload(report: &yarn::LogAggregationReport) -> Option<LogUpload> {
    let succeeded = match report.log_aggregation_status() {
        LogAggregationStatus::Succeeded => true,
        LogAggregationStatus::Failed | LogAggregationStatus::TimeOut => false,
        _ => return None,
    };
    Some(LogUpload { application: report.application_id.into(), succeeded })
}

pub fn add_applications(
    report: &mut HeartbeatRequest,
    more: impl IntoIterator<Item = ApplicationId>,
) {
    let applications = &mut report.applications;
    applications.extend(more.into_iter().map(|id| NodeApplication { id, ..Default::default() }));
    applications.sort_unstable_by_key(|each| each.id);
    applications.dedup_by_key(|each| each.id);
}

/// The node's applications that have ended since `cursor`, and the cursor for its next call.
///
/// A stock node does not say which applications it keeps files for, but must be told when each
/// ends. It echoes the `response_id` of the last answer that it acted on, so that names a place in
/// the history, which any replica can find. From a place that is not found, it is told of them all.
pub fn ended_since(cluster: &Cluster, node: &Node, cursor: i32) -> (Vec<ApplicationId>, i32) {
    let place = |each: &Application| {
        (each.id.cluster_timestamp as u32).wrapping_add(each.id.sequence).cast_signed()
    };
    let retired = cluster.retired().rev().take_while(|each| place(each) != cursor);
    let retired = retired.filter(|each| each.nodes.contains(node.number)).map(|each| each.id);
    let ended = retired.chain(cluster.closed_on(node));
    (ended.map(Into::into).collect(), cluster.retired().next_back().map_or(0, place))
}
