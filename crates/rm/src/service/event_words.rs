//! Events in words. The state keeps only the facts, so these words can change with any version.

use triply_model::{NodeId, Reason, Resources};
use triply_proto::store::cluster_event::{
    Attempt, Containers, Elected, Ended, Joined, Kind, MembersChanged, Names, QueuesApplied,
    SettingsApplied,
};
use triply_proto::store::raft_change::Action;
use triply_proto::store::{self, ApplicationState, NodeMode, Presence, RaftChange, Settings};
use triply_proto::v1;
use triply_state::history::name_of_kind;

use crate::config::ClusterSettings;

/// The first parts of the kinds.
pub(super) const FAMILIES: [&str; 10] = [
    "application",
    "attempt",
    "preemption",
    "node",
    "queue",
    "settings",
    "leader",
    "member",
    "cluster",
    "security",
];

struct Words {
    /// For an event that is about neither an application nor a node.
    subject: Option<String>,
    text: String,
}

fn say(text: impl Into<String>) -> Words {
    Words { subject: None, text: text.into() }
}

impl Words {
    fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }
}

pub(super) fn report(event: store::ClusterEvent) -> Option<v1::ClusterEvent> {
    let store::ClusterEvent { sequence, time_ms, actor, application, node, kind, .. } = event;
    let queue = application.as_ref().map_or("", |application| &application.queue);
    let unproven = application.as_ref().is_some_and(|each| each.unproven && each.user == actor);
    let kind = kind?;
    let name = name_of_kind(&kind);
    let Words { subject, text } = words(kind, queue);
    let subject = subject
        .or_else(|| application.as_ref().map(|application| application.id.to_string()))
        .or_else(|| node.as_ref().map(ToString::to_string))
        .unwrap_or_else(|| "cluster".to_owned());
    Some(v1::ClusterEvent {
        sequence,
        time_ms,
        kind: name.to_owned(),
        subject,
        actor,
        unproven,
        text: text.trim_end().to_owned(),
        application: application.map(|application| application.id.into()),
        node: node.map(|node| NodeId::from(node).into()),
    })
}

fn words(kind: Kind, queue: &str) -> Words {
    match kind {
        Kind::Submitted(submitted) => {
            let kind = if submitted.kind.is_empty() { "application" } else { &submitted.kind };
            say(format!("Submitted to {queue}: {kind} {:?}.", submitted.name))
        }
        Kind::Moved(moved) => say(format!("Moved from {} to {queue}.", moved.from)),
        Kind::Reprioritized(priority) => {
            say(format!("Its priority changed from {} to {}.", priority.from, priority.to))
        }
        Kind::LifetimeMs(lifetime_ms) => {
            say(format!("It may now run until {} s after its submission.", lifetime_ms / 1000))
        }
        Kind::Ended(ended) => end_of_application(ended),
        Kind::Registered(attempt) => {
            say(format!("The master of {} registered.", name_of(&attempt)))
        }
        Kind::AttemptFailed(attempt) => {
            let name = name_of(&attempt);
            say(format!("Failed in {name}: {}", Reason::from(attempt.reason)))
        }
        Kind::Warned(containers) => {
            say(format!("Asked to give up {}, as {queue} is over its share.", list_of(&containers)))
        }
        Kind::Preempted(containers) => {
            say(format!("Preempted, to give another queue its share: {}.", list_of(&containers)))
        }

        Kind::NodeJoined(node) => say(format!("Joined {}.", offer_of(node))),
        Kind::NodeRestarted(node) => say(format!("Restarted {}.", offer_of(node))),
        Kind::NodeLeft(presence) => match Presence::try_from(presence) {
            Ok(Presence::ShutDown) => say("Shut down. Its containers were given up."),
            _ => say(
                "Lost: it was silent for too long, or the cluster was restored. Its containers were given up.",
            ),
        },
        Kind::NodeUnhealthy(report) => say(format!("Unhealthy: {report}")),
        Kind::NodeHealthy(_) => say("Healthy again."),
        Kind::NodeMode(mode) => match NodeMode::try_from(mode).unwrap_or_default() {
            NodeMode::Serve => say("Returned to service."),
            NodeMode::Drain => say("Told to drain: it takes no new containers."),
            NodeMode::Evict => say("Decommissioned: its containers are stopped."),
        },
        Kind::NodeDrained(_) => say("Drained: no application needs it."),
        Kind::NodeLabelled(label) if label.is_empty() => say("Its label was removed."),
        Kind::NodeLabelled(label) => say(format!("Labelled {label}.")),
        Kind::NodeResized(capacity) => {
            say(format!("Its capacity is now {}.", Resources::from(capacity)))
        }
        Kind::NodeForgotten(_) => say("Forgotten."),

        Kind::Created(_) => say("The cluster was created."),
        Kind::Restored(_) => {
            say("The cluster was restored or recovered. Events before this may have been lost.")
        }
        Kind::FeatureLevel(level) => {
            say(format!("Every replica supports feature level {level}, which is now in force."))
        }
        Kind::QueuesApplied(applied) => say(queue_changes(&applied)),
        Kind::QueueStopped(path) => say("Stopped: it takes no new applications.").about(path),
        Kind::QueueStarted(path) => say("Started.").about(path),
        Kind::SettingsApplied(applied) => say(setting_changes(applied)),
        Kind::HostListsApplied(lists) => say(format!(
            "The host lists now include {} and exclude {}.",
            lists.included, lists.excluded
        )),
        Kind::Elected(elected) => election(elected),
        Kind::MembersChanged(changed) => say(members(&changed)),
        Kind::RaftChange(change) => raft_change(change),
        Kind::LabelsChanged(labels) => {
            let changes = listed([("Added", &labels.added), ("Removed", &labels.removed)]);
            say(format!("The node labels changed.{changes}"))
        }
        Kind::AttributesChanged(Names { count, first }) => {
            say(format!("The attributes of {} changed.", and_more(&first, count)))
        }

        Kind::TokenIssued(token) => {
            let renewer = if token.renewer.is_empty() { "nobody" } else { &token.renewer };
            let text =
                format!("Given delegation token {}, which {renewer} may renew.", token.sequence);
            say(text).about(token.owner)
        }
        Kind::TokenCancelled(token) => {
            let text = format!("Delegation token {} was cancelled.", token.sequence);
            say(text).about(token.owner)
        }
        Kind::Revoked(name) => say("Its certificates and tokens were revoked.").about(name),
        Kind::HostTrusted(host) => say("Added to the trusted hosts.").about(host),
    }
}

fn end_of_application(ended: Ended) -> Words {
    let (state, status) = (ended.state(), ended.final_status());
    let reason = Reason::from(ended.reason);
    match state {
        ApplicationState::Failed | ApplicationState::Killed => say(reason.to_string()),
        _ => say(format!("Finished as {status}. {reason}")),
    }
}

fn name_of(attempt: &Attempt) -> String {
    let place = attempt.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    format!("attempt {}{place}", attempt.number)
}

fn list_of(containers: &Containers) -> String {
    let ids: Vec<_> = containers.ids.iter().map(ToString::to_string).collect();
    let size = Resources::from(&containers.size);
    format!("{} ({size} in all)", and_more(&ids, containers.count))
}

/// Such as `a, b and 3 more`.
fn and_more(first: &[String], count: u32) -> String {
    match (count as usize).saturating_sub(first.len()) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

fn offer_of(Joined { capacity, rack, version }: Joined) -> String {
    format!("with {}, in rack {rack}, at version {version}", Resources::from(capacity))
}

/// A sentence for each list that is not empty, with a space before it.
fn listed<const N: usize>(lists: [(&str, &Names); N]) -> String {
    let lists = lists.into_iter().filter(|(_, names)| names.count > 0);
    lists.map(|(verb, names)| format!(" {verb} {}.", and_more(&names.first, names.count))).collect()
}

fn queue_changes(applied: &QueuesApplied) -> String {
    let lists =
        [("Added", &applied.added), ("Removed", &applied.removed), ("Changed", &applied.changed)];
    let mut text =
        format!("Revision {} of the queues is active.{}", applied.revision, listed(lists));
    if applied.others_changed {
        text += " Changed the policy, the placement rules or another setting of the scheduler.";
    }
    text
}

fn setting_changes(SettingsApplied { revision, before, after }: SettingsApplied) -> String {
    let as_written = |stored: Settings| ClusterSettings::from(v1::ClusterSettings::from(stored));
    let changes = as_written(before).changes_to(&as_written(after));
    format!("Revision {revision} of the settings is active. {}", changes.join("; "))
}

fn election(Elected { leader, term, previous }: Elected) -> Words {
    let text = match previous.as_str() {
        "" => format!("{leader} leads, in term {term}."),
        same if same == leader => format!("{leader} was elected again, in term {term}."),
        other => format!("{leader} took the lead from {other}, in term {term}."),
    };
    say(text).about(leader)
}

fn members(MembersChanged { before, after }: &MembersChanged) -> String {
    let describe = |members: &store::Membership| match &members.observers[..] {
        [] => members.voters.join(", "),
        observers => {
            format!("{} and, without a vote, {}", members.voters.join(", "), observers.join(", "))
        }
    };
    match before.voters[..] {
        [] => format!("The members are {}.", describe(after)),
        _ => format!("The members are now {}. They were {}.", describe(after), describe(before)),
    }
}

fn raft_change(change: RaftChange) -> Words {
    let words = match change.action() {
        Action::Add => say("Added to the cluster."),
        Action::Replace => say("Replaced by a new replica of the same name."),
        Action::Promote => say("Given a vote."),
        Action::Remove => say("Removed from the cluster."),
        Action::Transfer => say("Leadership was transferred to it, on request."),
    };
    words.about(change.member)
}
