//! A virtual clock, and a Raft that is taken at its word: an entry either commits or is lost.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures::channel::oneshot;
use futures::future::{join, join_all};
use parking_lot::Mutex;
use triply_leader::{Committed, Host, Now};
use triply_model::CallError;
use triply_model::time::{SteadyTime, WallTime};
use triply_proto::store::command::Kind;
use triply_proto::store::{Allocate, Plan};

pub const COUNT: usize = 3;
const EPOCH_MS: u64 = 1_700_000_000_000;
const ROUND_TRIP: Duration = Duration::from_millis(2);

/// Whether the call took effect is not known.
pub fn unavailable() -> CallError {
    CallError::unavailable("no leader is in reach")
}

pub type Receipt = oneshot::Sender<Result<Committed, CallError>>;

/// What the replicas share.
#[derive(Default)]
pub struct Raft {
    pub now_ms: u64,
    pub leader: Option<usize>,
    /// The term in which each replica believes that it leads. A deposed one may not know yet.
    pub terms: [Option<u64>; COUNT],
    pub wall_offsets_ms: [i64; COUNT],
    /// Commands that have yet to commit.
    pub proposed: VecDeque<(Kind, Option<Receipt>)>,
    /// By when they ring, and then in the order in which they were set.
    pub alarms: BTreeMap<(u64, u64), oneshot::Sender<()>>,
    alarms_set: u64,
}

/// One process of one replica.
#[derive(Clone)]
pub struct VirtualHost {
    pub index: usize,
    pub raft: Arc<Mutex<Raft>>,
    started_ms: u64,
    term_changed: Arc<Event>,
}

impl VirtualHost {
    pub fn start(index: usize, raft: &Arc<Mutex<Raft>>) -> Self {
        let started_ms = raft.lock().now_ms;
        Self { index, raft: raft.clone(), started_ms, term_changed: Arc::default() }
    }

    pub fn set_term(&self, term: Option<u64>) {
        self.raft.lock().terms[self.index] = term;
        self.term_changed.notify(usize::MAX);
    }

    fn with_quorum<T>(&self, act: impl FnOnce(&mut Raft) -> T) -> Result<T, CallError> {
        let raft = &mut *self.raft.lock();
        (raft.leader == Some(self.index)).then(|| act(raft)).ok_or(unavailable())
    }
}

impl Host for VirtualHost {
    fn now(&self) -> Now {
        let raft = self.raft.lock();
        let wall_ms =
            (EPOCH_MS + raft.now_ms).saturating_add_signed(raft.wall_offsets_ms[self.index]);
        Now { steady: SteadyTime(raft.now_ms - self.started_ms), wall: WallTime(wall_ms) }
    }

    async fn sleep(&self, duration: Duration) {
        let (alarm, rung) = oneshot::channel();
        {
            let raft = &mut *self.raft.lock();
            raft.alarms_set += 1;
            raft.alarms.insert((raft.now_ms + duration.as_millis() as u64, raft.alarms_set), alarm);
        }
        _ = rung.await;
    }

    fn leading_term(&self) -> Option<u64> {
        self.raft.lock().terms[self.index]
    }

    async fn leading_term_changed(&self, seen: Option<u64>) {
        while self.leading_term() == seen {
            self.term_changed.listen().await;
        }
    }

    fn is_active(&self) -> bool {
        self.leading_term().is_some()
    }

    async fn propose(&self, command: Kind) -> Result<Committed, CallError> {
        let (receipt, answer) = oneshot::channel();
        self.with_quorum(|raft| raft.proposed.push_back((command, Some(receipt))))?;
        answer.await.unwrap_or(Err(unavailable()))
    }

    /// They may fall into several entries, of which the later can be lost.
    async fn propose_plan(&self, asks: Vec<Allocate>, plan: Plan) -> Result<Vec<bool>, CallError> {
        let asks = join_all(asks.into_iter().map(|ask| self.propose(Kind::Allocate(ask))));
        let (asks, plan) = join(asks, self.propose(Kind::Plan(plan))).await;
        plan.map(|_| asks.iter().map(Result::is_ok).collect())
    }

    async fn post(&self, command: Kind) -> Result<(), CallError> {
        // Nobody learns that it was lost.
        _ = self.with_quorum(|raft| raft.proposed.push_back((command, None)));
        Ok(())
    }

    /// The true leader applies each entry as it commits, so it need only be confirmed as that.
    async fn read_barrier(&self) -> Result<(), CallError> {
        self.sleep(ROUND_TRIP).await;
        self.with_quorum(|_| ())
    }
}
