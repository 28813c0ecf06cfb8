//! Each checker accepts a sound history, and rejects the same history with one thing wrong.

use triply_proto::v1::{ApplicationId, ContainerId};

use super::*;
use crate::history::{Reply, Slot, Subject};

const APP: ApplicationId = ApplicationId { cluster_timestamp: 1, sequence: 1 };
const DONE: Outcome = Outcome::Ok(Reply::Done);

/// Each call ends before the next fact begins.
fn judge(checker: Checker, facts: &[Fact]) -> Verdict {
    let record = |(step, mut fact): (i64, Fact)| {
        if let Fact::Call { began_us, .. } = &mut fact {
            *began_us = 10 * step;
        }
        Record { at_us: 10 * step + 5, fact }
    };
    checker(&Vec::from_iter((0..).zip(facts.iter().cloned()).map(record)))
}

/// `sound` passes, and fails once `wrong` is added to it.
#[track_caller]
fn catches(checker: Checker, sound: &[Fact], wrong: Fact) {
    let verdict = judge(checker, sound);
    assert!(verdict.passed(), "{verdict:?}");
    assert_eq!(judge(checker, &[sound, &[wrong]].concat()).violations.len(), 1);
}

fn call(operation: Operation, outcome: Outcome) -> Fact {
    Fact::Call { began_us: 0, replica: 0, operation, outcome }
}

fn container(serial: u64) -> ContainerId {
    APP.attempt(1).container(0, serial)
}

fn granted(serial: u64) -> Fact {
    Fact::Granted { container: container(serial), node: 0, request: 0 }
}

fn completed(serial: u64, status: i32) -> Fact {
    Fact::Completed { told: APP.attempt(1), container: container(serial), status }
}

#[test]
fn an_unknown_kill_may_land_late_but_is_never_undone() {
    let read = |ended| call(Operation::Read(APP), Outcome::Ok(Reply::Application { ended }));
    let kill = call(Operation::Kill(APP), Outcome::Unknown);
    let sound = [call(Operation::Submit(APP), DONE), kill, read(false), read(true)];
    catches(linearizable::applications, &sound, read(false));
    catches(linearizable::applications, &sound, call(Operation::Read(APP), Outcome::Failed));
}

#[test]
fn many_unknown_submissions_do_not_swamp_the_search() {
    let read = |ended| call(Operation::Read(APP), Outcome::Ok(Reply::Application { ended }));
    let mut sound = vec![call(Operation::Submit(APP), Outcome::Unknown); 64];
    sound.insert(6, call(Operation::Kill(APP), Outcome::Unknown));
    sound.extend([
        call(Operation::Submit(APP), DONE),
        read(false),
        call(Operation::Kill(APP), DONE),
    ]);
    catches(linearizable::applications, &sound, read(false));
}

#[test]
fn queues_never_go_back_and_a_revision_is_replaced_once() {
    let at = |revision, value| Outcome::Ok(Reply::Queues { revision, value });
    let swap = |revision, value, outcome| call(Operation::SwapQueues { revision, value }, outcome);
    let read = |revision, value| call(Operation::ReadQueues, at(revision, value));
    let sound = [swap(1, 7, Outcome::Unknown), read(1, 0), read(2, 7), swap(1, 8, Outcome::Failed)];
    catches(linearizable::queues, &sound, read(1, 0));
    catches(linearizable::queues, &sound, read(2, 8));
    catches(linearizable::queues, &sound, swap(1, 9, at(2, 9)));
    catches(linearizable::queues, &sound, swap(2, 9, Outcome::Failed));
}

#[test]
fn the_census_must_show_each_acknowledged_write() {
    let violations = |found| {
        let writes = [Operation::Submit(APP), Operation::Kill(APP)].map(|write| call(write, DONE));
        let facts = [&writes[..], &[Fact::Census(found)]].concat();
        judge(service::nothing_acknowledged_is_lost, &facts).violations.len()
    };
    assert_eq!([vec![(APP, true)], vec![(APP, false)], vec![]].map(violations), [0, 1, 2]);
}

#[test]
fn ids_and_events_come_once_and_none_is_skipped() {
    let issued = call(Operation::NewApplication, Outcome::Ok(Reply::Id(APP)));
    catches(service::no_id_is_issued_twice, &[issued.clone(), granted(2)], issued);
    let sound = [granted(2), completed(2, 0)];
    for wrong in [granted(2), granted(4), completed(2, 0), completed(3, 0)] {
        catches(containers::events_arrive_exactly_once, &sound, wrong);
    }
    let asked = Fact::Asked { attempt: APP.attempt(1), request: 0, total: 1 };
    catches(containers::no_more_is_granted_than_asked, &[asked, granted(2)], granted(3));
}

#[test]
fn room_returns_only_when_a_container_ends() {
    let start = |serial| Fact::Started {
        container: container(serial),
        node: 0,
        memory_mb: 2,
        master: false,
    };
    let joined = Fact::Joined { node: 0, memory_mb: 3, stock: false };
    let sound = [joined, start(2), Fact::Ended(container(2)), start(3)];
    catches(containers::no_node_is_over_committed, &sound, start(4));
}

#[test]
fn only_the_condemned_may_die() {
    let stopped = |serial| Fact::Stopped { container: container(serial), reason: String::new() };
    let released = Fact::Condemned(Subject::Container(container(2)));
    let sound = [granted(2), granted(3), released, stopped(2), completed(2, -100)];
    for wrong in [stopped(3), completed(3, -100), Fact::Dismissed(APP.attempt(1))] {
        catches(containers::no_healthy_container_dies, &sound, wrong);
    }
    let job = |lines: &[&str]| {
        let lines = lines.iter().map(|line| line.to_string()).collect();
        Fact::Job { id: APP, tasks: 1, succeeded: true, lines }
    };
    let restarted = job(&["start 0", "start 0", "end 0"]);
    catches(containers::real_tasks_run_once, &[job(&["start 0", "end 0"])], restarted);
}

#[test]
fn a_cluster_that_diverges_stalls_or_leaks_fails() {
    let digest = |replica, digest| Fact::Digest { replica, index: 9, digest };
    catches(service::digests_agree, &[digest(0, 1), digest(1, 1)], digest(2, 2));
    catches(service::service_resumes, &[Fact::Healed, Fact::Resumed], Fact::Healed);
    catches(
        service::nothing_leaks,
        &[Fact::Leftovers(vec![])],
        Fact::Leftovers(vec!["one".into()]),
    );
    catches(service::nothing_unexplained_happens, &[Fact::Healed], Fact::Surprise("crash".into()));
}

#[test]
fn a_run_in_which_nothing_succeeds_fails() {
    let fault = Fact::Injected { fault: "kill-all".into(), target: String::new() };
    let facts = [fault, call(Operation::Heartbeat, Outcome::Unknown), Fact::Resumed];
    assert!(!judge(service::enough_succeeds, &facts).passed());
    assert!(all(&[]).iter().all(|verdict| !verdict.passed()));
}

fn started(serial: u64) -> Fact {
    Fact::Started { container: container(serial), node: 0, memory_mb: 1, master: false }
}

#[test]
fn growth_counts_against_the_node() {
    let resized = |serial, memory_mb| Fact::Resized { container: container(serial), memory_mb };
    let joined = Fact::Joined { node: 0, memory_mb: 4, stock: false };
    let sound = [joined, started(2), resized(2, 4), resized(2, 3), started(3)];
    catches(containers::no_node_is_over_committed, &sound, resized(3, 2));
}

#[test]
fn containers_that_must_keep_apart_may_follow_each_other() {
    let request = crate::actors::APART;
    let apart = |serial| Fact::Granted { container: container(serial), node: 0, request };
    let joined = Fact::Joined { node: 0, memory_mb: 4, stock: false };
    let sound =
        [joined, apart(2), started(2), Fact::Ended(container(2)), apart(3), started(3), apart(4)];
    catches(containers::constraints_hold, &sound, started(4));
}

#[test]
fn a_choosy_container_needs_an_even_node() {
    let request = crate::actors::CHOOSY;
    let choosy = |serial, node| Fact::Granted { container: container(serial), node, request };
    catches(containers::attributes_hold, &[choosy(2, 0), choosy(3, 2)], choosy(4, 1));
}

#[test]
fn a_signal_may_be_sent_twice_but_no_order_is_repeated_or_made_up() {
    let order =
        |node, number, signal| Fact::Signalled { node, number, container: container(2), signal };
    let sent = Fact::SignalSent { container: container(2), signal: 1 };
    let sound = [started(2), sent, order(0, 7, 1), order(0, 8, 1)];
    for wrong in [order(0, 8, 1), order(0, 7, 1), order(0, 9, 2), order(1, 9, 1)] {
        catches(containers::signals_arrive_as_sent, &sound, wrong);
    }
}

#[test]
fn an_unknown_write_to_a_slot_may_land_late_but_only_once() {
    let write = |value, outcome| call(Operation::WriteSlot { slot: Slot::Label, value }, outcome);
    let read = |slot, value| call(Operation::ReadSlot(slot), Outcome::Ok(Reply::Value(value)));
    let label = |value| read(Slot::Label, value);
    let sound = [write(7, Outcome::Unknown), write(8, DONE), label(8), label(7), write(9, DONE)];
    for wrong in [label(7), label(0), read(Slot::Attribute, 9)] {
        catches(linearizable::slots, &sound, wrong);
    }
}

#[test]
fn an_application_may_end_some_time_after_its_deadline_is_set() {
    let read = |ended| call(Operation::Read(APP), Outcome::Ok(Reply::Application { ended }));
    let (submit, expire) = (Operation::Submit(APP), Operation::Intervene(APP));
    let sound = [call(submit, DONE), call(expire, DONE), read(false), read(true)];
    catches(linearizable::applications, &sound, read(false));
}
