//! Carrying out the scheduler's plan.
//!
//! The planner saw an older cluster, so every decision is checked again here.

use std::sync::Arc;

use triply_proto::exit_status::PREEMPTED;
use triply_proto::store::{DemandKey, Plan, PlannedGrant};
use triply_proto::v1::{AttemptState, ContainerId, Exit, Resources};

use super::{Step, ledger};
use crate::{Change, Cluster, Container, Event, Holding, Node, NodeNumber, Session, same_label};

/// What a planned grant may have now, wherever there is room for it.
struct Allowance {
    size: Resources,
    partition: String,
    count: u32,
}

impl Allowance {
    fn suits(&self, node: &Node, session: &Session, counts_vcores: bool) -> bool {
        node.is_schedulable()
            && same_label(node.partition(), &self.partition)
            && !session.blacklist.contains(&node.id.host)
            && !session.blacklist.contains(&node.spec.rack)
            && self.size.fits_in(&node.free(), counts_vcores)
    }
}

impl Cluster {
    fn allowance(&self, planned: &PlannedGrant) -> Option<Allowance> {
        let (application, session) = self.session(planned.attempt).ok()?;
        let (size, partition, wanted) = match &planned.demand {
            None if application.wants_master() => {
                (&application.submission.master_size, application.master_partition(), 1)
            }
            None => return None,
            Some(key) => {
                let demand = session.demands.get(key)?;
                (&demand.size, demand.partition.as_str(), demand.count())
            }
        };
        let holding = Holding { queue: &application.queue, partition, size };
        let wanted = wanted.min(planned.nodes.len() as u32);
        let count = self.queues.room_for(&holding, wanted, self.partitions.get(partition)?);
        Some(Allowance { size: size.clone(), partition: partition.to_owned(), count })
    }

    /// How many containers the demand needs at once, if it is a gang.
    fn gang_size(&self, planned: &PlannedGrant) -> Option<usize> {
        let demand = self.session(planned.attempt).ok()?.1.demands.get(planned.demand.as_ref()?)?;
        demand.gang.then_some(demand.count() as usize)
    }
}

impl Step<'_> {
    pub(super) fn carry_out(&mut self, plan: Plan) {
        for planned in &plan.grants {
            match self.cluster.gang_size(planned) {
                Some(size) if size == planned.nodes.len() => self.grant_all_or_none(planned),
                Some(_) => {}
                None => _ = self.grant(planned),
            }
        }
        for id in plan.warnings {
            self.set_warning(id, Some(self.now_ms));
        }
        for id in plan.reprieves {
            self.set_warning(id, None);
        }
        let preempted = Exit::new(PREEMPTED, "Preempted, to give another queue its share.");
        for id in plan.kills {
            self.stop_container(id, &preempted);
        }
    }

    fn grant_all_or_none(&mut self, planned: &PlannedGrant) {
        let (before, changes) = (self.cluster.clone(), self.changes.len());
        if self.grant(planned) != Some(planned.nodes.len() as u32) {
            *self.cluster = before;
            self.changes.truncate(changes);
        }
    }

    /// Grants a container on each planned node that may have one, and returns their count.
    /// The application and its queue are looked up once for all of them.
    fn grant(&mut self, planned: &PlannedGrant) -> Option<u32> {
        let allowance = self.cluster.allowance(planned)?;
        let Cluster { applications, nodes, queues, container_epoch, .. } = &mut *self.cluster;
        let id = planned.attempt.application;
        let application = Arc::make_mut(applications.get_mut(&id)?);
        let (accrued, mut count) = (application.accrued_at(self.clock), 0);
        for &number in &planned.nodes {
            let Some(session) = application.session.as_mut().filter(|_| count < allowance.count)
            else {
                break;
            };
            let suits = |node: &&mut Node| allowance.suits(node, session, queues.counts_vcores());
            let Some(node) = nodes.get_mut(NodeNumber(number)).filter(suits) else { continue };
            session.last_serial += 1;
            let container = Arc::new(Container {
                id: planned.attempt.container(*container_epoch, session.last_serial),
                node: node.number,
                node_record: node.spec.record_id,
                size: allowance.size.clone(),
                priority: planned.demand.as_ref().map_or(0, |key| key.priority),
                request_id: planned.demand.as_ref().map_or(0, |key| key.request_id),
                master: planned.demand.is_none(),
                granted_ms: self.now_ms,
                granted: self.clock,
                started: false,
                stopping: None,
                warned_ms: None,
            });
            if let Some(key) = &planned.demand {
                deliver(session, key, node, container.clone());
            } else {
                application.attempt.state = AttemptState::Allocated;
                application.attempt.master = Some((container.id, node.number));
                self.changes.extend([Change::Application(id), Change::Orders(node.number)]);
            }
            if application.nodes.add(node.number) {
                node.applications.insert(id);
            }
            ledger::place(container.clone(), application, node);
            self.changes.push(Change::Granted(container));
            count += 1;
        }
        if count > 0 {
            application.accrued = accrued;
            let (partition, size) = (&allowance.partition, &allowance.size.times(count.into()));
            queues.charge(&Holding { queue: &application.queue, partition, size });
            self.changes.extend(planned.demand.is_some().then_some(Change::Mail(id)));
        }
        Some(count)
    }

    fn set_warning(&mut self, id: ContainerId, warned_ms: Option<u64>) {
        let flips = |container: &Container| container.warned_ms.is_some() != warned_ms.is_some();
        if !self.cluster.container(id).is_some_and(flips) {
            return;
        }
        let edited = self.cluster.edit_container(id, |container| container.warned_ms = warned_ms);
        if let Some((application, _)) = edited {
            match warned_ms {
                Some(_) => application.warned.insert(id),
                None => application.warned.remove(&id),
            };
        }
        self.changes.extend([Change::Warning(id), Change::Mail(id.application())]);
    }
}

/// Counts `container` against the demand that it serves, and tells the master.
fn deliver(session: &mut Session, key: &DemandKey, node: &Node, container: Arc<Container>) {
    if let Some(demand) = session.demands.get_mut(key) {
        demand.serve(node);
        if demand.is_empty() {
            session.demands.remove(key);
        }
    }
    session.mailbox.post(Event::Granted(container, key.clone()));
}
