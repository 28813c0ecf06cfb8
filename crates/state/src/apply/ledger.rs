//! The sums and indexes that follow from the stored records.
//!
//! `apply` and the reading of a snapshot both keep them through these functions alone.

use std::sync::Arc;

use imbl::OrdMap;
use prost::Message;
use triply_model::{ApplicationId, ContainerId, Resources};

use crate::session_load::{Load, Loads};
use crate::{Application, Cluster, Container, Holding, Node, NodeNumber, Session, always, never};

impl Cluster {
    pub(crate) fn application_mut(&mut self, id: ApplicationId) -> Option<&mut Application> {
        self.applications.get_mut(id).map(Arc::make_mut)
    }

    /// Changes the application's session, if it has one, and counts the difference against its user.
    pub(crate) fn edit_session<T>(
        &mut self,
        id: ApplicationId,
        edit: impl FnOnce(&mut Session) -> T,
    ) -> Option<T> {
        Arc::make_mut(self.applications.get_mut(id)?).edit_session(&mut self.loads, edit)
    }

    /// Enters a node, and its capacity.
    pub(crate) fn add_node(&mut self, node: Node) {
        count_capacity(&mut self.capacities, &mut self.largest_node, node.capacity());
        if node.is_present() {
            let largest = &mut self.largest_present_node;
            count_capacity(&mut self.present_capacities, largest, node.capacity());
        }
        if let Some(since) = node.absent_since {
            self.absent_nodes.insert((since, node.number));
        }
        if node.is_usable() {
            self.usable_nodes += 1;
            self.partitions.add(node.partition(), node.capacity());
        }
        self.nodes.insert(node);
    }

    /// Undoes `add_node`.
    pub(crate) fn take_node(&mut self, number: NodeNumber) -> Option<Node> {
        let node = self.nodes.remove(number)?;
        uncount_capacity(&mut self.capacities, &mut self.largest_node, node.capacity());
        if node.is_present() {
            let largest = &mut self.largest_present_node;
            uncount_capacity(&mut self.present_capacities, largest, node.capacity());
        }
        if let Some(since) = node.absent_since {
            self.absent_nodes.remove(&(since, number));
        }
        if node.is_usable() {
            always!(self.usable_nodes > 0, "{} is usable, but was not counted", node.id);
            self.usable_nodes = self.usable_nodes.saturating_sub(1);
            self.partitions.subtract(node.partition(), node.capacity());
        }
        Some(node)
    }

    /// Counts an application as live.
    pub(crate) fn enlist(&mut self, id: ApplicationId) {
        let Some(application) = self.applications.get(id).cloned() else {
            return never!("{id} is counted as live, but is not known");
        };
        self.live.insert(id);
        self.queues.join(&application.queue, &application.user);
        if let Some(session) = &application.session {
            self.loads.recount(application.tenant(), Load::default(), session.load());
            self.admitted.add(application.tenant(), application.launch.encoded_len());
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
        let application = Arc::make_mut(self.applications.get_mut(container.id.application())?);
        let (size, partition) = (&container.size, node.partition());
        self.queues.charge(&Holding { queue: &application.queue, partition, size });
        self.extras.add(&container, application, node);
        place(container, application, node);
        Some(())
    }

    /// Undoes `add_container`, and returns the container with its application and its node.
    pub(crate) fn take_container(
        &mut self,
        id: ContainerId,
    ) -> Option<(Arc<Container>, &mut Application, &Node)> {
        let application = Arc::make_mut(self.applications.get_mut(id.application())?);
        let container = application.containers.remove(id)?;
        let Some(node) = self.nodes.get_mut(container.node) else {
            never!("{id} is on a node that is not known");
            application.containers.insert(container);
            return None;
        };
        let (size, partition) = (&container.size, node.partition());
        self.queues.credit(&Holding { queue: &application.queue, partition, size });
        application.held.subtract(partition, size);
        application.warned.remove(&id);
        self.extras.remove(&container, application, node);
        always!(size.fits_in(&node.allocated, true), "{id} holds more than its node has given out");
        node.allocated -= size;
        always!(node.containers.remove(id), "{id} is missing from its node");
        Some((container, application, node))
    }

    /// Changes how a container is getting on, and returns its application and its node.
    pub(crate) fn edit_container(
        &mut self,
        id: ContainerId,
        edit: impl FnOnce(&mut Container),
    ) -> Option<(&mut Application, &Node)> {
        let application = Arc::make_mut(self.applications.get_mut(id.application())?);
        let container = application.containers.get_mut(id)?;
        let Some(node) = self.nodes.get_mut(container.node) else {
            never!("{id} is on a node that is not known");
            return None;
        };
        edit(container);
        node.containers.set_state(id, container.state());
        Some((application, node))
    }
}

impl Application {
    /// As [`Cluster::edit_session`], for a caller that has found the application already.
    pub(super) fn edit_session<T>(
        &mut self,
        loads: &mut Loads,
        edit: impl FnOnce(&mut Session) -> T,
    ) -> Option<T> {
        let session = self.session.as_mut()?;
        let before = session.load();
        let (result, after) = (edit(session), session.load());
        loads.recount(self.tenant(), before, after);
        Some(result)
    }
}

/// As `add_container`, but leaves the extras and the queue to the caller, who may charge it for many at once.
pub(super) fn place(container: Arc<Container>, application: &mut Application, node: &mut Node) {
    application.held.add(node.partition(), &container.size);
    if container.warned_ms().is_some() {
        application.warned.insert(container.id);
    }
    node.allocated += &container.size;
    node.containers.insert(container.id, container.state());
    application.containers.insert(container);
}

/// Counts one more node of this capacity. `largest` is the most that any has, of each resource.
fn count_capacity(
    counts: &mut OrdMap<Resources, u32>,
    largest: &mut Option<Resources>,
    capacity: &Resources,
) {
    *counts.entry(capacity.clone()).or_default() += 1;
    *largest = Some(largest.take().unwrap_or_default().combine(capacity, u64::max));
}

fn uncount_capacity(
    counts: &mut OrdMap<Resources, u32>,
    largest: &mut Option<Resources>,
    capacity: &Resources,
) {
    match counts.get_mut(capacity) {
        None => never!("a node of {capacity} was not counted"),
        Some(count @ 2..) => *count -= 1,
        Some(_) => {
            counts.remove(capacity);
            let most =
                counts.keys().fold(Resources::default(), |most, each| most.combine(each, u64::max));
            *largest = (!counts.is_empty()).then_some(most);
        }
    }
}
