//! Wall clocks that step.

use std::time::Instant;

use triply_proto::v1::*;
use triply_testkit::{Clock, wait_until};

use crate::cluster;

const DAY_SECONDS: i64 = 24 * 3600;

#[test]
fn a_wall_clock_that_steps_ends_no_work_and_is_billed_to_nobody() {
    let folder = tempfile::tempdir().unwrap();
    let clock = Clock::create(folder.path()).unwrap();
    let [(preload, library), (words, path)] = clock.environment();
    let cluster = cluster().nodes(1).env(preload, &library).env(words, &path).start();

    let (api, began) = (cluster.api(), Instant::now());
    let mut request = api.draft(Some("sleep 600"));
    request.submission.lifetime_ms = Some(3_600_000);
    let (id, size_mb) = (request.id, request.submission.master_size.memory_mb);
    api.call(request).unwrap();
    let report = || api.details(id).application;
    wait_until("its master to start", || report().attempt.state() == AttemptState::Launched);

    for (seconds, fails_over) in
        [(DAY_SECONDS, false), (-DAY_SECONDS, true), (3 * DAY_SECONDS, true)]
    {
        let before = report();
        clock.set_offset(seconds).unwrap();
        let marker = api.submit(None);
        let shift_ms =
            api.details(marker).application.submitted_ms as i64 - before.submitted_ms as i64;
        assert_eq!(
            (shift_ms as f64 / 1000.0 / DAY_SECONDS as f64).round() as i64,
            seconds / DAY_SECONDS
        );
        if fails_over {
            let leader = cluster.leader();
            cluster.kill(&leader);
            assert_ne!(cluster.leader(), leader);
            cluster.restart(&leader);
        }
        // The bill goes on growing, which also gives the leader time to expire what it would.
        let billed = before.memory_mb_seconds;
        wait_until("a second to be billed", || report().memory_mb_seconds >= billed + size_mb);

        let (after, passed_ms) = (report(), began.elapsed().as_millis() as u64);
        assert_eq!(after.attempt, before.attempt);
        assert!(after.memory_mb_seconds <= size_mb * passed_ms / 1000, "{after:?}");
        assert!((3_600_000 - passed_ms..3_600_000).contains(&after.remaining_ms()), "{after:?}");
    }
}
