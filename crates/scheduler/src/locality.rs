//! Finding a node for a demand that names hosts or racks (delay scheduling, as in Hadoop's
//! `RegularContainerAllocator`).

use std::collections::VecDeque;

use triply_proto::store::QueueConfig;
use triply_state::{Constraints, Demand, NodeNumber};

use crate::budget::Work;
use crate::nodes::{Nodes, SchedulerNode, Scope};

/// Why a search found no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// It will take other nodes once it has waited this long in all.
    Delayed(u64),
    NoRoom,
    /// It needs hosts or racks that the partition does not have.
    NoSuchNode,
}

/// One demand's search, for the length of one pass. Room only shrinks during a pass, so a place
/// that was found full is not tried again.
pub struct Search<'a> {
    /// Less what this pass has granted, so that it is what `apply` will see.
    demand: Demand,
    hosts: Places<'a>,
    racks: Places<'a>,
    names_a_node: bool,
}

#[derive(Default)]
struct Places<'a> {
    untried: VecDeque<&'a str>,
    /// One of them exists but is full, so waiting may pay.
    missed: bool,
}

impl<'a> Places<'a> {
    fn find(
        &mut self,
        demand: &Demand,
        work: &Work,
        find: impl Fn(&'a str) -> Option<NodeNumber>,
    ) -> Option<NodeNumber> {
        while let Some(place) = self.untried.pop_front() {
            work.add(1);
            if !demand.places.contains_key(place) {
                continue;
            }
            if let Some(number) = find(place) {
                // It goes to the back, which spreads containers over all that were named.
                self.untried.push_back(place);
                return Some(number);
            }
            self.missed = true;
        }
        None
    }
}

impl<'a> Search<'a> {
    pub fn new(demand: &'a Demand, constraints: &Constraints, nodes: &Nodes, work: &Work) -> Self {
        // Going through the shorter list keeps an ask of any length within a look at each node.
        let mut named: Vec<_> = if demand.places.len() <= nodes.count() {
            demand.places.iter().collect()
        } else {
            nodes.places().filter_map(|place| demand.places.get_key_value(place)).collect()
        };
        named.sort_unstable_by_key(|(place, _)| *place);
        work.add(demand.places.len().min(nodes.count()) as u64);

        let (mut hosts, mut racks, mut names_a_node) =
            (Places::default(), Places::default(), false);
        for (place, request) in named {
            let places = if nodes.has_host(place) {
                &mut hosts
            } else if nodes.has_rack(place) && !request.strict {
                &mut racks
            } else {
                continue;
            };
            names_a_node = true;
            if !constraints.blacklist.is_some_and(|blacklist| blacklist.contains(place)) {
                places.untried.push_back(place.as_str());
            }
        }
        Self { demand: demand.clone(), hosts, racks, names_a_node }
    }

    /// `best_in` gives the best node in a scope, of those with room that meet the constraints.
    pub fn find(
        &mut self,
        constraints: &Constraints,
        config: &QueueConfig,
        waited_ms: u64,
        work: &Work,
        best_in: impl Fn(Scope, &Constraints) -> Option<NodeNumber>,
    ) -> Result<NodeNumber, Miss> {
        let demand = &self.demand;
        let constraints = Constraints { locality: Some(demand), ..*constraints };
        let find = |scope| best_in(scope, &constraints);
        if let Some(number) = self.hosts.find(demand, work, |host| find(Scope::Host(host))) {
            return Ok(number);
        }
        let mut delay_ms = if self.hosts.missed { config.node_delay_ms } else { 0 };
        if waited_ms >= delay_ms {
            if let Some(number) = self.racks.find(demand, work, |rack| find(Scope::Rack(rack))) {
                return Ok(number);
            }
            let more_ms = if self.racks.missed { config.rack_delay_ms } else { 0 };
            delay_ms = delay_ms.saturating_add(more_ms);
        }
        if waited_ms < delay_ms {
            Err(Miss::Delayed(delay_ms))
        } else if !demand.anywhere.strict {
            find(Scope::Anywhere).ok_or(Miss::NoRoom)
        } else if self.names_a_node {
            Err(Miss::NoRoom)
        } else {
            Err(Miss::NoSuchNode)
        }
    }

    pub fn allows(&self, node: &SchedulerNode, constraints: &Constraints) -> bool {
        node.meets(&Constraints { locality: Some(&self.demand), ..*constraints })
    }

    pub fn serve(&mut self, node: &SchedulerNode) {
        self.demand.serve(&node.host, &node.rack);
    }
}
