//! Whether a container may run on a node at all, however much room the node has.
//!
//! This is the one statement of the rules. The planner searches by it, `apply` checks each grant by
//! it, and `triply app why` words its verdicts.

use imbl::OrdSet;
use triply_model::{Capabilities, Label};

use crate::queues::may_use;
use crate::{Application, Cluster, Demand, Node};

/// What an ask requires of a node.
#[derive(Clone, Copy, Debug)]
pub struct Constraints<'a> {
    pub label: &'a Label,
    /// The application's queue may use that label.
    pub may_use_label: bool,
    pub needs: Capabilities,
    pub blacklist: Option<&'a OrdSet<String>>,
    /// The demand whose hosts and racks it must keep to, where they are strict.
    pub locality: Option<&'a Demand>,
}

/// What the rules look at in a node.
#[derive(Clone, Copy, Debug)]
pub struct NodeTraits<'a> {
    pub host: &'a str,
    pub rack: &'a str,
    pub label: &'a Label,
    pub capabilities: Capabilities,
}

/// The first rule that keeps an ask off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Infeasible {
    OtherLabel,
    LabelDenied,
    MissingCapability,
    Blacklisted,
    Locality,
}

pub fn feasible(ask: &Constraints, node: &NodeTraits) -> Result<(), Infeasible> {
    let is_listed =
        |places: &OrdSet<String>| places.contains(node.host) || places.contains(node.rack);
    if ask.label != node.label {
        Err(Infeasible::OtherLabel)
    } else if !ask.may_use_label {
        Err(Infeasible::LabelDenied)
    } else if !node.capabilities.contains(ask.needs) {
        Err(Infeasible::MissingCapability)
    } else if ask.blacklist.is_some_and(is_listed) {
        Err(Infeasible::Blacklisted)
    } else if ask.locality.is_some_and(|demand| !locality_allows(demand, node)) {
        Err(Infeasible::Locality)
    } else {
        Ok(())
    }
}

/// YARN's `relaxLocality`: a host that is named will do. Otherwise the ask for its rack decides, or
/// the one for any node if the rack is not named.
fn locality_allows(demand: &Demand, node: &NodeTraits) -> bool {
    let wider = demand.places.get(node.rack).unwrap_or(&demand.anywhere);
    !wider.strict || demand.places.contains_key(node.host)
}

impl Cluster {
    /// What a demand of `application` requires of a node, or without one, what its master does.
    pub fn constraints<'a>(
        &self,
        application: &'a Application,
        demand: Option<&'a Demand>,
    ) -> Constraints<'a> {
        let label = demand.map_or(&application.master_partition, |demand| &demand.partition);
        Constraints {
            label,
            may_use_label: label.is_empty()
                || may_use(self.queues.settings(application.queue.as_str()), label),
            needs: application.needs(),
            blacklist: application.session.as_ref().map(|session| &session.blacklist),
            locality: demand,
        }
    }
}

impl Application {
    /// What its containers need of a node.
    pub fn needs(&self) -> Capabilities {
        Capabilities::needed_by(&self.submission.kind)
    }
}

impl Node {
    pub fn traits(&self) -> NodeTraits<'_> {
        NodeTraits {
            host: &self.id.host,
            rack: &self.spec.rack,
            label: self.partition(),
            capabilities: self.capabilities(),
        }
    }
}
