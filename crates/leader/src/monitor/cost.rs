//! How much work a tick's expiries make for `apply`. When a whole site falls silent, every write
//! would wait for seconds behind them if they came at once.

use foldhash::HashMap;
use triply_model::{ApplicationId, AttemptId, ContainerId};
use triply_proto::store::expire::What;
use triply_state::{Application, Cluster, NodeNumber};

/// A tick takes no further timer once its expiries cost this much.
pub(super) const STEPS_PER_TICK: usize = 10_000;

#[derive(Default)]
pub(super) struct Cost {
    /// One for each container that ends, and for each node that an ending application has been on.
    pub steps: usize,
    /// How many containers each application loses with the nodes so far.
    freed: HashMap<ApplicationId, usize>,
}

impl Cost {
    pub fn add(&mut self, cluster: &Cluster, expired: &What) {
        let to_end = |id| cluster.application(id).map_or(0, steps_to_end);
        let steps = match *expired {
            What::Node(number) | What::UnhealthyNode(number) | What::Drain(number) => {
                let node = cluster.node(NodeNumber(number));
                let containers = node.into_iter().flat_map(|node| node.containers.ids());
                containers.map(|id| self.steps_to_free(cluster, id)).sum()
            }
            What::Master(attempt) => to_end(AttemptId::from(attempt).application),
            What::Lifetime(application) => to_end(application.into()),
            What::Grant(_) => 1,
        };
        self.steps += steps.max(1);
    }

    /// A master's container ends its attempt, and the last one retires an application that is over.
    fn steps_to_free(&mut self, cluster: &Cluster, id: ContainerId) -> usize {
        let Some(application) = cluster.application(id.application()) else { return 1 };
        let freed = self.freed.entry(application.id).or_default();
        *freed += 1;
        match (&application.session, application.attempt.master) {
            (Some(_), Some((master, _))) if master == id => steps_to_end(application),
            (None, _) if *freed == application.containers.len() => 1 + nodes_of(application),
            _ => 1,
        }
    }
}

fn steps_to_end(application: &Application) -> usize {
    application.containers.len() + nodes_of(application)
}

fn nodes_of(application: &Application) -> usize {
    application.nodes.numbers().count()
}
