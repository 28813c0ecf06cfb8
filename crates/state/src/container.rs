//! A container: resources on one node, held by one application.

use std::sync::Arc;

use triply_model::time::ClusterTime;
use triply_model::{ContainerId, ContainerState, Exit, Resources};

use crate::NodeNumber;
use crate::tags::Tags;

/// It lives from its grant until its node confirms that its processes are gone, or is lost.
#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: ContainerId,
    pub node: NodeNumber,
    /// The node's record when this was granted. Its token is void under any other.
    pub node_record: u64,
    /// What it is counted for. Until its node confirms a smaller size, that is the larger one.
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
    /// Invariant: it is `None` rather than empty.
    pub extras: Option<Arc<Extras>>,
}

// A replica holds millions. One more word would take each to the allocator's next size, of 160 bytes.
const _: () = assert!(size_of::<Container>() <= 112);

/// What few containers have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub tags: Tags,
    pub resized: Option<Resized>,
    /// When its master was warned that it will be preempted.
    pub warned_ms: Option<u64>,
}

/// A container's last change of size.
#[derive(Clone, Debug, PartialEq)]
pub struct Resized {
    pub version: u32,
    /// Invariant: it fits in the container's `size`, and equals it once it is confirmed.
    pub size: Resources,
    pub grew: bool,
    pub at_ms: u64,
    /// Its node has reported this version.
    pub confirmed: bool,
}

impl Extras {
    /// As a container keeps them.
    pub(crate) fn shared(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }
}

impl Resized {
    /// Whether a node's report of `version` is news.
    pub fn is_confirmed_by(&self, version: u32) -> bool {
        !self.confirmed && version == self.version
    }
}

impl Container {
    pub fn tags(&self) -> &[Arc<str>] {
        self.extras.as_ref().map_or(&[], |extras| &extras.tags)
    }

    pub fn resized(&self) -> Option<&Resized> {
        self.extras.as_ref()?.resized.as_ref()
    }

    pub fn warned_ms(&self) -> Option<u64> {
        self.extras.as_ref()?.warned_ms
    }

    pub fn version(&self) -> u32 {
        self.resized().map_or(0, |resized| resized.version)
    }

    /// When its newest token was signed, by the wall clock.
    pub fn signed_ms(&self) -> u64 {
        self.resized().map_or(self.granted_ms, |resized| resized.at_ms)
    }

    /// The size that its master was last told.
    pub fn granted_size(&self) -> &Resources {
        self.resized().map_or(&self.size, |resized| &resized.size)
    }

    pub(crate) fn set_resized(&mut self, resized: Resized) {
        Arc::make_mut(self.extras.get_or_insert_default()).resized = Some(resized);
    }

    pub(crate) fn set_warned_ms(&mut self, warned_ms: Option<u64>) {
        let extras = self.extras.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        self.extras = Extras { warned_ms, ..extras }.shared();
    }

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
    pub container: Container,
    pub exit: Exit,
    pub finished_ms: u64,
}
