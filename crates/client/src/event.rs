//! What the cluster tells a master.

use triply_proto::v1::{self, Exit, Grant};

use crate::{ContainerId, Demand, NodeId, Resources};

/// News for a master. Each arrives exactly once, whatever happens to the replicas.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The container is the master's to start or to release. Left unused, it expires.
    Granted(Container),
    /// A container's processes are gone, or will never start. One follows each `Granted`, and
    /// each [inherited](crate::Master::inherited) container.
    Completed(Completion),
    /// The container will be taken for another queue, unless it ends soon.
    PreemptionWarning(ContainerId),
}

/// Room on a node for one process and its children.
#[derive(Clone, Debug)]
pub struct Container(Box<(Grant, Demand)>);

impl Container {
    pub(crate) fn new(grant: Grant, demand: Demand) -> Self {
        Self(Box::new((grant, demand)))
    }

    pub(crate) fn inherited(grant: Grant) -> Self {
        let demand = Demand::new(grant.size.clone()).priority(grant.priority);
        Self::new(grant, demand)
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.0.0
    }

    /// Unique in the cluster.
    pub fn id(&self) -> ContainerId {
        self.grant().id
    }

    /// Where it is.
    pub fn node(&self) -> &NodeId {
        &self.grant().node.id
    }

    /// At least what was asked for.
    pub fn size(&self) -> &Resources {
        &self.grant().size
    }

    /// The demand that it serves. Of an inherited container, only the size and priority are known.
    pub fn demand(&self) -> &Demand {
        &self.0.1
    }
}

/// How a container ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The container.
    pub id: ContainerId,
    /// The process's exit code, or one of YARN's negative statuses, such as -104 for using too much
    /// memory.
    pub exit_status: i32,
    /// The cause in words. May be empty.
    pub diagnostics: String,
}

impl Completion {
    pub(crate) fn new(v1::Completion { id, exit }: v1::Completion) -> Self {
        Self { id, exit_status: exit.status, diagnostics: exit.diagnostics }
    }

    /// Whether it was preempted, released, or lost with its node or disk, through no fault of the
    /// process. Its work is usually run again.
    pub fn is_blameless(&self) -> bool {
        Exit::new(self.exit_status, "").is_blameless()
    }
}
