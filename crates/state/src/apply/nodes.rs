//! What nodes report, and what follows when they fall silent or stay unhealthy.

use std::sync::Arc;

use prost::Message;
use triply_model::exit_status::ABORTED;
use triply_model::limits::{self, REMARK_BYTES};
use triply_model::{
    ApplicationId, Capabilities, ContainerId, ContainerState, Exit, NodeId, Reason,
};
use triply_proto::store::{
    FinishedContainer, LogAggregation, LogUpload, NodeMode, NodeNews, NodeSpec, Presence,
};

use super::Step;
use crate::limits::check_capacity;
use crate::{CallOrder, Change, Cluster, Event, Node, NodeNumber, NodeProfile, Rejection, never};

/// Beyond this, a new node takes the place of one that has gone.
const KNOWN_NODES: usize = 100_000;

impl Node {
    /// Refuses a call that `owner` may not make for this node. Another may take the place of a node
    /// that has gone, but only with a record of its own, since the node's keys follow from that.
    pub fn check_owner(&self, owner: &str, record_id: Option<u64>) -> Result<(), Rejection> {
        let succeeds =
            || !self.is_present() && record_id.is_some_and(|id| id != self.spec.record_id);
        if *self.owner == *owner || succeeds() {
            return Ok(());
        }
        Err(Rejection::NodeTaken { node: self.id.clone(), owner: self.owner.to_string() })
    }
}

impl Cluster {
    /// How long `node` may stay unhealthy before its containers are given up, if that is at stake.
    pub fn unhealthy_limit_ms(&self, node: &Node) -> Option<u64> {
        let is_at_stake = self.is_at_level(2)
            && gives_up_containers(node)
            && node.containers.ids().any(|id| {
                self.application(id.application())
                    .is_some_and(|owner| !owner.reported_lost.contains(&id))
            });
        is_at_stake.then_some(self.settings.unhealthy_grace_ms)
    }
}

/// As in Hadoop, an unhealthy node that is draining keeps its containers.
fn gives_up_containers(node: &Node) -> bool {
    node.is_present() && node.unhealthy.is_some() && node.mode != NodeMode::Drain
}

impl Step<'_> {
    pub(super) fn take_news(&mut self, mut news: NodeNews) -> Result<(), Rejection> {
        let id = NodeId::from(&news.node);
        let (known, record_id) =
            (self.cluster.node_named(&id), news.spec.as_ref().map(|spec| spec.record_id));
        known.map_or(Ok(()), |node| node.check_owner(&news.owner, record_id))?;
        if let Some(spec) = &news.spec {
            let size = news.node.encoded_len() + spec.encoded_len();
            Rejection::unless_within(
                "in bytes, the node's description",
                size,
                REMARK_BYTES,
                "check its configuration",
            )?;
            check_capacity(&spec.capacity)?;
        }
        let order =
            |node: &Node| node.order_of(news.incarnation, news.sequence, news.spec.is_some());
        let number = match (known, &news.spec) {
            (Some(node), _) if order(node) == CallOrder::Newer => node.number,
            (Some(_), _) => return Ok(()),
            (None, Some(spec)) => self.admit_node(id, spec.clone())?,
            (None, None) => return Err(Rejection::UnknownNode(id)),
        };

        news.unhealthy.iter_mut().for_each(|report| limits::cut(report, REMARK_BYTES));
        if let Some(node) = self.cluster.nodes.get_mut(number) {
            node.sequence = news.sequence;
            // Most news is of containers alone.
            if !node.is_as_told(&news) {
                self.describe_node(number, &news);
            }
        }
        let brief = brief_tasks(&news);
        for id in news.started.into_iter().map(ContainerId::from) {
            if brief.binary_search(&id).is_err() && self.state_on(number, id).is_some() {
                self.mark_started(id);
            }
        }
        for confirmed in news.confirmed_sizes {
            if self.state_on(number, confirmed.id.into()).is_some() {
                self.confirm_size(confirmed.id.into(), confirmed.version);
            }
        }
        for finished in news.finished {
            let is_brief = brief.binary_search(&finished.id.into()).is_ok();
            self.take_exit(number, finished, is_brief);
        }
        news.log_uploads.iter().for_each(|upload| self.take_upload(number, upload));
        if news.leaving {
            self.dismiss_node(number, Presence::ShutDown, Reason::NodeShutDown);
        }
        Ok(())
    }

    fn describe_node(&mut self, number: NodeNumber, news: &NodeNews) {
        let record = self.cluster.node(number).map(|node| node.spec.record_id);
        if news.spec.as_ref().is_some_and(|spec| Some(spec.record_id) != record) {
            self.free_all_on(number, Reason::NodeLostRecord);
        }
        let host_lists = self.cluster.host_lists.clone();
        self.edit_node(number, |node| {
            let was_barred = host_lists.objection_to(node).is_some();
            if let Some(spec) = &news.spec {
                if spec.capacity != node.spec.capacity {
                    node.assigned_capacity = None;
                }
                node.spec = Arc::new(spec.clone());
            }
            if !news.addresses.is_empty() {
                node.addresses = news.addresses.as_slice().into();
            }
            if let Some(attributes) = &news.attributes {
                node.attributes = Arc::new(attributes.clone());
            }
            node.owner = news.owner.as_str().into();
            node.incarnation = news.incarnation;
            node.unhealthy = news.unhealthy.clone();
            node.has_orphans = news.has_orphans;
            (node.presence, node.absent_since) = (Presence::Present, None);
            // The lists may judge it differently by its new addresses, as after a failed look-up.
            match host_lists.objection_to(node) {
                Some(_) if node.mode == NodeMode::Serve => node.mode = NodeMode::Drain,
                None if was_barred => node.mode = NodeMode::Serve,
                _ => {}
            }
        });
    }

    pub(super) fn expire_node(&mut self, number: NodeNumber) {
        self.dismiss_node(number, Presence::Lost, Reason::NodeExpired);
    }

    /// Hadoop's `RMNodeImpl` does this at the first bad report. The grace before it spares the
    /// containers of a node whose disks are only briefly full.
    pub(super) fn expire_unhealthy_node(&mut self, number: NodeNumber) {
        let node = self.cluster.node(number).filter(|node| gives_up_containers(node));
        let Some(report) = node.and_then(|node| node.unhealthy.as_ref()) else { return };
        let exit = Exit::new(ABORTED, Reason::NodeUnhealthy { report: report.clone() });
        self.containers_on(number).into_iter().for_each(|id| self.report_lost(id, &exit));
        self.changes.push(Change::Node(number));
    }

    pub(super) fn dismiss_node(&mut self, number: NodeNumber, presence: Presence, reason: Reason) {
        if self.cluster.node(number).is_some_and(|node| node.is_present()) {
            let since = self.cluster.is_at_level(2).then_some(self.clock);
            self.edit_node(number, |node| (node.presence, node.absent_since) = (presence, since));
            self.free_all_on(number, reason);
        }
    }

    fn admit_node(&mut self, id: NodeId, spec: NodeSpec) -> Result<NodeNumber, Rejection> {
        if self.cluster.nodes.len() >= KNOWN_NODES {
            let gone = self
                .cluster
                .nodes()
                .find(|node| !node.is_present() && node.applications.is_empty());
            let gone = gone.ok_or(Rejection::Full { what: "nodes", limit: KNOWN_NODES })?.number;
            self.cluster.take_node(gone);
            self.changes.push(Change::Node(gone));
        }
        self.cluster.last_node += 1;
        let number = NodeNumber(self.cluster.last_node);
        let promised = Arc::make_mut(&mut self.cluster.labels).redeem(&id);
        self.cluster.add_node(Node::absent(number, id, spec));
        if let Some(label) = promised {
            self.edit_node(number, |node| node.assigned_partition = Some(label.to_string()));
        }
        Ok(number)
    }

    /// Changes a node's profile, and all that follows from them.
    pub(super) fn edit_node(&mut self, number: NodeNumber, edit: impl FnOnce(&mut NodeProfile)) {
        let Some(before) = self.cluster.node(number).map(|node| node.profile.clone()) else {
            return never!("{number:?} is changed, but is not known");
        };
        let mut after = NodeProfile::clone(&before);
        let condition = self.condition_of(number);
        edit(&mut after);
        let after = after.settled();

        // What its containers hold is counted under the node's label, and their tags on its rack.
        let relabelled =
            if (after.partition(), &after.spec.rack) == (before.partition(), &before.spec.rack) {
                Vec::new()
            } else {
                self.containers_on(number)
            };
        let relabelled: Vec<_> = relabelled
            .into_iter()
            .filter_map(|id| Some(self.cluster.take_container(id)?.0))
            .collect();
        let Some(old) = self.cluster.take_node(number) else {
            return never!("{number:?} went while it was being changed");
        };
        let node = Node { profile: after, ..old };
        self.cluster.add_node(node.clone());
        for container in relabelled {
            let id = container.id;
            self.edit(id.application());
            if self.cluster.add_container(container).is_none() {
                never!("{id} was dropped while its node was relabelled");
            }
            self.renew_growth(id);
        }

        self.changes.push(Change::Node(number));
        self.record_node_changes(number, condition);
        let is_evicted = node.mode == NodeMode::Evict && before.mode != NodeMode::Evict;
        if node.is_usable() != before.is_usable()
            || node.presence != before.presence
            || (is_evicted && self.cluster.is_at_level(2))
        {
            node.applications.iter().for_each(|id| self.announce_update(id, number));
        }
    }

    fn announce_update(&mut self, id: ApplicationId, number: NodeNumber) {
        let session = self.cluster.application(id).and_then(|each| each.session.as_ref());
        let is_full = session.is_some_and(|session| session.mailbox.is_full());
        if !(is_full && self.cluster.is_at_level(2)) {
            self.post(id, Event::NodeUpdated(number));
        }
    }

    fn take_exit(&mut self, number: NodeNumber, finished: FinishedContainer, is_brief: bool) {
        let id = finished.id.into();
        // A repeated report names containers that have been freed.
        let Some(state) = self.state_on(number, id) else { return };
        // A stock node cannot be told why it should stop a container, so it does not report that.
        let unexplained = state == ContainerState::Stopping
            && self
                .cluster
                .node(number)
                .is_some_and(|node| !node.can(Capabilities::CONFIRMS_STOPS));
        let reason = unexplained.then(|| self.cluster.container(id)?.stopping.clone());
        let exit = reason.flatten().map_or_else(|| finished.exit.into(), |exit| *exit);
        self.free_as(id, exit, is_brief);
    }

    fn take_upload(&mut self, number: NodeNumber, upload: &LogUpload) {
        let application = self.cluster.application_mut(upload.application.into());
        if let Some(application) = application.filter(|each| each.nodes.contains(number)) {
            let status =
                if upload.succeeded { LogAggregation::Succeeded } else { LogAggregation::Failed };
            application.nodes.set_logs(number, status);
        }
    }

    fn free_all_on(&mut self, number: NodeNumber, reason: Reason) {
        let exit = Exit::new(ABORTED, reason);
        self.containers_on(number).into_iter().for_each(|id| self.free(id, exit.clone()));
    }

    pub(super) fn containers_on(&self, number: NodeNumber) -> Vec<ContainerId> {
        self.cluster.node(number).iter().flat_map(|node| node.containers.ids()).collect()
    }

    fn state_on(&self, number: NodeNumber, id: ContainerId) -> Option<ContainerState> {
        self.cluster.node(number)?.containers.state_of(id)
    }
}

/// The containers that both started and ended since the last news, in order. Marking these as
/// started would copy a part of their application's table, only to drop it again.
fn brief_tasks(news: &NodeNews) -> Vec<ContainerId> {
    let mut started: Vec<_> = news.started.iter().map(ContainerId::from).collect();
    let finished = news.finished.iter().map(|finished| ContainerId::from(finished.id));
    // The end of a master stops its tasks, and what that does depends on the mark.
    let may_end_master = finished.clone().any(ContainerId::may_be_master);
    if started.is_empty() || !news.confirmed_sizes.is_empty() || may_end_master {
        return Vec::new();
    }
    started.sort_unstable();
    let mut brief: Vec<_> = finished.filter(|id| started.binary_search(id).is_ok()).collect();
    brief.sort_unstable();
    brief
}
