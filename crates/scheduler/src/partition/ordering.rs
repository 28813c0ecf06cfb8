//! Who is served next, and passing over those whom a limit stops.

use std::mem::{replace, take};
use std::sync::Arc;

use triply_proto::store::QueueOrdering;
use triply_state::Queues;

use super::{AskRef, Partition, Unblock};
use crate::entitlement::Entitlement;
use crate::rank::{self, Rank};
use crate::reservations::AppSlot;
use crate::shape::Shapes;
use crate::tree::{QueueId, Tree};
use crate::usage::{QueueUsage, UserSlot, UserUsage};

impl Partition {
    /// The first ask below `queue` that has one of `shapes`, and that nothing blocks.
    pub fn next(&self, mut queue: QueueId, mut shapes: Shapes) -> Option<AskRef> {
        let leaf = loop {
            let QueueUsage { usage, users, .. } = &self.queues[queue];
            shapes &= !usage.blocked;
            if !users.is_empty() {
                break usage;
            }
            queue = usage.order.first(shapes, None)?.slot;
        };
        // A user ranks as its first application does, but that one may have none of these shapes.
        let (mut best, mut last_user): (Option<&Rank>, _) = (None, None);
        while let Some(user) = leaf.order.first(shapes, last_user)
            && best.is_none_or(|best| user < best)
        {
            let usage = &self.users[user.slot].usage;
            best = best.into_iter().chain(usage.order.first(shapes & !usage.blocked, None)).min();
            last_user = Some(user);
        }
        let slot = best?.slot;
        let app = &self.apps[slot];
        let ask = app.asks.first_ready(shapes & !self.users[app.user].usage.blocked)?;
        Some(AskRef { app: slot, ask })
    }

    /// Passes over `shape` below this queue, until something changes there.
    pub fn block_queue(&mut self, tree: &Tree, queue: QueueId, shape: Shapes) {
        self.queues[queue].usage.blocked |= shape;
        self.was_crowded |= self.is_crowded_by_masters(tree);
        self.reorder_lineage(tree, queue);
    }

    /// Lifts the leaf's blocks once the memory that it holds and that is idle add up to `reach_mb`.
    pub fn await_reach(&mut self, leaf: QueueId, reach_mb: u64) {
        let queue = &mut self.queues[leaf];
        queue.awaited_reach_mb = Some(queue.awaited_reach_mb.unwrap_or(u64::MAX).min(reach_mb));
        let idle_mb = reach_mb.saturating_sub(queue.usage.used.memory_mb);
        // Rounded down to a power of two, so that a leaf has few entries however often it waits.
        self.awaiting_idle_room.insert((idle_mb.checked_ilog2().map_or(0, |bits| 1 << bits), leaf));
    }

    pub(super) fn unblock_for_idle_room(&mut self, tree: &Tree) {
        let idle_mb = self.total.memory_mb.saturating_sub(self.root().used.memory_mb);
        while let Some(&(needed_mb, leaf)) = self.awaiting_idle_room.first()
            && needed_mb <= idle_mb
        {
            self.awaiting_idle_room.pop_first();
            self.queues[leaf].awaited_reach_mb = None;
            // An automatic leaf may have gone since.
            if !self.queues[leaf].users.is_empty() {
                self.unblock_lineage(tree, leaf);
            }
        }
    }

    /// Passes over this user's `shape`, until something of the user's changes, or until `event`.
    pub fn block_user(
        &mut self,
        tree: &Tree,
        user: UserSlot,
        shape: Shapes,
        event: Option<Unblock>,
    ) {
        self.users[user].usage.blocked |= shape;
        self.was_crowded |= self.is_crowded_by_masters(tree);
        if let Some(event) = event {
            self.blocked_users.entry(event).or_default().insert(user);
        }
        self.reorder_user(tree, user);
    }

    pub fn unblock_lineage(&mut self, tree: &Tree, queue: QueueId) {
        tree.lineage(queue).for_each(|id| self.queues[id].usage.blocked = 0);
        self.reorder_lineage(tree, queue);
    }

    /// Lifts every block that could hide one of the leaf's asks.
    pub fn unblock_leaf(&mut self, tree: &Tree, leaf: QueueId) {
        for user in Vec::from_iter(self.queues[leaf].users.values().copied()) {
            self.unblock_user(tree, user);
        }
        self.unblock_lineage(tree, leaf);
    }

    pub fn unblock_users(&mut self, tree: &Tree, event: &Unblock) {
        for user in self.blocked_users.remove(event).unwrap_or_default() {
            self.unblock_user(tree, user);
        }
    }

    /// Brings the orders up to date with the entitlements.
    pub(super) fn rerank(&mut self, tree: &Tree, queues: &Queues) {
        let new = self.entitlements(tree, queues).clone();
        let is_relieved = !self.is_crowded_by_masters(tree) && take(&mut self.was_crowded);
        if Arc::ptr_eq(&new, &self.ranked_entitlements) && !is_relieved {
            return;
        }
        let old = replace(&mut self.ranked_entitlements, new.clone());
        let is_resized = replace(&mut self.ranked_total, self.total.clone()) != self.total;
        for id in tree.top_down().into_iter().rev() {
            let Entitlement { guaranteed, weight_ppm, user_limit, .. } = &new[id];
            let queue = &mut self.queues[id];
            (queue.ranked_guarantee, queue.ranked_weight_ppm) = (guaranteed.clone(), *weight_ppm);
            queue.usage.blocked = 0;
            let limits_users_alike =
                |old: &Entitlement| old.guaranteed == *guaranteed && old.user_limit == *user_limit;
            // A leaf's first master may pass its user's share, unless masters crowd the partition.
            let may_start_first = is_relieved && queue.usage.masters.is_zero();
            if may_start_first || !old.get(id).is_some_and(limits_users_alike) {
                let users: Vec<_> = queue.users.values().copied().collect();
                users.into_iter().for_each(|user| self.unblock_user(tree, user));
            }
            self.reorder_queue(tree, id);
        }
        if is_resized {
            let is_drf = |queue: QueueId| tree[queue].settings.ordering() == QueueOrdering::Drf;
            let ranked_by_total = self.apps.iter().filter(|(_, app)| is_drf(app.queue));
            for slot in ranked_by_total.map(|(slot, _)| slot).collect::<Vec<_>>() {
                self.reorder_app(tree, slot);
            }
        }
    }

    fn unblock_user(&mut self, tree: &Tree, slot: UserSlot) {
        if let Some(user) = self.users.get_mut(slot).filter(|user| user.usage.blocked != 0) {
            user.usage.blocked = 0;
            self.reorder_user(tree, slot);
        }
    }

    pub(super) fn reorder_app(&mut self, tree: &Tree, slot: AppSlot) {
        let app = &mut self.apps[slot];
        let (user, shapes) = (app.user, app.open_shapes());
        let rank = || rank::of_application(tree, app.queue, &app.summary, slot, &self.total);
        let new = (shapes != 0).then(|| (rank(), shapes));
        self.users[user].usage.order.reorder(&mut app.position, new);
        self.reorder_user(tree, user);
    }

    pub(super) fn reorder_user(&mut self, tree: &Tree, slot: UserSlot) {
        let UserUsage { usage, queue, suspended, .. } = &mut self.users[slot];
        let (queue, shapes) = (*queue, if *suspended { 0 } else { usage.open_shapes() });
        let new = usage.order.first(shapes, None).map(|first| (Rank { slot, ..*first }, shapes));
        self.queues[queue].usage.order.reorder(&mut usage.position, new);
        self.reorder_lineage(tree, queue);
    }

    fn reorder_lineage(&mut self, tree: &Tree, queue: QueueId) {
        tree.lineage(queue).for_each(|id| self.reorder_queue(tree, id));
    }

    fn reorder_queue(&mut self, tree: &Tree, id: QueueId) {
        let Some(parent) = tree[id].parent else { return };
        let [own, above] =
            self.queues.get_disjoint_mut([id, parent]).expect("each queue has its usage");
        let QueueUsage { usage, ranked_guarantee, ranked_weight_ppm, .. } = own;
        let shapes = usage.open_shapes();
        let rank = || {
            rank::of_queue(tree, id, &usage.used, ranked_guarantee, *ranked_weight_ppm, &self.total)
        };
        let new = (shapes != 0).then(|| (rank(), shapes));
        above.usage.order.reorder(&mut usage.position, new);
    }
}
