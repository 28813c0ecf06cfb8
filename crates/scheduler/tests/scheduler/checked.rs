//! Drives a sandbox as a leader would, and checks what must always hold.

use triply_model::{ContainerId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{AllocateRequest, ConfirmedSize, Plan, Resize};
use triply_scheduler::QueueReport;
use triply_scheduler::Scheduler;
use triply_scheduler::sandbox::Sandbox;
use triply_state::{Change, Container, Rejection};

/// Makes and applies one plan, if the scheduler wants to. Every grant must pass `apply`.
pub fn plan_once(sandbox: &mut Sandbox) -> Option<(Plan, Vec<Container>)> {
    if !sandbox.scheduler.wants_to_plan(sandbox.now_ms) {
        return None;
    }
    let plan = sandbox.scheduler.plan(&sandbox.cluster, sandbox.now_ms);
    let grown = growing(sandbox, &plan);
    let changes = sandbox.apply([Kind::Plan(plan.clone())]).changes;
    sandbox.scheduler.observe(&sandbox.cluster, &changes);
    sandbox.scheduler.settle(&sandbox.cluster);
    let granted = changes.iter().filter_map(|change| match change {
        Change::Granted(granted) => sandbox.cluster.container(granted.id).cloned(),
        _ => None,
    });
    let granted: Vec<_> = granted.collect();
    let planned: usize = plan.grants.iter().map(|grant| grant.nodes.len()).sum();
    assert_eq!(granted.len() + grown.len(), planned, "apply refused part of {plan:?}");
    for (id, target) in grown {
        assert_eq!(sandbox.cluster.container(id).unwrap().granted_size(), &target, "{plan:?}");
    }
    Some((plan, granted))
}

/// The containers that the plan enlarges, each with its new size.
fn growing(sandbox: &Sandbox, plan: &Plan) -> Vec<(ContainerId, Resources)> {
    let growth = plan.grants.iter().filter_map(|grant| {
        let (_, session) = sandbox.cluster.session(grant.attempt.into()).ok()?;
        session.demands.get(grant.demand.as_ref()?)?.growth.clone()
    });
    growth.map(|growth| (growth.container, growth.target.clone())).collect()
}

/// Asks for another size, as the container's master.
pub fn resize(sandbox: &mut Sandbox, id: ContainerId, size: Resources) -> Result<(), Rejection> {
    let version = sandbox.cluster.container(id).unwrap().version();
    let resizes = vec![Resize { id: id.into(), version, size: size.into() }];
    sandbox.allocate(id.application(), AllocateRequest { resizes, ..Default::default() })
}

/// Has the nodes confirm every new size.
pub fn confirm_sizes(sandbox: &mut Sandbox) {
    let resized = sandbox.cluster.containers().filter(|container| container.version() > 0);
    for (id, version) in resized.map(|each| (each.id, each.version())).collect::<Vec<_>>() {
        let Some(Kind::NodeNews(mut news)) = sandbox.exit_of(id) else { unreachable!() };
        news.finished.clear();
        news.confirmed_sizes.push(ConfirmedSize { id: id.into(), version });
        sandbox.run(Kind::NodeNews(news)).unwrap();
    }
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
            (report.reserved, report.reserved_containers) = (Resources::default(), 0);
            report.children.sort();
        }
        reports.sort_by(|one, other| one.path.cmp(&other.path));
        reports
    };
    assert_eq!(reports(&sandbox.scheduler), reports(&Scheduler::new(&sandbox.cluster)));
}
