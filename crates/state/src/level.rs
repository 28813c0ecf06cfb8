//! Feature levels, which let replicas of two versions share one log.
//!
//! At any one level, every version applies an entry in the same way. A new command, a new stored
//! field or a change to what `apply` does therefore waits for the next level, which the leader
//! raises once every member supports it.

use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::{Command, Entry, Expire, QueueConfig};

/// The highest feature level that this build can apply.
pub const FEATURE_LEVEL: u32 = 2;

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

/// An entry of these commands, stamped with the highest level that any of them needs.
pub fn entry(time_ms: u64, commands: Vec<Command>) -> Entry {
    let kinds = commands.iter().filter_map(|command| command.kind.as_ref());
    let feature_level = kinds.map(level_of).max().unwrap_or(1);
    Entry { time_ms, commands, feature_level, clock_ms: None }
}

/// The level that a replica must support to store all of `config`.
pub fn level_of_queues(config: &QueueConfig) -> u32 {
    let mut settings =
        config.queues.iter().flat_map(|spec| spec.template.iter().chain([&spec.settings]));
    let is_new = config.pack
        || config.reject_unplaceable
        || !config.resource_units.is_empty()
        || config.preemption.is_some_and(|preemption| preemption.within_leaves.is_some())
        || settings.any(|settings| settings.preemptable_within.is_some());
    if is_new { 2 } else { 1 }
}

/// The level that a replica must support to apply `command`.
pub(crate) fn level_of(command: &Kind) -> u32 {
    match command {
        Kind::RaiseFeatureLevel(raise) => raise.level,
        Kind::CreateCluster(create) => create.feature_level.max(2),
        Kind::ApplyQueues(request) => level_of_queues(&request.config),
        Kind::Begin(begin) => begin.queues.as_ref().map_or(1, level_of_queues),
        Kind::Submit(submit) if submit.request.launch.retry.is_some() => 2,
        Kind::ApplySettings(_)
        | Kind::ChangeToken(_)
        | Kind::SetHostLists(_)
        | Kind::Signal(_)
        | Kind::ForgetNodes(_)
        | Kind::ReplaceTokens(_)
        | Kind::ReleaseTokens(_)
        | Kind::ForgetNode(_)
        | Kind::Revoke(_)
        | Kind::TrustHost(_)
        | Kind::Leadership(_)
        | Kind::RaftChange(_)
        | Kind::SetDeadline(_)
        | Kind::FailAttempt(_)
        | Kind::SetTrackingUrl(_)
        | Kind::ChangeLabels(_)
        | Kind::ChangeAttributes(_)
        | Kind::Expire(Expire { what: Some(What::UnhealthyNode(_) | What::Drain(_)) }) => 2,
        Kind::Configure(_)
        | Kind::IntroduceKey(_)
        | Kind::ActivateKey(_)
        | Kind::NewApplication(_)
        | Kind::Submit(_)
        | Kind::Kill(_)
        | Kind::Update(_)
        | Kind::Register(_)
        | Kind::Allocate(_)
        | Kind::Finish(_)
        | Kind::NodeNews(_)
        | Kind::UpdateNode(_)
        | Kind::Plan(_)
        | Kind::Expire(_) => 1,
    }
}
