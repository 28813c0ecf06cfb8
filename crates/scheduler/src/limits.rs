//! The limits that can keep an ask waiting although there is room for it.

use triply_model::Resources;
use triply_proto::store::SchedulingPolicy;
use triply_state::Queues;
use triply_state::queues::{WHOLE, portion, stays_within};

use crate::asks::PendingAsk;
use crate::entitlement::Entitlement;
use crate::partition::{AskRef, Partition, Unblock};
use crate::reservations::AppSlot;
use crate::shape::UNCOMMON;
use crate::tree::{QueueId, Tree};
use crate::usage::UserUsage;

#[derive(Clone, Debug, PartialEq)]
pub enum Limit {
    /// The leaf, or a queue above it, runs as many applications as it may.
    Running(QueueId, u32),
    UserRunning(u32),
    MasterShare(Resources),
    Maximum(QueueId, Resources),
    /// The user holds the multiple of the leaf's guarantee that the user limit factor allows.
    UserFactor(Resources),
    /// The user has its part of a leaf for which others compete.
    UserPart(Resources),
}

/// One partition's limits, as they apply to the applications of one user in one leaf.
pub struct Limits<'a> {
    tree: &'a Tree,
    queues: &'a Queues,
    partition: &'a Partition,
    entitlements: &'a [Entitlement],
    user: &'a UserUsage,
}

/// Passes over all asks that the limit of this one must stop too, for as long as it does. Returns
/// false, and does nothing, if the limit says nothing of the other asks of its shape.
pub fn block(partition: &mut Partition, tree: &Tree, at: AskRef, limit: &Limit) -> bool {
    let (app, shape) = (partition.app(at.app), partition.indexed(at).shape);
    let (user, leaf) = (app.user, app.queue);
    match limit {
        _ if shape == UNCOMMON => return false,
        Limit::Running(queue, _) => partition.block_queue(tree, *queue, shape),
        Limit::MasterShare(_) => partition.block_queue(tree, leaf, shape),
        Limit::UserRunning(_) => {
            let name = partition.user(user).name.clone();
            partition.block_user(tree, user, shape, Some(Unblock::User(name)));
        }
        // One container of the gang's shape might pass where the whole gang does not.
        _ if partition.ask(at).involves_gang() => return false,
        Limit::Maximum(queue, _) => partition.block_queue(tree, *queue, shape),
        Limit::UserFactor(_) => partition.block_user(tree, user, shape, None),
        Limit::UserPart(_) => partition.block_user(tree, user, shape, Some(Unblock::Leaf(leaf))),
    }
    true
}

impl<'a> Limits<'a> {
    pub fn new(
        tree: &'a Tree,
        queues: &'a Queues,
        partition: &'a Partition,
        user: &'a UserUsage,
    ) -> Self {
        Self { tree, queues, partition, entitlements: partition.entitlements(tree, queues), user }
    }

    pub fn of_app(
        tree: &'a Tree,
        queues: &'a Queues,
        partition: &'a Partition,
        app: AppSlot,
    ) -> Self {
        Self::new(tree, queues, partition, partition.user(partition.app(app).user))
    }

    pub fn first(&self, ask: &PendingAsk) -> Option<Limit> {
        self.all(ask).next()
    }

    /// Each limit that the next grant for `ask` would pass.
    pub fn all(&self, ask: &PendingAsk) -> impl Iterator<Item = Limit> {
        let of_master = ask.is_master().then(|| self.master_limits(&ask.size));
        let size = ask.batch_size();
        let of_user = self.limit_of_user(ask, &size);
        let maximums = self.tree.lineage(self.user.queue).filter_map(move |id| {
            let (ceiling, usage) =
                (self.entitlements[id].ceiling.as_ref()?, &self.partition.queue(id).usage);
            let stays = stays_within(&usage.used, &size, ceiling, self.tree.vcores);
            (!stays).then(|| Limit::Maximum(id, ceiling.clone()))
        });
        of_master.into_iter().flatten().chain(maximums).chain(of_user)
    }

    fn master_limits(&self, size: &Resources) -> impl Iterator<Item = Limit> {
        let (tree, config, name) = (self.tree, self.queues.config(), &*self.user.name);
        let of_queues = tree.lineage(self.user.queue).filter_map(|id| {
            let limit = tree[id].settings.max_running.filter(|limit| tree[id].running >= *limit)?;
            Some(Limit::Running(id, limit))
        });
        let user_limit =
            config.max_running_by_user.get(name).copied().or(config.max_running_per_user);
        let of_user = user_limit.filter(|limit| tree.running_of(name) >= *limit);

        let masters = &self.partition.queue(self.user.queue).usage.masters;
        let is_first = masters.is_zero() && !self.partition.is_crowded_by_masters(tree);
        let share = self.entitlements[self.user.queue].master_limit.as_ref();
        let share =
            share.filter(|limit| !is_first && !stays_within(masters, size, limit, tree.vcores));
        of_queues
            .chain(of_user.map(Limit::UserRunning))
            .chain(share.cloned().map(Limit::MasterShare))
    }

    fn limit_of_user(&self, ask: &PendingAsk, size: &Resources) -> Option<Limit> {
        let usage = &self.user.usage;
        // However small the limit, a user may run one master and one task, and so gets on.
        let is_first =
            if ask.is_master() { usage.used.is_zero() } else { usage.used == usage.masters };
        if is_first && !ask.involves_gang() {
            return None;
        }
        if let Some(limit) =
            self.user_limit().filter(|l| !stays_within(&usage.used, size, l, self.tree.vcores))
        {
            return Some(Limit::UserFactor(limit));
        }
        let part = self.user_part(size)?;
        let load = self.tree[self.user.queue].measure.load(&usage.used, &part);
        (load >= Some(1.0)).then_some(Limit::UserPart(part))
    }

    fn user_limit(&self) -> Option<Resources> {
        let limit = self.entitlements[self.user.queue].user_limit.as_ref()?;
        let weighted = |amount| {
            if amount == u64::MAX { amount } else { portion(amount, self.user.weight_ppm) }
        };
        Some(limit.map(weighted))
    }

    /// An even split, among the users who compete, of the leaf's guarantee or of all that it would
    /// hold, whichever is more. A user who is below its part may go past it by one container.
    fn user_part(&self, size: &Resources) -> Option<Resources> {
        let (leaf, weight) = (self.user.queue, self.user.weight_ppm);
        let capacity = self.tree.policy == SchedulingPolicy::Capacity;
        let least = self.tree[leaf].settings.minimum_user_limit_ppm.filter(|_| capacity)?;
        let queue = &self.partition.queue(leaf);
        let all = queue.active_weight_ppm
            + if self.user.active_applications == 0 { weight.into() } else { 0 };
        let even = (u128::from(weight) * u128::from(WHOLE)).div_ceil(all.max(1)) as u64;
        let whole =
            self.entitlements[leaf].guaranteed.combine(&(&queue.usage.used + size), u64::max);
        Some(whole.map(|amount| portion(amount, even.max(portion(least, weight))).max(1)))
    }

    /// How much more the user could be granted in the leaf now.
    pub fn headroom(&self) -> Resources {
        let least = |room: Resources, left: Resources| room.combine(&left, u64::min);
        let of_queues = self.tree.lineage(self.user.queue).filter_map(|id| {
            Some(self.entitlements[id].ceiling.as_ref()? - &self.partition.queue(id).usage.used)
        });
        let mut free = self.partition.nodes().free().clone();
        if !self.tree.vcores {
            free.vcores = self.partition.total().vcores;
        }
        let room = of_queues.fold(free, least);
        let of_user = self.user_limit().into_iter().chain(self.user_part(&room));
        of_user.map(|limit| &limit - &self.user.usage.used).fold(room, least)
    }
}
