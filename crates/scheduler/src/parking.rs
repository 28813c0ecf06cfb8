//! Asks that were tried in vain, and are not tried again until something changes.
//!
//! Waking them takes constant time. They are then recalled a few at a time for each user, oldest
//! first, so no number of parked asks makes a plan slow, or delays the recall of another user's.

use std::collections::BTreeMap;

use crate::bounds::TenantId;

/// An application's parked asks beyond this many wait apart, so as not to delay its user's others.
const FEW: usize = 256;
/// How many asks one plan recalls from each lot: its part of the total, within these limits.
const RECALLED_IN_ALL: usize = 8192;
const RECALLED_AT_LEAST: usize = 8;
const RECALLED_AT_MOST: usize = 256;

/// What a parked ask waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    /// No node is one of those that it needs.
    NodeJoins,
    /// Room may come free, a limit may lift, or a later ask may take room that it should reserve.
    AnyChange,
}

/// Where an ask is parked.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    lot: Lot,
    number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lot {
    until: Until,
    tenant: TenantId,
    is_overflow: bool,
}

#[derive(Clone, Debug)]
pub struct Parking<T> {
    /// Each by ticket number. None is empty.
    lots: BTreeMap<Lot, BTreeMap<u64, T>>,
    last_number: u64,
    /// By [`Until`]: the tickets up to this number have been woken.
    woken: [u64; 2],
}

impl<T> Default for Parking<T> {
    fn default() -> Self {
        Self { lots: BTreeMap::new(), last_number: 0, woken: [0; 2] }
    }
}

impl<T: Copy> Parking<T> {
    /// Parks an ask of an application that has `parked` others here.
    pub fn park(&mut self, ask: T, until: Until, tenant: TenantId, parked: usize) -> Ticket {
        let lot = Lot { until, tenant, is_overflow: parked >= FEW };
        self.last_number += 1;
        self.lots.entry(lot).or_default().insert(self.last_number, ask);
        Ticket { lot, number: self.last_number }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        if let Some(asks) = self.lots.get_mut(&ticket.lot) {
            asks.remove(&ticket.number);
            if asks.is_empty() {
                self.lots.remove(&ticket.lot);
            }
        }
    }

    pub fn wake(&mut self, until: Until) {
        self.woken[until as usize] = self.last_number;
    }

    pub fn has_woken(&self) -> bool {
        self.lots.keys().any(|lot| self.woken_in(lot).next().is_some())
    }

    /// The woken asks whose turn it is.
    pub fn due(&self) -> Vec<T> {
        let each = RECALLED_IN_ALL / self.lots.len().max(1);
        let each = each.clamp(RECALLED_AT_LEAST, RECALLED_AT_MOST);
        self.lots.keys().flat_map(|lot| self.woken_in(lot).take(each)).collect()
    }

    fn woken_in(&self, lot: &Lot) -> impl Iterator<Item = T> {
        self.lots[lot].range(..=self.woken[lot.until as usize]).map(|(_, ask)| *ask)
    }
}
