//! Entering, changing and removing applications, with every sum and position that follows.

use std::sync::Arc;

use triply_model::Resources;
use triply_proto::store::SchedulingPolicy;
use triply_state::queues::may_use;

use super::{AskRef, Partition, Unblock};
use crate::asks::{AskKey, AskSlot, Asks, IndexedAsk, PendingAsk};
use crate::bounds::Account;
use crate::reservations::{AppSlot, Backoff};
use crate::summary::Summary;
use crate::tree::{QueueId, Tree};
use crate::usage::{Contribution, SchedulerApp, Usage, UserSlot, UserUsage};

impl Partition {
    /// Enters an application that holds nothing and asks for nothing yet.
    pub fn insert(
        &mut self,
        tree: &Tree,
        queue: QueueId,
        user: &Arc<str>,
        account: Account,
    ) -> AppSlot {
        let app = SchedulerApp {
            summary: Summary::default(),
            asks: Asks::default(),
            account,
            queue,
            user: self.user_slot(tree, queue, user),
            may_use_label: false,
            backoff: Backoff::default(),
            suspended: false,
            position: None,
        };
        let slot = self.apps.insert(app);
        self.attach(tree, slot, queue, user);
        slot
    }

    pub fn remove(&mut self, tree: &Tree, slot: AppSlot) {
        self.detach(tree, slot);
        self.remove_asks(slot);
        self.nodes.cancel_all_of(slot);
        self.apps.remove(slot);
    }

    /// Counts an application in a leaf. Its asks are not looked at, so a move is cheap.
    pub fn attach(&mut self, tree: &Tree, slot: AppSlot, queue: QueueId, name: &Arc<str>) {
        let user = self.user_slot(tree, queue, name);
        let app = &mut self.apps[slot];
        (app.queue, app.user) = (queue, user);
        app.may_use_label = may_use(&tree[queue].settings, &self.label);
        let added = app.contribution();
        self.count_application(tree, user, 1);
        self.recount_and_unblock(tree, user, &Contribution::default(), &added);
        self.reorder_app(tree, slot);
    }

    /// Undoes [`Self::attach`].
    pub fn detach(&mut self, tree: &Tree, slot: AppSlot) {
        let app = &mut self.apps[slot];
        let (user, removed) = (app.user, app.contribution());
        self.users[user].usage.order.reorder(&mut app.position, None);
        self.recount_and_unblock(tree, user, &removed, &Contribution::default());
        self.reorder_user(tree, user);
        self.count_application(tree, user, -1);
        if self.users[user].usage.applications == 0 {
            let UserUsage { name, queue, .. } = self.users.remove(user);
            self.queues[queue].users.remove(&name);
        }
    }

    /// Brings an application up to date, and returns whether anything differed. Each of `asks` is
    /// now as given, or gone. If they `were_asked` anew, even one that looks the same is tried again.
    pub fn refresh(
        &mut self,
        tree: &Tree,
        slot: AppSlot,
        summary: Summary,
        asks: impl Iterator<Item = (AskKey, Option<PendingAsk>)>,
        were_asked: bool,
    ) -> bool {
        let app = &mut self.apps[slot];
        let (user, old) = (app.user, app.contribution());
        let mut changed = app.summary != summary;
        app.summary = summary;
        for (key, ask) in asks {
            changed |= self.set_ask(slot, &key, ask, were_asked);
        }
        if changed {
            self.recount_and_unblock(tree, user, &old, &self.apps[slot].contribution());
            self.reorder_app(tree, slot);
        }
        changed
    }

    /// Drops all its asks, as when its attempt has ended.
    pub fn clear_asks(&mut self, tree: &Tree, slot: AppSlot) {
        let (user, old) = (self.apps[slot].user, self.apps[slot].contribution());
        self.remove_asks(slot);
        self.recount_and_unblock(tree, user, &old, &self.apps[slot].contribution());
        self.reorder_app(tree, slot);
    }

    /// Counts `count` containers as granted for an ask.
    pub fn serve(&mut self, tree: &Tree, at: AskRef, count: u32) {
        if self.indexed(at).parked.is_some() {
            self.unpark(tree, at);
        }
        self.edit(tree, at.app, |app| {
            let ask = &app.asks[at.ask].ask;
            app.summary.held += &ask.size.times(count.into());
            if ask.is_master() {
                app.summary.master = ask.size.clone();
            }
            app.asks.serve(at.ask, count);
        });
        let leaf = self.apps[at.app].queue;
        self.unblock_users(tree, &Unblock::Leaf(leaf));
        // It holds more now, so less needs to be idle.
        if let Some(reach_mb) = self.queues[leaf].awaited_reach_mb {
            self.await_reach(leaf, reach_mb);
        }
    }

    /// Changes what an application holds, for a rehearsal. Reading it again undoes that.
    pub fn change_held(&mut self, tree: &Tree, slot: AppSlot, change: impl FnOnce(&mut Resources)) {
        self.edit(tree, slot, |app| change(&mut app.summary.held));
    }

    pub fn set_backoff(&mut self, slot: AppSlot, backoff: Backoff) {
        self.apps[slot].backoff = backoff;
    }

    fn edit(&mut self, tree: &Tree, slot: AppSlot, change: impl FnOnce(&mut SchedulerApp)) {
        let app = &mut self.apps[slot];
        let old = app.contribution();
        change(app);
        let (user, new) = (app.user, app.contribution());
        self.recount(tree, user, &old, &new);
        self.reorder_app(tree, slot);
    }

    fn set_ask(
        &mut self,
        app: AppSlot,
        key: &AskKey,
        new: Option<PendingAsk>,
        was_asked: bool,
    ) -> bool {
        let SchedulerApp { asks, account, .. } = &self.apps[app];
        let old = asks.slot_of(key);
        let is_same = old.map(|slot| &asks[slot].ask) == new.as_ref();
        if is_same && !(was_asked && new.is_some()) {
            return false;
        }
        // The new shape is taken first, so that one that stays keeps its bit.
        let new = new.map(|ask| IndexedAsk {
            shape: self.shapes.acquire(&ask.size, ask.is_master(), account.tenant),
            parked: None,
            delayed_since_ms: old.and_then(|slot| asks[slot].delayed_since_ms),
            ask,
        });
        if let Some(slot) = old {
            self.remove_ask(app, slot);
        }
        if let Some(indexed) = new {
            self.apps[app].asks.insert(indexed);
        }
        true
    }

    fn remove_asks(&mut self, app: AppSlot) {
        while let Some(slot) = self.apps[app].asks.any_slot() {
            self.remove_ask(app, slot);
        }
    }

    fn remove_ask(&mut self, app: AppSlot, slot: AskSlot) {
        let IndexedAsk { ask, shape, parked, .. } = self.apps[app].asks.remove(slot);
        self.shapes.release(&ask.size, ask.is_master(), shape);
        if let Some(ticket) = parked {
            self.parking.remove(ticket);
        }
    }

    /// The user's slot in a leaf, which is made if it is new.
    fn user_slot(&mut self, tree: &Tree, queue: QueueId, name: &Arc<str>) -> UserSlot {
        let make = || self.users.insert(UserUsage::new(tree, queue, name.clone()));
        *self.queues[queue].users.entry(name.clone()).or_insert_with(make)
    }

    fn count_application(&mut self, tree: &Tree, user: UserSlot, change: i32) {
        let leaf = self.users[user].queue;
        let was_busy = self.queues[leaf].usage.applications > 0;
        self.each_usage(tree, user, |usage| {
            usage.applications = usage.applications.saturating_add_signed(change)
        });
        let is_busy = self.queues[leaf].usage.applications > 0;
        if tree.policy == SchedulingPolicy::Fair && was_busy != is_busy {
            self.entitlements.take();
        }
    }

    fn recount(&mut self, tree: &Tree, slot: UserSlot, old: &Contribution, new: &Contribution) {
        let leaf = self.users[slot].queue;
        self.queues[leaf].active.subtract(&self.users[slot]);
        self.each_usage(tree, slot, |usage| usage.exchange(old, new));
        let user = &mut self.users[slot];
        user.active_applications += u32::from(new.is_active);
        user.active_applications -= u32::from(old.is_active);
        self.queues[leaf].active.add(user);
    }

    /// As [`Self::recount`], for a change that may have lifted a limit.
    fn recount_and_unblock(
        &mut self,
        tree: &Tree,
        user: UserSlot,
        old: &Contribution,
        new: &Contribution,
    ) {
        self.recount(tree, user, old, new);
        self.each_usage(tree, user, |usage| usage.blocked = 0);
        self.unblock_users(tree, &Unblock::Leaf(self.users[user].queue));
        self.unblock_for_idle_room(tree);
    }

    fn each_usage(&mut self, tree: &Tree, user: UserSlot, change: impl Fn(&mut Usage)) {
        change(&mut self.users[user].usage);
        tree.lineage(self.users[user].queue).for_each(|id| change(&mut self.queues[id].usage));
    }
}
