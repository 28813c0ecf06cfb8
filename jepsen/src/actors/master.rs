//! A master that raises its asks while grants are on their way, releases and resizes some of its
//! containers, and finishes only once it has been told of every grant, completion and signal.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use triply_proto::v1::*;

use super::node::{EVEN, Node};
use crate::history::{Fact, History, Subject};

/// One request for each size. Those with constraints come last.
const TASK_MB: [u64; 4] = [1, 3, 1, 1];
/// The request whose containers must each have a node to themselves.
pub const APART: i64 = 2;
/// The request whose containers need a node with an even number, on a host that is not [`CLOSED`].
pub const CHOOSY: i64 = 3;
/// An attribute that an administrator may set to `true`.
pub const CLOSED: &str = "rm.yarn.io/closed";
const RAISES: u32 = 4;

#[derive(Clone, Debug)]
pub enum MasterCall {
    Register(RegisterMasterRequest),
    Allocate(AllocateRequest),
    Finish(FinishMasterRequest),
}

#[derive(Clone, Debug)]
pub enum MasterAnswer {
    Registered,
    Allocated(Box<AllocateResponse>),
    Finished,
    AttemptOver,
}

pub(super) struct Master {
    pub container: ContainerId,
    pub node: usize,
    pub registered: bool,
    uses_new_features: bool,
    history: History,
    cursor: u64,
    sequence: u32,
    raises_left: u32,
    requests: [Request; TASK_MB.len()],
    /// Each with its version.
    held: BTreeMap<ContainerId, u32>,
    /// Sent with every call until one is answered.
    releases: BTreeSet<ContainerId>,
}

#[derive(Debug, Default)]
struct Request {
    total: u32,
    granted: u32,
    unconfirmed: bool,
}

impl Master {
    pub fn new(
        container: ContainerId,
        node: usize,
        history: History,
        uses_new_features: bool,
    ) -> Self {
        Self {
            container,
            node,
            registered: false,
            uses_new_features,
            history,
            cursor: 0,
            sequence: 0,
            raises_left: RAISES,
            requests: Default::default(),
            held: BTreeMap::new(),
            releases: BTreeSet::new(),
        }
    }

    pub fn is_far_from_done(&self) -> bool {
        self.raises_left > 0
    }

    pub fn next_call(&mut self, nodes: &[Node], rng: &mut impl Rng) -> MasterCall {
        if !self.registered {
            return MasterCall::Register(RegisterMasterRequest::default());
        }
        let served = self.requests.iter().all(|request| request.granted >= request.total);
        let awaits_signal = nodes[self.node].awaits_signal(self.container);
        if self.raises_left == 0 && served && self.held.is_empty() && !awaits_signal {
            self.history
                .record(Fact::Condemned(Subject::Application(self.container.application())));
            let final_status = FinalStatus::Succeeded.into();
            return MasterCall::Finish(FinishMasterRequest { final_status, ..Default::default() });
        }
        if self.raises_left > 0 && rng.random_bool(0.6) {
            self.raise(rng);
        }
        if let Some(&container) = self.held.keys().choose(rng).filter(|_| rng.random_bool(0.1)) {
            self.release(container);
        }
        let resized =
            self.held.iter().choose(rng).filter(|_| self.uses_new_features && rng.random_bool(0.3));
        let size = Resources::new(rng.random_range(1..=3), 1);
        let resizes = Vec::from_iter(resized.map(|(&id, &version)| Resize { id, version, size }));
        self.sequence += 1;
        MasterCall::Allocate(AllocateRequest {
            cursor: self.cursor,
            sequence: self.sequence,
            asks: self.asks(),
            resizes,
            releases: self.releases.iter().copied().collect(),
            ..AllocateRequest::default()
        })
    }

    pub fn take(&mut self, response: &AllocateResponse, nodes: &mut [Node], rng: &mut impl Rng) {
        self.cursor = response.cursor;
        self.releases.clear();
        self.requests.iter_mut().for_each(|request| request.unconfirmed = false);
        for grant in &response.granted {
            let (container, node) = (grant.id, super::node_number(&grant.node.id));
            self.history.record(Fact::Granted { container, node, request: grant.request_id });
            self.requests[grant.request_id as usize].granted += 1;
            self.held.insert(container, 0);
            if rng.random_bool(0.15) {
                self.release(container);
            } else {
                nodes[node].start(container, grant.size.memory_mb, false);
            }
        }
        for Resized { container: Grant { id, version, .. }, .. } in &response.resized {
            let known = self.held.insert(*id, *version);
            if known.map(|known| known + 1) != Some(*version) {
                self.history.record(Fact::Surprise(format!(
                    "version {version} of {id} came after {known:?}"
                )));
            }
        }
        for Completion { id, exit } in &response.completed {
            let told = self.container.attempt;
            self.history.record(Fact::Completed { told, container: *id, status: exit.status });
            self.held.remove(id);
        }
    }

    pub fn describe(&self) -> String {
        let owed: u32 = self.requests.iter().map(Request::outstanding).sum();
        let (attempt, held) = (self.container.attempt, self.held.len());
        format!(
            "the master of {attempt} still runs, and awaits {owed} grants and {held} completions"
        )
    }

    fn raise(&mut self, rng: &mut impl Rng) {
        let kinds = if self.uses_new_features { TASK_MB.len() } else { APART as usize };
        let number = rng.random_range(0..kinds);
        let request = &mut self.requests[number];
        request.total += rng.random_range(1..=3);
        request.unconfirmed = true;
        self.raises_left -= 1;
        let (attempt, total) = (self.container.attempt, request.total);
        self.history.record(Fact::Asked { attempt, request: number as i64, total });
    }

    fn release(&mut self, container: ContainerId) {
        self.history.record(Fact::Condemned(Subject::Container(container)));
        self.releases.insert(container);
    }

    fn asks(&self) -> Vec<Ask> {
        let changed = self.requests.iter().enumerate().filter(|(_, request)| request.unconfirmed);
        let ask = |(number, request): (usize, &Request)| Ask {
            request_id: number as i64,
            size: super::size(TASK_MB[number]),
            count: request.outstanding(),
            placement: match number as i64 {
                APART => Some(apart()),
                CHOOSY => Some(choosy()),
                _ => None,
            },
            ..Ask::default()
        };
        changed.map(ask).collect()
    }
}

fn apart() -> PlacementSpec {
    let tags = vec!["apart".to_owned()];
    let none = Cardinality { tags: tags.clone(), max: Some(0), ..Cardinality::default() };
    PlacementSpec {
        tags,
        constraint: Constraint { cardinalities: vec![none], ..Default::default() },
    }
}

fn choosy() -> PlacementSpec {
    let test = |name: &str, negated| AttributeTest {
        name: name.into(),
        values: vec![true.to_string()],
        negated,
    };
    let attributes = vec![test(EVEN, false), test(CLOSED, true)];
    PlacementSpec { tags: Vec::new(), constraint: Constraint { attributes, ..Default::default() } }
}

impl Request {
    fn outstanding(&self) -> u32 {
        self.total.saturating_sub(self.granted)
    }
}
