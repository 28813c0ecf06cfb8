//! The rules of admission, and the record as a stored format.

use std::fs::File;
use std::path::Path;

use proptest::prelude::*;
use triply_proto::v1::{Launch, MasterKey};

use super::*;
use crate::devices::GPU;
use crate::process::{Outcome, RunState};
use crate::record::Record;

const EXPIRY_MS: u64 = 1000;

fn id(serial: u64) -> ContainerId {
    ApplicationId { cluster_timestamp: 17, sequence: 1 }.attempt(1).container(0, serial)
}

fn begin(ledger: &mut Ledger, boot: &str, spare_record_id: u64) {
    ledger.begin("worker:8041".parse().unwrap(), boot.into(), spare_record_id, 500);
}

/// Has room for three containers.
fn joined() -> Ledger {
    let mut ledger = Ledger::default();
    begin(&mut ledger, "boot", 7);
    let keys = vec![MasterKey { id: 3, secret: "secret".into() }];
    ledger.learn(&HeartbeatResponse {
        keys,
        capacity: Resources::new(300, 1),
        ..Default::default()
    });
    ledger
}

fn admit(ledger: &mut Ledger, serial: u64, now_ms: u64) -> Result<Admission, Refusal> {
    let (size, user) = (Resources::new(100, 1), "ann".into());
    let claims =
        ContainerClaims { id: id(serial), size, user, expires_ms: EXPIRY_MS, ..Default::default() };
    let launch = Launch { commands: vec!["true".into()], ..Launch::default() };
    ledger.admit(&claims, Order { launch, master_token: None }, vec!["public-00".into()], now_ms)
}

#[test]
fn work_beyond_capacity_is_refused_until_processes_are_gone() {
    let mut ledger = joined();
    (1..=3).for_each(|serial| assert_eq!(admit(&mut ledger, serial, 0), Ok(Admission::New)));
    ledger.stop(id(1), Exit::default(), 0);
    assert!(matches!(admit(&mut ledger, 4, 0), Err(Refusal::Full { .. })));
    ledger.finish(id(1), Exit::default());
    assert_eq!(admit(&mut ledger, 4, 0), Ok(Admission::New));
    ledger.finish_application(id(1).application());
    assert_eq!(admit(&mut ledger, 5, 0), Err(Refusal::ApplicationOver));
}

#[test]
fn a_token_that_looks_expired_needs_the_resource_managers_word() {
    let (mut ledger, late_ms) = (joined(), EXPIRY_MS + 5);
    let earlier_report = ledger.report();
    ledger.begin_grant_check(id(1));
    ledger.begin_grant_check(id(2));
    ledger.confirm_grants(&earlier_report.running);
    assert_eq!(admit(&mut ledger, 1, late_ms), Err(Refusal::Unconfirmed));

    let report = ledger.report();
    ledger.stop(id(2), Exit::new(-106, "given up"), 0);
    ledger.confirm_grants(&report.running);
    assert_eq!(admit(&mut ledger, 1, late_ms), Ok(Admission::New));
    assert_eq!(admit(&mut ledger, 2, late_ms), Err(Refusal::Stopped("given up".into())));
    assert_eq!(ledger.report().running, [id(1)]);
}

#[test]
fn dead_grants_reach_the_leader_in_one_heartbeat_for_each_pause() {
    let mut ledger = joined();
    ledger.begin_grant_check(id(1));
    assert!(!ledger.confirm_grants(&[id(1)]), "a live grant began a pause");
    ledger.begin_grant_check(id(2));
    ledger.stop(id(2), Exit::default(), 0);
    assert!(ledger.confirm_grants(&[id(1), id(2)]));

    ledger.begin_grant_check(id(3));
    ledger.begin_grant_check(id(4));
    // The leader thinks that the confirmed one runs, and would call it lost if it were left out.
    assert_eq!(ledger.report().running, [id(1)]);
    ledger.resume_grant_checks();
    assert_eq!(ledger.report().running, [id(1), id(3), id(4)]);
}

#[test]
fn logs_are_retained_by_uptime_and_a_reboot_starts_the_count_again() {
    let (mut ledger, application) = (joined(), id(1).application());
    admit(&mut ledger, 1, 0).unwrap();
    ledger.finish_application(application);
    ledger.retire(application, None, 0);
    assert_eq!([5000, 5099].map(|uptime_ms| ledger.forget(100, uptime_ms).len()), [0, 0]);
    begin(&mut ledger, "next boot", 8);
    assert_eq!([7, 106, 107].map(|uptime_ms| ledger.forget(100, uptime_ms).len()), [0, 0, 1]);
}

#[test]
fn gpus_are_admitted_as_soon_as_they_are_found_and_never_held_twice() {
    let mut ledger = joined();
    ledger.note_gpus(2);
    for serial in [1, 2] {
        let mut size = Resources::new(100, 1);
        size.set(GPU, 1);
        let claims =
            ContainerClaims { id: id(serial), size, expires_ms: EXPIRY_MS, ..Default::default() };
        assert_eq!(ledger.admit(&claims, Order::default(), Vec::new(), 0), Ok(Admission::New));
    }
    let device = |id: &str, minor| Device { id: id.into(), minor };
    let pool = [device("a", 0), device("b", 1)];
    assert_eq!(ledger.hold_devices(id(1), &pool, 1), Some(vec![device("a", 0)]));

    // The first container was told of "a", and may open whatever has the number 0.
    let renumbered = [device("b", 0), device("a", 1)];
    assert_eq!(ledger.hold_devices(id(2), &renumbered, 1), None);
    ledger.finish(id(1), Exit::default());
    assert_eq!(ledger.hold_devices(id(2), &renumbered, 1), Some(vec![device("b", 0)]));
}

#[test]
fn a_reboot_voids_containers_and_keys_but_not_logs() {
    let mut ledger = joined();
    admit(&mut ledger, 1, 0).unwrap();
    begin(&mut ledger, "boot", 8);
    assert_eq!((ledger.membership.record_id, ledger.report().incarnation), (7, 501));
    assert_eq!(ledger.report().running, [id(1)]);

    begin(&mut ledger, "next boot", 9);
    let report = ledger.report();
    assert_eq!((ledger.membership.record_id, report.incarnation, report.key_id), (9, 502, None));
    assert_eq!((report.running.len(), report.applications.len()), (0, 1));
}

proptest! {
    /// Starts, stops, ends, acknowledgements, the passing of time and restarts, in any order. The
    /// wall clock stands still, so no token ever looks expired.
    #[test]
    fn nothing_starts_twice_or_after_it_was_reported_finished(
        steps in prop::collection::vec((0..7, 1..6u64), 0..80),
    ) {
        let (mut ledger, mut disk, mut uptime_ms) = (joined(), Entries::new(), 0);
        let mut spent = BTreeSet::new();
        for (step, serial) in steps {
            match step {
                0 | 1 => if admit(&mut ledger, serial, 0) == Ok(Admission::New) {
                    prop_assert!(spent.insert(id(serial)));
                },
                2 => ledger.stop(id(serial), Exit::default(), EXPIRY_MS),
                3 => ledger.finish(id(serial), Exit::default()),
                4 => ledger.acknowledge(id(serial)),
                5 => {
                    uptime_ms += 10u64.pow(serial as u32 + 2);
                    ledger.forget(0, uptime_ms);
                }
                _ => {
                    let restarted = Ledger::load(&disk).unwrap();
                    prop_assert!(disk.is_empty() || restarted.containers == ledger.containers);
                    ledger = if disk.is_empty() { ledger } else { restarted };
                }
            }
            for (key, value) in ledger.take_changes() {
                disk.remove(&key);
                disk.extend(value.map(|value| (key, value)));
            }
            spent.extend(ledger.report().finished.iter().map(|finished| finished.id));
            prop_assert!(ledger.allocated().memory_mb <= 300);
        }
    }
}

/// Has a container in each state.
fn sample() -> Ledger {
    let mut ledger = joined();
    (1..=3).for_each(|serial| drop(admit(&mut ledger, serial, 0)));
    ledger.launched(id(2));
    ledger.stop(id(2), Exit::new(-105, "stopped"), 0);
    ledger.finish(id(3), Exit::new(7, "failed"));
    ledger.stop(id(4), Exit::new(-100, "released"), 2000);
    ledger.acknowledge(id(4));
    ledger
}

/// The fixture holds [`sample`] and a supervisor's outcome, as the first release wrote them. It
/// never changes: a new format adds a new one.
fn unpack_fixture(folder: &Path) {
    let archive = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1.tar.gz")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(folder).unwrap();
}

#[test]
fn the_first_format_is_still_read() {
    let folder = tempfile::tempdir().unwrap();
    unpack_fixture(folder.path());
    let read = Ledger::load(&Record::open(&folder.path().join("record")).unwrap().1).unwrap();
    let Ledger { membership, mut applications, containers, .. } = sample();
    // That release counted neither launches nor disk space.
    applications.values_mut().for_each(|it| (it.launched, it.left_disk_mb) = (0, 0));
    assert_eq!(
        (read.membership, read.applications, read.containers),
        (membership, applications, containers)
    );

    let outcome =
        Outcome { code: 137, out_of_memory: true, peak_memory_mb: Some(100), ..Outcome::default() };
    assert_eq!(
        RunState::read(&folder.path().join("run").join(id(2).to_string())),
        RunState::Ended(outcome)
    );
}

#[test]
fn a_record_that_has_lost_writes_is_not_trusted() {
    let folder = tempfile::tempdir().unwrap();
    unpack_fixture(folder.path());
    let record = folder.path().join("record");
    File::options().write(true).open(record.join("db")).unwrap().set_len(100).unwrap();
    let error = Record::open(&record).err().expect("it is refused");
    assert_eq!(error.to_string(), "it holds 0 of 1 writes");
}
