//! A move keeps the limits of the queue that it goes to.

use triply_model::Resources;
use triply_proto::store::command::Kind;
use triply_proto::store::*;
use triply_state::queues::WHOLE;
use triply_state::{QueueRejection, Rejection};

use crate::world::*;

/// Beside `default` stands `other`, with these settings.
fn two_queues(edit: impl FnOnce(&mut QueueSettings)) -> World {
    let mut world = World::new();
    let mut config = world.cluster.queues().config().clone();
    config.queues[1].settings.share.guaranteed.ppm = Some(WHOLE / 2);
    let mut other = QueueSpec { path: "root.other".into(), ..config.queues[1].clone() };
    edit(&mut other.settings);
    config.queues.push(other);
    world.ok(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() }));
    world
}

#[test]
fn neither_an_open_ask_nor_a_container_may_exceed_the_maximum_allocation() {
    let mut world =
        two_queues(|other| other.max_allocation = [(Resources::MEMORY.into(), 1024)].into());
    let is_too_large = |world: &mut World, id| {
        matches!(world.move_to(id, "other"), Err(Rejection::Queue(QueueRejection::TooLarge { .. })))
    };
    let large_master = world.try_submit(|each| each.master_size = gib(2).into()).unwrap();
    assert!(is_too_large(&mut world, large_master));

    let (id, _) = world.running();
    world
        .allocate(id, |request| request.asks = vec![Ask { size: gib(4).into(), ..ask(1) }])
        .unwrap();
    assert!(is_too_large(&mut world, id));
    let task = world.grant(
        id,
        Some(triply_proto::store::DemandKey { size: gib(4).into(), ..demand() }),
        1,
    )[0];
    assert!(is_too_large(&mut world, id));
    world.exit(task, 0);
    world.move_to(id, "other").unwrap();
    assert!(
        world
            .allocate(id, |request| request.asks = vec![Ask { size: gib(4).into(), ..ask(1) }])
            .is_err()
    );
}

#[test]
fn an_ask_for_a_label_keeps_an_application_out_of_a_queue_without_it() {
    let mut world = two_queues(|other| other.labels = Some(LabelAccess::default()));
    let (id, _) = world.running();
    let labelled = NodeSpec { partition: "gpu".into(), ..spec() };
    world.report(|news| (news.node, news.spec) = (node_id(2).into(), Some(labelled)));
    let on_gpu = |count| vec![Ask { partition: Some("gpu".into()), ..ask(count) }];
    world.allocate(id, |request| request.asks = on_gpu(1)).unwrap();
    let refusal = world.move_to(id, "other");
    assert!(matches!(refusal, Err(Rejection::Queue(QueueRejection::LabelDenied { .. }))));
    world.allocate(id, |request| request.asks = on_gpu(0)).unwrap();
    world.move_to(id, "other").unwrap();
}

#[test]
fn a_stopped_queue_takes_no_move() {
    let mut world = two_queues(|other| other.stopped = true);
    let id = world.submit();
    assert!(matches!(
        world.move_to(id, "other"),
        Err(Rejection::Queue(QueueRejection::Stopped(_)))
    ));
}

#[test]
fn the_longest_lifetime_of_the_new_queue_holds() {
    let mut world = two_queues(|other| other.max_lifetime_ms = Some(60_000));
    let (young, old) = (world.submit(), world.submit());
    world.move_to(young, "other").unwrap();
    let young = world.application(young);
    assert_eq!(young.deadline_ms, Some(young.submitted_ms + 60_000));
    world.now_ms += 60_000;
    assert!(world.move_to(old, "other").unwrap_err().to_string().contains("lifetime of 60 s"));
}

#[test]
fn only_the_queues_that_gain_by_a_move_need_room_for_it() {
    let mut world = World::new();
    let mut config = world.cluster.queues().config().clone();
    let leaf = config.queues[1].clone();
    for path in ["root.team", "root.team.a", "root.team.b", "root.team.small"] {
        config.queues.push(QueueSpec { path: path.into(), ..leaf.clone() });
    }
    config.queues[4].settings.share.guaranteed.ppm = Some(0);
    config.queues[5].settings.share.guaranteed.ppm = Some(0);
    config.queues[5].settings.share.maximum.ppm = Some(WHOLE / 100);
    let mut configure = |world: &mut World, team_maximum| {
        config.queues[1].settings.share.guaranteed.ppm = Some(WHOLE - team_maximum);
        config.queues[2].settings.share.guaranteed.ppm = Some(team_maximum);
        config.queues[2].settings.share.maximum.ppm = Some(team_maximum);
        let config = config.clone();
        world.ok(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() }));
    };
    configure(&mut world, WHOLE);
    let id = world.try_submit(|each| each.queue = "a".into()).unwrap();
    world.start_master(id);
    world.register(id);
    world.task(id);

    configure(&mut world, WHOLE / 100);
    world.move_to(id, "b").unwrap();
    assert!(world.move_to(id, "small").unwrap_err().to_string().contains("past its maximum"));
}
