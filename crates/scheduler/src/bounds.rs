//! Bounds on what grants add to every replica's memory: live containers, and events in mailboxes.
//!
//! Resources alone do not bound either, since a container may be as small as 1 MiB.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use triply_state::{Application, MAX_GANG};

/// A user, or all unproven ones, across all queues and partitions.
pub type TenantId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub application_containers: u64,
    /// A user holds no more containers than it leaves to the others, and so half of these at most.
    pub cluster_containers: u64,
    /// Events that its master has not acknowledged.
    pub application_events: u64,
    pub user_events: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            application_containers: 500_000,
            cluster_containers: 5_000_000,
            application_events: 100_000,
            user_events: 1_000_000,
        }
    }
}

/// A bound that a grant would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The gang is larger than any may be.
    Gang,
    ApplicationContainers {
        live: u64,
        limit: u64,
    },
    ApplicationEvents {
        waiting: u64,
        limit: u64,
    },
    UserContainers {
        live: u64,
        left: u64,
        limit: u64,
    },
    UserEvents {
        waiting: u64,
        limit: u64,
    },
}

/// Where one application's counts are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    slot: usize,
    pub tenant: TenantId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Counts {
    containers: u64,
    events: u64,
}

#[derive(Clone, Debug)]
struct Tenant {
    name: Arc<str>,
    applications: usize,
    counts: Counts,
}

/// The counts of each application and user, with those of the plan in flight.
#[derive(Clone, Debug, Default)]
pub struct Accounts {
    bounds: Bounds,
    applications: Slab<Counts>,
    tenants: Slab<Tenant>,
    by_name: HashMap<Arc<str>, TenantId>,
    containers: u64,
}

impl Accounts {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, ..Self::default() }
    }

    pub fn open(&mut self, name: &Arc<str>) -> Account {
        let tenant = *self.by_name.entry(name.clone()).or_insert_with(|| {
            let tenant = Tenant { name: name.clone(), applications: 0, counts: Counts::default() };
            self.tenants.insert(tenant)
        });
        self.tenants[tenant].applications += 1;
        Account { slot: self.applications.insert(Counts::default()), tenant }
    }

    pub fn close(&mut self, account: Account) {
        self.set(account, Counts::default());
        self.applications.remove(account.slot);
        self.tenants[account.tenant].applications -= 1;
        if self.tenants[account.tenant].applications == 0 {
            self.by_name.remove(&self.tenants.remove(account.tenant).name);
        }
    }

    /// Takes the counts from the state. Returns whether either fell.
    pub fn read(&mut self, account: Account, app: &Application) -> bool {
        let events = app.session.as_ref().map_or(0, |session| session.mailbox.unacknowledged());
        let new = Counts { containers: app.containers.len() as u64, events: events as u64 };
        let old = self.set(account, new);
        new.containers < old.containers || new.events < old.events
    }

    /// Counts containers as granted, each with the event that says so.
    pub fn grant(&mut self, account: Account, count: u32) {
        let (Counts { containers, events }, count) =
            (self.applications[account.slot], u64::from(count));
        self.set(account, Counts { containers: containers + count, events: events + count });
    }

    /// The bound, if any, that `count` more containers would pass.
    pub fn bound(&self, account: Account, count: u32) -> Option<Bound> {
        let (bounds, count) = (&self.bounds, u64::from(count));
        let (own, user) = (self.applications[account.slot], self.tenants[account.tenant].counts);
        let left = bounds.cluster_containers.saturating_sub(self.containers);
        // One more than a gang, since its master may be counted with it.
        if count > u64::from(MAX_GANG) + 1 {
            Some(Bound::Gang)
        } else if own.containers + count > bounds.application_containers {
            let limit = bounds.application_containers;
            Some(Bound::ApplicationContainers { live: own.containers, limit })
        } else if own.events + count > bounds.application_events {
            Some(Bound::ApplicationEvents { waiting: own.events, limit: bounds.application_events })
        } else if user.containers + count > left.saturating_sub(count) {
            let limit = bounds.cluster_containers;
            Some(Bound::UserContainers { live: user.containers, left, limit })
        } else if user.events + count > bounds.user_events {
            Some(Bound::UserEvents { waiting: user.events, limit: bounds.user_events })
        } else {
            None
        }
    }

    /// Returns the old counts.
    fn set(&mut self, account: Account, new: Counts) -> Counts {
        let old = std::mem::replace(&mut self.applications[account.slot], new);
        let user = &mut self.tenants[account.tenant].counts;
        user.containers = user.containers + new.containers - old.containers;
        user.events = user.events + new.events - old.events;
        self.containers = self.containers + new.containers - old.containers;
        old
    }
}
