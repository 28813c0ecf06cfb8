//! The state's records as the API shows them.

use triply_proto::time::ClusterTime;
use triply_proto::v1::{
    ApplicationReport, AttemptReport, ContainerReport, ContainerState, LogAggregation, NodeReport,
};
use triply_state::{Application, Attempt, Cluster, Container, Ended, Node};

/// Without `progress` and `waiting`, which the state does not hold.
pub(super) fn application(
    cluster: &Cluster,
    application: &Application,
    now: ClusterTime,
) -> ApplicationReport {
    let (submission, outcome) = (&application.submission, application.outcome.as_ref());
    let accrued = application.accrued_at(now);
    ApplicationReport {
        id: application.id,
        name: submission.name.clone(),
        kind: submission.kind.clone(),
        user: application.user.clone(),
        queue: application.queue.to_string(),
        tags: submission.tags.clone(),
        priority: application.priority,
        unmanaged: submission.unmanaged,
        partition: application.partition.clone(),
        state: application.state().into(),
        final_status: application.final_status().into(),
        diagnostics: outcome.map(|outcome| outcome.diagnostics.clone()).unwrap_or_default(),
        progress: if outcome.is_some() { 1.0 } else { 0.0 },
        submitted_ms: application.submitted_ms,
        finished_ms: outcome.map(|outcome| outcome.finished_ms),
        deadline_ms: application.deadline_ms,
        remaining_ms: application.expires().map(|expires| expires.ms_since(now)),
        attempt: attempt(cluster, &application.attempt),
        allocated: application.allocated(),
        running_containers: application.containers.len() as u32,
        pending_containers: application.pending_containers(),
        memory_mb_seconds: accrued.memory_mb_ms / 1000,
        vcore_seconds: accrued.vcore_ms / 1000,
        preempted_containers: application.preempted,
        log_aggregation: log_aggregation(cluster, application).into(),
        waiting: Vec::new(),
    }
}

pub(super) fn attempt(cluster: &Cluster, attempt: &Attempt) -> AttemptReport {
    AttemptReport {
        id: attempt.id,
        state: attempt.state.into(),
        started_ms: attempt.started_ms,
        finished_ms: attempt.finished_ms,
        master_container: attempt.master.map(|(container, _)| container),
        master_node: attempt.master.and_then(|(_, node)| cluster.node(node)).map(Node::addresses),
        endpoint: attempt.endpoint.clone(),
        diagnostics: attempt.diagnostics.clone(),
    }
}

pub(super) fn container(cluster: &Cluster, container: &Container) -> ContainerReport {
    ContainerReport {
        id: container.id,
        node: cluster.node(container.node).map(Node::addresses).unwrap_or_default(),
        size: container.size.clone(),
        priority: container.priority,
        state: container.state().into(),
        granted_ms: container.granted_ms,
        finished_ms: None,
        exit: None,
    }
}

pub(super) fn ended(cluster: &Cluster, ended: &Ended) -> ContainerReport {
    ContainerReport {
        state: ContainerState::Complete.into(),
        finished_ms: Some(ended.finished_ms),
        exit: Some(ended.exit.clone()),
        ..container(cluster, &ended.container)
    }
}

/// Without what only the leader knows.
pub(super) fn node(node: &Node) -> NodeReport {
    NodeReport {
        addresses: node.addresses(),
        state: node.state().into(),
        rack: node.spec.rack.clone(),
        partition: node.partition().to_owned(),
        version: node.spec.version.clone(),
        capacity: node.capacity().clone(),
        allocated: node.allocated.clone(),
        containers: node.containers.len() as u32,
        health_report: node.unhealthy.clone().unwrap_or_default(),
        last_heard_ms: None,
        used: None,
    }
}

/// SUCCEEDED only once every node that holds logs has uploaded them.
fn log_aggregation(cluster: &Cluster, application: &Application) -> LogAggregation {
    use LogAggregation::{Disabled, Failed, NotStart, Running, Succeeded};
    let on_each_node = application.nodes.logs().map(|(number, status)| match status {
        NotStart | Running if !cluster.node(number).is_some_and(Node::is_present) => Failed,
        NotStart => Running,
        status => status,
    });
    let rank = |status: &LogAggregation| {
        [Disabled, Succeeded, Failed, Running].iter().position(|each| each == status)
    };
    match on_each_node.max_by_key(rank).unwrap_or(Disabled) {
        Disabled => Disabled,
        _ if application.outcome.is_none() => NotStart,
        _ if !application.is_retired() => Running,
        status => status,
    }
}
