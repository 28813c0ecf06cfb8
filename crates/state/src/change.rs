//! What `apply` reports, so that indexes stay warm and held calls wake, on every replica.

use triply_model::{ApplicationId, ContainerId};
use triply_proto::store::DemandKey;

use crate::{Container, NodeNumber};

/// Something that changed. Read its present value from the cluster, where it may since have gone.
///
/// Each container makes several, so the larger kinds are boxed.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The queue configuration or the settings.
    Configuration,
    /// An application's state, attempt, queue, priority or blacklist. All its demands go with its
    /// attempt or its outcome; any other change of a demand is reported by key.
    Application(ApplicationId),
    /// A master made, changed or withdrew this demand.
    Asked(ApplicationId, Box<DemandKey>),
    /// Containers were granted for this demand.
    Served(ApplicationId, Box<DemandKey>),
    /// Events left this application's mailbox.
    Acknowledged(ApplicationId),
    /// A node's capacity, label, rack or readiness.
    Node(NodeNumber),
    /// A container took its resources, from its node, application and queue.
    Granted(ContainerSummary),
    /// A container was warned of preemption, or reprieved.
    Warning(ContainerId),
    /// A container gave its resources back.
    Freed(ContainerSummary),
    /// There is news for this application's master.
    Mail(ApplicationId),
    /// There is something for this node to do.
    Orders(NodeNumber),
}

/// What the readers of changes need of a container. The container itself would be in another
/// processor's cache, or in none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContainerSummary {
    pub id: ContainerId,
    pub node: NodeNumber,
    pub master: bool,
    pub is_warned: bool,
}

impl From<&Container> for ContainerSummary {
    fn from(container: &Container) -> Self {
        let Container { id, node, master, .. } = *container;
        Self { id, node, master, is_warned: container.warned_ms().is_some() }
    }
}
