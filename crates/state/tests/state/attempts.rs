//! Nothing is retried without end, a kill always ends processes, and durations follow the clock.

use triply_model::ContainerState;
use triply_model::exit_status::{ABORTED, PREEMPTED};
use triply_model::time::ClusterTime;
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_proto::store::{Entry, Finish};

use crate::world::*;

const HOUR_MS: u64 = 3600 * 1000;

#[test]
fn a_master_that_always_ends_at_once_fails_whoever_is_to_blame() {
    for (failure_window_ms, status) in [(0, ABORTED), (0, PREEMPTED), (1, 1)] {
        let mut world = World::new();
        let id = world.try_submit(|each| each.failure_window_ms = failure_window_ms).unwrap();
        for _ in 0..50 {
            assert_eq!(world.application(id).outcome, None);
            let master = world.start_master(id);
            world.exit(master, status);
        }
        let outcome = world.application(id).outcome.as_ref().unwrap();
        assert_eq!(outcome.state, ApplicationState::Failed);
        assert!(outcome.reason.to_string().contains("none of the last 50 attempts"), "{outcome:?}");
    }
}

#[test]
fn a_master_that_hangs_before_it_registers_is_not_taken_for_a_stable_one() {
    let mut world = World::new();
    let id = world.try_submit(|each| each.failure_window_ms = 1).unwrap();
    for _ in 0..50 {
        let master = world.grant(id, None, 1)[0];
        world.now_ms += HOUR_MS;
        world.ok(expire(What::Master(master.attempt.into())));
        world.exit(master, ABORTED);
    }
    assert_eq!(world.application(id).state(), ApplicationState::Failed);
}

#[test]
fn a_service_that_is_now_and_then_preempted_is_never_failed_for_it() {
    let mut world = World::new();
    let id = world.submit();
    for attempt in 0..200 {
        let master = world.start_master(id);
        // Most interruptions come in bursts.
        world.now_ms += if attempt % 20 == 0 { HOUR_MS } else { 0 };
        world.exit(master, PREEMPTED);
    }
    assert_eq!((world.attempt(id).number, &world.application(id).outcome), (201, &None));
}

#[test]
fn a_kill_ends_the_processes_of_a_master_that_has_unregistered() {
    let mut world = World::new();
    let (id, master) = world.running();
    let request =
        FinishMasterRequest { final_status: FinalStatus::Succeeded.into(), ..Default::default() };
    world.ok(Kind::Finish(Finish { attempt: master.attempt.into(), request }));
    world.kill(id, user("owner")).unwrap();
    assert_eq!(world.cluster.container(master).unwrap().state(), ContainerState::Stopping);
    assert_eq!(world.application(id).final_status(), FinalStatus::Succeeded);
    assert_eq!(world.cluster.ended(), ApplicationCounts { finished: 1, ..Default::default() });
}

#[test]
fn a_wall_clock_that_steps_is_billed_to_nobody() {
    let mut world = World::new();
    let tick = |world: &mut World, clock_ms| {
        let entry = Entry { time_ms: world.now_ms, clock_ms: Some(clock_ms), ..Entry::default() };
        world.cluster.apply(entry).unwrap();
    };
    tick(&mut world, 5000);
    let (id, master) = world.running();
    world.now_ms += HOUR_MS;
    tick(&mut world, 7000);
    tick(&mut world, 6000);
    assert_eq!(world.cluster.clock(), Some(ClusterTime(7000)));
    world.exit(master, 1);
    assert_eq!(world.application(id).accrued.vcore_ms, 2000);
    assert_eq!(world.application(id).failures_ms, [7000]);
}
