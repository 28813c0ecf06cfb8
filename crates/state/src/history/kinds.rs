//! The names of the kinds of events. They never change: scripts filter by them.

use triply_proto::store::cluster_event::Kind;
use triply_proto::store::raft_change::Action;
use triply_proto::store::{ApplicationState, NodeMode, Presence};

pub fn name_of_kind(kind: &Kind) -> &'static str {
    match kind {
        Kind::Submitted(_) => "application.submitted",
        Kind::Moved(_) => "application.moved",
        Kind::Reprioritized(_) => "application.reprioritized",
        Kind::LifetimeMs(_) => "application.lifetime_changed",
        Kind::Ended(ended) => match ended.state() {
            ApplicationState::Failed => "application.failed",
            ApplicationState::Killed => "application.killed",
            _ => "application.finished",
        },
        Kind::Registered(_) => "attempt.registered",
        Kind::AttemptFailed(_) => "attempt.failed",
        Kind::Warned(_) => "preemption.warned",
        Kind::Preempted(_) => "preemption.killed",

        Kind::NodeJoined(_) => "node.joined",
        Kind::NodeRestarted(_) => "node.restarted",
        Kind::NodeLeft(presence) => match Presence::try_from(*presence) {
            Ok(Presence::ShutDown) => "node.shut_down",
            _ => "node.lost",
        },
        Kind::NodeMode(mode) => match NodeMode::try_from(*mode).unwrap_or_default() {
            NodeMode::Serve => "node.restored",
            NodeMode::Drain => "node.draining",
            NodeMode::Evict => "node.evicted",
        },
        Kind::NodeUnhealthy(_) => "node.unhealthy",
        Kind::NodeHealthy(_) => "node.healthy",
        Kind::NodeDrained(_) => "node.drained",
        Kind::NodeLabelled(_) => "node.labelled",
        Kind::NodeResized(_) => "node.resized",
        Kind::NodeForgotten(_) => "node.forgotten",

        Kind::Created(_) => "cluster.created",
        Kind::Restored(_) => "cluster.restored",
        Kind::FeatureLevel(_) => "cluster.upgraded",
        Kind::LabelsChanged(_) => "cluster.labels_changed",
        Kind::AttributesChanged(_) => "cluster.attributes_changed",
        Kind::QueuesApplied(_) => "queue.applied",
        Kind::QueueStopped(_) => "queue.stopped",
        Kind::QueueStarted(_) => "queue.started",
        Kind::SettingsApplied(_) => "settings.applied",
        Kind::HostListsApplied(_) => "settings.host_lists",
        Kind::Elected(_) => "leader.elected",
        Kind::MembersChanged(_) => "member.changed",
        Kind::RaftChange(change) => match change.action() {
            Action::Add => "member.added",
            Action::Replace => "member.replaced",
            Action::Promote => "member.promoted",
            Action::Remove => "member.removed",
            Action::Transfer => "leader.transferred",
        },

        Kind::TokenIssued(_) => "security.token_issued",
        Kind::TokenCancelled(_) => "security.token_cancelled",
        Kind::Revoked(_) => "security.revoked",
        Kind::HostTrusted(_) => "security.host_trusted",
    }
}
