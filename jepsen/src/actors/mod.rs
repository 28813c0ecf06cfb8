//! Simulated nodes and ApplicationMasters. They make requests and take answers; the caller carries
//! these, over gRPC or through a simulated network.

mod master;
mod node;

use std::collections::BTreeMap;

use rand::prelude::*;
use triply_proto::v1::*;

use self::master::Master;
pub use self::master::{APART, CHOOSY, CLOSED, MasterAnswer, MasterCall};
use self::node::Node;
use crate::history::{Fact, History, Subject};

pub const NODE_MB: u64 = 6;
const MASTER_MB: u64 = 1;

/// Only simulated nodes offer the named resource, and they are too small for any real container.
/// So simulated and real work never meet, though they share a cluster.
pub fn size(memory_mb: u64) -> Resources {
    let mut size = Resources::new(memory_mb, memory_mb);
    size.set("simulated", memory_mb);
    size
}

pub fn node_id(number: usize) -> NodeId {
    NodeId { host: "localhost".into(), port: number as u32 + 1 }
}

pub fn node_number(id: &NodeId) -> usize {
    id.port as usize - 1
}

/// An application whose master the actors will play.
pub fn submission(
    id: ApplicationId,
    queue: &str,
    keep_containers: bool,
) -> SubmitApplicationRequest {
    let submission = Submission {
        name: "simulated".into(),
        queue: queue.into(),
        master_size: size(MASTER_MB),
        max_attempts: 10,
        keep_containers,
        ..Submission::default()
    };
    let launch = Launch { commands: vec!["true".into()], ..Launch::default() };
    SubmitApplicationRequest { id, submission, launch }
}

pub struct Actors {
    /// Whether the masters that start from now on use constraints and resize their containers.
    pub uses_new_features: bool,
    history: History,
    rng: SmallRng,
    nodes: Vec<Node>,
    masters: BTreeMap<AttemptId, Master>,
}

impl Actors {
    /// `stock` says of each node whether it behaves as Hadoop's own NodeManager.
    pub fn new(seed: u64, history: History, stock: impl IntoIterator<Item = bool>) -> Self {
        let node = |(number, stock)| Node::new(number, stock, history.clone());
        let nodes = stock.into_iter().enumerate().map(node).collect();
        let (rng, masters) = (SmallRng::seed_from_u64(seed), BTreeMap::new());
        Self { uses_new_features: true, history, rng, nodes, masters }
    }

    /// It rises whenever the node's process starts again.
    pub fn incarnation(&self, node: usize) -> u64 {
        self.nodes[node].incarnation()
    }

    pub fn heartbeat(&mut self, node: usize) -> HeartbeatRequest {
        self.nodes[node].heartbeat()
    }

    /// Takes the answer to the node's latest heartbeat. The caller carries out its updates and launches.
    pub fn obey(&mut self, node: usize, response: &HeartbeatResponse) {
        self.nodes[node].obey(response, &mut self.rng);
        self.forget_ended_masters();
    }

    pub fn resize(&mut self, node: usize, order: &Resize) {
        self.nodes[node].resize(order);
    }

    /// Returns whether this began a master, whose calls the caller must now carry.
    pub fn launch(&mut self, node: usize, container: ContainerId) -> bool {
        let began = self.nodes[node].start(container, MASTER_MB, true);
        if began {
            let master = Master::new(container, node, self.history.clone(), self.uses_new_features);
            self.masters.insert(container.attempt, master);
        }
        began
    }

    /// The master's next call, while it lives. It repeats whatever went unanswered before.
    pub fn call_of(&mut self, attempt: AttemptId) -> Option<MasterCall> {
        Some(self.masters.get_mut(&attempt)?.next_call(&self.nodes, &mut self.rng))
    }

    /// Takes the answer to the master's latest call.
    pub fn answer(&mut self, attempt: AttemptId, answer: MasterAnswer) {
        let Some(master) = self.masters.get_mut(&attempt) else { return };
        match answer {
            MasterAnswer::Registered => master.registered = true,
            MasterAnswer::Allocated(response) => {
                master.take(&response, &mut self.nodes, &mut self.rng)
            }
            MasterAnswer::Finished => self.end_master(attempt, 0),
            MasterAnswer::AttemptOver => {
                self.history.record(Fact::Dismissed(attempt));
                self.end_master(attempt, 1);
            }
        }
    }

    /// Picks a living master. From now on the checkers accept that its attempt ends.
    pub fn condemn_master(&mut self) -> Option<AttemptId> {
        let attempt = *self.masters.keys().choose(&mut self.rng)?;
        self.history.record(Fact::Condemned(Subject::Attempt(attempt)));
        Some(attempt)
    }

    /// Picks a master, which will not finish without this signal. So the caller must send it until
    /// it has an answer. No signal ends a simulated container.
    pub fn next_signal(&mut self) -> Option<SignalContainerRequest> {
        let is_fit = |master: &&Master| {
            master.is_far_from_done() && self.nodes[master.node].is_sure_of_signals()
        };
        let master = self.masters.values().filter(is_fit).choose(&mut self.rng)?;
        let signal =
            *[Signal::ThreadDump, Signal::Terminate, Signal::Kill].choose(&mut self.rng)?;
        self.nodes[master.node].await_signal(master.container, signal);
        Some(SignalContainerRequest { id: master.container, signal: signal.into() })
    }

    pub fn end_master(&mut self, attempt: AttemptId, status: i32) {
        if let Some(master) = self.masters.remove(&attempt) {
            self.nodes[master.node].end(master.container, Exit::new(status, ""));
        }
    }

    /// The node's process starts again, and adopts its containers.
    pub fn restart_node(&mut self, node: usize) {
        self.nodes[node].restart();
    }

    /// The node's host starts again, with no containers and no record of them.
    pub fn reboot_node(&mut self, node: usize) {
        self.history.record(Fact::Condemned(Subject::Node(node)));
        self.nodes[node].reboot();
        self.forget_ended_masters();
    }

    /// What any of them still holds or waits for.
    pub fn leftovers(&self) -> Vec<String> {
        let masters = self.masters.values().map(Master::describe);
        masters.chain(self.nodes.iter().filter_map(Node::leftovers)).collect()
    }

    fn forget_ended_masters(&mut self) {
        self.masters.retain(|_, master| self.nodes[master.node].runs(master.container));
    }
}
