//! Writing events, usage and counts, as the other commands take effect.
//!
//! To add a kind of event: give it a member of `ClusterEvent.kind` in `history.proto`, call one of
//! the three `record` functions where it happens, name it in `history/kinds.rs`, and word it in the
//! replica's `event_words.rs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use triply_model::access::Proof;
use triply_model::time::{ClusterTime, WallTime};
use triply_model::{
    ApplicationId, ContainerId, Label, NodeId, NodeState, Reason, Resources, limits,
};
use triply_proto::store::cluster_event::{
    Attempt, Containers, Elected, Ended, HostListsApplied, Joined, Kind, MembersChanged, Moved,
    Names, Nothing, QueuesApplied, Reprioritized, SettingsApplied, Submitted, Token,
};
use triply_proto::store::{
    self, ApplicationState, AttemptState, ClusterEvent, DelegationToken, EventApplication,
    Leadership, NodeMode, Presence, QueueConfig, QueueSpec, RaftChange, Settings, StoredHostLists,
    change_token,
};

use super::Step;
use crate::history::{History, UsageLedger, UsageQuery, UsageSummary};
use crate::{Application, Cluster, Container, Node, NodeNumber, QueuePath};

/// Text from outside is cut to this. The whole stays in the application's or the node's report.
const TEXT_BYTES: usize = 1 << 10;
/// Of a list of queues or containers, an event names this many.
const NAMED: usize = 10;
/// A repeat comes within seconds, so only this many of the latest events are searched for it.
const REPEATS_WITHIN: usize = 1000;

/// What events say of a node.
pub(super) struct NodeCondition {
    presence: Presence,
    incarnation: u64,
    is_healthy: bool,
    mode: NodeMode,
    label: Label,
    capacity: Resources,
}

impl NodeCondition {
    fn of(node: &Node) -> Self {
        Self {
            presence: node.presence,
            incarnation: node.incarnation,
            is_healthy: node.unhealthy.is_none(),
            mode: node.mode,
            label: node.partition().clone(),
            capacity: node.capacity().clone(),
        }
    }
}

impl Cluster {
    pub fn history(&self) -> &History {
        &self.past
    }

    /// The usage up to this moment, which is at or after that of the latest entry.
    pub fn usage(&self, wall: WallTime, now: ClusterTime, query: &UsageQuery) -> UsageSummary {
        let (Some(ledger), Some(logged)) = (&self.past.usage, self.clock) else {
            return UsageSummary { kept_since_ms: wall.0, ..UsageSummary::default() };
        };
        let live: Vec<_> = self.live_applications().collect();
        ledger.summary(&live, logged, (wall, now.max(logged)), query)
    }

    /// Stops all recording, so that a benchmark can measure what it costs.
    #[doc(hidden)]
    pub fn without_history(self) -> Self {
        Self { omits_history: true, ..self }
    }

    pub(super) fn keeps_history(&self) -> bool {
        self.is_at_level(2) && !self.omits_history
    }

    /// Brings the usage to the time of a new entry. The one before was at `previous`.
    pub(super) fn advance_usage(&mut self, previous: Option<ClusterTime>, wall: WallTime) {
        let Some(now) = self.clock.filter(|_| self.keeps_history()) else { return };
        if self.past.usage.as_ref().is_some_and(|ledger| !ledger.is_due(wall, self.live.len())) {
            return;
        }
        let live = self.live.iter().filter_map(|id| self.applications.get(*id));
        let live: Vec<_> = live.map(Arc::as_ref).collect();
        match &mut Arc::make_mut(&mut self.past).usage {
            Some(ledger) => ledger.advance(&live, previous.unwrap_or(now), wall, now),
            none => *none = Some(UsageLedger::begin(&live, wall, now)),
        }
    }
}

impl Step<'_> {
    /// Records an event of the cluster itself.
    pub(super) fn record(&mut self, kind: Kind) {
        self.push(ClusterEvent { kind: Some(kind), ..ClusterEvent::default() });
    }

    pub(super) fn record_of_application(&mut self, id: ApplicationId, kind: Kind) {
        let Some(application) = self.cluster.application(id) else { return };
        let (user, queue) = (application.user.to_string(), application.queue.to_string());
        let unproven = application.proof == Proof::Claimed;
        let application = Some(EventApplication { id: id.into(), user, queue, unproven });
        self.push(ClusterEvent { application, kind: Some(kind), ..ClusterEvent::default() });
    }

    pub(super) fn record_of_node(&mut self, number: NodeNumber, kind: Kind) {
        let node = self.node_id(number);
        self.push(ClusterEvent { node, kind: Some(kind), ..ClusterEvent::default() });
    }

    fn push(&mut self, event: ClusterEvent) {
        let (time_ms, clock_ms, actor) = (self.now_ms, self.clock.0, self.actor.clone());
        if let Some(history) = self.history() {
            history.events.push(ClusterEvent { time_ms, clock_ms, actor, ..event });
        }
    }

    fn history(&mut self) -> Option<&mut History> {
        self.cluster.keeps_history().then(|| Arc::make_mut(&mut self.cluster.past))
    }

    fn node_id(&self, number: NodeNumber) -> Option<store::NodeId> {
        self.cluster.node(number).map(|node| NodeId::clone(&node.id).into())
    }
}

/// Applications.
impl Step<'_> {
    pub(super) fn record_submission(&mut self, id: ApplicationId) {
        self.start_totals(id);
        self.bill(id, UsageLedger::arrive);
        let Some(Application { submission, .. }) = self.cluster.application(id) else { return };
        let submitted = Submitted { name: cut(&submission.name), kind: cut(&submission.kind) };
        self.record_of_application(id, Kind::Submitted(submitted));
    }

    pub(super) fn start_totals(&mut self, id: ApplicationId) {
        if self.cluster.keeps_history()
            && let Some(application) = self.cluster.application_mut(id)
        {
            application.totals.get_or_insert_default();
        }
    }

    /// `before` is the application as it was before a move or a change of priority.
    pub(super) fn record_update(&mut self, before: &Application) {
        let (id, now) = (before.id, self.clock);
        let Some(after) = self.cluster.application(id) else { return };
        let (is_moved, from, to) = (after.queue != before.queue, before.priority, after.priority);
        if is_moved {
            if let Some(ledger) = self.history().and_then(|history| history.usage.as_mut()) {
                ledger.depart(before, now);
            }
            self.bill(id, UsageLedger::arrive);
            self.record_of_application(id, Kind::Moved(Moved { from: before.queue.to_string() }));
        }
        if from != to {
            self.record_of_application(id, Kind::Reprioritized(Reprioritized { from, to }));
        }
    }

    pub(super) fn record_lifetime(&mut self, id: ApplicationId, lifetime_ms: u64) {
        self.record_of_application(id, Kind::LifetimeMs(lifetime_ms));
    }

    pub(super) fn record_registration(&mut self, id: ApplicationId) {
        let now_ms = self.now_ms;
        // An unmanaged master is not launched by any node.
        self.cluster.application_mut(id).into_iter().for_each(|each| each.note_launch(now_ms));
        if let Some(attempt) = self.present_attempt(id) {
            self.record_of_application(id, Kind::Registered(attempt));
        }
    }

    /// A failure is left to [`Self::record_end_of_attempt`], so that it follows its cause.
    pub(super) fn record_outcome(&mut self, id: ApplicationId) {
        if self.cluster.application(id).is_some_and(|each| each.state() != ApplicationState::Failed)
        {
            self.record_end(id);
        }
    }

    pub(super) fn record_end_of_attempt(&mut self, id: ApplicationId) {
        let Some(application) = self.cluster.application(id) else { return };
        let has_failed = application.state() == ApplicationState::Failed;
        if application.attempt.state == AttemptState::Failed
            && application.was_admitted()
            && let Some(attempt) = self.present_attempt(id)
        {
            self.record_of_application(id, Kind::AttemptFailed(attempt));
        }
        if has_failed {
            self.record_end(id);
        }
    }

    fn record_end(&mut self, id: ApplicationId) {
        let outcome = self.cluster.application(id).and_then(|each| each.outcome.as_ref());
        let Some(outcome) = outcome else { return };
        let state = outcome.state;
        let (final_status, reason) = (outcome.final_status.into(), brief(&outcome.reason));
        let ended = Ended { state: state.into(), final_status, reason };
        self.record_of_application(id, Kind::Ended(ended));
    }

    /// Its usage is now final, and its nodes no longer wait for it.
    pub(super) fn record_retirement(
        &mut self,
        application: Arc<Application>,
        draining: &[NodeNumber],
    ) {
        self.bill(application.id, UsageLedger::depart);
        draining.iter().for_each(|number| self.record_if_drained(*number));
        self.retired.push(application);
    }

    /// Call these before the plan's warnings and kills take effect.
    pub(super) fn record_warnings(&mut self, ids: &[store::ContainerId]) {
        for (id, containers) in self.by_application(ids, |each| each.warned_ms().is_none()) {
            self.record_of_application(id, Kind::Warned(containers));
        }
    }

    pub(super) fn record_preemptions(&mut self, ids: &[store::ContainerId]) {
        for (id, containers) in self.by_application(ids, |each| each.stopping.is_none()) {
            self.count_preemptions(id, containers.count);
            self.record_of_application(id, Kind::Preempted(containers));
        }
    }

    fn by_application(
        &self,
        ids: &[store::ContainerId],
        is_news: fn(&Container) -> bool,
    ) -> BTreeMap<ApplicationId, Containers> {
        let containers = ids.iter().filter_map(|id| self.cluster.container(ContainerId::from(id)));
        let mut grouped = BTreeMap::<_, Containers>::new();
        for container in containers.filter(|container| is_news(container)) {
            let group = grouped.entry(container.id.application()).or_default();
            group.count += 1;
            group.size = (&Resources::from(&group.size) + &container.size).into();
            if group.ids.len() < NAMED {
                group.ids.push(container.id.into());
            }
        }
        grouped
    }

    fn present_attempt(&self, id: ApplicationId) -> Option<Attempt> {
        let attempt = &self.cluster.application(id)?.attempt;
        let node = attempt.master.and_then(|(_, number)| self.node_id(number));
        Some(Attempt { number: attempt.id.number, node, reason: brief(&attempt.reason) })
    }

    fn bill(&mut self, id: ApplicationId, entry: fn(&mut UsageLedger, &Application, ClusterTime)) {
        let (application, now) = (self.cluster.applications.get(id).cloned(), self.clock);
        let ledger = self.history().and_then(|history| history.usage.as_mut());
        if let Some((ledger, application)) = ledger.zip(application) {
            entry(ledger, &application, now);
        }
    }

    fn count_preemptions(&mut self, id: ApplicationId, count: u32) {
        let Some(application) = self.cluster.application(id) else { return };
        let mut queue = application.queue.as_str();
        while !self.cluster.queues.is_declared(queue) && queue != QueuePath::ROOT {
            queue = queue.rsplit_once('.').map_or(QueuePath::ROOT, |(parent, _)| parent);
        }
        let queue = queue.to_owned();
        if let Some(history) = self.history() {
            *history.preempted_by_queue.entry(queue).or_default() += u64::from(count);
        }
    }
}

/// Nodes.
impl Step<'_> {
    pub(super) fn condition_of(&self, number: NodeNumber) -> Option<NodeCondition> {
        self.cluster.node(number).map(NodeCondition::of)
    }

    /// Records each way in which the node differs from what it was `before`.
    pub(super) fn record_node_changes(
        &mut self,
        number: NodeNumber,
        before: Option<NodeCondition>,
    ) {
        let Some((node, before)) = self.cluster.node(number).zip(before) else { return };
        let now = NodeCondition::of(node);
        let joined = || Joined {
            capacity: (&now.capacity).into(),
            rack: node.spec.rack.to_string(),
            version: cut(&node.spec.version),
        };
        let mut kinds = Vec::new();
        match now.presence {
            Presence::Present if before.presence != now.presence => {
                kinds.push(Kind::NodeJoined(joined()));
            }
            Presence::Present if before.incarnation != now.incarnation => {
                kinds.push(Kind::NodeRestarted(joined()));
            }
            gone if before.presence != gone => kinds.push(Kind::NodeLeft(gone.into())),
            _ if before.capacity != now.capacity => {
                kinds.push(Kind::NodeResized((&now.capacity).into()));
            }
            _ => {}
        }
        if before.is_healthy != now.is_healthy {
            let report = node.unhealthy.as_deref().map(cut);
            kinds.push(report.map_or(Kind::NodeHealthy(Nothing {}), Kind::NodeUnhealthy));
        }
        if before.label != now.label {
            kinds.push(Kind::NodeLabelled(now.label.to_string()));
        }
        if before.mode != now.mode {
            kinds.push(Kind::NodeMode(now.mode.into()));
        }
        kinds.into_iter().for_each(|kind| self.record_of_node(number, kind));
        if before.mode == NodeMode::Serve {
            self.record_if_drained(number);
        }
    }

    fn record_if_drained(&mut self, number: NodeNumber) {
        let is_drained =
            |node: &Node| node.mode == NodeMode::Drain && node.state() == NodeState::Decommissioned;
        if self.cluster.node(number).is_some_and(is_drained) {
            self.record_of_node(number, Kind::NodeDrained(Nothing {}));
        }
    }

    /// Call this while the node is still known.
    pub(super) fn record_forgetting(&mut self, number: NodeNumber) {
        self.record_of_node(number, Kind::NodeForgotten(Nothing {}));
    }
}

/// The cluster.
impl Step<'_> {
    pub(super) fn record_creation(&mut self) {
        self.record(Kind::Created(Nothing {}));
    }

    pub(super) fn record_restore(&mut self) {
        let now_ms = self.now_ms;
        self.history().into_iter().for_each(|history| history.events.skip_lost_sequences(now_ms));
        self.record(Kind::Restored(Nothing {}));
    }

    pub(super) fn record_feature_level(&mut self) {
        self.cluster.live.clone().into_iter().for_each(|id| self.start_totals(id));
        self.record(Kind::FeatureLevel(self.cluster.feature_level));
    }

    pub(super) fn record_settings(&mut self, before: Settings) {
        let (revision, after) = (self.cluster.settings_revision, self.cluster.settings().clone());
        self.record(Kind::SettingsApplied(SettingsApplied { revision, before, after }));
    }

    pub(super) fn record_host_lists(&mut self) {
        let lists = StoredHostLists::from(self.cluster.host_lists());
        let (included, excluded) = (lists.included.len() as u32, lists.excluded.len() as u32);
        self.record(Kind::HostListsApplied(HostListsApplied { included, excluded }));
    }

    pub(super) fn record_queues(&mut self, before: &QueueConfig) {
        let queues = self.cluster.queues.clone();
        let after = queues.config();
        let (old, new) = (by_path(before), by_path(after));
        let without_queues =
            |config: &QueueConfig| QueueConfig { queues: Vec::new(), ..config.clone() };
        let is_changed = |path: &&str| old.get(path).is_some_and(|spec| *spec != new[path]);
        self.record(Kind::QueuesApplied(QueuesApplied {
            revision: self.cluster.queue_revision,
            added: names(new.keys().copied().filter(|path| !old.contains_key(path))),
            removed: names(old.keys().copied().filter(|path| !new.contains_key(path))),
            changed: names(new.keys().copied().filter(is_changed)),
            others_changed: without_queues(before) != without_queues(after),
        }));
        for (path, spec) in &new {
            match (old.get(path).map(|spec| spec.settings.stopped), spec.settings.stopped) {
                (Some(false), true) => self.record(Kind::QueueStopped((*path).to_owned())),
                (Some(true), false) => self.record(Kind::QueueStarted((*path).to_owned())),
                _ => {}
            }
        }
        if let Some(history) = self.history() {
            old.keys().filter(|path| !new.contains_key(*path)).for_each(|path| {
                history.preempted_by_queue.remove(*path);
            });
        }
    }

    /// Call this before the token is issued or cancelled, and record what it returns afterwards.
    pub(super) fn event_of_token(&self, change: &change_token::Change) -> Option<Kind> {
        let named = |token: &DelegationToken| Token {
            sequence: token.key.id,
            owner: token.owner.clone(),
            renewer: cut(&token.renewer),
        };
        match change {
            change_token::Change::Issue(token) => Some(Kind::TokenIssued(named(token))),
            change_token::Change::Exchange(exchange) => {
                Some(Kind::TokenIssued(named(&exchange.token)))
            }
            change_token::Change::Cancel(sequence) => Some(Kind::TokenCancelled(named(
                self.cluster.delegation_token(*sequence, self.clock)?,
            ))),
            change_token::Change::Renew(_) => None,
        }
    }

    pub(super) fn record_leadership(&mut self, now: Leadership) {
        // Terms start again after a restore.
        let before = self.cluster.past.leadership.clone().unwrap_or_default();
        let is_same_cluster = before.raft_cluster_id == now.raft_cluster_id;
        if is_same_cluster && now.term < before.term {
            return;
        }
        if !is_same_cluster || now.term > before.term {
            let (leader, previous) = (now.leader.clone(), before.leader);
            self.record(Kind::Elected(Elected { leader, term: now.term, previous }));
        }
        if now.members != before.members {
            let (before, after) = (before.members, now.members.clone());
            self.record(Kind::MembersChanged(MembersChanged { before, after }));
        }
        if let Some(history) = self.history() {
            history.leadership = Some(now);
        }
    }

    pub(super) fn record_raft_change(&mut self, change: RaftChange) {
        self.actor.clone_from(&change.user);
        let kind = Kind::RaftChange(change);
        let latest = self.cluster.past.events.range(..).rev().take(REPEATS_WITHIN);
        let is_repeat = latest
            .filter(|event| event.application.is_none())
            .any(|event| event.decode().kind.as_ref() == Some(&kind));
        if !is_repeat {
            self.record(kind);
        }
    }
}

fn by_path(config: &QueueConfig) -> BTreeMap<&str, &QueueSpec> {
    config.queues.iter().map(|spec| (spec.path.as_str(), spec)).collect()
}

pub(super) fn names<'a>(all: impl Iterator<Item = &'a str>) -> Names {
    let all: Vec<_> = all.collect();
    let first = all.iter().take(NAMED).map(|name| (*name).to_owned()).collect();
    Names { count: all.len() as u32, first }
}

fn cut(text: &str) -> String {
    let mut text = text.to_owned();
    limits::cut(&mut text, TEXT_BYTES);
    text
}

/// The reason as it is stored, with the text of each of its causes cut.
fn brief(reason: &Reason) -> store::Reason {
    let mut stored = store::Reason::from(reason.clone());
    let mut next = Some(&mut stored);
    while let Some(reason) = next {
        limits::cut(&mut reason.text, TEXT_BYTES);
        next = reason.cause.as_deref_mut();
    }
    stored
}
