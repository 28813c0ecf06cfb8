//! Applying an entry of the log.
//!
//! Each command checks all that can refuse it before it changes anything.

mod attempts;
mod containers;
mod grants;
mod incarnation;
pub(crate) mod ledger;
mod masters;
mod nodes;
mod submissions;

use std::sync::Arc;

use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::{Command, Entry, Expire};
use triply_proto::v1::{ApplicationId, ApplyQueuesRequest};

use crate::level::level_of;
use crate::{Application, Change, Cluster, Event, FEATURE_LEVEL, NodeNumber, Rejection};

/// What an accepted command gives back to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Issued(ApplicationId),
    QueueRevision(u64),
}

#[derive(Debug, Default)]
pub struct Applied {
    /// One for each command, in order.
    pub results: Vec<Result<Answer, Rejection>>,
    pub changes: Vec<Change>,
}

/// An entry or a snapshot that this build cannot follow. Carrying on would make this replica
/// differ from the others, so it must halt.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not valid: {0}")]
    Garbled(String),
    #[error("it holds a command that this version does not know; upgrade Triply on this host")]
    UnknownCommand,
    #[error(
        "it needs feature level {0}, and this version supports {FEATURE_LEVEL}; upgrade Triply on this host"
    )]
    FeatureLevel(u32),
}

impl Cluster {
    pub fn apply(&mut self, entry: Entry) -> Result<Applied, Unreadable> {
        if entry.feature_level > FEATURE_LEVEL {
            return Err(Unreadable::FeatureLevel(entry.feature_level));
        }
        let commands = entry.commands.into_iter().map(known).collect::<Result<Vec<_>, _>>()?;
        let mut step = Step { cluster: self, now_ms: entry.time_ms, changes: Vec::new() };
        let results = commands.into_iter().map(|command| step.run(command)).collect();
        Ok(Applied { results, changes: step.changes })
    }
}

fn known(command: Command) -> Result<Kind, Unreadable> {
    match command.kind {
        None | Some(Kind::Expire(Expire { what: None })) => Err(Unreadable::UnknownCommand),
        Some(kind) if level_of(&kind) > FEATURE_LEVEL => {
            Err(Unreadable::FeatureLevel(level_of(&kind)))
        }
        Some(kind) => Ok(kind),
    }
}

/// The cluster while one entry is applied to it.
struct Step<'a> {
    cluster: &'a mut Cluster,
    now_ms: u64,
    changes: Vec<Change>,
}

impl Step<'_> {
    fn run(&mut self, command: Kind) -> Result<Answer, Rejection> {
        let now_ms = self.now_ms;
        match command {
            Kind::Begin(begin) => self.begin(begin)?,
            Kind::CreateCluster(create) => {
                self.begin(create.begin)?;
                self.raise_level(create.feature_level);
            }
            _ if self.cluster.raft_cluster_id.is_none() => return Err(Rejection::NotBegun),
            Kind::Configure(settings) => self.configure(settings),
            Kind::RaiseFeatureLevel(raise) => self.raise_level(raise.level),
            Kind::IntroduceKey(key) => {
                Arc::make_mut(&mut self.cluster.keys).introduce(key.after, &key.secret, now_ms);
            }
            Kind::ActivateKey(key) => {
                Arc::make_mut(&mut self.cluster.keys).activate(key.id, now_ms)
            }
            Kind::ApplyQueues(request) => return self.apply_queues(request),
            Kind::NewApplication(_) => return self.issue_id().map(Answer::Issued),
            Kind::Submit(submit) => self.submit(&submit.caller, submit.request)?,
            Kind::Kill(kill) => self.kill(&kill.caller, &kill.request)?,
            Kind::Update(update) => self.update(&update.caller, &update.request)?,
            Kind::Register(register) => self.register(register.attempt, register.request)?,
            Kind::Allocate(allocate) => self.allocate(allocate.attempt, allocate.request)?,
            Kind::Finish(finish) => self.finish(finish.attempt, finish.request)?,
            Kind::NodeNews(news) => self.take_news(news)?,
            Kind::UpdateNode(request) => self.update_node(request)?,
            Kind::Plan(plan) => self.carry_out(plan),
            Kind::Expire(expire) => expire.what.into_iter().for_each(|what| self.expire(what)),
        }
        Ok(Answer::Done)
    }

    fn raise_level(&mut self, level: u32) {
        self.cluster.feature_level = self.cluster.feature_level.max(level);
    }

    fn expire(&mut self, what: What) {
        match what {
            What::Node(number) => self.expire_node(NodeNumber(number)),
            What::Master(attempt) => self.expire_master(attempt),
            What::Grant(container) => self.expire_grant(container),
            What::Lifetime(application) => self.expire_lifetime(application),
        }
    }

    fn apply_queues(&mut self, request: ApplyQueuesRequest) -> Result<Answer, Rejection> {
        let actual = self.cluster.queue_revision;
        // Checked first, so that the repeat of a change that was made succeeds.
        if *self.cluster.queues.config() == request.config {
            return Ok(Answer::QueueRevision(actual));
        }
        if let Some(expected) = request.expected_revision.filter(|expected| *expected != actual) {
            return Err(Rejection::QueuesChanged { expected, actual });
        }
        let mut queues = self.cluster.queues.clone();
        queues.configure(request.config)?;
        if !request.dry_run {
            self.cluster.queues = queues;
            self.cluster.queue_revision += 1;
            self.changes.push(Change::Configuration);
        }
        Ok(Answer::QueueRevision(self.cluster.queue_revision))
    }

    /// The application, to be changed in a way that the scheduler must hear of.
    fn edit(&mut self, id: ApplicationId) -> Option<&mut Application> {
        self.changes.push(Change::Application(id));
        self.cluster.application_mut(id)
    }

    fn post(&mut self, id: ApplicationId, event: Event) {
        if let Some(session) = self.cluster.session_mut(id) {
            session.mailbox.post(event);
            self.changes.push(Change::Mail(id));
        }
    }
}
