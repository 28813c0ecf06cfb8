//! Signals for containers, which wait in the state until their node's next heartbeat.

use triply_model::ContainerId;
use triply_proto::store::{SentSignal, SignalContainer};

use super::Step;
use crate::{Change, Rejection};

impl Step<'_> {
    /// A node keeps only the latest signal of each kind for each container that it still has. So
    /// they are bounded, and, as in Unix, two of a kind that come close together may arrive as one.
    pub(super) fn signal(&mut self, request: &SignalContainer) -> Result<(), Rejection> {
        let id = ContainerId::from(request.id);
        let absent = || Rejection::Malformed(format!("Trying to signal an absent container {id}"));
        self.cluster.application(id.application()).ok_or_else(absent)?;
        self.cluster.modifiable(&request.caller, "signal", id.application())?;
        let container = self.cluster.container(id).ok_or_else(absent)?;
        let node = self.cluster.node(container.node).ok_or_else(absent)?;

        let last = node.signals.last().map_or(0, |last| last.number);
        let sent = SentSignal {
            // With the time in it, a number stays new even to a node that was forgotten meanwhile.
            number: self.now_ms.max(last.saturating_add(1)),
            id: request.id,
            signal: request.signal,
            incarnation: node.incarnation,
        };
        let is_kept = |earlier: &&SentSignal| {
            node.containers.contains(earlier.id.into())
                && (earlier.id, earlier.signal) != (sent.id, sent.signal)
        };
        let signals = node.signals.iter().filter(is_kept).copied().chain([sent]).collect();
        let number = node.number;
        self.edit_node(number, |node| node.signals = signals);
        self.changes.push(Change::Orders(number));
        Ok(())
    }
}
