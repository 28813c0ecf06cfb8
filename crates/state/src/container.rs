//! A container: resources on one node, held by one application.

use std::sync::Arc;

use imbl::OrdMap;
use triply_model::time::ClusterTime;
use triply_model::{ContainerId, ContainerState, Exit, Resources};

use crate::NodeNumber;

/// It lives from its grant until its node confirms that its processes are gone, or is lost.
#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: ContainerId,
    pub node: NodeNumber,
    /// The node's record when this was granted. Its token is void under any other.
    pub node_record: u64,
    pub size: Resources,
    pub priority: i32,
    pub request_id: i64,
    /// It runs the ApplicationMaster.
    pub master: bool,
    pub granted_ms: u64,
    /// The same moment, on the cluster's clock.
    pub granted: ClusterTime,
    /// Its node has reported it.
    pub started: bool,
    /// Why it has been told to stop.
    pub stopping: Option<Box<Exit>>,
    /// When its master was warned that it will be preempted.
    pub warned_ms: Option<u64>,
}

impl Container {
    pub fn state(&self) -> ContainerState {
        match (&self.stopping, self.started) {
            (Some(_), _) => ContainerState::Stopping,
            (None, true) => ContainerState::Running,
            (None, false) => ContainerState::Allocated,
        }
    }
}

/// A container that has ended, kept for reports.
#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub container: Arc<Container>,
    pub exit: Exit,
    pub finished_ms: u64,
}

/// One application's live containers, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Containers(OrdMap<(u32, u64), Arc<Container>>);

impl Containers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.0.values().map(Arc::as_ref)
    }

    pub(crate) fn get(&self, id: ContainerId) -> Option<&Container> {
        self.0.get(&key(id)).map(Arc::as_ref)
    }

    pub(crate) fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.0.get_mut(&key(id)).map(Arc::make_mut)
    }

    pub(crate) fn insert(&mut self, container: Arc<Container>) {
        self.0.insert(key(container.id), container);
    }

    pub(crate) fn remove(&mut self, id: ContainerId) -> Option<Arc<Container>> {
        self.0.remove(&key(id))
    }
}

/// What tells a container from the others of its application.
fn key(id: ContainerId) -> (u32, u64) {
    (id.attempt.number, id.number)
}
