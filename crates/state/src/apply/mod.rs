//! Applying an entry of the log.
//!
//! Each command checks all that can refuse it before it changes anything.

mod attempts;
mod configuration;
mod containers;
mod grants;
mod history;
mod incarnation;
mod interventions;
mod labels;
pub(crate) mod ledger;
mod masters;
mod membership;
mod moves;
mod nodes;
mod resizing;
mod signals;
mod submissions;
mod trust;

use std::sync::Arc;

use triply_model::ApplicationId;
use triply_model::access::Proof;
use triply_model::time::{ClusterTime, WallTime};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::{Command, Entry, Expire, RequestStamp};

pub use self::configuration::UNHEALTHY_GRACE_MS;
pub use self::resizing::ResizeVerdict;
use crate::level::level_of;
use crate::recent_writes::{Arrival, subject_of};
use crate::{
    Application, Change, Cluster, Event, FEATURE_LEVEL, NodeNumber, Rejection, Unreadable, always,
};

/// What an accepted command gives back to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Issued(ApplicationId),
    QueueRevision(u64),
    SettingsRevision(u64),
}

#[derive(Debug, Default)]
pub struct Applied {
    /// One for each command, in order.
    pub results: Vec<Result<Answer, Rejection>>,
    /// For each command, whether it changed anything. A repeat or a dry run does not.
    pub changed: Vec<bool>,
    pub changes: Vec<Change>,
    /// The applications that were retired. The state may already have forgotten them.
    pub retired: Vec<Arc<Application>>,
}

impl Cluster {
    pub fn apply(&mut self, entry: Entry) -> Result<Applied, Unreadable> {
        if entry.feature_level > FEATURE_LEVEL {
            return Err(Unreadable::FeatureLevel(entry.feature_level));
        }
        let entry = self.without_later_fields(entry)?;
        // Before any of them is run, so that an entry is never applied in part.
        entry.commands.iter().try_for_each(check_known)?;
        if self.is_at_level(2) {
            let previous = self.clock;
            self.clock = previous.max(entry.clock_ms.map(ClusterTime));
            self.advance_usage(previous, WallTime(entry.time_ms));
        }
        let clock = self.clock.unwrap_or(ClusterTime(entry.time_ms));

        let mut step = Step {
            cluster: self,
            now_ms: entry.time_ms,
            clock,
            actor: String::new(),
            actor_proof: Proof::default(),
            changes: Vec::new(),
            retired: Vec::new(),
        };
        let count = entry.commands.len();
        let (mut results, mut changed) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for command in entry.commands {
            step.actor_proof = command.actor_proof();
            let Command { kind, stamp, actor, .. } = command;
            step.actor = actor;
            let changes_before = step.changes.len();
            results.push(step.run_once(kind.ok_or(Unreadable::UnknownCommand)?, stamp));
            changed.push(step.changes.len() > changes_before);
        }
        Ok(Applied { results, changed, changes: step.changes, retired: step.retired })
    }

    /// While replicas of an earlier version may apply the entry too, only what they read counts.
    fn without_later_fields(&self, entry: Entry) -> Result<Entry, Unreadable> {
        let level = self.feature_level.max(entry.feature_level).max(1);
        if level == FEATURE_LEVEL {
            return Ok(entry);
        }
        entry.as_read_at(level).map_err(|cause| Unreadable::Garbled(cause.to_string()))
    }
}

fn check_known(command: &Command) -> Result<(), Unreadable> {
    match &command.kind {
        None | Some(Kind::Expire(Expire { what: None })) => Err(Unreadable::UnknownCommand),
        Some(kind) if level_of(kind) > FEATURE_LEVEL => {
            Err(Unreadable::FeatureLevel(level_of(kind)))
        }
        Some(_) => Ok(()),
    }
}

/// The cluster while one entry is applied to it.
struct Step<'a> {
    cluster: &'a mut Cluster,
    /// The leader's wall clock, for the times that people read.
    now_ms: u64,
    /// For durations.
    clock: ClusterTime,
    /// Who asked for the present command. Empty if nobody did.
    actor: String,
    actor_proof: Proof,
    changes: Vec<Change>,
    retired: Vec<Arc<Application>>,
}

impl Step<'_> {
    /// Runs a command, unless its stamp shows that it is a repeat, or that a newer one came first.
    fn run_once(
        &mut self,
        command: Kind,
        stamp: Option<RequestStamp>,
    ) -> Result<Answer, Rejection> {
        let stamp = stamp.filter(|_| self.cluster.is_at_level(2));
        let Some((stamp, subject)) = stamp.and_then(|stamp| Some((stamp, subject_of(&command)?)))
        else {
            return self.run(command);
        };
        match self.cluster.recent_writes.arrival(&stamp, &subject) {
            Arrival::InOrder => {
                let answer = self.run(command)?;
                self.cluster.recent_writes.record(&stamp.id, stamp.sequence, subject);
                Ok(answer)
            }
            Arrival::Repeat => Ok(match command {
                Kind::ApplyQueues(_) => Answer::QueueRevision(self.cluster.queue_revision),
                Kind::ApplySettings(_) => Answer::SettingsRevision(self.cluster.settings_revision),
                _ => Answer::Done,
            }),
            Arrival::Late => Err(Rejection::Superseded(subject)),
        }
    }

    fn run(&mut self, command: Kind) -> Result<Answer, Rejection> {
        let (clock, needed) = (self.clock, level_of(&command));
        match command {
            Kind::Begin(begin) => self.begin(*begin, 1)?,
            Kind::CreateCluster(create) => self.create_cluster(*create)?,
            _ if self.cluster.raft_cluster_id.is_none() => return Err(Rejection::NotBegun),
            Kind::RaiseFeatureLevel(raise) => self.raise_level(raise.level),
            _ if !self.cluster.is_at_level(needed) => {
                let actual = self.cluster.feature_level;
                return Err(Rejection::NeedsLevel { what: "this change", needed, actual });
            }
            Kind::Configure(settings) => self.configure(settings),
            Kind::ApplySettings(request) => return self.apply_settings(request),
            Kind::IntroduceKey(key) => {
                Arc::make_mut(&mut self.cluster.keys).introduce(key.after, &key.secret, clock);
            }
            Kind::ActivateKey(key) => Arc::make_mut(&mut self.cluster.keys).activate(key.id, clock),
            Kind::ApplyQueues(request) => return self.apply_queues(request),
            Kind::NewApplication(_) => return self.issue_id().map(Answer::Issued),
            Kind::Submit(submit) => self.submit(*submit)?,
            Kind::Kill(kill) => self.kill(&kill.caller, &kill.request)?,
            Kind::Signal(signal) => self.signal(&signal)?,
            Kind::Update(update) => self.update(&update.caller, &update.request)?,
            Kind::SetDeadline(request) => self.set_deadline(&request)?,
            Kind::FailAttempt(request) => self.fail_attempt(&request)?,
            Kind::SetTrackingUrl(request) => self.set_tracking_url(request)?,
            Kind::Register(register) => self.register(register.attempt.into(), register.request)?,
            Kind::Allocate(allocate) => self.allocate(allocate.attempt.into(), allocate.request)?,
            Kind::Finish(finish) => self.finish(finish.attempt.into(), finish.request)?,
            Kind::NodeNews(news) => self.take_news(news)?,
            Kind::UpdateNode(request) => self.update_node(request)?,
            Kind::SetHostLists(request) => self.set_host_lists(request),
            Kind::ForgetNodes(request) => self.forget_nodes(&request.nodes),
            Kind::ChangeToken(request) => {
                let event = request.change.as_ref().and_then(|change| self.event_of_token(change));
                let tokens = &mut self.cluster.delegations;
                request.change.map_or(Ok(()), |change| tokens.change(change, clock))?;
                event.into_iter().for_each(|kind| self.record(kind));
            }
            Kind::Leadership(leadership) => self.record_leadership(leadership),
            Kind::RaftChange(change) => self.record_raft_change(change),
            Kind::ForgetNode(request) => self.forget_node(&(&request.id).into())?,
            Kind::Revoke(revoke) => self.revoke(revoke)?,
            Kind::TrustHost(request) => self.trust_host(request)?,
            Kind::ReplaceTokens(replace) => self.cluster.held_tokens.replace(replace),
            Kind::ReleaseTokens(release) => self.cluster.held_tokens.release_all(release),
            Kind::ChangeLabels(request) => self.change_labels(&request)?,
            Kind::ChangeAttributes(request) => self.change_attributes(request)?,
            Kind::Plan(plan) => self.carry_out(plan),
            Kind::Expire(expire) => expire.what.into_iter().for_each(|what| self.expire(what)),
        }
        Ok(Answer::Done)
    }

    fn expire(&mut self, what: What) {
        match what {
            What::Node(number) => self.expire_node(NodeNumber(number)),
            What::UnhealthyNode(number) => self.expire_unhealthy_node(NodeNumber(number)),
            What::Drain(number) => self.expire_drain(NodeNumber(number)),
            What::Master(attempt) => self.expire_master(attempt.into()),
            What::Grant(container) => self.expire_grant(container.into()),
            What::Lifetime(application) => self.expire_lifetime(application.into()),
        }
    }

    /// The application, to be changed in a way that the scheduler must hear of.
    fn edit(&mut self, id: ApplicationId) -> Option<&mut Application> {
        self.changes.push(Change::Application(id));
        let application = self.cluster.application_mut(id);
        always!(application.is_some(), "{id} is changed, but is not known");
        application
    }

    fn post(&mut self, id: ApplicationId, event: Event) {
        if self.cluster.edit_session(id, |session| session.mailbox.post(event)).is_some() {
            self.changes.push(Change::Mail(id));
        }
    }
}
