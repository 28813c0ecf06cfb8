//! Promises to masters and nodes.

use std::collections::{HashMap, HashSet};
use std::mem::replace;

use triply_proto::v1::{AttemptId, ContainerId};

use super::{Verdict, facts};
use crate::actors::{APART, CHOOSY};
use crate::history::{Fact, Record, Subject};

/// The promise leaves out a stock node, which cannot refuse a late start, and a node that was lost.
pub(super) fn no_node_is_over_committed(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("No node is over-committed", "starts");
    let (mut free_mb, mut running) = (HashMap::new(), HashMap::new());
    for fact in facts(history) {
        match *fact {
            Fact::Joined { node, memory_mb, stock: false } => {
                _ = free_mb.insert(node, memory_mb as i64)
            }
            Fact::Condemned(Subject::Node(node)) => _ = free_mb.remove(&node),
            Fact::Started { container, node, memory_mb, .. } => {
                let Some(free) = free_mb.get_mut(&node) else { continue };
                *free -= memory_mb as i64;
                running.insert(container, (node, memory_mb as i64));
                verdict.require(*free >= 0, || {
                    format!("{container} took node {node} {} MB over", -*free)
                });
            }
            Fact::Resized { container, memory_mb } => {
                let Some((node, held_mb)) = running.get_mut(&container) else { continue };
                let Some(free) = free_mb.get_mut(&*node) else { continue };
                *free -= memory_mb as i64 - replace(held_mb, memory_mb as i64);
                verdict.require(*free >= 0, || {
                    format!("{container} grew {} MB over node {node}", -*free)
                });
            }
            Fact::Ended(container) => {
                let Some((node, memory_mb)) = running.remove(&container) else { continue };
                free_mb.entry(node).and_modify(|free| *free += memory_mb);
            }
            _ => {}
        }
    }
    verdict
}

/// It leaves out the same nodes.
pub(super) fn constraints_hold(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Containers that must keep apart do", "starts");
    let (mut sound, mut apart, mut running) = (HashSet::new(), HashSet::new(), HashMap::new());
    for fact in facts(history) {
        match *fact {
            Fact::Joined { node, stock: false, .. } => _ = sound.insert(node),
            Fact::Condemned(Subject::Node(node)) => _ = sound.remove(&node),
            Fact::Granted { container, request: APART, .. } => _ = apart.insert(container),
            Fact::Started { container, node, .. }
                if apart.contains(&container) && sound.contains(&node) =>
            {
                let earlier = running.insert((container.application(), node), container);
                verdict.require(earlier.is_none_or(|earlier| !apart.contains(&earlier)), || {
                    format!("{container} joined {earlier:?} on node {node}")
                });
            }
            Fact::Ended(container) => _ = apart.remove(&container),
            _ => {}
        }
    }
    verdict
}

pub(super) fn attributes_hold(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Containers that need an attribute get it", "grants");
    for fact in facts(history) {
        if let Fact::Granted { container, node, request: CHOOSY } = *fact {
            verdict.require(node.is_multiple_of(2), || format!("{container} is on node {node}"));
        }
    }
    verdict
}

/// A master that misses a signal never finishes, which shows as a leak.
pub(super) fn signals_arrive_as_sent(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Signals arrive as they were sent, in order", "signals");
    let (mut sent, mut nodes, mut last_numbers) = (HashSet::new(), HashMap::new(), HashMap::new());
    for fact in facts(history) {
        match *fact {
            Fact::Started { container, node, .. } => _ = nodes.insert(container, node),
            Fact::SignalSent { container, signal } => _ = sent.insert((container, signal)),
            Fact::Signalled { node, number, container, signal } => {
                let is_meant =
                    sent.contains(&(container, signal)) && nodes.get(&container) == Some(&node);
                let last = last_numbers.insert(node, number);
                verdict.require(is_meant && last < Some(number), || match is_meant {
                    true => format!("node {node} got signal number {number} after {last:?}"),
                    false => format!("nobody sent signal {signal} to {container} on node {node}"),
                });
            }
            _ => {}
        }
    }
    verdict
}

/// A master that misses its last events never finishes, which shows as a leak.
pub(super) fn events_arrive_exactly_once(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Each grant and completion arrives exactly once", "events");
    let (mut last_serial, mut granted, mut completed) =
        (HashMap::new(), HashSet::new(), HashSet::new());
    for fact in facts(history) {
        match *fact {
            Fact::Granted { container, .. } => {
                // The master's own container is its attempt's first.
                let last = last_serial.insert(container.attempt, container.serial()).unwrap_or(1);
                let fresh = granted.insert(container);
                verdict.require(container.serial() == last + 1, || match fresh {
                    true => format!("a grant before {container} never arrived"),
                    false => format!("the grant of {container} arrived twice"),
                });
            }
            Fact::Completed { told, container, .. } => {
                // As in YARN, a master may hear of any container of the attempts before it.
                let expected = granted.contains(&container) || container.attempt != told;
                verdict.require(
                    expected && completed.insert((told, container)),
                    || match expected {
                        true => format!("the completion of {container} arrived twice"),
                        false => format!("{container} completed, but its grant never arrived"),
                    },
                );
            }
            _ => {}
        }
    }
    verdict
}

pub(super) fn no_more_is_granted_than_asked(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("No master gets more than it asked for", "grants");
    let (mut asked, mut granted) = (HashMap::new(), HashMap::new());
    for fact in facts(history) {
        match *fact {
            Fact::Asked { attempt, request, total } => _ = asked.insert((attempt, request), total),
            Fact::Granted { container, request, .. } => {
                let key = (container.attempt, request);
                let count = granted.entry(key).and_modify(|count| *count += 1).or_insert(1);
                let total = asked.get(&key).copied().unwrap_or(0);
                verdict.require(*count <= total, || {
                    format!("{container} is grant {count} for a request of {total}")
                });
            }
            _ => {}
        }
    }
    verdict
}

pub(super) fn no_healthy_container_dies(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("No healthy container is killed", "containers");
    let mut causes = Causes::default();
    for fact in facts(history) {
        let needless = match *fact {
            Fact::Stopped { container, ref reason } if !causes.cover(container) => {
                Some(format!("{container} was stopped: {reason}"))
            }
            Fact::Completed { container, status, .. }
                if status != 0 && !causes.cover(container) =>
            {
                Some(format!("{container} was said to have ended with status {status}"))
            }
            Fact::Dismissed(attempt) if !causes.cover_attempt(attempt) => {
                Some(format!("the master of {attempt} was told to exit"))
            }
            _ => None,
        };
        verdict.violations.extend(needless);
        causes.learn(fact);
    }
    Verdict { examined: causes.nodes.len(), ..verdict }
}

/// The good causes, so far, for ending a container.
#[derive(Default)]
struct Causes {
    condemned: HashSet<Subject>,
    nodes: HashMap<ContainerId, usize>,
    masters: HashMap<AttemptId, ContainerId>,
}

impl Causes {
    fn learn(&mut self, fact: &Fact) {
        match *fact {
            Fact::Condemned(subject) => _ = self.condemned.insert(subject),
            Fact::Granted { container, node, .. } => _ = self.nodes.insert(container, node),
            Fact::Started { container, node, master: true, .. } => {
                self.nodes.insert(container, node);
                self.masters.insert(container.attempt, container);
            }
            _ => {}
        }
    }

    fn cover(&self, container: ContainerId) -> bool {
        self.single_out(container) || self.cover_attempt(container.attempt)
    }

    fn cover_attempt(&self, attempt: AttemptId) -> bool {
        self.condemned.contains(&Subject::Attempt(attempt))
            || self.condemned.contains(&Subject::Application(attempt.application))
            || self.masters.get(&attempt).is_some_and(|master| self.single_out(*master))
    }

    fn single_out(&self, container: ContainerId) -> bool {
        let node = self.nodes.get(&container).map(|node| Subject::Node(*node));
        node.iter()
            .chain([&Subject::Container(container)])
            .any(|each| self.condemned.contains(each))
    }
}

pub(super) fn real_tasks_run_once(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Each real task runs once, to its end", "jobs");
    for fact in facts(history) {
        let Fact::Job { id, tasks, succeeded, lines } = fact else { continue };
        let expected =
            (0..*tasks).flat_map(|task| [format!("start {task}"), format!("end {task}")]);
        let whole =
            lines.len() == 2 * tasks && expected.into_iter().all(|line| lines.contains(&line));
        verdict.require(*succeeded && whole, || {
            let ending = if *succeeded { "succeeded" } else { "did not succeed" };
            format!("{id} {ending}, and its {tasks} tasks wrote {lines:?}")
        });
    }
    verdict
}
