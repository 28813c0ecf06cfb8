//! The state's records as the API shows them.

use triply_model::Reason;
use triply_model::access::Proof;
use triply_model::limits::{self, REMARK_BYTES};
use triply_model::time::ClusterTime;
use triply_proto::store::ApplicationState;
use triply_proto::v1::{
    ApplicationReport, AttemptReport, Attributes, ContainerReport, ContainerState, LogAggregation,
    NodeAddresses, NodeReport, NodeState, QueueLabelReport, QueueReport, QueueState, QueueUser,
};
use triply_scheduler as scheduler;
use triply_state::{Application, Attempt, Cluster, Container, Ended, Node};

/// Without `progress`, `waiting` and the shares of usage, which the state does not hold.
pub(super) fn application(
    cluster: &Cluster,
    application: &Application,
    now: ClusterTime,
) -> ApplicationReport {
    let (submission, outcome) = (&application.submission, application.outcome.as_ref());
    let (accrued, totals) = (application.accrued_at(now), application.totals.as_deref());
    ApplicationReport {
        id: application.id.into(),
        name: submission.name.clone(),
        kind: submission.kind.clone(),
        user: application.user.clone(),
        unproven: application.proof == Proof::Claimed,
        queue: application.queue.to_string(),
        tags: submission.tags.clone(),
        priority: application.priority,
        unmanaged: submission.unmanaged,
        partition: application.partition.to_string(),
        state: application.state().into(),
        final_status: application.final_status().into(),
        diagnostics: outcome.map(|outcome| outcome.reason.to_string()).unwrap_or_default(),
        progress: if counts_as_complete(application) { 1.0 } else { 0.0 },
        submitted_ms: application.submitted_ms,
        finished_ms: outcome.map(|outcome| outcome.finished_ms),
        deadline_ms: application.deadline_ms,
        remaining_ms: application.expires().map(|expires| expires.ms_since(now)),
        attempt: attempt(cluster, &application.attempt),
        allocated: application.allocated().into(),
        running_containers: application.containers.len() as u32,
        pending_containers: application.pending_containers(),
        memory_mb_seconds: accrued.memory_mb_ms / 1000,
        vcore_seconds: accrued.vcore_ms / 1000,
        preempted_containers: application.preempted,
        log_aggregation: log_aggregation(cluster, application).into(),
        waiting: Vec::new(),
        restricted: false,
        names_partition: submission.partition.is_some(),
        master_partition: (!submission.unmanaged).then(|| application.master_partition.to_string()),
        cluster_usage_ppm: 0,
        queue_usage_ppm: 0,
        launched_ms: launched_ms(application),
        preempted_memory_mb_seconds: totals.map_or(0, |all| all.preempted_ms.memory_mb / 1000),
        preempted_vcore_seconds: totals.map_or(0, |all| all.preempted_ms.vcores / 1000),
        preempted: totals.map(|all| (&all.preempted).into()).unwrap_or_default(),
        preempted_masters: totals.map_or(0, |all| all.preempted_masters),
        reserved: Default::default(),
    }
}

/// An unmanaged master counts as launched at once. Of an application from before feature level 2,
/// only the start of its attempt is known.
fn launched_ms(application: &Application) -> Option<u64> {
    let attempt = &application.attempt;
    let has_started = application.submission.unmanaged || attempt.endpoint.is_some();
    let recorded = application.totals.as_ref().and_then(|totals| totals.launched_ms);
    recorded.or((has_started && application.was_admitted()).then_some(attempt.started_ms))
}

/// As in YARN, which shows full progress for one that was killed after its master was launched, and
/// for one whose master was lost after it had registered.
fn counts_as_complete(application: &Application) -> bool {
    match application.state() {
        ApplicationState::Finished => true,
        ApplicationState::Killed => {
            application.submission.unmanaged || application.attempt.master.is_some()
        }
        ApplicationState::Failed => {
            let attempt = &application.attempt;
            attempt.endpoint.is_some() && !matches!(attempt.reason, Reason::FailedByUser { .. })
        }
        _ => false,
    }
}

pub(super) fn attempt(cluster: &Cluster, attempt: &Attempt) -> AttemptReport {
    let mut diagnostics = attempt.reason.to_string();
    limits::cut(&mut diagnostics, REMARK_BYTES);
    AttemptReport {
        id: attempt.id.into(),
        state: attempt.state.into(),
        started_ms: attempt.started_ms,
        finished_ms: attempt.finished_ms,
        master_container: attempt.master.map(|(container, _)| container.into()),
        master_node: attempt.master.and_then(|(_, node)| cluster.node(node)).map(addresses),
        endpoint: attempt.endpoint.clone().map(Into::into),
        diagnostics,
    }
}

pub(super) fn container(cluster: &Cluster, container: &Container) -> ContainerReport {
    ContainerReport {
        id: container.id.into(),
        node: cluster.node(container.node).map(addresses).unwrap_or_default(),
        size: (&container.size).into(),
        priority: container.priority,
        state: ContainerState::from(container.state()).into(),
        granted_ms: container.granted_ms,
        finished_ms: None,
        exit: None,
    }
}

pub(super) fn ended(cluster: &Cluster, ended: &Ended) -> ContainerReport {
    ContainerReport {
        state: ContainerState::Complete.into(),
        finished_ms: Some(ended.finished_ms),
        exit: Some(ended.exit.clone().into()),
        ..container(cluster, &ended.container)
    }
}

/// Without what only the leader knows.
pub(super) fn node(cluster: &Cluster, node: &Node) -> NodeReport {
    let of_host = cluster.labels().attributes_of(&node.id.host);
    let attributes =
        of_host.into_iter().chain([&*node.attributes]).flat_map(|all| all.values.clone());
    let tags = cluster.tags().on_node(node.number).map(|(tag, count)| (tag.to_owned(), count));
    NodeReport {
        attributes: Attributes { values: attributes.collect() },
        tags: tags.collect(),
        addresses: addresses(node),
        state: NodeState::from(node.state()).into(),
        rack: node.spec.rack.clone(),
        partition: node.partition().to_string(),
        version: node.spec.version.clone(),
        capacity: node.capacity().into(),
        allocated: (&node.allocated).into(),
        containers: node.containers.len() as u32,
        health_report: node.unhealthy.clone().unwrap_or_default(),
        last_heard_ms: None,
        absent_for_ms: None,
        used: None,
        machine_used: None,
        spark_shuffle_port: None,
        enforcement: None,
        drain_timeout: node.drain.map(|drain| drain.timeout.into()),
    }
}

pub(super) fn addresses(node: &Node) -> NodeAddresses {
    NodeAddresses {
        id: (&node.id).into(),
        api: node.spec.api_address.clone(),
        http: node.spec.http_address.clone(),
    }
}

pub(super) fn queue(queue: scheduler::QueueReport) -> QueueReport {
    let state = match queue.state {
        scheduler::QueueState::Running => QueueState::Running,
        scheduler::QueueState::Draining => QueueState::Draining,
        scheduler::QueueState::Stopped => QueueState::Stopped,
    };
    let user = |user: scheduler::QueueUser| QueueUser {
        name: user.name,
        applications: user.applications,
        waiting_applications: user.waiting_applications,
        allocated: user.allocated.into(),
        masters: user.masters.into(),
        limit: user.limit.map(Into::into),
        master_limit: user.master_limit.map(Into::into),
        weight_ppm: user.weight_ppm,
        active: user.active,
        ..QueueUser::default()
    };
    let of_label = |(label, amounts): (String, scheduler::QueueLabelReport)| {
        let report = QueueLabelReport {
            guaranteed: amounts.guaranteed.into(),
            maximum: amounts.maximum.into(),
            allocated: amounts.allocated.into(),
            pending: amounts.pending.into(),
            masters: amounts.masters.into(),
            master_limit: amounts.master_limit.map(Into::into),
        };
        (label, report)
    };
    QueueReport {
        path: queue.path,
        children: queue.children,
        leaf: queue.leaf,
        automatic: queue.automatic,
        ordering: queue.ordering.into(),
        guaranteed: queue.guaranteed.into(),
        maximum: queue.maximum.into(),
        fair_share: queue.fair_share.into(),
        allocated: queue.allocated.into(),
        pending: queue.pending.into(),
        reserved: queue.reserved.into(),
        masters: queue.masters.into(),
        master_limit: queue.master_limit.map(Into::into),
        user_master_limit: queue.user_master_limit.map(Into::into),
        settings: queue.settings.into(),
        guaranteed_ppm: queue.guaranteed_ppm,
        capacity_ppm: queue.capacity_ppm,
        maximum_ppm: queue.maximum_ppm,
        allocated_ppm: queue.allocated_ppm,
        weight_ppm: queue.weight_ppm,
        running_applications: queue.running_applications,
        waiting_applications: queue.waiting_applications,
        containers: queue.containers,
        max_applications: queue.max_applications,
        max_running: queue.max_running,
        labels: queue.labels.into(),
        default_label: queue.default_label,
        preemptable: queue.preemptable,
        state: state.into(),
        users: queue.users.into_iter().map(user).collect(),
        by_label: queue.by_label.into_iter().map(of_label).collect(),
        reserved_containers: queue.reserved_containers,
        ..QueueReport::default()
    }
}

/// SUCCEEDED only once every node that holds logs has uploaded them.
fn log_aggregation(cluster: &Cluster, application: &Application) -> LogAggregation {
    use LogAggregation::{Disabled, Failed, NotStart, Running, Succeeded};
    let on_each_node = application.nodes.logs().map(|(number, status)| match status.into() {
        NotStart | Running if !cluster.node(number).is_some_and(|node| node.is_present()) => Failed,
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
