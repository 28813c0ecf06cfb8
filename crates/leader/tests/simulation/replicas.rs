//! Three replicas over one log. Raft is taken at its word: an entry either commits or is lost.

use rand::prelude::*;
use triply_leader::{Duties, Now};
use triply_proto::store::command::Kind;
use triply_proto::store::{Command, Entry};
use triply_state::{Answer, Cluster, Rejection};

use crate::limits;

pub const COUNT: usize = 3;
const EPOCH_MS: u64 = 1_700_000_000_000;

pub struct Replicas {
    pub all: [Replica; COUNT],
    /// The present leader or, while there is none, the last.
    pub leader: usize,
    pub log: Vec<Entry>,
}

pub struct Replica {
    pub cluster: Cluster,
    pub duties: Duties,
    applied: usize,
    /// Each replica's clocks read differently.
    started_ms: u64,
    pub wall_offset_ms: u64,
}

impl Replica {
    fn start(cluster: Cluster, applied: usize, now_ms: u64) -> Self {
        let duties = Duties::new(&cluster, Now { steady_ms: 0, wall_ms: EPOCH_MS + now_ms });
        Self { cluster, duties, applied, started_ms: now_ms, wall_offset_ms: 0 }
    }

    pub fn now(&self, now_ms: u64) -> Now {
        Now {
            steady_ms: now_ms - self.started_ms,
            wall_ms: EPOCH_MS + now_ms + self.wall_offset_ms,
        }
    }

    fn apply(&mut self, entry: Entry, now_ms: u64) -> triply_state::Applied {
        let applied = self.cluster.apply(entry).expect("every entry is readable");
        self.duties.observe(&self.cluster, &applied.changes, self.now(now_ms));
        self.applied += 1;
        applied
    }
}

impl Replicas {
    pub fn new() -> Self {
        Self {
            all: [0; COUNT].map(|_| Replica::start(Cluster::default(), 0, 0)),
            leader: 0,
            log: Vec::new(),
        }
    }

    pub fn leader(&mut self) -> &mut Replica {
        &mut self.all[self.leader]
    }

    /// Commits one entry, which the leader applies at once and the others when they get to it.
    pub fn commit(&mut self, commands: Vec<Kind>, now_ms: u64) -> Vec<Result<Answer, Rejection>> {
        let leader = &mut self.all[self.leader];
        let commands = commands.into_iter().map(Command::from).collect();
        let entry = self.log.push_mut(triply_state::entry(leader.now(now_ms).wall_ms, commands));
        let applied = leader.apply(entry.clone(), now_ms);
        if let Err(problem) =
            leader.cluster.audit().and(limits::check(&leader.cluster, &applied.changes))
        {
            panic!("violated: {problem}, after {entry:?}");
        }
        applied.results
    }

    /// A replica takes over: warm from the log, or just restarted from a snapshot.
    pub fn elect(&mut self, rng: &mut impl Rng, now_ms: u64) {
        let (known, next) = (self.leader().cluster.clone(), rng.random_range(0..COUNT));
        let replica = &mut self.all[next];
        if rng.random_bool(0.3) {
            let restored =
                Cluster::decode(&replica.cluster.encode()).expect("a snapshot is readable");
            *replica = Replica::start(restored, replica.applied, now_ms);
        }
        for entry in &self.log[replica.applied..] {
            replica.apply(entry.clone(), now_ms);
        }
        assert!(replica.cluster == known, "violated: two replicas differ after the same entries");
        replica.duties.take_over(replica.now(now_ms));
        replica.duties.settle(&replica.cluster);
        self.leader = next;
    }
}
