//! A node's heartbeat, compared with the state: what is news, and what the node must do.

use std::collections::{BTreeMap, BTreeSet};

use triply_model::exit_status::{ABORTED, STOPPED_BY_RESOURCE_MANAGER};
use triply_model::limits::{self, REMARK_BYTES};
use triply_model::{ApplicationId, Capabilities, ContainerId, ContainerState, Exit, Reason};
use triply_proto::store::{
    Attributes, ConfirmedSize, FinishedContainer, LogAggregation, NodeNews, SentSignal,
};
use triply_proto::v1::{self, HeartbeatRequest};
use triply_state::{CallOrder, Cluster, Container, Node};

/// Shared among the completions of one heartbeat, so that its news always fits in an entry.
const DIAGNOSTICS_BUDGET: usize = 2 << 20;

pub enum Review {
    /// An idle heartbeat writes nothing.
    Known,
    News(Box<NodeNews>),
    /// The node must call again with its spec, and an incarnation above this.
    RegisterAbove(u64),
}

/// What a node must do. Derived anew each time, so any leader gives the same orders.
#[derive(Debug, Default, PartialEq)]
pub struct Orders<'a> {
    /// Masters' containers.
    pub launches: Vec<&'a Container>,
    pub stops: Vec<(ContainerId, Exit)>,
    /// Containers that are to have another size, those that shrink first.
    pub updates: Vec<&'a Container>,
    pub signals: Vec<SentSignal>,
    pub acknowledged: Vec<ContainerId>,
    pub finished_applications: Vec<ApplicationId>,
    pub acknowledged_uploads: Vec<ApplicationId>,
}

impl Orders<'_> {
    /// Whether it makes the node destroy or forget something, which stale state must never do.
    pub fn needs_barrier(&self) -> bool {
        !(self.stops.is_empty()
            && self.acknowledged.is_empty()
            && self.finished_applications.is_empty()
            && self.acknowledged_uploads.is_empty())
    }
}

/// `node` is the one that the request names, if it is known.
pub fn review(
    cluster: &Cluster,
    node: Option<&Node>,
    owner: &str,
    request: &HeartbeatRequest,
) -> Review {
    let order = match (node, &request.spec) {
        (Some(node), spec) => node.order_of(request.incarnation, request.sequence, spec.is_some()),
        (None, Some(_)) => CallOrder::Newer,
        (None, None) => CallOrder::MustRegister,
    };
    match order {
        CallOrder::MustRegister => Review::RegisterAbove(node.map_or(0, |node| node.incarnation)),
        CallOrder::Late => Review::Known,
        CallOrder::Newer => {
            let news = news_in(cluster, node, owner, request);
            if node.is_some_and(|node| is_known(node, &news)) {
                Review::Known
            } else {
                Review::News(news.into())
            }
        }
    }
}

pub fn orders<'a>(cluster: &'a Cluster, node: &'a Node, request: &HeartbeatRequest) -> Orders<'a> {
    let mut orders = Orders::default();
    let finished = request.finished.iter().map(|finished| ContainerId::from(finished.id));
    let running = request.running.iter().map(ContainerId::from);
    let stopping = request.stopping.iter().map(ContainerId::from);
    let ending: BTreeSet<_> = stopping.chain(finished.clone()).collect();
    let may_need_order = |&(id, state): &(ContainerId, ContainerState)| match state {
        ContainerState::Running | ContainerState::Complete => false,
        ContainerState::Allocated => id.may_be_master() && !ending.contains(&id),
        ContainerState::Stopping => !ending.contains(&id),
    };
    let unsettled = node.containers.iter().filter(may_need_order);
    for container in unsettled.filter_map(|(id, _)| cluster.container(id)) {
        if let Some(exit) = &container.stopping {
            orders.stops.push((container.id, (**exit).clone()));
        } else if container.master
            && !container.started
            && !request.running.contains(&container.id.into())
        {
            orders.launches.push(container);
        }
    }
    orders.updates = updates(cluster, node, request);
    let is_unknown = |id: &ContainerId| !node.containers.contains(*id);
    let orphaned = |id| (id, Exit::new(STOPPED_BY_RESOURCE_MANAGER, Reason::Orphaned));
    orders.stops.extend(running.filter(is_unknown).map(orphaned));
    // A node of version 0.1 gives neither sign, and would be sent the same signals for ever.
    if request.takes_updates || request.last_signal > 0 {
        let is_due = |sent: &&SentSignal| {
            sent.number > request.last_signal && sent.incarnation == request.incarnation
        };
        orders.signals = node.signals.iter().filter(is_due).copied().collect();
    }
    orders.acknowledged = finished.filter(is_unknown).collect();

    let is_over = |id: &ApplicationId| cluster.is_over(*id, node);
    orders.finished_applications =
        request.applications.iter().map(|each| each.id.into()).filter(is_over).collect();
    let recorded =
        request.log_uploads.iter().filter(|upload| !is_unrecorded(cluster, node, upload));
    orders.acknowledged_uploads = recorded.map(|upload| upload.application.into()).collect();
    orders
}

/// A master on Hadoop's client tells the node of growth itself, and would fail if it came second.
fn updates<'a>(
    cluster: &'a Cluster,
    node: &Node,
    request: &HeartbeatRequest,
) -> Vec<&'a Container> {
    let grew = |container: &Container| container.resized().is_some_and(|resized| resized.grew);
    let has_stock_master = |container: &Container| {
        let application = cluster.application(container.id.application());
        application.and_then(|each| each.session.as_ref()).is_some_and(|session| session.stock)
    };
    let is_due = |container: &&Container| {
        request.takes_updates
            && container.stopping.is_none()
            && !(grew(container) && has_stock_master(container))
            && request.running.contains(&container.id.into())
    };
    let mut updates: Vec<_> = cluster.unconfirmed_on(node.number).filter(is_due).collect();
    updates.sort_by_key(|container| grew(container));
    updates
}

/// The node's own attributes, if they differ from those that the state has.
fn new_attributes(
    cluster: &Cluster,
    node: Option<&Node>,
    request: &HeartbeatRequest,
) -> Option<Attributes> {
    let is_told =
        cluster.is_at_level(2) && (request.spec.is_some() || request.attributes.is_some());
    let none = BTreeMap::new();
    let told = request.attributes.as_ref().map_or(&none, |attributes| &attributes.values);
    let known = node.map_or(&none, |node| &node.attributes.values);
    (is_told && told != known).then(|| Attributes { values: told.clone() })
}

fn news_in(
    cluster: &Cluster,
    node: Option<&Node>,
    owner: &str,
    request: &HeartbeatRequest,
) -> NodeNews {
    let alive = sorted(request.running.iter().chain(&request.stopping).map(ContainerId::from));
    let mut news = NodeNews {
        node: (&request.node).into(),
        owner: owner.to_owned(),
        spec: request.spec.as_ref().map(Into::into),
        incarnation: request.incarnation,
        sequence: request.sequence,
        unhealthy: request.unhealthy.clone(),
        leaving: request.leaving,
        addresses: request.addresses.clone(),
        attributes: new_attributes(cluster, node, request),
        ..NodeNews::default()
    };
    news.unhealthy.iter_mut().for_each(|report| limits::cut(report, REMARK_BYTES));
    let Some(node) = node else { return NodeNews { has_orphans: !alive.is_empty(), ..news } };

    let exits = request.finished.iter().filter(|each| node.containers.contains(each.id.into()));
    news.finished.extend(exits.map(FinishedContainer::from));
    let finished = sorted(news.finished.iter().map(|each| ContainerId::from(each.id)));
    let with_files = sorted(request.applications.iter().map(|each| ApplicationId::from(each.id)));
    // A stock node's registration may be a late copy, older than a container that it leaves out.
    let is_in_order = Capabilities::of_node(request.incarnation)
        .contains(Capabilities::INCARNATIONS)
        || request.spec.is_none();
    let has_started = |id| cluster.container(id).is_some_and(|container| container.started);
    let mut accounted_for = 0;
    for (id, state) in node.containers.iter() {
        let started = match state {
            ContainerState::Stopping => has_started(id),
            state => state == ContainerState::Running,
        };
        let [is_alive, is_finished] = [&alive, &finished].map(|ids| ids.binary_search(&id).is_ok());
        let has_files = || with_files.binary_search(&id.application()).is_ok();
        accounted_for += usize::from(is_alive);
        if !started && (is_alive || (is_finished && has_files())) {
            news.started.push(id.into());
        } else if started && !is_alive && !is_finished && is_in_order {
            let exit = cluster.storable_exit(Exit::new(ABORTED, Reason::NoLongerReported));
            news.finished.push(FinishedContainer { id: id.into(), exit: exit.into() });
        }
    }
    news.has_orphans = accounted_for < alive.len();
    for reported in &request.resized {
        let container =
            cluster.container(reported.id.into()).filter(|each| each.node == node.number);
        if container
            .and_then(Container::resized)
            .is_some_and(|last| last.is_confirmed_by(reported.version))
        {
            news.confirmed_sizes
                .push(ConfirmedSize { id: reported.id.into(), version: reported.version });
        }
    }
    let share = REMARK_BYTES.min(DIAGNOSTICS_BUDGET / news.finished.len().max(1));
    news.finished.iter_mut().for_each(|each| limits::cut(&mut each.exit.diagnostics, share));
    let uploads = request.log_uploads.iter().filter(|upload| is_unrecorded(cluster, node, upload));
    news.log_uploads = uploads.map(Into::into).collect();
    news
}

/// Without repeats. Nodes report in order, so this is much quicker than building a set.
fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

fn is_known(node: &Node, news: &NodeNews) -> bool {
    // A stock node sends its spec only to register, which restarts the order of its calls.
    (node.can(Capabilities::INCARNATIONS) || news.spec.is_none())
        && node.is_as_told(news)
        && !news.leaving
        && news.started.is_empty()
        && news.confirmed_sizes.is_empty()
        && news.finished.is_empty()
        && news.log_uploads.is_empty()
}

fn is_unrecorded(cluster: &Cluster, node: &Node, upload: &v1::LogUpload) -> bool {
    let status = cluster
        .application(upload.application.into())
        .and_then(|each| each.nodes.logs_on(node.number));
    status
        .is_some_and(|status| !matches!(status, LogAggregation::Succeeded | LogAggregation::Failed))
}
