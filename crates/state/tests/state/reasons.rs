//! Why things ended: data from feature level 2, and the release's words below it.

use triply_model::{Exit, Reason};
use triply_state::Cluster;

use crate::world::{World, user};

/// The outcomes of an application that is killed, and of one whose masters all fail.
fn outcomes(level: u32) -> [Reason; 2] {
    let mut world = World::at_level(level);
    let (killed, _) = world.running();
    world.kill(killed, user("owner")).unwrap();
    let failed = world.submit();
    while world.application(failed).outcome.is_none() {
        let master = world.start_master(failed);
        world.exit(master, 7);
    }
    let restored = Cluster::decode(&world.cluster.encode()).unwrap();
    [killed, failed].map(|id| restored.application(id).unwrap().outcome.clone().unwrap().reason)
}

#[test]
fn a_reason_is_stored_as_data_from_level_2_and_as_text_before() {
    let [killed, failed] = outcomes(2);
    assert_eq!(killed, Reason::Killed { user: "owner".into(), comment: String::new() });
    let Reason::TooManyFailures { last, .. } = &failed else { panic!("{failed:?}") };
    assert_eq!(**last, Reason::MasterExited(Box::new(Exit::new(7, Reason::NONE))));

    assert_eq!(outcomes(1), [killed, failed].map(|reason| Reason::Text(reason.level_1_text())));
}
