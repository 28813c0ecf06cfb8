//! Container sizes as bits.
//!
//! A cluster has few distinct sizes, however many applications it has. When one size finds no room,
//! or meets a limit, clearing its bit passes over everyone who waits for it at no cost.

use foldhash::HashMap;
use triply_model::Resources;

use crate::bounds::TenantId;

/// A set of shapes. A shape is a size, for either an ApplicationMaster or a task.
pub type Shapes = u128;

/// Stands for all the shapes that found no bit of their own. They are tried one by one.
pub const UNCOMMON: Shapes = 1 << (Shapes::BITS - 1);

#[derive(Clone, Debug, Default)]
pub struct ShapeTable {
    known: HashMap<(Resources, bool), Shape>,
    taken: Shapes,
    /// How many bits each user was the first to ask for.
    introduced: HashMap<TenantId, u32>,
}

#[derive(Clone, Debug)]
struct Shape {
    bit: Shapes,
    asks: usize,
    introduced_by: TenantId,
}

impl ShapeTable {
    /// The bit for one more ask. A user takes no more bits than it leaves to the others.
    pub fn acquire(&mut self, size: &Resources, master: bool, tenant: TenantId) -> Shapes {
        let key = (size.clone(), master);
        if let Some(shape) = self.known.get_mut(&key) {
            shape.asks += 1;
            return shape.bit;
        }
        let free = !(self.taken | UNCOMMON);
        if self.introduced.get(&tenant).copied().unwrap_or(0) >= free.count_ones() {
            return UNCOMMON;
        }
        let bit = 1 << free.trailing_zeros();
        self.taken |= bit;
        *self.introduced.entry(tenant).or_default() += 1;
        self.known.insert(key, Shape { bit, asks: 1, introduced_by: tenant });
        bit
    }

    /// Undoes the [`Self::acquire`] that gave `bit`.
    pub fn release(&mut self, size: &Resources, master: bool, bit: Shapes) {
        let key = (size.clone(), master);
        let Some(shape) = self.known.get_mut(&key).filter(|_| bit != UNCOMMON) else { return };
        shape.asks -= 1;
        if shape.asks == 0 {
            self.taken &= !bit;
            self.introduced.entry(shape.introduced_by).and_modify(|bits| *bits -= 1);
            self.known.remove(&key);
        }
    }
}
