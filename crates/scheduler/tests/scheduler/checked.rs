//! Drives a sandbox as a leader would, and checks what must always hold.

use triply_model::{ContainerId, Resources};
use triply_proto::store::Plan;
use triply_proto::store::command::Kind;
use triply_scheduler::QueueReport;
use triply_scheduler::Scheduler;
use triply_scheduler::sandbox::Sandbox;
use triply_state::{Change, Container};

/// Makes and applies one plan, if the scheduler wants to. Every grant must pass `apply`.
pub fn plan_once(sandbox: &mut Sandbox) -> Option<(Plan, Vec<Container>)> {
    if !sandbox.scheduler.wants_to_plan(sandbox.now_ms) {
        return None;
    }
    let plan = sandbox.scheduler.plan(&sandbox.cluster, sandbox.now_ms);
    let changes = sandbox.apply([Kind::Plan(plan.clone())]).changes;
    sandbox.scheduler.observe(&sandbox.cluster, &changes);
    sandbox.scheduler.settle(&sandbox.cluster);
    let granted = changes.iter().filter_map(|change| match change {
        Change::Granted(container) => Some(Container::clone(container)),
        _ => None,
    });
    let granted: Vec<_> = granted.collect();
    let planned: usize = plan.grants.iter().map(|grant| grant.nodes.len()).sum();
    assert_eq!(granted.len(), planned, "apply refused part of {plan:?}");
    Some((plan, granted))
}

pub fn end(sandbox: &mut Sandbox, containers: impl IntoIterator<Item = ContainerId>) {
    for id in containers {
        let exit = sandbox.exit_of(id).unwrap();
        sandbox.run(exit).unwrap();
    }
}

/// Has the nodes confirm every container that was told to stop.
pub fn confirm_stops(sandbox: &mut Sandbox) {
    let stopping = sandbox.cluster.containers().filter(|container| container.stopping.is_some());
    end(sandbox, stopping.map(|container| container.id).collect::<Vec<_>>());
}

/// Another replica takes over, knowing only the state.
pub fn fail_over(sandbox: &mut Sandbox) {
    sandbox.scheduler = Scheduler::new(&sandbox.cluster);
    sandbox.scheduler.restart_timers(sandbox.now_ms);
}

/// The sums that the scheduler has kept must be those that a new one works out.
pub fn audit(sandbox: &Sandbox) {
    sandbox.cluster.audit().unwrap();
    let reports = |scheduler: &Scheduler| {
        let mut reports: Vec<QueueReport> = scheduler.queue_reports(&sandbox.cluster);
        for report in &mut reports {
            report.reserved = Resources::default();
            report.children.sort();
        }
        reports.sort_by(|one, other| one.path.cmp(&other.path));
        reports
    };
    assert_eq!(reports(&sandbox.scheduler), reports(&Scheduler::new(&sandbox.cluster)));
}
