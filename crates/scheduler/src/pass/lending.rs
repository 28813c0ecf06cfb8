//! Serving asks without a label from the idle room of labels that are not exclusive.
//!
//! That pass comes last. It leaves alone what the others have touched in the same plan, since its
//! own picture of those nodes and applications is out of date. They get their turn in the next.

use triply_model::Resources;

use super::Pass;
use crate::mirror::UNLABELLED;
use crate::nodes::Scope;
use crate::partition::AskRef;
use crate::reservations::Closed;

impl Pass<'_> {
    /// Runs the pass with the nodes that were reserved or granted on closed to it.
    pub(super) fn run_with_lent_nodes(&mut self) {
        let (withheld, served) = self.mirror.begin_lending();
        let (partition, tree) = self.mirror.partition_mut(self.id);
        partition.begin_pass(tree, self.cluster.queues(), self.now_ms);
        served.iter().for_each(|slot| partition.suspend_app(tree, *slot));
        withheld.iter().for_each(|number| partition.nodes_mut().close(*number, Closed::ToAll));
        if !self.plan.grants.is_empty() {
            self.come_back_at(self.now_ms);
        }
        self.run();
        withheld.iter().for_each(|number| self.nodes_mut().reopen(*number, Closed::ToAll));
    }

    /// Borrowers are about to take what is left of this label, and could starve its own large asks.
    pub(super) fn reserve_against_borrowers(&mut self) {
        let has_asks = |lent| !self.mirror.partition(lent).root().pending.is_zero();
        if self.overtaken.is_empty()
            || !self.cluster.labels().is_lent(self.partition().label())
            || !self.mirror.lent_partition().is_some_and(has_asks)
        {
            return;
        }
        let any_room = Resources::new(1, 0);
        while let Some(number) =
            self.nodes().find(Scope::Anywhere, &any_room, true, self.work, |_| true)
            && self.reserve_for_overtaken(number, false)
        {}
    }

    /// A borrower is the first to be preempted, so a master borrows only if it has no other choice.
    pub(super) fn is_master_with_own_nodes(&self, at: AskRef) -> bool {
        self.partition().is_lent()
            && self.ask(at).is_master()
            && self.mirror.partition(UNLABELLED).nodes().count() > 0
    }
}
