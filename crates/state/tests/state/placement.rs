//! Placement constraints, labels and resizing.

use prost::Message;
use triply_model::{ApplicationId, ContainerId, NodeId};
use triply_proto::store::command::Kind;
use triply_proto::store::*;
use triply_state::ResizeVerdict;

use crate::world::*;

fn apart() -> PlacementSpec {
    let tags = vec!["zk".to_owned()];
    let none = Cardinality { tags: tags.clone(), max: Some(0), ..Cardinality::default() };
    PlacementSpec {
        tags,
        constraint: Constraint { cardinalities: vec![none], ..Default::default() },
    }
}

fn resize(id: ContainerId, version: u32, size_gib: u64) -> Resize {
    Resize { id: id.into(), version, size: gib(size_gib).into() }
}

fn verdicts(
    world: &World,
    id: ApplicationId,
    cursor: u64,
    resizes: &[Resize],
) -> Vec<ResizeVerdict> {
    let (application, session) = world.cluster.session(world.attempt(id)).unwrap();
    world.cluster.judge_resizes(application, session, cursor, resizes)
}

fn assign(node: NodeId, label: &str) -> NodeLabel {
    NodeLabel { node: node.into(), label: label.into() }
}

#[test]
fn a_stale_plan_cannot_break_a_constraint() {
    let mut world = World::new();
    let (id, _) = world.running();
    world
        .allocate(id, |request| request.asks = vec![Ask { placement: Some(apart()), ..ask(3) }])
        .unwrap();
    let [first] = world.grant(id, Some(demand()), 3)[..] else { panic!("one node takes one") };
    assert_eq!(world.grant(id, Some(demand()), 1), []);
    world.exit(first, 0);
    assert_eq!(world.grant(id, Some(demand()), 1).len(), 1);
}

#[test]
fn a_services_constrained_asks_add_up_and_those_of_others_replace_each_other() {
    for (kind, expected) in [("yarn-service", [2, 2, 2]), ("SPARK", [1, 0, 0])] {
        let mut world = World::new();
        let id = world.try_submit(|submission| submission.kind = kind.into()).unwrap();
        world.start_master(id);
        let one = Ask { placement: Some(apart()), ..ask(1) };
        let open = |world: &World| -> u32 {
            world.application(id).demands().map(|(_, demand)| demand.count()).sum()
        };

        world.allocate(id, |request| request.asks = vec![one.clone(); 2]).unwrap();
        let after_two = open(&world);
        // The master has not heard of this grant when it asks for another.
        assert_eq!(world.grant(id, Some(demand()), 1).len(), 1);
        let sequence = world.next_sequence();
        let mut send = || {
            let asks = vec![one.clone()];
            world
                .allocate(id, |request| (request.sequence, request.asks) = (sequence, asks))
                .unwrap();
            open(&world)
        };
        assert_eq!([after_two, send(), send()], expected, "{kind}");
    }
}

#[test]
fn a_services_ask_that_hadoops_client_resends_counts_once() {
    let mut world = World::new();
    let id = world.try_submit(|submission| submission.kind = "yarn-service".into()).unwrap();
    let (master, attempt) = (world.grant(id, None, 1)[0], world.attempt(id));
    world.report(|news| news.started.push(master.into()));
    let request = RegisterMasterRequest { stock: true, ..Default::default() };
    world.ok(Kind::Register(Register { attempt: attempt.into(), request }));

    let mut open_after_one_at = |cursor| {
        let asks = vec![Ask { placement: Some(apart()), ..ask(1) }];
        world.allocate(id, |request| (request.cursor, request.asks) = (cursor, asks)).unwrap();
        world.application(id).pending_containers()
    };
    assert_eq!([0, 0, 1, 1].map(&mut open_after_one_at), [1, 1, 2, 2]);
}

#[test]
fn room_returns_only_when_the_node_confirms_the_latest_size() {
    let mut world = World::new();
    let (id, _) = world.running();
    let task = world.task(id);
    world
        .allocate(id, |request| (request.cursor, request.resizes) = (1, vec![resize(task, 0, 4)]))
        .unwrap();
    assert_eq!(world.allocated_gib(), 2);
    let growth = world.application(id).demands().next().unwrap().0.clone();
    // Only its own node can serve it, and only once.
    world.grant(id, Some(growth.clone()), 2);
    world.grant(id, Some(growth), 1);
    assert_eq!(world.allocated_gib(), 5);

    world
        .allocate(id, |request| (request.cursor, request.resizes) = (2, vec![resize(task, 1, 2)]))
        .unwrap();
    for (version, expected_gib) in [(1, 5), (2, 3)] {
        world.report(|news| news.confirmed_sizes.push(ConfirmedSize { id: task.into(), version }));
        assert_eq!(world.allocated_gib(), expected_gib);
    }
}

#[test]
fn a_resize_may_be_repeated_and_a_wrong_one_is_named() {
    use ResizeVerdict::{
        Accepted, OutOfRange, Outstanding, Repeat, UnknownContainer, WrongVersion,
    };
    let mut world = World::new();
    let ((id, _), (_, foreign)) = (world.running(), world.running());
    let task = world.task(id);
    let first = [
        resize(foreign, 0, 1),
        resize(task, 7, 1),
        resize(task, 0, 21),
        resize(task, 0, 1),
        resize(task, 0, 2),
    ];
    assert_eq!(
        verdicts(&world, id, 1, &first),
        [UnknownContainer, WrongVersion, OutOfRange, Accepted(gib(1)), Outstanding]
    );

    world.allocate(id, |request| (request.cursor, request.resizes) = (1, first.to_vec())).unwrap();
    let again = [resize(task, 0, 1), resize(task, 0, 2), resize(task, 1, 2)];
    assert_eq!(verdicts(&world, id, 1, &again), [Repeat, WrongVersion, Outstanding]);
    assert_eq!(verdicts(&world, id, 2, &again), [WrongVersion, WrongVersion, Accepted(gib(2))]);
}

#[test]
fn a_change_of_labels_is_made_wholly_or_not_at_all() {
    let mut world = World::new();
    let label_of = |world: &World, number| {
        world.cluster.node_named(&node_id(number)).unwrap().partition().to_string()
    };
    let request = ChangeLabelsRequest {
        add: [("ssd".into(), false)].into(),
        nodes: vec![assign(node_id(1), "ssd"), assign(NodeId { port: 0, ..node_id(2) }, "ssd")],
        ..Default::default()
    };
    let before = world.cluster.clone();
    let strict = ChangeLabelsRequest { known_nodes_only: true, ..request.clone() };
    assert!(world.apply(Kind::ChangeLabels(strict)).is_err());
    assert!(world.cluster == before);

    world.ok(Kind::ChangeLabels(request));
    world.report(|news| news.node = node_id(2).into());
    assert_eq!([label_of(&world, 1), label_of(&world, 2)], ["ssd", "ssd"]);
    let exclusive =
        ChangeLabelsRequest { add: [("ssd".into(), true)].into(), ..Default::default() };
    assert!(world.apply(Kind::ChangeLabels(exclusive)).is_err());

    let removal = ChangeLabelsRequest { remove: vec!["ssd".into()], ..Default::default() };
    world.ok(Kind::ChangeLabels(removal.clone()));
    assert_eq!([label_of(&world, 1), label_of(&world, 2)], ["", ""]);
    assert!(world.apply(Kind::ChangeLabels(removal)).is_err());
}

#[test]
fn a_label_for_a_whole_host_replaces_what_its_ports_were_promised() {
    for later in ["cpu", ""] {
        let mut world = World::new();
        for label in [assign(node_id(2), "gpu"), assign(NodeId { port: 0, ..node_id(2) }, later)] {
            world.ok(Kind::ChangeLabels(ChangeLabelsRequest {
                nodes: vec![label],
                ..Default::default()
            }));
        }
        world.report(|news| news.node = node_id(2).into());
        assert_eq!(world.cluster.node_named(&node_id(2)).unwrap().partition().as_str(), later);
    }
}

#[test]
fn a_label_exists_once_it_is_declared() {
    let mut world = World::new();
    let labelled = |submission: &mut Submission| submission.partition = Some("gpu".into());
    assert!(world.try_submit(labelled).is_err());
    let add = [("gpu".into(), true)].into();
    world.ok(Kind::ChangeLabels(ChangeLabelsRequest { add, ..Default::default() }));
    assert!(world.try_submit(labelled).is_ok());
}

#[test]
fn whatever_nesting_the_leader_lets_through_can_be_read_back() {
    let (mut constraint, mut deepest) = (apart().constraint, 0);
    for depth in 1..60 {
        let alternatives = vec![Alternatives { any: vec![constraint] }];
        constraint = Constraint { alternatives, ..Constraint::default() };
        let spec = PlacementSpec { constraint: constraint.clone(), ..apart() };
        let mut world = World::new();
        let id = world.try_submit(|submission| submission.unmanaged = true).unwrap();
        let attempt = world.attempt(id).into();
        let request =
            RegisterMasterRequest { placements: vec![spec.clone()], ..Default::default() };
        let register = Kind::Register(Register { attempt, request });
        let asks = vec![Ask { placement: Some(spec), ..ask(1) }];
        let request = AllocateRequest { asks, ..Default::default() };
        for command in [register, Kind::Allocate(Allocate { attempt, request })] {
            if triply_state::limits::check(&command).is_ok() {
                // This also reads a snapshot back.
                world.ok(command);
                Entry::decode(&world.log.last().unwrap().encode_to_vec()[..]).unwrap();
                deepest = depth;
            }
        }
    }
    assert_eq!(deepest, 8);
}

#[test]
fn growth_follows_its_node_to_another_label_and_a_move_heeds_its_target() {
    let mut world = World::new();
    let queue = |path: &str| QueueSpec { path: path.into(), ..QueueSpec::default() };
    let mut queues = vec![queue("root"), queue("root.default"), queue("root.small")];
    queues[2].settings.labels = Some(LabelAccess::default());
    queues[2].settings.max_allocation.insert("memory-mb".into(), 3 * 1024);
    let config =
        QueueConfig { policy: SchedulingPolicy::Fair.into(), queues, ..Default::default() };
    world.ok(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() }));
    let (id, _) = world.running();
    let task = world.task(id);
    let wish = |world: &mut World, size_gib| {
        let resizes = vec![resize(task, 0, size_gib)];
        world.allocate(id, |request| (request.cursor, request.resizes) = (1, resizes)).unwrap();
    };
    wish(&mut world, 4);
    assert!(world.move_to(id, "root.small").is_err());

    let (add, nodes) = ([("ssd".into(), false)].into(), vec![assign(node_id(1), "ssd")]);
    world.ok(Kind::ChangeLabels(ChangeLabelsRequest { add, nodes, ..Default::default() }));
    let growth = world.application(id).demands().next().unwrap().1;
    assert_eq!(growth.partition.as_str(), "ssd");

    // What it holds of that label is only borrowed in a queue that may not use it.
    wish(&mut world, 2);
    world.move_to(id, "root.small").unwrap();
    let growth = world.application(id).demands().next().unwrap().1;
    assert_eq!(growth.partition.as_str(), "");
}
