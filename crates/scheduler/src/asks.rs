//! One application's pending asks in one partition, indexed so that nothing needs a look at all.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::ops::Index;

use slab::Slab;
use triply_model::Resources;
use triply_proto::store::DemandKey;
use triply_state::{Application, Demand, pending_amount};

use crate::parking::Ticket;
use crate::shape::Shapes;

/// Hadoop's `SchedulerRequestKey`. `None` is the master's own container, which sorts first.
pub type AskKey = Option<DemandKey>;
pub type AskSlot = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct PendingAsk {
    pub key: AskKey,
    pub size: Resources,
    pub count: u32,
    /// It prefers or needs certain hosts or racks.
    pub has_locality: bool,
    /// It has tags or a placement constraint, or is for a container to grow.
    pub has_placement: bool,
    /// All of `count` at once, or none.
    pub gang: bool,
    /// For a master: the size and count of the gang that must fit beside it. A master that starts
    /// only when its gang fits beside all earlier masters can never be part of a deadlock.
    pub gang_to_follow: Option<(Resources, u32)>,
}

impl PendingAsk {
    pub fn of_master(app: &Application) -> Option<Self> {
        if !app.wants_master() {
            return None;
        }
        let gang = app.submission.gang.as_ref();
        let gang = gang.filter(|gang| gang.count > 0 && app.partition == app.master_partition);
        Some(Self {
            key: None,
            size: app.master_size.clone(),
            count: 1,
            has_locality: app.master_demand.is_some(),
            has_placement: false,
            gang: false,
            gang_to_follow: gang.map(|gang| ((&gang.size).into(), gang.count)),
        })
    }

    pub fn of_demand(key: &DemandKey, demand: &Demand) -> Self {
        Self {
            key: Some(key.clone()),
            size: demand.size.clone(),
            count: demand.count(),
            has_locality: demand.has_locality(),
            has_placement: demand.placement.is_some() || demand.growth.is_some(),
            gang: demand.gang,
            gang_to_follow: None,
        }
    }

    pub fn is_master(&self) -> bool {
        self.key.is_none()
    }

    /// How many containers one grant gives it.
    pub fn granted_at_once(&self) -> u32 {
        if self.gang { self.count } else { 1 }
    }

    /// The size of each container that must find room at the same moment.
    pub fn batch(&self) -> impl Iterator<Item = &Resources> {
        let following =
            self.gang_to_follow.iter().flat_map(|(size, count)| repeat_n(size, *count as usize));
        repeat_n(&self.size, self.granted_at_once() as usize).chain(following)
    }

    /// The length of [`Self::batch`].
    pub fn batch_count(&self) -> u32 {
        let following = self.gang_to_follow.as_ref().map_or(0, |(_, count)| *count);
        self.granted_at_once().saturating_add(following)
    }

    /// The sum of [`Self::batch`].
    pub fn batch_size(&self) -> Resources {
        let own = self.size.times(self.granted_at_once().into());
        match &self.gang_to_follow {
            Some((size, count)) => &own + &size.times((*count).into()),
            None => own,
        }
    }

    /// The size of the last container of [`Self::batch`].
    pub fn last_size(&self) -> &Resources {
        self.gang_members().map_or(&self.size, |(size, _)| size)
    }

    /// The size and count of a gang's tasks.
    pub fn gang_members(&self) -> Option<(&Resources, u32)> {
        let following = self.gang_to_follow.as_ref().map(|(size, count)| (size, *count));
        following.or(self.gang.then_some((&self.size, self.count)))
    }

    pub fn involves_gang(&self) -> bool {
        self.gang_members().is_some()
    }
}

/// An ask, with what the scheduler has noted of it.
#[derive(Clone, Debug)]
pub struct IndexedAsk {
    pub ask: PendingAsk,
    pub shape: Shapes,
    pub parked: Option<Ticket>,
    /// Since when it has passed up room, to wait for better nodes or for the end of a pause.
    pub delayed_since_ms: Option<u64>,
}

impl IndexedAsk {
    fn is_ready(&self) -> bool {
        self.ask.count > 0 && self.parked.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Asks {
    slots: Slab<IndexedAsk>,
    by_key: BTreeMap<AskKey, AskSlot>,
    /// For each shape, the asks that are neither parked nor served in full. No map is empty.
    ready: Vec<(Shapes, BTreeMap<AskKey, AskSlot>)>,
    /// Those that involve a gang, and are not served yet.
    gangs: BTreeMap<AskKey, AskSlot>,
    pending: Resources,
    pending_tasks: u64,
    parked: usize,
}

impl Index<AskSlot> for Asks {
    type Output = IndexedAsk;

    fn index(&self, slot: AskSlot) -> &IndexedAsk {
        &self.slots[slot]
    }
}

impl Asks {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn slot_of(&self, key: &AskKey) -> Option<AskSlot> {
        self.by_key.get(key).copied()
    }

    pub fn any_slot(&self) -> Option<AskSlot> {
        self.by_key.values().next().copied()
    }

    pub fn first_gang(&self) -> Option<AskSlot> {
        self.gangs.values().next().copied()
    }

    /// The first ask that is ready, of those with one of `shapes`.
    pub fn first_ready(&self, shapes: Shapes) -> Option<AskSlot> {
        let matching = self.ready.iter().filter(|(shape, _)| shape & shapes != 0);
        matching.filter_map(|(_, asks)| asks.first_key_value()).min().map(|(_, slot)| *slot)
    }

    pub fn ready_shapes(&self) -> Shapes {
        self.ready.iter().fold(0, |all, (shape, _)| all | shape)
    }

    pub fn pending(&self) -> Resources {
        // Capped again, so that the sums of many applications stay exact too.
        pending_amount(&self.pending, 1)
    }

    pub fn wants_tasks(&self) -> bool {
        self.pending_tasks > 0
    }

    pub fn parked(&self) -> usize {
        self.parked
    }

    pub fn insert(&mut self, indexed: IndexedAsk) {
        let key = indexed.ask.key.clone();
        let slot = self.slots.insert(indexed);
        self.by_key.insert(key, slot);
        self.index_slot(slot);
    }

    pub fn remove(&mut self, slot: AskSlot) -> IndexedAsk {
        self.unindex_slot(slot);
        let removed = self.slots.remove(slot);
        self.by_key.remove(&removed.ask.key);
        if self.slots.is_empty() {
            self.slots.shrink_to_fit();
        }
        removed
    }

    /// Counts `count` containers as granted.
    pub fn serve(&mut self, slot: AskSlot, count: u32) {
        let ask = &mut self.slots[slot].ask;
        if count == ask.count {
            return self.edit(slot, |served| served.ask.count = 0);
        }
        // It stays in every index, so only the sums change.
        self.pending -= &pending_amount(&ask.size, ask.count);
        ask.count -= count;
        self.pending += &pending_amount(&ask.size, ask.count);
        self.pending_tasks -= u64::from(count);
    }

    /// Parks an ask, or with `None` makes it ready. Returns the ticket that it had.
    pub fn set_parked(&mut self, slot: AskSlot, ticket: Option<Ticket>) -> Option<Ticket> {
        let old = self.slots[slot].parked;
        self.edit(slot, |indexed| indexed.parked = ticket);
        old
    }

    /// Starts the ask's delay unless it has begun, and returns when it began.
    pub fn begin_delay(&mut self, slot: AskSlot, now_ms: u64) -> u64 {
        *self.slots[slot].delayed_since_ms.get_or_insert(now_ms)
    }

    pub fn forget_delays(&mut self) {
        for (_, indexed) in &mut self.slots {
            indexed.delayed_since_ms = None;
        }
    }

    fn edit(&mut self, slot: AskSlot, change: impl FnOnce(&mut IndexedAsk)) {
        self.unindex_slot(slot);
        change(&mut self.slots[slot]);
        self.index_slot(slot);
    }

    fn index_slot(&mut self, slot: AskSlot) {
        let indexed @ IndexedAsk { ask, shape, .. } = &self.slots[slot];
        self.pending += &pending_amount(&ask.size, ask.count);
        self.pending_tasks += if ask.is_master() { 0 } else { u64::from(ask.count) };
        self.parked += usize::from(indexed.parked.is_some());
        if ask.involves_gang() && ask.count > 0 {
            self.gangs.insert(ask.key.clone(), slot);
        }
        if indexed.is_ready() {
            match self.ready.iter_mut().find(|(each, _)| each == shape) {
                Some((_, asks)) => _ = asks.insert(ask.key.clone(), slot),
                None => self.ready.push((*shape, [(ask.key.clone(), slot)].into())),
            }
        }
    }

    fn unindex_slot(&mut self, slot: AskSlot) {
        let indexed @ IndexedAsk { ask, shape, .. } = &self.slots[slot];
        self.pending -= &pending_amount(&ask.size, ask.count);
        self.pending_tasks -= if ask.is_master() { 0 } else { u64::from(ask.count) };
        self.parked -= usize::from(indexed.parked.is_some());
        self.gangs.remove(&ask.key);
        if let Some(index) = self.ready.iter().position(|(each, _)| each == shape) {
            self.ready[index].1.remove(&ask.key);
            if self.ready[index].1.is_empty() {
                self.ready.swap_remove(index);
            }
        }
    }
}
