//! The form in which a reason may be stored at the cluster's feature level.

use triply_model::limits::{self, REMARK_BYTES};
use triply_model::{Exit, Reason};

use crate::Cluster;

impl Cluster {
    /// Below level 2 that is text. Text from outside is cut to `limit` bytes.
    pub(crate) fn storable(&self, mut reason: Reason, limit: usize) -> Reason {
        if !self.is_at_level(2) && !matches!(reason, Reason::Text(_)) {
            reason = Reason::Text(reason.level_1_text());
        }
        cut_text(&mut reason, limit);
        reason
    }

    /// The leader asks this too, before it puts an exit of its own making in a command.
    pub fn storable_exit(&self, exit: Exit) -> Exit {
        Exit::new(exit.status, self.storable(exit.reason, REMARK_BYTES))
    }
}

/// Cuts whatever text came from outside to `limit` bytes.
pub(crate) fn cut_text(reason: &mut Reason, limit: usize) {
    if let Reason::Text(text) | Reason::Killed { comment: text, .. } = reason {
        limits::cut(text, limit);
    }
}
