//! Each record of the state, to and from its stored form.

use std::collections::BTreeMap;
use std::sync::Arc;

use triply_model::ContainerId;
use triply_model::access::Proof;
use triply_model::time::ClusterTime;
use triply_proto::store::stored_event::Kind;
use triply_proto::store::{
    Completion, DemandKey, LogAggregation, NodeSet, PlacementSpec, Reason, StoredApplication,
    StoredAttempt, StoredContainer, StoredDemand, StoredEnded, StoredEvent, StoredExtras,
    StoredGrant, StoredGrowth, StoredNode, StoredOutcome, StoredResized, StoredSession,
};

use crate::{
    Application, Attempt, Container, Demand, Ended, Event, Extras, Growth, Mailbox, Node,
    NodeNumber, NodeProfile, Outcome, RanNodes, Resized, Session, TaskPlacement, Totals,
    Unreadable,
};

/// A moment on the cluster's clock is stored only if it differs from the same moment's wall time.
fn stored_clock(clock: ClusterTime, wall_ms: u64) -> Option<u64> {
    Some(clock.0).filter(|clock_ms| *clock_ms != wall_ms)
}

impl From<&Node> for StoredNode {
    fn from(node: &Node) -> Self {
        Self {
            number: node.number.0,
            id: node.id.clone().into(),
            owner: node.owner.to_string(),
            spec: (*node.spec).clone(),
            addresses: node.addresses.to_vec(),
            attributes: (!node.attributes.values.is_empty()).then(|| (*node.attributes).clone()),
            absent_since_ms: node.absent_since.map(|since| since.0),
            incarnation: node.incarnation,
            sequence: node.sequence,
            presence: node.presence.into(),
            mode: node.mode.into(),
            drain: node.drain,
            unhealthy: node.unhealthy.clone(),
            has_orphans: node.has_orphans,
            assigned_partition: node.assigned_partition.clone(),
            assigned_capacity: node.assigned_capacity.clone(),
            signals: node.signals.to_vec(),
        }
    }
}

impl From<StoredNode> for Node {
    fn from(node: StoredNode) -> Self {
        let profile = NodeProfile {
            presence: node.presence(),
            mode: node.mode(),
            number: NodeNumber(node.number),
            id: node.id.into(),
            owner: node.owner.into(),
            spec: Arc::new(node.spec),
            addresses: node.addresses.into(),
            attributes: Arc::new(node.attributes.unwrap_or_default()),
            absent_since: node.absent_since_ms.map(ClusterTime),
            incarnation: node.incarnation,
            unhealthy: node.unhealthy,
            has_orphans: node.has_orphans,
            drain: node.drain,
            assigned_partition: node.assigned_partition,
            assigned_capacity: node.assigned_capacity,
            signals: node.signals.into(),
            ..NodeProfile::default()
        };
        Self { profile: profile.settled(), sequence: node.sequence, ..Self::default() }
    }
}

impl From<&Container> for StoredContainer {
    fn from(container: &Container) -> Self {
        Self {
            id: container.id.into(),
            node: container.node.0,
            node_record: container.node_record,
            size: (&container.size).into(),
            priority: container.priority,
            request_id: container.request_id,
            master: container.master,
            granted_ms: container.granted_ms,
            granted_clock_ms: stored_clock(container.granted, container.granted_ms),
            started: container.started,
            stopping: container.stopping.as_deref().map(Into::into),
            warned_ms: container.warned_ms(),
            extras: container.extras.as_deref().and_then(stored_extras),
        }
    }
}

impl From<StoredContainer> for Container {
    fn from(container: StoredContainer) -> Self {
        Self {
            id: container.id.into(),
            node: NodeNumber(container.node),
            node_record: container.node_record,
            size: container.size.into(),
            priority: container.priority,
            request_id: container.request_id,
            master: container.master,
            granted_ms: container.granted_ms,
            granted: ClusterTime(container.granted_clock_ms.unwrap_or(container.granted_ms)),
            started: container.started,
            stopping: container.stopping.map(|exit| Box::new(exit.into())),
            extras: live_extras(container.extras, container.warned_ms),
        }
    }
}

/// A warning is stored beside the extras, and not among them.
fn stored_extras(Extras { tags, resized, warned_ms: _ }: &Extras) -> Option<StoredExtras> {
    let stored = |Resized { version, size, grew, at_ms, confirmed }| StoredResized {
        version,
        size: size.into(),
        grew,
        at_ms,
        confirmed,
    };
    (!tags.is_empty() || resized.is_some()).then(|| StoredExtras {
        tags: tags.iter().map(ToString::to_string).collect(),
        resized: resized.clone().map(stored),
    })
}

fn live_extras(stored: Option<StoredExtras>, warned_ms: Option<u64>) -> Option<Arc<Extras>> {
    if stored.is_none() && warned_ms.is_none() {
        return None;
    }
    let StoredExtras { tags, resized } = stored.unwrap_or_default();
    let live = |StoredResized { version, size, grew, at_ms, confirmed }| Resized {
        version,
        size: size.into(),
        grew,
        at_ms,
        confirmed,
    };
    let tags = tags.into_iter().map(Into::into).collect();
    Extras { tags, resized: resized.map(live), warned_ms }.shared()
}

impl From<&Application> for StoredApplication {
    fn from(application: &Application) -> Self {
        Self {
            id: application.id.into(),
            user: application.user.clone(),
            proof: application.proof as u32,
            parent: application.parent.map(Into::into),
            submission: (*application.submission).clone(),
            launch: (*application.launch).clone(),
            queue: application.queue.to_string(),
            priority: application.priority,
            partition: application.partition.to_string(),
            submitted_ms: application.submitted_ms,
            submitted_from: application.submitted_from.clone(),
            deadline_ms: application.deadline_ms,
            earlier_attempts: application.earlier_attempts.iter().map(Into::into).collect(),
            attempt: (&application.attempt).into(),
            failures_ms: application.failures_ms.clone(),
            session: application.session.as_ref().map(Into::into),
            outcome: application.outcome.as_ref().map(Into::into),
            accrued: application.accrued,
            preempted: application.preempted,
            totals: application.totals.as_deref().map(Totals::stored),
            nodes: application.nodes.logs().map(|(node, logs)| (node.0, logs.into())).collect(),
            ended: application.ended.iter().map(|ended| ended.as_ref().into()).collect(),
            submitted_clock_ms: stored_clock(application.submitted, application.submitted_ms),
            short_attempts: application.short_attempts,
            reported_lost: application.reported_lost.iter().map(Into::into).collect(),
            unstarted_nodes: application.nodes.tracks_starts().then(|| NodeSet {
                numbers: application.nodes.unstarted().map(|node| node.0).collect(),
            }),
        }
    }
}

impl TryFrom<StoredApplication> for Application {
    type Error = Unreadable;

    fn try_from(application: StoredApplication) -> Result<Self, Unreadable> {
        let logs_on = |(node, logs): (u32, i32)| {
            (NodeNumber(node), LogAggregation::try_from(logs).unwrap_or_default())
        };
        let mut nodes: RanNodes = application.nodes.into_iter().map(logs_on).collect();
        if let Some(unstarted) = application.unstarted_nodes {
            nodes.track_starts(unstarted.numbers);
        }
        let submitted_clock_ms = application.submitted_clock_ms.unwrap_or(application.submitted_ms);
        let earlier_attempts = application.earlier_attempts.into_iter().map(Into::into).collect();
        Ok(Self {
            id: application.id.into(),
            user: application.user,
            proof: Proof::from_code(application.proof),
            parent: application.parent.map(Into::into),
            master_partition: application
                .submission
                .master_partition
                .as_deref()
                .unwrap_or(&application.partition)
                .into(),
            master_size: (&application.submission.master_size).into(),
            master_demand: Demand::of_master(&application.submission),
            submission: Arc::new(application.submission),
            launch: Arc::new(application.launch),
            queue: application.queue.as_str().into(),
            priority: application.priority,
            partition: application.partition.as_str().into(),
            submitted_ms: application.submitted_ms,
            submitted_from: application.submitted_from,
            deadline_ms: application.deadline_ms,
            earlier_attempts: Arc::new(earlier_attempts),
            attempt: application.attempt.into(),
            failures_ms: application.failures_ms,
            session: application.session.map(TryInto::try_into).transpose()?,
            outcome: application.outcome.map(Into::into),
            accrued: application.accrued,
            preempted: application.preempted,
            totals: application.totals.map(Totals::restored),
            nodes,
            ended: application.ended.into_iter().map(|ended| Arc::new(ended.into())).collect(),
            submitted: ClusterTime(submitted_clock_ms),
            short_attempts: application.short_attempts,
            reported_lost: application.reported_lost.into_iter().map(ContainerId::from).collect(),
            held: Default::default(),
            containers: Default::default(),
            warned: Default::default(),
        })
    }
}

impl From<&Attempt> for StoredAttempt {
    fn from(attempt: &Attempt) -> Self {
        let (diagnostics, reason) = Reason::split(attempt.reason.clone());
        Self {
            id: attempt.id.into(),
            state: attempt.state.into(),
            started_ms: attempt.started_ms,
            finished_ms: attempt.finished_ms,
            finished_clock_ms: attempt
                .finished
                .zip(attempt.finished_ms)
                .and_then(|(clock, wall_ms)| stored_clock(clock, wall_ms)),
            master_container: attempt.master.map(|(container, _)| container.into()),
            master_node: attempt.master.map(|(_, node)| node.0),
            endpoint: attempt.endpoint.clone(),
            diagnostics,
            reason,
        }
    }
}

impl From<StoredAttempt> for Attempt {
    fn from(attempt: StoredAttempt) -> Self {
        Self {
            state: attempt.state(),
            id: attempt.id.into(),
            started_ms: attempt.started_ms,
            finished_ms: attempt.finished_ms,
            finished: attempt.finished_clock_ms.or(attempt.finished_ms).map(ClusterTime),
            master: attempt
                .master_container
                .map(Into::into)
                .zip(attempt.master_node.map(NodeNumber)),
            endpoint: attempt.endpoint,
            reason: Reason::join(attempt.diagnostics, attempt.reason),
        }
    }
}

impl From<&Outcome> for StoredOutcome {
    fn from(outcome: &Outcome) -> Self {
        let (diagnostics, reason) = Reason::split(outcome.reason.clone());
        Self {
            state: outcome.state.into(),
            final_status: outcome.final_status.into(),
            diagnostics,
            reason,
            finished_ms: outcome.finished_ms,
        }
    }
}

impl From<StoredOutcome> for Outcome {
    fn from(outcome: StoredOutcome) -> Self {
        Self {
            state: outcome.state(),
            final_status: outcome.final_status(),
            reason: Reason::join(outcome.diagnostics, outcome.reason),
            finished_ms: outcome.finished_ms,
        }
    }
}

impl From<&Ended> for StoredEnded {
    fn from(Ended { container, exit, finished_ms }: &Ended) -> Self {
        Self { container: container.into(), exit: exit.clone().into(), finished_ms: *finished_ms }
    }
}

impl From<StoredEnded> for Ended {
    fn from(StoredEnded { container, exit, finished_ms }: StoredEnded) -> Self {
        Self { container: container.into(), exit: exit.into(), finished_ms }
    }
}

impl From<&Session> for StoredSession {
    fn from(session: &Session) -> Self {
        let registered = session.placements.iter().flat_map(|all| all.values());
        Self {
            demands: session.demands.iter().map(stored_demand).collect(),
            placements: registered.map(|placement| placement.spec.clone()).collect(),
            blacklist: session.blacklist.iter().cloned().collect(),
            acknowledged: session.mailbox.acknowledged,
            events: session.mailbox.beyond(0).map(Into::into).collect(),
            sequence: session.sequence,
            last_serial: session.last_serial,
            stock: session.stock,
            registered_key: session.registered_key.as_deref().cloned(),
        }
    }
}

impl TryFrom<StoredSession> for Session {
    type Error = Unreadable;

    fn try_from(session: StoredSession) -> Result<Self, Unreadable> {
        let by_tags = |spec| placement(spec).map(|each| (each.tags.clone(), each));
        let placements = session.placements.into_iter().map(by_tags);
        let placements = placements.collect::<Result<BTreeMap<_, _>, _>>()?;
        let events = session.events.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
        Ok(Self {
            demands: session.demands.into_iter().map(live_demand).collect::<Result<_, _>>()?,
            placements: (!placements.is_empty()).then(|| Arc::new(placements)),
            blacklist: session.blacklist.into_iter().collect(),
            mailbox: Mailbox::restored(session.acknowledged, events),
            sequence: session.sequence,
            last_serial: session.last_serial,
            stock: session.stock,
            registered_key: session.registered_key.map(Into::into),
        })
    }
}

fn stored_demand((key, demand): (&DemandKey, &Demand)) -> StoredDemand {
    let Demand { size, anywhere, places, partition, gang, placement, growth } = demand.clone();
    StoredDemand {
        key: key.clone(),
        size: size.into(),
        anywhere,
        places: places.into_iter().collect(),
        partition: partition.to_string(),
        gang,
        placement: placement.map(|placement| placement.spec.clone()),
        growth: growth.map(|growth| StoredGrowth {
            container: growth.container.into(),
            node: growth.node.0,
            target: (&growth.target).into(),
        }),
    }
}

fn live_demand(stored: StoredDemand) -> Result<(DemandKey, Demand), Unreadable> {
    let growth = |StoredGrowth { container, node, target }| {
        Arc::new(Growth {
            container: container.into(),
            node: NodeNumber(node),
            target: target.into(),
        })
    };
    let demand = Demand {
        size: stored.size.into(),
        anywhere: stored.anywhere,
        places: stored.places.into_iter().collect(),
        partition: stored.partition.as_str().into(),
        gang: stored.gang,
        placement: stored.placement.map(placement).transpose()?,
        growth: stored.growth.map(growth),
    };
    Ok((stored.key, demand))
}

fn placement(spec: PlacementSpec) -> Result<Arc<TaskPlacement>, Unreadable> {
    TaskPlacement::new(spec).map_err(|cause| Unreadable::Garbled(cause.to_string()))
}

impl From<&Event> for StoredEvent {
    fn from(event: &Event) -> Self {
        let kind = match event {
            Event::Granted(container, demand) => Kind::Granted(StoredGrant {
                container: container.as_ref().into(),
                demand: demand.clone(),
            }),
            Event::Completed(id, exit) => {
                Kind::Completed(Completion { id: id.into(), exit: exit.into() })
            }
            Event::NodeUpdated(node) => Kind::NodeUpdated(node.0),
            Event::Resized(container) => Kind::Resized(container.as_ref().into()),
            Event::Rejected(ask) => Kind::Rejected((**ask).clone()),
            Event::AddedAt(cursor) => Kind::AddedAt(*cursor),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<StoredEvent> for Event {
    type Error = Unreadable;

    fn try_from(event: StoredEvent) -> Result<Self, Unreadable> {
        match event.kind {
            Some(Kind::Granted(grant)) => {
                Ok(Self::Granted(Arc::new(grant.container.into()), grant.demand))
            }
            Some(Kind::Completed(Completion { id, exit })) => {
                Ok(Self::Completed(id.into(), exit.into()))
            }
            Some(Kind::NodeUpdated(node)) => Ok(Self::NodeUpdated(NodeNumber(node))),
            Some(Kind::Resized(container)) => Ok(Self::Resized(Arc::new(container.into()))),
            Some(Kind::Rejected(ask)) => Ok(Self::Rejected(Arc::new(ask))),
            Some(Kind::AddedAt(cursor)) => Ok(Self::AddedAt(cursor)),
            None => Err(Unreadable::Garbled("it holds an event of an unknown kind".to_owned())),
        }
    }
}
