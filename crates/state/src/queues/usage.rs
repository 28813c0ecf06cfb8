//! The queues in force, and the applications and resources that each has.

use std::sync::Arc;

use imbl::OrdMap;
use triply_model::{Label, Resources};
use triply_proto::store::{
    Acl, Amount, Caller, QueueConfig, QueueSettings, QueueShare, QueueSpec, Role, SchedulingPolicy,
};

use super::path::{QueuePath, lineage};
use super::ratio::{self, WHOLE, stays_within};
use super::rejection::QueueRejection;
use super::tree::{Tree, may_use};
use super::validate;
use crate::ByLabel;

#[derive(Clone, Debug, PartialEq)]
pub struct Queues {
    pub(super) tree: Arc<Tree>,
    /// Only queues that are in use. An automatic queue exists while it has applications here.
    activity: OrdMap<QueuePath, Activity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Activity {
    /// Here and below.
    applications: u32,
    /// In this queue itself, by user.
    users: OrdMap<String, u32>,
    /// Here and below, by partition.
    allocated: ByLabel,
}

/// A container, as its queue counts it.
#[derive(Clone, Copy, Debug)]
pub struct Holding<'a> {
    pub queue: &'a QueuePath,
    pub partition: &'a Label,
    pub size: &'a Resources,
}

impl Default for Queues {
    /// One queue with no user limit. Masters may take half of it, which leaves room for tasks.
    fn default() -> Self {
        let guaranteed = Amount { ppm: Some(WHOLE), ..Amount::default() };
        let settings = QueueSettings {
            share: QueueShare { guaranteed, ..QueueShare::default() },
            master_share_ppm: Some(WHOLE / 2),
            ..QueueSettings::default()
        };
        let config = QueueConfig {
            queues: vec![
                QueueSpec { path: QueuePath::ROOT.into(), ..QueueSpec::default() },
                QueueSpec { path: "root.default".into(), settings, template: None },
            ],
            count_vcores: true,
            node_delay_ms: Self::DEFAULT_DELAY_MS,
            rack_delay_ms: Self::DEFAULT_DELAY_MS,
            ..QueueConfig::default()
        };
        Self::restored(config)
    }
}

impl Queues {
    /// In Hadoop, the default wait for locality lasts about one round of node heartbeats.
    pub const DEFAULT_DELAY_MS: u64 = 1000;

    /// The queues of a snapshot. They passed the checks of the version that applied them, and are
    /// not checked again.
    pub fn restored(config: QueueConfig) -> Self {
        Self { tree: Arc::new(Tree::new(config)), activity: OrdMap::new() }
    }

    pub fn config(&self) -> &QueueConfig {
        &self.tree.config
    }

    /// Replaces the configuration, or changes nothing.
    pub fn configure(&mut self, config: QueueConfig) -> Result<(), QueueRejection> {
        let tree = validate::validated(config)?;
        for (queue, activity) in self.activity.iter().filter(|(_, each)| !each.users.is_empty()) {
            let automatic = !self.is_declared(queue.as_str());
            let change = match tree.nearest(queue.as_str()) {
                Some((0, declared)) if declared.is_leaf() => continue,
                Some((0, _)) => "made a parent",
                Some((_, above)) if automatic && above.template.is_some() => continue,
                _ => "removed",
            };
            let applications = activity.applications;
            return Err(QueueRejection::InUse { queue: queue.clone(), applications, change });
        }
        self.tree = Arc::new(tree);
        Ok(())
    }

    pub fn counts_vcores(&self) -> bool {
        self.config().count_vcores
    }

    pub fn clamp_priority(&self, priority: i32) -> i32 {
        priority.min(self.config().max_priority.unwrap_or(i32::MAX))
    }

    /// A queue's settings, with those that it inherits filled in.
    pub fn settings(&self, queue: &str) -> &QueueSettings {
        self.tree.settings(queue)
    }

    /// The part of `settings` that applies to the nodes of `partition`.
    pub fn share<'a>(&'a self, settings: &'a QueueSettings, partition: &str) -> &'a QueueShare {
        self.tree.share(settings, partition)
    }

    pub fn is_declared(&self, queue: &str) -> bool {
        self.tree.declared.contains_key(queue)
    }

    pub fn exists(&self, queue: &str) -> bool {
        self.is_declared(queue) || self.applications(queue) > 0
    }

    pub fn is_leaf(&self, queue: &str) -> bool {
        match self.tree.declared.get(queue) {
            Some(declared) => declared.is_leaf(),
            None => self.users(queue).next().is_some(),
        }
    }

    /// Unfinished applications in `queue` and below.
    pub fn applications(&self, queue: &str) -> u32 {
        self.activity.get(queue).map_or(0, |activity| activity.applications)
    }

    /// Each user of a leaf, with a count of unfinished applications.
    pub fn users(&self, queue: &str) -> impl Iterator<Item = (&str, u32)> + use<'_> {
        let users = self.activity.get(queue).into_iter().flat_map(|activity| &activity.users);
        users.map(|(user, count)| (user.as_str(), *count))
    }

    /// Those that are declared, and the automatic ones that exist.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let automatic = self.activity.keys().map(QueuePath::as_str);
        let declared = self.config().queues.iter().map(|spec| spec.path.as_str());
        declared.chain(automatic.filter(|path| !self.is_declared(path)))
    }

    pub fn is_on_submit_acl(&self, queue: &QueuePath, caller: &Caller) -> bool {
        let mut acls = lineage(queue.as_str()).filter_map(|at| self.settings(at).submit.as_ref());
        acls.any(|acl| admits(acl, caller))
    }

    pub fn may_administer(&self, queue: &QueuePath, caller: &Caller) -> bool {
        let mut acls =
            lineage(queue.as_str()).filter_map(|at| self.settings(at).administer.as_ref());
        caller.role() == Role::Admin || acls.any(|acl| admits(acl, caller))
    }

    /// The largest container of `queue`. Memory or vcores that it does not limit are `u64::MAX`,
    /// and such named resources are left out.
    pub fn maximum_allocation(&self, queue: &QueuePath) -> Option<Resources> {
        let limits = &self.settings(queue.as_str()).max_allocation;
        let mut largest = Resources::new(u64::MAX, u64::MAX);
        limits.iter().for_each(|(resource, limit)| largest.set(resource, *limit));
        (!limits.is_empty()).then_some(largest)
    }

    pub fn check_ask(
        &self,
        queue: &QueuePath,
        size: &Resources,
        partition: &str,
    ) -> Result<(), QueueRejection> {
        for (resource, &limit) in &self.settings(queue.as_str()).max_allocation {
            let asked = size.get(resource);
            if asked > limit {
                let (queue, resource) = (queue.clone(), resource.clone());
                return Err(QueueRejection::TooLarge { queue, resource, asked, limit });
            }
        }
        self.check_label(queue, partition)
    }

    pub(super) fn check_label(&self, queue: &QueuePath, label: &str) -> Result<(), QueueRejection> {
        if may_use(self.settings(queue.as_str()), label) {
            return Ok(());
        }
        Err(QueueRejection::LabelDenied { queue: queue.clone(), label: label.to_owned() })
    }

    /// The limit that a queue's own maximum sets, given the most that its parent can hold.
    /// Resources that it leaves alone are `u64::MAX`.
    pub fn ceiling(&self, share: &QueueShare, parent: &Resources, total: &Resources) -> Resources {
        let fair = self.config().policy() == SchedulingPolicy::Fair;
        ratio::ceiling(&share.maximum, if fair { total } else { parent })
    }

    /// How many such containers, up to `wanted`, would keep their queue, and each one above, within
    /// its maximum.
    pub fn room_for(&self, holding: &Holding, wanted: u32, total: &Resources) -> u32 {
        self.room_in(holding, wanted, total, |_| true)
    }

    /// Whether it may move here from `from`. The queues above both gain nothing, and so may already
    /// be past their maximum, as when a node has left.
    pub fn has_room_for_move(
        &self,
        from: &QueuePath,
        holding: &Holding,
        total: &Resources,
    ) -> bool {
        let gains = |queue: &str| lineage(from.as_str()).all(|left| left != queue);
        self.room_in(holding, 1, total, gains) == 1
    }

    fn room_in(
        &self,
        holding: &Holding,
        wanted: u32,
        total: &Resources,
        is_checked: impl Fn(&str) -> bool,
    ) -> u32 {
        let (mut most, nothing) = (total.clone(), Resources::default());
        let path = holding.queue.as_str();
        let ends = path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]);
        ends.map(|end| &path[..end]).fold(wanted, |wanted, at| {
            let share = self.share(self.settings(at), holding.partition);
            if share.maximum == Amount::default() {
                return wanted;
            }
            let ceiling = self.ceiling(share, &most, total);
            most = most.combine(&ceiling, u64::min);
            if !is_checked(at) {
                return wanted;
            }
            let used = self.activity.get(at).and_then(|all| all.allocated.get(holding.partition));
            let fits = |count: &u32| {
                let size = holding.size.times((*count).into());
                stays_within(used.unwrap_or(&nothing), &size, &ceiling, self.counts_vcores())
            };
            (1..=wanted).take_while(fits).last().unwrap_or(0)
        })
    }

    /// An application enters `queue`, which is created if it is automatic.
    pub fn join(&mut self, queue: &QueuePath, user: &str) {
        self.update(queue, |activity, is_leaf| {
            activity.applications += 1;
            if is_leaf {
                *activity.users.entry(user.to_owned()).or_default() += 1;
            }
        });
    }

    /// An application ends or moves away. An automatic queue is removed when its last one leaves.
    pub fn leave(&mut self, queue: &QueuePath, user: &str) {
        self.update(queue, |activity, _| {
            activity.applications = activity.applications.saturating_sub(1);
            match activity.users.get_mut(user) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(activity.users.remove(user)),
            }
        });
    }

    pub fn charge(&mut self, Holding { queue, partition, size }: &Holding) {
        self.update(queue, |activity, _| activity.allocated.add(partition, size));
    }

    pub fn credit(&mut self, Holding { queue, partition, size }: &Holding) {
        self.update(queue, |activity, _| activity.allocated.subtract(partition, size));
    }

    /// Changes `queue` and each one above it. The second argument is true for `queue` itself.
    fn update(&mut self, queue: &QueuePath, change: impl Fn(&mut Activity, bool)) {
        for (levels, at) in lineage(queue.as_str()).enumerate() {
            let activity = match self.activity.get_mut(at) {
                Some(activity) => activity,
                None => self.activity.entry(at.into()).or_default(),
            };
            change(activity, levels == 0);
            if activity.applications == 0 && activity.allocated.is_empty() {
                self.activity.remove(at);
            }
        }
    }
}

/// A name that is only claimed gets what everyone gets.
fn admits(acl: &Acl, caller: &Caller) -> bool {
    if caller.is_proven() { acl.admits(caller) } else { acl.everyone }
}
