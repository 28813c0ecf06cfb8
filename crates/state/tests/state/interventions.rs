//! Deadlines, failed attempts, tracking URLs, refused submissions and the timeouts of drains.

use triply_model::{ApplicationId, ContainerState, NodeState};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_state::Rejection;

use crate::world::*;

fn set_deadline(id: ApplicationId, deadline_ms: u64) -> Kind {
    Kind::SetDeadline(SetDeadline { caller: user("owner"), id: id.into(), deadline_ms })
}

fn fail(id: ApplicationId, number: u32, name: &str) -> Kind {
    Kind::FailAttempt(FailAttempt { caller: user(name), attempt: id.attempt(number).into() })
}

#[test]
fn a_deadline_is_read_back_as_given_and_is_cut_to_the_queues_longest_lifetime() {
    let mut world = World::new();
    let mut config = world.cluster.queues().config().clone();
    config.queues[1].settings.max_lifetime_ms = Some(60_000);
    world.ok(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() }));
    let id = world.submit();
    world.ok(set_deadline(id, 30_000));
    assert_eq!(world.application(id).deadline_ms, Some(30_000));
    world.ok(set_deadline(id, u64::MAX));
    let application = world.application(id);
    assert_eq!(application.deadline_ms, Some(application.submitted_ms + 60_000));
}

#[test]
fn a_deadline_counts_from_now_though_the_wall_clock_has_stepped() {
    let mut world = World::new();
    let id = world.submit();
    let (wall_ms, clock_ms) = (9_000_000, world.now_ms + 500);
    let mut entry = triply_state::entry(wall_ms, vec![set_deadline(id, wall_ms + 7000).into()]);
    entry.clock_ms = Some(clock_ms);
    world.cluster.apply(entry).unwrap().results.remove(0).unwrap();
    assert_eq!(world.application(id).expires().unwrap().0, clock_ms + 7000);
}

#[test]
fn failing_an_attempt_counts_against_it_once_however_often_it_is_repeated() {
    let mut world = World::new();
    let (id, master) = world.running();
    assert!(matches!(world.apply(fail(id, 1, "stranger")), Err(Rejection::Denied { .. })));
    assert_eq!(world.apply(fail(id, 2, "owner")), Err(Rejection::UnknownAttempt(id.attempt(2))));
    for _ in 0..2 {
        world.ok(fail(id, 1, "owner"));
        assert_eq!(world.attempt(id).number, 2);
    }
    assert_eq!(world.cluster.container(master).unwrap().state(), ContainerState::Stopping);
    world.ok(fail(id, 2, "owner"));
    let outcome = world.application(id).outcome.as_ref().unwrap();
    assert!(outcome.reason.to_string().ends_with("Attempt failed by user owner."));
    assert_eq!(world.cluster.ended_in("root.default").failed, 1);
}

#[test]
fn the_url_with_which_a_master_unregisters_is_its_last() {
    let mut world = World::new();
    let (id, _) = world.running();
    let attempt = world.attempt(id).into();
    let set = |url: &str| Kind::SetTrackingUrl(SetTrackingUrl { attempt, url: url.into() });
    let url = |world: &World| world.application(id).attempt.endpoint.clone().unwrap().tracking_url;
    world.ok(set("driver:4041"));
    assert_eq!(url(&world), "driver:4041");
    let request = FinishMasterRequest { tracking_url: "history".into(), ..Default::default() };
    world.ok(Kind::Finish(Finish { attempt, request }));
    world.ok(set("late"));
    assert_eq!(url(&world), "history");
}

#[test]
fn a_refused_submission_leaves_a_failed_application_only_if_asked_and_from_level_2() {
    let to_nowhere = |world: &mut World, fail_if_refused| {
        world.try_submit(|each| (each.queue, each.fail_if_refused) = ("no".into(), fail_if_refused))
    };
    assert!(to_nowhere(&mut World::at_level(1), true).is_err());
    let mut world = World::new();
    assert!(to_nowhere(&mut world, false).is_err());
    let id = to_nowhere(&mut world, true).unwrap();
    let application = world.application(id);
    assert!(application.is_retired() && !application.was_admitted());
    assert!(application.outcome.as_ref().unwrap().reason.to_string().contains("unknown queue: no"));
    assert_eq!((world.cluster.ended().failed, world.cluster.ended_in("root").failed), (1, 0));
}

#[test]
fn a_drain_ends_at_its_hosts_own_timeout_counted_from_when_it_began() {
    let exclude = |default_ms, own_ms: Option<u64>| {
        let lists = StoredHostLists { excluded: vec!["host1".into()], included: Vec::new() };
        let by_host = own_ms.map(|ms| ("host1".into(), DrainTimeout { ms: Some(ms) }));
        let default = DrainTimeout { ms: default_ms };
        let timeouts = DrainTimeouts { default, by_host: by_host.into_iter().collect() };
        Kind::SetHostLists(SetHostLists { lists, graceful: true, resolved: Vec::new(), timeouts })
    };
    let mut world = World::new();
    let (_, master) = world.running();
    let state_after = |world: &mut World, ms| {
        world.now_ms += ms;
        world.ok(expire(What::Drain(NODE.0)));
        world.cluster.container(master).unwrap().state()
    };
    world.ok(exclude(None, None));
    assert_eq!(state_after(&mut world, 5000), ContainerState::Running);
    world.ok(exclude(Some(1), Some(8000)));
    assert_eq!(state_after(&mut world, 2000), ContainerState::Running);
    assert_eq!(state_after(&mut world, 1000), ContainerState::Stopping);
    world.exit(master, -100);
    assert_eq!(world.cluster.node(NODE).unwrap().state(), NodeState::Decommissioned);
}

#[test]
fn an_expiry_that_was_on_its_way_yields_to_a_longer_lifetime() {
    let mut world = World::new();
    let id = world.submit();
    world.ok(set_deadline(id, 5000));
    world.now_ms = 5000;
    world.ok(set_deadline(id, 9000));
    world.ok(expire(What::Lifetime(id.into())));
    assert_eq!(world.application(id).outcome, None);
    world.now_ms = 9000;
    world.ok(expire(What::Lifetime(id.into())));
    assert_eq!(world.application(id).state(), ApplicationState::Killed);
}
