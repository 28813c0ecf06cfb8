//! The scheduler as a replica drives it: changes in, plans and explanations out.

use std::collections::BTreeMap;
use std::mem::take;

use foldhash::{HashMap, HashSet};
use triply_model::{ApplicationId, AttemptId, Resources};
use triply_proto::store::{DemandKey, Plan};
use triply_state::{Change, Cluster, NodeNumber};

use crate::bounds::Bounds;
use crate::budget::Work;
use crate::failures::NodeFailures;
use crate::limits::Limits;
use crate::mirror::{Cause, Mirror};
use crate::preemption::Preemption;
use crate::report::QueueReport;
use crate::usage::UserUsage;
use crate::{pass, report, why};

#[derive(Clone, Debug)]
pub struct Scheduler {
    mirror: Mirror,
    preemption: Preemption,
    failures: NodeFailures,
    /// The last attempt of each live application whose master is known to have registered.
    registered: HashMap<ApplicationId, AttemptId>,
    /// What [`Self::catch_up`] has yet to read: nodes' room, and applications with served demands.
    stale_nodes: HashSet<NodeNumber>,
    stale_applications: HashMap<ApplicationId, Vec<DemandKey>>,
    /// Something has changed since the last plan.
    has_news: bool,
    /// When a plan is worth making even if nothing changes.
    timer_ms: Option<u64>,
    planning_work: u64,
}

impl Scheduler {
    pub fn new(cluster: &Cluster) -> Self {
        Self::with_bounds(cluster, Bounds::default())
    }

    pub fn with_bounds(cluster: &Cluster, bounds: Bounds) -> Self {
        let registered = cluster.live_applications().filter(|app| app.attempt.endpoint.is_some());
        Self {
            mirror: Mirror::new(cluster, bounds),
            preemption: Preemption::new(cluster),
            failures: NodeFailures::default(),
            registered: registered.map(|app| (app.id, app.attempt.id)).collect(),
            stale_nodes: HashSet::default(),
            stale_applications: HashMap::default(),
            has_news: true,
            timer_ms: None,
            planning_work: 0,
        }
    }

    /// Follows the changes of any number of entries, given the cluster after the last of them.
    pub fn observe(&mut self, cluster: &Cluster, changes: &[Change]) {
        self.note(cluster, changes);
        self.catch_up(cluster);
    }

    /// As [`Self::observe`], but leaves grants and exits to [`Self::catch_up`], which must come
    /// before any other use. A node or an application that had many is then read only once.
    pub fn note(&mut self, cluster: &Cluster, changes: &[Change]) {
        let mut edited = BTreeMap::<ApplicationId, Vec<DemandKey>>::new();
        let (mut nodes, mut is_configured) = (Vec::new(), false);
        for change in changes {
            match change {
                Change::Configuration => is_configured = true,
                Change::Application(id) => {
                    edited.entry(*id).or_default();
                    self.note_registration(cluster, *id);
                }
                Change::Asked(id, key) => {
                    edited.entry(*id).or_default().push(DemandKey::clone(key))
                }
                Change::Served(id, key) => {
                    self.stale_applications.entry(*id).or_default().push(DemandKey::clone(key))
                }
                Change::Acknowledged(id) => _ = self.stale_applications.entry(*id).or_default(),
                Change::Node(number) => nodes.push(*number),
                Change::Granted(container) | Change::Freed(container) => {
                    let id = container.id.application();
                    self.stale_applications.entry(id).or_default();
                    self.stale_nodes.insert(container.node);
                    if container.is_warned {
                        self.preemption.observe(cluster, container.id);
                    }
                    if container.master
                        && matches!(change, Change::Freed(_))
                        && let Some(app) = cluster.application(id)
                    {
                        self.failures.note_exit(app, container);
                    }
                }
                Change::Warning(id) => self.preemption.observe(cluster, *id),
                Change::Mail(_) | Change::Orders(_) => {}
            }
        }
        if !is_configured && edited.is_empty() && nodes.is_empty() {
            return;
        }
        self.has_news = true;
        let ids: Vec<_> = edited.keys().copied().collect();
        self.mirror.read_queues(cluster, &ids, is_configured);
        if is_configured {
            self.mirror.read_lent_labels(cluster);
        }
        nodes.sort_unstable();
        nodes.dedup();
        for number in nodes {
            self.mirror.read_node(cluster, number);
            if cluster.node(number).is_none() {
                self.failures.forgive(number);
            }
        }
        for (id, keys) in edited {
            self.mirror.read_application(cluster, id, keys, Cause::Asked);
            if self.mirror.member(id).is_none() {
                self.registered.remove(&id);
            }
        }
    }

    pub fn catch_up(&mut self, cluster: &Cluster) {
        // In order, so that the same history always gives the same plans.
        let mut nodes = Vec::from_iter(take(&mut self.stale_nodes));
        nodes.sort_unstable();
        for number in nodes {
            self.has_news |= self.mirror.read_room(cluster, number);
        }
        let mut applications = Vec::from_iter(take(&mut self.stale_applications));
        applications.sort_unstable_by_key(|(id, _)| *id);
        for (id, keys) in applications {
            self.has_news |= self.mirror.read_application(cluster, id, keys, Cause::Served);
        }
    }

    /// When the next plan is due, unless something changes first. Even an empty plan can leave one
    /// due at once, if it ran out of work.
    pub fn due_ms(&self) -> Option<u64> {
        if self.has_news { Some(0) } else { self.timer_ms }
    }

    pub fn wants_to_plan(&self, now_ms: u64) -> bool {
        self.due_ms().is_some_and(|due_ms| now_ms >= due_ms)
    }

    /// Decides what to grant and what to preempt. Unless the plan is empty, [`Self::settle`] must
    /// come before the next. `now_ms` is from a monotonic clock.
    pub fn plan(&mut self, cluster: &Cluster, now_ms: u64) -> Plan {
        self.plan_ahead(cluster, cluster, &[], now_ms)
    }

    /// As [`Self::plan`], but also grants asks that are not in the log yet: the `changes` that lead
    /// from `cluster` to `forecast`. They may never commit, so nothing is preempted for them, and
    /// they are forgotten again.
    pub fn plan_ahead(
        &mut self,
        cluster: &Cluster,
        forecast: &Cluster,
        changes: &[Change],
        now_ms: u64,
    ) -> Plan {
        let (mut plan, work) = (Plan::default(), Work::default());
        let partitions = self.mirror.partition_ids();
        if take(&mut self.has_news) || !changes.is_empty() {
            partitions.iter().for_each(|id| self.mirror.partition_mut(*id).0.wake_parked());
        }
        self.failures.expire(now_ms);
        self.timer_ms = self.preemption.plan(cluster, &mut self.mirror, now_ms, &work, &mut plan);
        self.observe(forecast, changes);
        for id in partitions {
            let (mirror, failures) = (&mut self.mirror, &self.failures);
            let due_ms = pass::run(forecast, mirror, failures, id, now_ms, &work, &mut plan);
            self.timer_ms = self.timer_ms.into_iter().chain(due_ms).min();
        }
        self.observe(cluster, changes);
        self.planning_work += work.done();
        plan
    }

    /// The last plan has been applied, wholly or in part, or is lost.
    pub fn settle(&mut self, cluster: &Cluster) {
        // First, since what this reads is no longer tentative, and so is not read twice.
        self.catch_up(cluster);
        self.has_news |= self.mirror.forget_tentative(cluster);
    }

    /// For a new leader, whose time as a follower counts for nothing.
    pub fn restart_timers(&mut self, now_ms: u64) {
        self.preemption.restart_timers();
        for id in self.mirror.partition_ids() {
            self.mirror.partition_mut(id).0.restart_timers();
        }
        self.timer_ms = Some(now_ms);
    }

    /// All the work that it has done so far. Reading a demand, or a look at a node, counts 1; trying
    /// an ask counts 16.
    pub fn work(&self) -> u64 {
        self.planning_work + self.mirror.demands_read()
    }

    /// Each thing that keeps the application's asks waiting, with figures.
    pub fn why(&self, cluster: &Cluster, id: ApplicationId) -> Vec<String> {
        let explain = |app| why::explain(cluster, &self.mirror, &self.failures, app);
        cluster.application(id).map(explain).unwrap_or_default()
    }

    /// How much more the application could be granted now.
    pub fn headroom(&self, cluster: &Cluster, id: ApplicationId) -> Resources {
        let (tree, app) = (self.mirror.tree(), cluster.application(id));
        let partition = app.and_then(|app| self.mirror.partition_labelled(&app.partition));
        let (Some(app), Some(partition), Some(member)) = (app, partition, self.mirror.member(id))
        else {
            return Resources::default();
        };
        let partition = self.mirror.partition(partition);
        let user = match partition.user_named(member.queue, &app.user) {
            Some(user) => user,
            None => &UserUsage::new(tree, member.queue, app.user.as_str().into()),
        };
        let own = Limits::new(tree, cluster.queues(), partition, user).headroom();
        match self.mirror.lent_partition().filter(|_| app.partition.is_empty()) {
            Some(lent) => &own + self.mirror.partition(lent).nodes().free(),
            None => own,
        }
    }

    /// Every queue, each followed by its descendants.
    pub fn queue_reports(&self, cluster: &Cluster) -> Vec<QueueReport> {
        report::queue_reports(&self.mirror, cluster)
    }

    pub fn reserved_by_application(&self) -> BTreeMap<ApplicationId, Resources> {
        report::reserved_by_application(&self.mirror)
    }

    /// A master that has just registered shows that its node works.
    fn note_registration(&mut self, cluster: &Cluster, id: ApplicationId) {
        let attempt = cluster.application(id).map(|app| &app.attempt);
        if let Some(attempt) = attempt.filter(|attempt| attempt.endpoint.is_some())
            && let Some((_, node)) = attempt.master
            && self.registered.insert(id, attempt.id) != Some(attempt.id)
        {
            self.failures.forgive(node);
        }
    }
}
