use triply_model::exit_status::ABORTED;
use triply_model::{Exit, Reason, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_proto::store::{Register, Settings};
use triply_state::{Event, MAX_GANG, Rejection};

use crate::world::*;

#[test]
fn an_ask_that_crosses_its_grants_is_not_served_twice() {
    let mut world = World::new();
    let (id, _) = world.running();
    world.allocate(id, |request| request.asks.push(ask(10))).unwrap();
    assert_eq!(world.grant(id, Some(demand()), 12).len(), 10);
    world.allocate(id, |request| request.asks.push(ask(15))).unwrap();
    assert_eq!(world.grant(id, Some(demand()), 9).len(), 5);
}

#[test]
fn a_late_call_does_not_undo_a_newer_one() {
    let mut world = World::new();
    let (id, _) = world.running();
    let earlier = world.next_sequence();
    world.allocate(id, |request| request.asks.push(ask(0))).unwrap();
    world
        .allocate(id, |request| (request.sequence, request.asks) = (earlier, vec![ask(3)]))
        .unwrap();
    assert_eq!(world.application(id).pending().count(), 0);
}

#[test]
fn events_stay_until_a_logged_cursor_passes_them() {
    let mut world = World::new();
    let (id, _) = world.running();
    let task = world.task(id);
    world.exit(task, 3);
    world.allocate(id, |request| request.cursor = 1).unwrap();
    assert_eq!(world.completions(id), [(task, 3)]);
    assert!(matches!(
        world.allocate(id, |request| request.cursor = 3),
        Err(Rejection::Malformed(_))
    ));
    world.allocate(id, |request| request.cursor = 2).unwrap();
    assert_eq!(world.completions(id), []);
}

#[test]
fn a_released_container_holds_its_room_until_the_node_confirms() {
    let mut world = World::new();
    let (id, _) = world.running();
    let task = world.task(id);
    world.allocate(id, |request| request.releases.push(task.into())).unwrap();
    assert_eq!(world.allocated_gib(), 2);
    world.exit(task, ABORTED);
    world.allocate(id, |request| request.releases.push(task.into())).unwrap();
    assert_eq!((world.allocated_gib(), world.completions(id)), (1, vec![(task, ABORTED)]));
}

#[test]
fn a_master_cannot_release_anothers_container() {
    let mut world = World::new();
    let ((id, _), (_, foreign)) = (world.running(), world.running());
    assert!(world.allocate(id, |request| request.releases.push(foreign.into())).is_err());
    assert_eq!(world.cluster.container(foreign).unwrap().stopping, None);
}

#[test]
fn a_stale_plan_cannot_over_commit_a_node_or_split_a_gang() {
    let mut world = World::new();
    let (id, _) = world.running();
    world.allocate(id, |request| request.asks.push(Ask { gang: true, ..ask(20) })).unwrap();
    assert_eq!(world.grant(id, Some(demand()), 19), []);
    assert_eq!(world.grant(id, Some(demand()), 20), []);
    world.allocate(id, |request| request.asks.push(ask(20))).unwrap();
    assert_eq!(world.grant(id, Some(demand()), 20).len(), 19);
}

#[test]
fn a_blacklisted_host_is_not_granted() {
    let mut world = World::new();
    let (id, _) = world.running();
    let host = vec![node_id(1).host];
    world
        .allocate(id, |request| {
            (request.asks, request.blacklist_additions) = (vec![ask(1)], host.clone())
        })
        .unwrap();
    assert_eq!(world.grant(id, Some(demand()), 1), []);
    world.allocate(id, |request| request.blacklist_removals = host).unwrap();
    assert_eq!(world.grant(id, Some(demand()), 1).len(), 1);
}

#[test]
fn an_ask_cannot_smuggle_bulk_into_its_grants() {
    let mut world = World::new();
    let (id, _) = world.running();
    let mut bulky = ask(10);
    bulky.size.named.insert("x".repeat(2000), 0);
    assert!(matches!(
        world.allocate(id, |request| request.asks.push(bulky)),
        Err(Rejection::TooLarge { .. })
    ));
}

#[test]
fn a_registration_may_be_repeated_but_not_by_another_master() {
    let mut world = World::new();
    let (id, _) = world.running();
    world.register(id);
    let endpoint = MasterEndpoint { host: "elsewhere".into(), ..Default::default() };
    let request = RegisterMasterRequest { endpoint, stock: true, ..Default::default() };
    assert!(
        world
            .apply(Kind::Register(Register { attempt: world.attempt(id).into(), request }))
            .is_err()
    );
}

fn world_with_maximum(level: u32, maximum_gib: u64) -> World {
    let mut world = World::at_level(level);
    let maximum_allocation = Some(Resources::new(maximum_gib * 1024, 64));
    world.ok(Kind::Configure(Settings {
        maximum_allocation: maximum_allocation.map(Into::into),
        ..settings()
    }));
    world
}

#[test]
fn the_maximum_allocation_is_the_lower_of_the_setting_and_the_largest_node() {
    let submit = |world: &mut World, size| {
        world.try_submit(|submission| submission.master_size = gib(size).into())
    };
    let mut world = world_with_maximum(2, 32);
    assert_eq!(world.cluster.maximum_allocation(None), spec().capacity.into());
    assert!(matches!(submit(&mut world, 21), Err(Rejection::ImpossibleSize { .. })));
    let (id, _) = world.running();
    let refusal =
        world.allocate(id, |request| request.asks.push(Ask { size: gib(21).into(), ..ask(1) }));
    assert!(refusal.unwrap_err().to_string().contains("the largest node is 20 GiB"));

    assert!(submit(&mut world_with_maximum(2, 8), 9).is_err());
    assert!(submit(&mut world_with_maximum(1, 32), 21).is_ok(), "as its entries were applied");
}

#[test]
fn a_label_that_does_not_exist_is_refused() {
    let submit = |world: &mut World| {
        world.try_submit(|submission| submission.partition = Some("gpu".into()))
    };
    let (mut world, unknown) = (World::new(), Rejection::UnknownLabel("gpu".into()));
    let (id, _) = world.running();
    let on_gpu = |count| Ask { partition: Some("gpu".into()), ..ask(count) };
    assert_eq!(submit(&mut world), Err(unknown.clone()));
    assert_eq!(world.allocate(id, |request| request.asks.push(on_gpu(1))), Err(unknown));
    world.allocate(id, |request| request.asks.push(on_gpu(0))).expect("a withdrawal is taken");

    // Its only node may be unhealthy for now.
    world.report(|news| {
        news.spec = Some(NodeSpec { partition: "gpu".into(), ..spec() });
        news.unhealthy = Some("disks".into());
    });
    submit(&mut world).unwrap();
    assert!(submit(&mut World::at_level(1)).is_ok(), "as its entries were applied");
}

#[test]
fn a_gang_beyond_the_limit_is_refused() {
    let mut world = World::new();
    let (id, _) = world.running();
    let mut ask_for =
        |count| world.allocate(id, |request| request.asks.push(Ask { gang: true, ..ask(count) }));
    assert!(matches!(ask_for(MAX_GANG + 1), Err(Rejection::TooLarge { .. })));
    ask_for(MAX_GANG).unwrap();
    let gang = Some(Gang { count: MAX_GANG + 1, size: gib(1).into() });
    assert!(matches!(world.try_submit(|each| each.gang = gang), Err(Rejection::TooLarge { .. })));
}

#[test]
fn a_grant_is_checked_against_strict_locality_container_by_container() {
    for (level, granted) in [(1, 3), (2, 2)] {
        let mut world = World::at_level(level);
        let (id, _) = world.running();
        let asks =
            vec![Ask { location: node_id(1).host, ..ask(2) }, Ask { strict: true, ..ask(3) }];
        world.allocate(id, |request| request.asks = asks).unwrap();
        assert_eq!(world.grant(id, Some(demand()), 3).len(), granted, "at level {level}");
    }
}

#[test]
fn what_is_pending_is_known_without_a_look_at_each_demand() {
    let mut world = World::new();
    let (id, _) = world.running();
    let asks = vec![ask(5), Ask { size: gib(2).into(), request_id: 1, ..ask(2) }];
    world.allocate(id, |request| request.asks = asks).unwrap();
    world.grant(id, Some(demand()), 2);
    let application = world.application(id);
    assert_eq!(application.pending_containers(), 5);
    assert_eq!(application.pending_resources(), Resources::new(7 * 1024, 5));
}

#[test]
fn a_lost_node_no_longer_sets_the_maximum_but_a_running_master_may_wait_for_it() {
    let mut world = World::new();
    let (id, _) = world.running();
    let large = NodeSpec { capacity: Resources::new(64 * 1024, 20).into(), ..spec() };
    world.report(|news| (news.node, news.spec) = (node_id(2).into(), Some(large.clone())));
    assert_eq!(world.cluster.maximum_allocation(None), large.capacity.into());

    let number = world.cluster.node_named(&node_id(2)).unwrap().number;
    world.ok(expire(What::Node(number.0)));
    assert_eq!(world.cluster.maximum_allocation(None), spec().capacity.into());
    assert!(world.try_submit(|submission| submission.master_size = gib(30).into()).is_err());
    world
        .allocate(id, |request| request.asks.push(Ask { size: gib(30).into(), ..ask(1) }))
        .unwrap();
}

#[test]
fn an_open_ask_may_be_restated_while_no_node_has_its_label() {
    let mut world = World::new();
    let (id, _) = world.running();
    let on_gpu = |priority| vec![Ask { partition: Some("gpu".into()), priority, ..ask(2) }];
    world.report(|news| news.spec = Some(NodeSpec { partition: "gpu".into(), ..spec() }));
    world.allocate(id, |request| request.asks = on_gpu(1)).unwrap();
    world.report(|_| {});
    world.allocate(id, |request| request.asks = on_gpu(1)).unwrap();
    let refusal = world.allocate(id, |request| request.asks = on_gpu(2));
    assert_eq!(refusal, Err(Rejection::UnknownLabel("gpu".into())));
}

/// The audit after each command compares the sums with those of a state that is read afresh.
#[test]
fn a_users_asks_are_counted_until_they_are_served_or_their_master_ends() {
    let mut world = World::new();
    let many = || (0..40).map(|request_id| Ask { request_id, ..ask(1) }).collect();
    let ids = [world.running().0, world.running().0];
    for id in ids {
        world.allocate(id, |request| request.asks = many()).unwrap();
        assert_eq!(world.grant(id, Some(demand()), 1).len(), 1);
    }
    world.kill(ids[0], user("owner")).unwrap();
    let (attempt, request) = (world.attempt(ids[1]).into(), FinishMasterRequest::default());
    world.ok(Kind::Finish(Finish { attempt, request }));
}

#[test]
fn diagnostics_are_cut_while_a_users_masters_leave_too_many_uncollected() {
    let mut world = World::new();
    let capacity = Resources::new(1 << 30, 1 << 20).into();
    let spec = Some(NodeSpec { capacity, ..spec() });
    let (id, _) = world.running();
    let namesakes = world.try_submit_as(crate::usage::claiming("owner"), |_| {}).unwrap();
    world.start_master(namesakes);
    world.report(|news| news.spec = spec.clone());
    let fail_tasks = |world: &mut World, id, cursor, count| {
        let asks = vec![ask(count)];
        world.allocate(id, |request| (request.cursor, request.asks) = (cursor, asks)).unwrap();
        let exit = Exit::new(1, Reason::Text("x".repeat(300)));
        let tasks = world.grant(id, Some(demand()), count as usize).into_iter();
        let finished =
            tasks.map(|task| FinishedContainer { id: task.into(), exit: exit.clone().into() });
        world.report(|news| (news.spec, news.finished) = (spec.clone(), finished.collect()));
        let mailbox = &world.cluster.session(world.attempt(id)).unwrap().1.mailbox;
        let is_whole = |event: &&Event| matches!(event, Event::Completed(_, it) if *it == exit);
        (mailbox.beyond(0).filter(is_whole).count(), mailbox.end())
    };
    assert_eq!(fail_tasks(&mut world, id, 0, 10_002), (10_000, 20_004));
    assert_eq!(fail_tasks(&mut world, namesakes, 0, 1), (1, 2), "a claimed name is another tenant");
    assert_eq!(fail_tasks(&mut world, id, 20_004, 1), (1, 20_006));
}
