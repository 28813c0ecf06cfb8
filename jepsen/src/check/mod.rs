//! The checkers. Each reads a history, and names everything in it that breaks one promise.

mod containers;
mod linearizable;
mod service;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::history::{Fact, Operation, Outcome, Record};

type Checker = fn(&[Record]) -> Verdict;

/// These need only the order of the facts, so they also suit a simulation.
const OF_WORK: [Checker; 11] = [
    service::nothing_acknowledged_is_lost,
    service::no_id_is_issued_twice,
    containers::no_node_is_over_committed,
    containers::constraints_hold,
    containers::attributes_hold,
    containers::signals_arrive_as_sent,
    containers::events_arrive_exactly_once,
    containers::no_more_is_granted_than_asked,
    containers::no_healthy_container_dies,
    service::nothing_leaks,
    service::nothing_unexplained_happens,
];

const OF_REAL_CLUSTER: [Checker; 7] = [
    linearizable::applications,
    linearizable::queues,
    linearizable::slots,
    containers::real_tasks_run_once,
    service::digests_agree,
    service::service_resumes,
    service::enough_succeeds,
];

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub promise: &'static str,
    /// How many things were looked at, and what they are.
    pub examined: usize,
    pub unit: &'static str,
    pub violations: Vec<String>,
}

impl Verdict {
    fn on(promise: &'static str, unit: &'static str) -> Self {
        Self { promise, examined: 0, unit, violations: Vec::new() }
    }

    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.examined += 1;
        self.violations.extend((!holds).then(violation));
    }

    /// A checker that had nothing to look at has shown nothing.
    pub fn passed(&self) -> bool {
        self.examined > 0 && self.violations.is_empty()
    }
}

pub fn work(history: &[Record]) -> Vec<Verdict> {
    OF_WORK.iter().map(|checker| checker(history)).collect()
}

pub fn all(history: &[Record]) -> Vec<Verdict> {
    OF_WORK.iter().chain(&OF_REAL_CLUSTER).map(|checker| checker(history)).collect()
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub faults: usize,
    pub ok: usize,
    pub failed: usize,
    pub unknown: usize,
}

impl Totals {
    pub fn of(history: &[Record]) -> Self {
        let mut totals = Self::default();
        for fact in facts(history) {
            match fact {
                Fact::Injected { .. } => totals.faults += 1,
                Fact::Call { outcome: Outcome::Ok(_), .. } => totals.ok += 1,
                Fact::Call { outcome: Outcome::Failed, .. } => totals.failed += 1,
                Fact::Call { outcome: Outcome::Unknown, .. } => totals.unknown += 1,
                _ => {}
            }
        }
        totals
    }

    pub fn operations(&self) -> usize {
        self.ok + self.failed + self.unknown
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub began_us: i64,
    pub ended_us: i64,
    pub operation: Operation,
    pub outcome: Outcome,
}

pub(crate) fn calls(history: &[Record]) -> impl Iterator<Item = Call> {
    history.iter().filter_map(|record| match record.fact {
        Fact::Call { began_us, operation, outcome, .. } => {
            Some(Call { began_us, ended_us: record.at_us, operation, outcome })
        }
        _ => None,
    })
}

fn facts(history: &[Record]) -> impl Iterator<Item = &Fact> {
    history.iter().map(|record| &record.fact)
}
