//! The order of service among siblings (Hadoop's `OrderingPolicy`), with a quick way to the first
//! that asks for one of certain shapes.
//!
//! It is a treap in which each node knows the shapes wanted in its subtree.

use std::cmp::Ordering;

use crate::rank::Rank;
use crate::shape::Shapes;

#[derive(Clone, Debug, Default)]
pub struct Order(Option<Box<Member>>);

#[derive(Clone, Debug)]
struct Member {
    rank: Rank,
    own: Shapes,
    subtree: Shapes,
    before: Order,
    after: Order,
}

/// A member's rank, and the shapes that it asks for. It has no position while it asks for nothing.
pub type Position = Option<(Rank, Shapes)>;

impl Member {
    /// The treap's heap order: unrelated to the rank, and the same on every run.
    fn height(&self) -> u64 {
        let mixed = (self.rank.slot as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed ^ (mixed >> 31)).wrapping_mul(0xBF58_476D_1CE4_E5B9)
    }

    /// Works out `subtree` again, after a change below.
    fn summed(mut self: Box<Self>) -> Order {
        self.subtree = self.own | self.before.shapes() | self.after.shapes();
        Order(Some(self))
    }
}

impl Order {
    /// Every shape that anyone here wants.
    pub fn shapes(&self) -> Shapes {
        self.0.as_ref().map_or(0, |member| member.subtree)
    }

    /// Moves someone from `position` to `new`.
    pub fn reorder(&mut self, position: &mut Position, new: Position) {
        if *position == new {
            return;
        }
        if let Some((rank, _)) = position {
            self.remove(rank);
        }
        if let Some((rank, own)) = new {
            let (before, after) = Default::default();
            self.insert(Box::new(Member { rank, own, subtree: own, before, after }));
        }
        *position = new;
    }

    /// The first who wants one of `shapes`, of those behind `behind`.
    pub fn first(&self, shapes: Shapes, behind: Option<&Rank>) -> Option<&Rank> {
        let member = self.0.as_ref().filter(|member| member.subtree & shapes != 0)?;
        if behind.is_some_and(|behind| member.rank <= *behind) {
            return member.after.first(shapes, behind);
        }
        let own = (member.own & shapes != 0).then_some(&member.rank);
        member.before.first(shapes, behind).or(own).or_else(|| member.after.first(shapes, None))
    }

    fn insert(&mut self, mut new: Box<Member>) {
        match &mut self.0 {
            Some(top) if top.height() > new.height() => {
                top.subtree |= new.own;
                if new.rank < top.rank { top.before.insert(new) } else { top.after.insert(new) }
            }
            _ => {
                (new.before, new.after) = Order(self.0.take()).split(&new.rank);
                *self = new.summed();
            }
        }
    }

    fn remove(&mut self, rank: &Rank) {
        let Some(mut top) = self.0.take() else { return };
        match rank.cmp(&top.rank) {
            Ordering::Less => top.before.remove(rank),
            Ordering::Greater => top.after.remove(rank),
            Ordering::Equal => {
                *self = top.before.join(top.after);
                return;
            }
        }
        *self = top.summed();
    }

    fn split(self, rank: &Rank) -> (Self, Self) {
        let Some(mut top) = self.0 else { return Default::default() };
        if top.rank < *rank {
            let (middle, after) = Order(top.after.0.take()).split(rank);
            top.after = middle;
            (top.summed(), after)
        } else {
            let (before, middle) = Order(top.before.0.take()).split(rank);
            top.before = middle;
            (before, top.summed())
        }
    }

    fn join(self, after: Self) -> Self {
        match (self.0, after.0) {
            (Some(mut first), Some(second)) if first.height() > second.height() => {
                first.after = Order(first.after.0.take()).join(Order(Some(second)));
                first.summed()
            }
            (first @ Some(_), Some(mut second)) => {
                second.before = Order(first).join(Order(second.before.0.take()));
                second.summed()
            }
            (first, second) => Order(first.or(second)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_plain_search(moves in vec((0..24usize, 0..8u64, 0..16u128), 0..200)) {
            let (mut order, mut positions) = (Order::default(), [None; 24]);
            for (slot, load, shapes) in moves {
                let rank = Rank { load, slot, ..Rank::default() };
                order.reorder(&mut positions[slot], (shapes != 0).then_some((rank, shapes)));
                for (wanted, behind) in [(1, None), (6, None), (8, Some(&rank))] {
                    let all = positions.iter().flatten();
                    let fit = all.filter(|(rank, own)| own & wanted != 0 && Some(rank) > behind);
                    prop_assert_eq!(order.first(wanted, behind), fit.map(|(rank, _)| rank).min());
                }
            }
        }
    }
}
