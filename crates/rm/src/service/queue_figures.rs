//! Figures that join the scheduler's reports on queues with the state's applications.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use triply_model::Resources;
use triply_proto::store::ApplicationState;
use triply_proto::v1::{ApplicationReport, Caller, QueueReport};
use triply_scheduler::Scheduler;
use triply_state::queues::WHOLE;
use triply_state::{Application, Cluster};

use super::handle::Service;

/// Clients poll their applications' reports, and the planner's time must not grow with their number.
const CAPACITIES_KEPT_FOR: Duration = Duration::from_secs(1);
const CAPACITIES_TIMEOUT: Duration = Duration::from_secs(1);

/// Each queue's guaranteed or fair share of the cluster, in millionths.
type Capacities = Arc<BTreeMap<String, u64>>;

/// The capacities, and when the planner was last asked for them.
#[derive(Default)]
pub(super) struct RecentCapacities(Mutex<(Option<Instant>, Capacities)>);

impl Service {
    /// Adds what Hadoop's `ApplicationResourceUsageReport` calls the usage percentages.
    pub(super) async fn add_usage_shares(
        &self,
        caller: &Caller,
        mut reports: Vec<&mut ApplicationReport>,
    ) {
        reports.retain(|report| report.running_containers > 0 && !report.restricted);
        if reports.is_empty() {
            return;
        }
        let (capacities, view) = (self.capacities(caller).await, self.view());
        let total: Resources = view.partitions().map(|(_, total)| total).sum();
        let is_counted = |name: &str| name == Resources::MEMORY || view.queues().counts_vcores();
        for report in reports {
            let counted = report.allocated.iter().filter(|(name, _)| is_counted(name));
            let shares = counted.map(|(name, amount)| ppm(amount, total.get(name)));
            report.cluster_usage_ppm = shares.max().unwrap_or(0);
            let capacity_ppm = capacities.get(&report.queue).copied().unwrap_or(0);
            report.queue_usage_ppm = ppm(report.cluster_usage_ppm, capacity_ppm);
        }
    }

    /// One caller at a time asks the planner. The others take the last answer meanwhile.
    async fn capacities(&self, caller: &Caller) -> Capacities {
        {
            let (asked, capacities) = &mut *self.capacities.0.lock();
            if asked.is_some_and(|asked| asked.elapsed() < CAPACITIES_KEPT_FOR) {
                return capacities.clone();
            }
            *asked = Some(Instant::now());
        }
        let fresh = self.read_scheduler(caller, CAPACITIES_TIMEOUT, capacities).await;
        let (_, capacities) = &mut *self.capacities.0.lock();
        if let Some(fresh) = fresh {
            *capacities = fresh;
        }
        capacities.clone()
    }
}

fn capacities(scheduler: &Scheduler, cluster: &Cluster) -> Capacities {
    let is_fair = cluster.queues().config().policy() == triply_proto::store::SchedulingPolicy::Fair;
    let total_mb = cluster.partition_total("").memory_mb;
    let capacity = |queue: triply_scheduler::QueueReport| match is_fair {
        true => (queue.path, ppm(queue.fair_share.memory_mb, total_mb)),
        false => (queue.path, queue.guaranteed_ppm),
    };
    Arc::new(scheduler.queue_reports(cluster).into_iter().map(capacity).collect())
}

/// A share of nothing is zero.
fn ppm(part: u64, whole: u64) -> u64 {
    let share = (u128::from(part) * u128::from(WHOLE)).checked_div(whole.into());
    share.map_or(0, |share| share.try_into().unwrap_or(u64::MAX))
}

/// Adds the counts that Hadoop's `QueueMetrics` keeps of applications, users and open asks.
pub(super) fn add_counts(cluster: &Cluster, reports: &mut [QueueReport]) {
    let mut by_path: BTreeMap<String, &mut QueueReport> =
        reports.iter_mut().map(|report| (report.path.clone(), report)).collect();
    for (path, report) in &mut by_path {
        let ended = cluster.ended_in(path);
        report.finished_applications = ended.finished;
        report.failed_applications = ended.failed;
        report.killed_applications = ended.killed;
    }
    let mut active = BTreeSet::new();
    for application in cluster.live_applications().filter(|each| each.outcome.is_none()) {
        let leaf = application.queue.as_str();
        for path in successors(Some(leaf), |path| Some(path.rsplit_once('.')?.0)) {
            let Some(report) = by_path.get_mut(path) else { continue };
            report.unfinished_applications += 1;
            report.accepted_applications +=
                u64::from(application.state() == ApplicationState::Accepted);
            report.pending_containers += application.pending_containers();
            if path == leaf && is_active(application) && active.insert((leaf, &application.user)) {
                report.active_users += 1;
            }
        }
    }
}

fn is_active(application: &Application) -> bool {
    !application.wants_master() && application.pending_containers() > 0
}
