//! What an ApplicationMaster still wants.

use std::sync::Arc;

use imbl::OrdMap;
use triply_model::{ContainerId, Label, Resources};
use triply_proto::store::{DemandKey, LocationRequest, Submission};

use crate::NodeNumber;
use crate::constraint::TaskPlacement;
use crate::container::Container;

/// The location that stands for any node.
pub const ANYWHERE: &str = "*";

/// The most asks and blacklist entries that one master may have outstanding.
pub const MAX_OPEN_ASKS: usize = 200_000;
/// The most containers in one gang, all of which one plan must place.
pub const MAX_GANG: u32 = 20_000;

/// One demand counts for at most this much of a resource, so that sums stay exact.
const PENDING_CAP: u64 = 1 << 44;

/// The asks that share a priority, a request id and a size (Hadoop's `AppPlacementAllocator`).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// The size of each container, rounded as it will be granted.
    pub size: Resources,
    /// The total. Nothing is granted beyond it, whatever `places` says.
    pub anywhere: LocationRequest,
    /// Where part of the total would best run, by host or by rack.
    pub places: OrdMap<String, LocationRequest>,
    pub partition: Label,
    pub gang: bool,
    pub placement: Option<Arc<TaskPlacement>>,
    /// It is not for a new container, but for what one lacks of a larger size.
    pub growth: Option<Arc<Growth>>,
}

#[derive(Debug, PartialEq)]
pub struct Growth {
    pub container: ContainerId,
    pub node: NodeNumber,
    pub target: Resources,
}

/// Growth goes before the new containers of the same priority, as in Hadoop. Its keys have no size,
/// and request ids below this.
const GROWTH_IDS_END: i64 = i64::MIN / 2;

pub(crate) fn growth_key(container: &Container) -> DemandKey {
    let id = container.id;
    let unique = (u64::from(id.attempt.number) << 40 | id.serial()) % (1 << 62);
    let request_id = i64::MIN + unique as i64;
    DemandKey { priority: container.priority, request_id, ..DemandKey::default() }
}

pub(crate) fn is_growth_key(key: &DemandKey) -> bool {
    key.request_id < GROWTH_IDS_END && key.size == Default::default()
}

impl Demand {
    /// Where the master would best run, if the submission says.
    pub(crate) fn of_master(submission: &Submission) -> Option<Arc<Self>> {
        let mut demand = Self { size: (&submission.master_size).into(), ..Self::default() };
        demand.anywhere.count = 1;
        for (location, &strict) in &submission.master_locations {
            demand.set(location, LocationRequest { count: 1, strict });
        }
        demand.has_locality().then(|| Arc::new(demand))
    }

    pub fn count(&self) -> u32 {
        self.anywhere.count
    }

    /// Whether it prefers or needs certain nodes.
    pub fn has_locality(&self) -> bool {
        self.anywhere.strict || !self.places.is_empty()
    }

    /// Counts one container as granted on a node with this host and rack.
    pub fn serve(&mut self, host: &str, rack: &str) {
        self.anywhere.count = self.anywhere.count.saturating_sub(1);
        for location in [host, rack] {
            if let Some(&request) = self.places.get(location) {
                self.set(
                    location,
                    LocationRequest { count: request.count.saturating_sub(1), ..request },
                );
            }
        }
    }

    pub(crate) fn set(&mut self, location: &str, request: LocationRequest) {
        if location == ANYWHERE {
            self.anywhere = request;
        } else if request.count == 0 {
            self.places.remove(location);
        } else {
            self.places.insert(location.to_owned(), request);
        }
    }

    fn is_empty(&self) -> bool {
        self.count() == 0 && self.places.is_empty()
    }
}

/// What `count` containers of `size` add to a sum of pending resources.
pub fn pending_amount(size: &Resources, count: u32) -> Resources {
    size.map(|amount| amount.saturating_mul(count.into()).min(PENDING_CAP))
}

/// One master's demands, in the order in which they are served. A copy shares its memory with the
/// original, and no change or sum needs a look at all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demands {
    by_key: OrdMap<DemandKey, Demand>,
    totals: Totals,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Totals {
    /// One for each demand, and one for each place that it names.
    asks: usize,
    containers: u64,
    growing: usize,
    resources: Resources,
}

impl Totals {
    fn add(&mut self, demand: &Demand) {
        self.asks += 1 + demand.places.len();
        self.growing += usize::from(demand.growth.is_some());
        self.containers += u64::from(demand.count());
        self.resources += &pending_amount(&demand.size, demand.count());
    }

    fn subtract(&mut self, demand: &Demand) {
        self.asks -= 1 + demand.places.len();
        self.growing -= usize::from(demand.growth.is_some());
        self.containers -= u64::from(demand.count());
        self.resources -= &pending_amount(&demand.size, demand.count());
    }
}

impl Demands {
    pub fn get(&self, key: &DemandKey) -> Option<&Demand> {
        self.by_key.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DemandKey, &Demand)> {
        self.by_key.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &DemandKey> {
        self.by_key.keys()
    }

    /// How many asks it would take to state them all again.
    pub fn asks(&self) -> usize {
        self.totals.asks
    }

    /// How many containers wait to grow.
    pub fn growing(&self) -> usize {
        self.totals.growing
    }

    pub fn pending_containers(&self) -> u64 {
        self.totals.containers
    }

    pub fn pending_resources(&self) -> &Resources {
        &self.totals.resources
    }

    /// Changes a demand, which starts empty if it is new, and is removed if it ends empty.
    pub(crate) fn edit(&mut self, key: &DemandKey, change: impl FnOnce(&mut Demand)) {
        let demand = match self.by_key.get_mut(key) {
            Some(demand) => {
                self.totals.subtract(demand);
                demand
            }
            None => self.by_key.entry(key.clone()).or_default(),
        };
        change(demand);
        if demand.is_empty() {
            self.by_key.remove(key);
        } else {
            self.totals.add(demand);
        }
    }

    pub(crate) fn remove(&mut self, key: &DemandKey) {
        self.edit(key, |demand| *demand = Demand::default());
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }
}

impl FromIterator<(DemandKey, Demand)> for Demands {
    fn from_iter<I: IntoIterator<Item = (DemandKey, Demand)>>(all: I) -> Self {
        let mut demands = Self::default();
        for (key, demand) in all {
            demands.edit(&key, |empty| *empty = demand);
        }
        demands
    }
}
