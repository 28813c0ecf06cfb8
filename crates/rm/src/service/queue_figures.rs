//! Figures that join the scheduler's reports on queues with the state's applications.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::time::Duration;

use triply_model::Resources;
use triply_model::time::ClusterTime;
use triply_proto::store::ApplicationState;
use triply_proto::v1::{self, ApplicationReport, Caller, QueueReport};
use triply_scheduler::Scheduler;
use triply_state::queues::WHOLE;
use triply_state::{Application, Cluster};

use super::capacities::Capacities;
use super::handle::Service;

const CAPACITIES_TIMEOUT: Duration = Duration::from_secs(1);

/// The bounds of Hadoop's `running_N` buckets.
const AGES_IN_MINUTES: [u64; 3] = [60, 300, 1440];

impl Service {
    /// Adds what Hadoop's `ApplicationResourceUsageReport` calls the usage percentages, and
    /// what is reserved.
    pub(super) async fn add_usage_shares(
        &self,
        caller: &Caller,
        mut reports: Vec<&mut ApplicationReport>,
    ) {
        reports.retain(|report| {
            (report.running_containers > 0 || report.pending_containers > 0) && !report.restricted
        });
        if reports.is_empty() {
            return;
        }
        let ask_planner = || self.read_scheduler(caller, CAPACITIES_TIMEOUT, capacities);
        let (capacities, view) = (self.capacities.get(ask_planner).await, self.view());
        let total: Resources = view.partitions().map(|(_, total)| total).sum();
        let is_counted = |name: &str| name == Resources::MEMORY || view.queues().counts_vcores();
        for report in reports {
            let counted = report.allocated.iter().filter(|(name, _)| is_counted(name));
            let shares = counted.map(|(name, amount)| ppm(amount, total.get(name)));
            report.cluster_usage_ppm = shares.max().unwrap_or(0);
            let capacity_ppm = capacities.shares.get(&report.queue).copied().unwrap_or(0);
            report.queue_usage_ppm = ppm(report.cluster_usage_ppm, capacity_ppm);
            let reserved = capacities.reserved.get(&report.id.into());
            report.reserved = reserved.map(Into::into).unwrap_or_default();
        }
    }
}

fn capacities(scheduler: &Scheduler, cluster: &Cluster) -> Capacities {
    let is_fair = cluster.queues().config().policy() == triply_proto::store::SchedulingPolicy::Fair;
    let total_mb = cluster.partition_total("").memory_mb;
    let capacity = |queue: triply_scheduler::QueueReport| match is_fair {
        true => (queue.path, ppm(queue.fair_share.memory_mb, total_mb)),
        false => (queue.path, queue.guaranteed_ppm),
    };
    Capacities {
        shares: scheduler.queue_reports(cluster).into_iter().map(capacity).collect(),
        reserved: scheduler.reserved_by_application(),
    }
}

/// A share of nothing is zero.
fn ppm(part: u64, whole: u64) -> u64 {
    let share = (u128::from(part) * u128::from(WHOLE)).checked_div(whole.into());
    share.map_or(0, |share| share.try_into().unwrap_or(u64::MAX))
}

/// Adds the counts that Hadoop's `QueueMetrics` keeps of applications, users and open asks.
pub(super) fn add_counts(cluster: &Cluster, now: ClusterTime, reports: &mut [QueueReport]) {
    let mut by_path: BTreeMap<String, &mut QueueReport> =
        reports.iter_mut().map(|report| (report.path.clone(), report)).collect();
    for (path, report) in &mut by_path {
        let ended = cluster.ended_in(path);
        report.finished_applications = ended.finished;
        report.failed_applications = ended.failed;
        report.killed_applications = ended.killed;
        report.running_by_age = vec![0; AGES_IN_MINUTES.len() + 1];
    }
    let mut active = BTreeSet::new();
    for application in cluster.live_applications().filter(|each| each.outcome.is_none()) {
        let leaf = application.queue.as_str();
        // To Hadoop's scheduler, an application runs from when its master has a container.
        let is_accepted = application.state() == ApplicationState::Accepted
            && application.attempt.master.is_none();
        let minutes = now.ms_since(application.submitted) / 60_000;
        let age = AGES_IN_MINUTES.partition_point(|bound| *bound <= minutes);
        for path in successors(Some(leaf), |path| Some(path.rsplit_once('.')?.0)) {
            let Some(report) = by_path.get_mut(path) else { continue };
            report.unfinished_applications += 1;
            report.accepted_applications += u64::from(is_accepted);
            report.running_by_age[age] += u32::from(!is_accepted);
            report.pending_containers += application.pending_containers();
            if path == leaf && is_active(application) {
                report.active_applications += 1;
                report.active_users += u32::from(active.insert((leaf, &application.user)));
            }
            if let Ok(at) = report.users.binary_search_by_key(&&application.user, |user| &user.name)
            {
                let user = &mut report.users[at];
                user.accepted_applications += u32::from(is_accepted);
                user.containers += application.containers.len() as u64;
                user.pending_containers += application.pending_containers();
                user.pending += &v1::Resources::from(application.pending_resources());
            }
        }
    }
}

fn is_active(application: &Application) -> bool {
    !application.wants_master() && application.pending_containers() > 0
}
