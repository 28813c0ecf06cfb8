//! What clients, masters and nodes saw, and what was done to the cluster meanwhile.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use triply_proto::v1::{ApplicationId, AttemptId, ContainerId};

/// Clones share their records.
#[derive(Clone)]
pub struct History {
    began: Instant,
    records: Arc<Mutex<Vec<Record>>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub at_us: i64,
    #[serde(flatten)]
    pub fact: Fact,
}

/// Replicas and simulated nodes are numbered from 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// One try at one replica, recorded when it ends.
    Call {
        began_us: i64,
        replica: usize,
        operation: Operation,
        outcome: Outcome,
    },

    /// A master now wants `total` containers for this request, counting those it has had.
    Asked {
        attempt: AttemptId,
        request: i64,
        total: u32,
    },
    Granted {
        container: ContainerId,
        node: usize,
        request: i64,
    },
    Completed {
        told: AttemptId,
        container: ContainerId,
        status: i32,
    },
    /// A master was told that its attempt is over.
    Dismissed(AttemptId),

    Joined {
        node: usize,
        memory_mb: u64,
        stock: bool,
    },
    Started {
        container: ContainerId,
        node: usize,
        memory_mb: u64,
        master: bool,
    },
    /// A node holds a running container to another size.
    Resized {
        container: ContainerId,
        memory_mb: u64,
    },
    /// A node was ordered to stop a container that was running.
    Stopped {
        container: ContainerId,
        reason: String,
    },
    Ended(ContainerId),
    /// A user is about to send this signal, and may send it several times.
    SignalSent {
        container: ContainerId,
        signal: i32,
    },
    /// A node was ordered to pass a signal on.
    Signalled {
        node: usize,
        number: u64,
        container: ContainerId,
        signal: i32,
    },

    /// From now on the cluster has good cause to end this.
    Condemned(Subject),
    /// A `triply run` on the real nodes, with the lines that its tasks wrote.
    Job {
        id: ApplicationId,
        tasks: usize,
        succeeded: bool,
        lines: Vec<String>,
    },

    /// The fault was seen to take effect.
    Injected {
        fault: String,
        target: String,
    },
    /// Every fault in force was undone.
    Healed,
    /// Since the last healing, every replica has answered and a write has been acknowledged.
    Resumed,
    Leader(Option<usize>),
    Digest {
        replica: usize,
        index: u64,
        digest: u32,
    },

    /// All that the cluster knows of once the faults are over, and whether each has ended.
    Census(Vec<(ApplicationId, bool)>),
    /// What is still held or awaited once all work should be over.
    Leftovers(Vec<String>),
    /// Something that no fault explains, such as a crash, or a refusal of a sound request.
    Surprise(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    NewApplication,
    Submit(ApplicationId),
    Kill(ApplicationId),
    /// Fails its first attempt, or ends its lifetime.
    Intervene(ApplicationId),
    Read(ApplicationId),
    ReadQueues,
    /// Stores a value that no other call stores, if the queues are still at `revision`.
    SwapQueues {
        revision: u64,
        value: u64,
    },
    /// Stores a value that no other call stores.
    WriteSlot {
        slot: Slot,
        value: u64,
    },
    ReadSlot(Slot),
    Signal(ContainerId),
    Heartbeat,
    Register,
    Allocate,
    Finish(ApplicationId),
}

/// A piece of the state that holds one value, at first 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Label,
    Attribute,
    TrackingUrl(ApplicationId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok(Reply),
    /// A definite "no": no such application or attempt, or another revision.
    Failed,
    /// It may have taken effect, or may yet.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Id(ApplicationId),
    Application { ended: bool },
    Queues { revision: u64, value: u64 },
    Value(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Application(ApplicationId),
    Attempt(AttemptId),
    Container(ContainerId),
    Node(usize),
}

impl Default for History {
    fn default() -> Self {
        Self { began: Instant::now(), records: Arc::default() }
    }
}

impl History {
    pub fn now_us(&self) -> i64 {
        self.began.elapsed().as_micros() as i64
    }

    pub fn record(&self, fact: Fact) {
        let mut records = self.records.lock();
        records.push(Record { at_us: self.now_us(), fact });
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.lock().clone()
    }
}
