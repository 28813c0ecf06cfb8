//! What the scheduler copies of one application for one partition, apart from its asks.

use triply_model::{AttemptId, Capabilities, Label, Resources};
use triply_state::{Application, Cluster};

/// Reading one takes the same time however much the application asks for or holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub attempt: AttemptId,
    pub priority: i32,
    pub submitted_ms: u64,
    pub held: Resources,
    /// The part of `held` that is its ApplicationMaster.
    pub master: Resources,
    /// It announced a gang, and has been granted no task yet.
    pub awaits_gang: bool,
    pub needs: Capabilities,
    pub has_blacklist: bool,
}

impl Summary {
    /// `is_ours` tells the labels of the partition's nodes.
    pub fn read(cluster: &Cluster, app: &Application, is_ours: impl Fn(&Label) -> bool) -> Self {
        let held = app.held.iter().filter(|(label, _)| is_ours(label)).map(|(_, held)| held);
        let held: Resources = held.sum();
        let holds_elsewhere = app.held.iter().any(|(label, _)| !is_ours(label));
        let is_here = |number| cluster.node(number).is_some_and(|node| is_ours(node.partition()));
        let master = app.attempt.master.filter(|(_, node)| !holds_elsewhere || is_here(*node));
        let master = master.and_then(|(id, _)| cluster.container(id));
        let session = app.session.as_ref();
        let has_no_task = session.is_some_and(|session| session.last_serial <= 1);
        Self {
            attempt: app.attempt.id,
            priority: app.priority,
            submitted_ms: app.submitted_ms,
            master: master.map(|master| master.size.combine(&held, u64::min)).unwrap_or_default(),
            held,
            awaits_gang: app.submission.gang.is_some() && has_no_task,
            needs: app.needs(),
            has_blacklist: session.is_some_and(|session| !session.blacklist.is_empty()),
        }
    }
}
