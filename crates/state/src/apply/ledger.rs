//! The sums and indexes that follow from the stored records.
//!
//! `apply` and the reading of a snapshot both keep them through these functions alone.

use std::sync::Arc;

use imbl::ordmap::Entry;
use prost::Message;
use triply_proto::v1::{ApplicationId, ContainerId, Resources};

use crate::{Application, Cluster, Container, Holding, Node, NodeNumber, Session};

impl Cluster {
    pub(crate) fn application_mut(&mut self, id: ApplicationId) -> Option<&mut Application> {
        self.applications.get_mut(&id).map(Arc::make_mut)
    }

    pub(crate) fn session_mut(&mut self, id: ApplicationId) -> Option<&mut Session> {
        self.application_mut(id)?.session.as_mut()
    }

    /// Enters a node, and its capacity.
    pub(crate) fn add_node(&mut self, node: Arc<Node>) {
        *self.capacities.entry(node.capacity().clone()).or_default() += 1;
        self.largest_node =
            Some(self.largest_node.take().unwrap_or_default().combine(node.capacity(), u64::max));
        if node.is_usable() {
            self.usable_nodes += 1;
            self.partitions.add(node.partition(), node.capacity());
        }
        self.nodes.insert(node);
    }

    /// Undoes `add_node`.
    pub(crate) fn take_node(&mut self, number: NodeNumber) -> Option<Arc<Node>> {
        let node = self.nodes.remove(number)?;
        if let Entry::Occupied(mut alike) = self.capacities.entry(node.capacity().clone()) {
            *alike.get_mut() -= 1;
            if *alike.get() == 0 {
                alike.remove();
                let largest = |largest: Option<Resources>, each| {
                    Some(largest.unwrap_or_default().combine(each, u64::max))
                };
                self.largest_node = self.capacities.keys().fold(None, largest);
            }
        }
        if node.is_usable() {
            self.usable_nodes -= 1;
            self.partitions.subtract(node.partition(), node.capacity());
        }
        Some(node)
    }

    /// Counts an application as live.
    pub(crate) fn enlist(&mut self, id: ApplicationId) {
        let Some(application) = self.applications.get(&id).cloned() else { return };
        self.live.insert(id);
        self.queues.join(&application.queue, &application.user);
        if application.session.is_some() {
            self.launch_bytes += application.launch.encoded_len();
        } else {
            self.closed.insert(id);
        }
        for number in application.nodes.numbers() {
            if let Some(node) = self.nodes.get_mut(number) {
                node.applications.insert(id);
            }
        }
    }

    /// Enters a container, and counts it against its node, its application and its queue.
    pub(crate) fn add_container(&mut self, container: Arc<Container>) -> Option<()> {
        let node = self.nodes.get_mut(container.node)?;
        let application = Arc::make_mut(self.applications.get_mut(&container.id.application())?);
        let (size, partition) = (&container.size, node.partition());
        self.queues.charge(&Holding { queue: &application.queue, partition, size });
        place(container, application, node);
        Some(())
    }

    /// Undoes `add_container`, and returns the container with its application.
    pub(crate) fn take_container(
        &mut self,
        id: ContainerId,
    ) -> Option<(Arc<Container>, &mut Application)> {
        let application = Arc::make_mut(self.applications.get_mut(&id.application())?);
        let container = application.containers.remove(id)?;
        let node = self.nodes.get_mut(container.node)?;
        let (size, partition) = (&container.size, node.partition());
        self.queues.credit(&Holding { queue: &application.queue, partition, size });
        application.held.subtract(partition, size);
        application.warned.remove(&id);
        node.allocated -= size;
        node.containers.remove(&id);
        Some((container, application))
    }

    /// Changes how a container is getting on, and returns its application and its node.
    pub(crate) fn edit_container(
        &mut self,
        id: ContainerId,
        edit: impl FnOnce(&mut Container),
    ) -> Option<(&mut Application, &Node)> {
        let application = Arc::make_mut(self.applications.get_mut(&id.application())?);
        let container = application.containers.get_mut(id)?;
        edit(container);
        let node = self.nodes.get_mut(container.node)?;
        node.containers.insert(id, container.state());
        Some((application, node))
    }
}

/// As `add_container`, but leaves the queue to the caller, who may charge it for many at once.
pub(super) fn place(container: Arc<Container>, application: &mut Application, node: &mut Node) {
    application.held.add(node.partition(), &container.size);
    if container.warned_ms.is_some() {
        application.warned.insert(container.id);
    }
    node.allocated += &container.size;
    node.containers.insert(container.id, container.state());
    application.containers.insert(container);
}
