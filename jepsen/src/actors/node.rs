//! A node whose containers are only entries in a table. Unlike a real one it never refuses work
//! beyond its capacity, so that an over-commitment shows.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use rand::prelude::*;
use triply_proto::v1::*;

use super::{NODE_MB, node_id, size};
use crate::history::{Fact, History};

/// The chance that a task ends between two answered heartbeats. So it outlasts any outage.
const TASK_ENDS: f64 = 0.3;
/// An attribute of each node's own: whether its number is even.
pub const EVEN: &str = "nm.yarn.io/even";

pub(super) struct Node {
    number: usize,
    stock: bool,
    history: History,
    registered: bool,
    incarnation: u64,
    sequence: u32,
    record_id: u64,
    key_id: Option<i32>,
    containers: BTreeMap<ContainerId, Phase>,
    /// Containers that it will not start: they have run already, or were stopped first.
    spent: BTreeSet<ContainerId>,
    applications: BTreeSet<ApplicationId>,
    last_signal: u64,
    /// Those that were sent to this incarnation, and have yet to arrive.
    awaited_signals: BTreeSet<(ContainerId, Signal)>,
}

enum Phase {
    Running { master: bool, version: u32 },
    Stopping(Exit),
    Finished(Exit),
}

impl Node {
    pub fn new(number: usize, stock: bool, history: History) -> Self {
        history.record(Fact::Joined { node: number, memory_mb: NODE_MB, stock });
        Self {
            number,
            stock,
            history,
            registered: false,
            incarnation: 1,
            sequence: 0,
            record_id: 1,
            key_id: None,
            containers: BTreeMap::new(),
            spent: BTreeSet::new(),
            applications: BTreeSet::new(),
            last_signal: 0,
            awaited_signals: BTreeSet::new(),
        }
    }

    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    pub fn heartbeat(&mut self) -> HeartbeatRequest {
        self.sequence += 1;
        let spec = NodeSpec {
            capacity: size(NODE_MB),
            rack: format!("/rack{}", self.number % 2),
            record_id: if self.stock { 0 } else { self.record_id },
            ..NodeSpec::default()
        };
        let application = |&id| NodeApplication { id, used: Usage::default() };
        let even = (EVEN.to_owned(), self.number.is_multiple_of(2).to_string());
        let mut request = HeartbeatRequest {
            node: node_id(self.number),
            spec: (!self.stock || !self.registered).then_some(spec),
            incarnation: if self.stock { 0 } else { self.incarnation },
            sequence: self.sequence,
            key_id: self.key_id,
            takes_updates: true,
            last_signal: self.last_signal,
            attributes: Some(Attributes { values: [even].into() }),
            applications: self.applications.iter().map(application).collect(),
            ..HeartbeatRequest::default()
        };
        for (&id, phase) in &self.containers {
            match phase {
                &Phase::Running { version, .. } => {
                    request.running.push(id);
                    request
                        .resized
                        .extend((version > 0).then_some(ContainerVersion { id, version }));
                }
                Phase::Stopping(_) => request.stopping.push(id),
                Phase::Finished(exit) => {
                    request.finished.push(FinishedContainer { id, exit: exit.clone() })
                }
            }
        }
        request
    }

    pub fn obey(&mut self, response: &HeartbeatResponse, rng: &mut impl Rng) {
        self.registered = response.register_above.is_none();
        if let Some(above) = response.register_above {
            self.become_incarnation(above + 1);
            return;
        }
        self.key_id = response.keys.last().map(|key| key.id).or(self.key_id);
        self.let_time_pass(rng);
        for id in &response.acknowledged {
            self.containers.remove(id);
        }
        response.stops.iter().for_each(|order| self.stop(order));
        response.signals.iter().for_each(|order| self.take_signal(order));
        self.applications.retain(|id| !response.finished_applications.contains(id));
    }

    pub fn start(&mut self, container: ContainerId, memory_mb: u64, master: bool) -> bool {
        let fresh = self.spent.insert(container);
        if fresh {
            self.containers.insert(container, Phase::Running { master, version: 0 });
            self.applications.insert(container.application());
            self.history.record(Fact::Started { container, node: self.number, memory_mb, master });
        }
        fresh
    }

    pub fn resize(&mut self, order: &Resize) {
        if let Some(Phase::Running { version, .. }) = self.containers.get_mut(&order.id)
            && *version < order.version
        {
            *version = order.version;
            self.history
                .record(Fact::Resized { container: order.id, memory_mb: order.size.memory_mb });
        }
    }

    pub fn end(&mut self, container: ContainerId, exit: Exit) {
        self.containers.insert(container, Phase::Finished(exit));
        self.awaited_signals.retain(|(id, _)| *id != container);
        self.history.record(Fact::Ended(container));
    }

    /// A signal is for the incarnation that the cluster knows, and a stock node has none.
    pub fn is_sure_of_signals(&self) -> bool {
        self.registered && !self.stock
    }

    pub fn await_signal(&mut self, container: ContainerId, signal: Signal) {
        self.awaited_signals.insert((container, signal));
        self.history.record(Fact::SignalSent { container, signal: signal.into() });
    }

    pub fn awaits_signal(&self, container: ContainerId) -> bool {
        self.awaited_signals.iter().any(|(id, _)| *id == container)
    }

    pub fn runs(&self, container: ContainerId) -> bool {
        matches!(self.containers.get(&container), Some(Phase::Running { .. }))
    }

    pub fn restart(&mut self) {
        (self.registered, self.sequence) = (false, 0);
        self.become_incarnation(self.incarnation + 1);
    }

    pub fn reboot(&mut self) {
        for (container, phase) in mem::take(&mut self.containers) {
            if !matches!(phase, Phase::Finished(_)) {
                self.history.record(Fact::Ended(container));
            }
        }
        self.applications.clear();
        self.record_id += 1;
        self.restart();
    }

    pub fn leftovers(&self) -> Option<String> {
        let containers = self.containers.keys().map(ContainerId::to_string);
        let applications = self.applications.iter().map(ToString::to_string);
        let signals = self
            .awaited_signals
            .iter()
            .map(|(id, signal)| format!("a wait for {signal:?} to {id}"));
        let held: Vec<_> = containers.chain(applications).chain(signals).collect();
        (!held.is_empty()).then(|| format!("node {} still holds {}", self.number, held.join(", ")))
    }

    fn become_incarnation(&mut self, incarnation: u64) {
        (self.incarnation, self.last_signal) = (incarnation, 0);
        self.awaited_signals.clear();
    }

    /// A real node drops a signal that it has had. This one does not, so that a repeat shows.
    fn take_signal(&mut self, order: &SignalOrder) {
        let &SignalOrder { number, id: container, signal } = order;
        self.last_signal = number;
        self.awaited_signals.remove(&(container, order.signal()));
        self.history.record(Fact::Signalled { node: self.number, number, container, signal });
    }

    fn let_time_pass(&mut self, rng: &mut impl Rng) {
        let ending = self.containers.iter().filter_map(|(&id, phase)| match phase {
            Phase::Running { master: false, .. } if rng.random_bool(TASK_ENDS) => {
                Some((id, Exit::default()))
            }
            Phase::Stopping(exit) => Some((id, exit.clone())),
            _ => None,
        });
        for (id, exit) in ending.collect::<Vec<_>>() {
            self.end(id, exit);
        }
    }

    fn stop(&mut self, StopOrder { id, exit, .. }: &StopOrder) {
        if self.runs(*id) {
            self.history.record(Fact::Stopped { container: *id, reason: exit.diagnostics.clone() });
            self.containers.insert(*id, Phase::Stopping(exit.clone()));
        } else if !self.stock {
            self.spent.insert(*id);
            self.containers.entry(*id).or_insert_with(|| Phase::Finished(exit.clone()));
        }
    }
}
