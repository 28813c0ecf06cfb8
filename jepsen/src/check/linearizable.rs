//! Whether each call could have taken effect at one instant between its start and its end.
//!
//! The search is porcupine's. A write whose outcome is unknown is given no end.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::discriminant;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, check_operations_timeout};

use super::{Call, Verdict, calls};
use crate::history::{Operation, Outcome, Record, Reply};

const SEARCH_LIMIT: Duration = Duration::from_secs(120);

pub(super) fn applications(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Submissions, kills and reads are linearizable", "applications");
    let mut by_application = BTreeMap::<_, Vec<_>>::new();
    for call in calls(history) {
        match (call.operation, call.outcome) {
            (Operation::Read(_), Outcome::Unknown) => {}
            (Operation::Submit(id) | Operation::Kill(id) | Operation::Read(id), _) => {
                by_application.entry(id).or_default().push(call);
            }
            // It may end the application, at once or later.
            (Operation::Intervene(id), _) => {
                let (operation, outcome) = (Operation::Kill(id), Outcome::Unknown);
                by_application.entry(id).or_default().push(Call { operation, outcome, ..call });
            }
            _ => {}
        }
    }
    for (id, calls) in by_application {
        let problem = search::<Application>(&without_unknown_repeats(calls));
        verdict.require(problem.is_none(), || format!("{id}: {}", problem.unwrap_or_default()));
    }
    verdict
}

/// Only one submission and one kill can change an application, and the first unknown one may take
/// effect whenever a later one could. Each of the others would only double the search.
fn without_unknown_repeats(mut calls: Vec<Call>) -> Vec<Call> {
    let mut kinds = HashSet::new();
    calls.sort_by_key(|call| call.began_us);
    calls.retain(|call| {
        call.outcome != Outcome::Unknown || kinds.insert(discriminant(&call.operation))
    });
    calls
}

/// Every revision is read before it is replaced, so a swap took effect exactly if its value was
/// read. That settles the unknown swaps, which would otherwise swamp the search. It also settles a
/// refused one: a replica repeats a call when the leader changes, and the repeat may be refused.
pub(super) fn queues(history: &[Record]) -> Verdict {
    let mut verdict = Verdict::on("Queue changes and reads are linearizable", "operations");
    let value_read = |call: Call| match (call.operation, call.outcome) {
        (Operation::ReadQueues, Outcome::Ok(Reply::Queues { value, .. })) => Some(value),
        _ => None,
    };
    let seen: HashSet<_> = calls(history).filter_map(value_read).collect();
    let settled = calls(history).filter_map(|call| match (call.operation, call.outcome) {
        (Operation::SwapQueues { revision, value }, Outcome::Unknown | Outcome::Failed)
            if seen.contains(&value) =>
        {
            let outcome = Outcome::Ok(Reply::Queues { revision: revision + 1, value });
            Some(Call { outcome, ended_us: latest_effect_us(&call), ..call })
        }
        (_, Outcome::Unknown) => None,
        (Operation::SwapQueues { .. } | Operation::ReadQueues, _) => Some(call),
        _ => None,
    });
    let settled: Vec<_> = settled.collect();
    verdict.examined = settled.len();
    verdict.violations.extend(search::<Queues>(&settled));
    verdict
}

/// A write that was not acknowledged matters only if its value was read, and then it took effect
/// before the first such read ended.
pub(super) fn slots(history: &[Record]) -> Verdict {
    let promise = "Labels, attributes and tracking URLs are linearizable";
    let mut verdict = Verdict::on(promise, "operations");
    let mut first_read_us = HashMap::new();
    for call in calls(history) {
        if let Outcome::Ok(Reply::Value(value)) = call.outcome {
            first_read_us.entry(value).or_insert(call.ended_us);
        }
    }
    let mut by_slot = BTreeMap::<_, Vec<_>>::new();
    for call in calls(history) {
        let (slot, settled) = match (call.operation, call.outcome) {
            (Operation::WriteSlot { slot, .. } | Operation::ReadSlot(slot), Outcome::Ok(_)) => {
                (slot, call)
            }
            (Operation::WriteSlot { slot, value }, _) if first_read_us.contains_key(&value) => {
                let ended_us = first_read_us[&value].max(call.began_us);
                (slot, Call { ended_us, outcome: Outcome::Ok(Reply::Done), ..call })
            }
            _ => continue,
        };
        by_slot.entry(slot).or_default().push(settled);
    }
    for (slot, calls) in by_slot {
        verdict.examined += calls.len();
        let problem = search::<Value>(&calls);
        verdict.violations.extend(problem.map(|problem| format!("{slot:?}: {problem}")));
    }
    verdict
}

fn latest_effect_us(call: &Call) -> i64 {
    if call.outcome == Outcome::Unknown { i64::MAX } else { call.ended_us }
}

/// Says what is wrong, if no order explains the calls.
fn search<M: Model<Op = Call>>(calls: &[Call]) -> Option<String> {
    let operation = |call: &Call| porcupine_rs::Operation::<M> {
        client_id: None,
        call_time: call.began_us,
        return_time: latest_effect_us(call),
        op: *call,
        metadata: None,
    };
    match check_operations_timeout(&Vec::from_iter(calls.iter().map(operation)), SEARCH_LIMIT) {
        CheckResult::Ok => None,
        CheckResult::Illegal => Some(format!("no order explains its {} calls", calls.len())),
        CheckResult::Unknown => Some(format!("no order was found within {SEARCH_LIMIT:?}")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Application {
    Absent,
    Live,
    Ended,
}

impl Model for Application {
    type State = Self;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self {
        Self::Absent
    }

    fn step(&state: &Self, call: &Call) -> (bool, Self) {
        let exists = state != Self::Absent;
        match (call.operation, call.outcome) {
            (_, Outcome::Failed) => (!exists, state),
            (Operation::Submit(_), _) => (true, state.max(Self::Live)),
            (Operation::Kill(_), _) if exists => (true, Self::Ended),
            (Operation::Kill(_), outcome) => (outcome == Outcome::Unknown, state),
            (_, outcome) => {
                let expected = Reply::Application { ended: state == Self::Ended };
                (exists && outcome == Outcome::Ok(expected), state)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Queues {
    revision: u64,
    value: u64,
}

impl Model for Queues {
    type State = Self;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self {
        Self { revision: 1, value: 0 }
    }

    fn step(&state: &Self, call: &Call) -> (bool, Self) {
        let shows = |Self { revision, value }| {
            call.outcome == Outcome::Ok(Reply::Queues { revision, value })
        };
        match call.operation {
            Operation::SwapQueues { revision, value } if revision == state.revision => {
                let next = Self { revision: revision + 1, value };
                (shows(next), next)
            }
            Operation::SwapQueues { .. } => (call.outcome == Outcome::Failed, state),
            _ => (shows(state), state),
        }
    }
}

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Value(u64);

impl Model for Value {
    type State = Self;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self {
        Self(0)
    }

    fn step(&state: &Self, call: &Call) -> (bool, Self) {
        match call.operation {
            Operation::WriteSlot { value, .. } => (true, Self(value)),
            _ => (call.outcome == Outcome::Ok(Reply::Value(state.0)), state),
        }
    }
}
