//! What this crate needs from the process that runs it: a clock, and Raft.

use std::future::pending;
use std::time::Duration;

use futures::{FutureExt, select_biased};
use triply_model::CallError;
use triply_proto::store::command::Kind;
use triply_proto::store::{Allocate, Plan};
use triply_state::Answer;

use crate::clock::Now;
use crate::view::Version;

/// A command that has committed and been accepted.
pub struct Committed {
    pub answer: Answer,
    /// The first view that shows it.
    pub version: Version,
}

pub trait Host: Send + Sync {
    fn now(&self) -> Now;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// The Raft term, if this replica leads in it and has applied all earlier terms' entries.
    fn leading_term(&self) -> Option<u64>;

    /// Resolves once `leading_term` is no longer `seen`.
    fn leading_term_changed(&self, seen: Option<u64>) -> impl Future<Output = ()> + Send;

    /// Whether a quorum acknowledges this replica as its leader at this very moment.
    fn is_active(&self) -> bool;

    /// Makes a plan. A host with a real clock may note how long that takes.
    fn time_plan<T>(&self, plan: impl FnOnce() -> T) -> T {
        plan()
    }

    /// Returns once the command has committed and been applied here.
    fn propose(&self, command: Kind) -> impl Future<Output = Result<Committed, CallError>> + Send;

    /// Commits a plan after the asks that it foresaw, and returns whether each of those was accepted.
    /// The next plan waits for this one, so a host may let it pass other commands.
    fn propose_plan(
        &self,
        asks: Vec<Allocate>,
        plan: Plan,
    ) -> impl Future<Output = Result<Vec<bool>, CallError>> + Send;

    /// Returns once the command is on its way to the log.
    fn post(&self, command: Kind) -> impl Future<Output = Result<(), CallError>> + Send;

    /// Returns once the latest view shows every write that was acknowledged before the call.
    fn read_barrier(&self) -> impl Future<Output = Result<(), CallError>> + Send;
}

/// `None` if `work` takes longer than `limit`.
pub(crate) async fn timeout<T>(
    host: &impl Host,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    select_biased! {
        done = work.fuse() => Some(done),
        () = host.sleep(limit).fuse() => None,
    }
}

/// Does `work` if `condition` holds, and otherwise never ends.
pub(crate) async fn only_if<T>(condition: bool, work: impl Future<Output = T>) -> T {
    if condition { work.await } else { pending().await }
}
