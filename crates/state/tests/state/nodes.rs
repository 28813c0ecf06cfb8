use triply_model::NodeState;
use triply_model::exit_status::ABORTED;
use triply_proto::store::NodeNews;
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_state::{Event, Rejection};

use crate::world::*;

#[test]
fn a_lost_node_that_returns_gets_nothing_until_its_orphans_are_gone() {
    let mut world = World::new();
    let (id, _) = world.running();
    world.ok(expire(What::Node(NODE.0)));
    assert_eq!((world.allocated_gib(), world.attempt(id).number), (0, 2));

    world.report(|news| news.has_orphans = true);
    assert_eq!(world.grant(id, None, 1), []);
    world.report(|_| {});
    assert_eq!(world.grant(id, None, 1).len(), 1);
}

#[test]
fn a_restart_keeps_containers_only_if_the_record_survived() {
    let mut world = World::new();
    world.running();
    world.report(|news| (news.incarnation, news.sequence) = (2, 0));
    assert_eq!(world.allocated_gib(), 1);
    world.report(|news| {
        (news.incarnation, news.spec) = (3, Some(NodeSpec { record_id: 2, ..spec() }))
    });
    assert_eq!(world.allocated_gib(), 0);
}

#[test]
fn a_late_report_is_ignored() {
    let mut world = World::new();
    let earlier = world.next_sequence();
    world.report(|_| {});
    world.report(|news| (news.sequence, news.leaving) = (earlier, true));
    assert_eq!(world.cluster.node(NODE).unwrap().state(), NodeState::Running);
}

#[test]
fn a_node_takes_a_neighbours_place_only_once_it_has_gone_and_with_its_own_record() {
    let news = NodeNews {
        node: node_id(1).into(),
        owner: "neighbour".into(),
        spec: Some(spec()),
        incarnation: 9,
        ..Default::default()
    };
    let mut world = World::new();
    assert!(matches!(world.apply(Kind::NodeNews(news.clone())), Err(Rejection::NodeTaken { .. })));
    world.ok(expire(What::Node(NODE.0)));
    assert!(matches!(world.apply(Kind::NodeNews(news.clone())), Err(Rejection::NodeTaken { .. })));
    world.ok(Kind::NodeNews(NodeNews { spec: Some(NodeSpec { record_id: 2, ..spec() }), ..news }));
    assert_eq!(&*world.cluster.node(NODE).unwrap().owner, "neighbour");
}

#[test]
fn on_a_stock_node_an_unstarted_container_is_freed_at_once() {
    let mut world = World::new();
    let (id, _) = world.running();
    world.report(|news| news.incarnation = 0);
    let task = world.task(id);
    world.ok(expire(What::Grant(task.into())));
    assert_eq!((world.allocated_gib(), world.completions(id)), (1, vec![(task, ABORTED)]));
}

#[test]
fn a_drained_node_is_decommissioned_when_its_applications_end() {
    let mut world = World::new();
    let (id, master) = world.running();
    let mode = Some(NodeMode::Drain.into());
    world.ok(Kind::UpdateNode(UpdateNodeRequest {
        id: node_id(1).into(),
        mode,
        ..Default::default()
    }));
    assert_eq!(world.cluster.node(NODE).unwrap().state(), NodeState::Decommissioning);
    world.kill(id, user("owner")).unwrap();
    world.exit(master, 0);
    assert_eq!(world.cluster.node(NODE).unwrap().state(), NodeState::Decommissioned);
}

#[test]
fn a_master_hears_when_a_drain_ends_in_an_eviction() {
    let mut world = World::new();
    let (id, _) = world.running();
    let news = |world: &World| {
        let events = world.cluster.session(world.attempt(id)).unwrap().1.mailbox.beyond(0);
        events.filter(|event| **event == Event::NodeUpdated(NODE)).count()
    };
    world.ok(set_mode(1, NodeMode::Drain));
    assert_eq!(news(&world), 1);
    world.ok(set_mode(1, NodeMode::Evict));
    assert_eq!(news(&world), 2);
}
