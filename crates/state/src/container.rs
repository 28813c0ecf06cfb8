//! A container: resources on one node, held by one application.

use std::sync::Arc;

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
