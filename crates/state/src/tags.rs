//! How many live containers carry each allocation tag (Hadoop's `AllocationTagsManager`).

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;
use triply_model::ApplicationId;

use crate::number_table::NumberTable;
use crate::{NodeNumber, never};

/// Invariant: they are sorted, and none is repeated.
pub type Tags = Arc<[Arc<str>]>;

/// A container counts once for each namespace that it is in, so any count takes one look-up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagCounts {
    /// Invariant: none of these counts is empty.
    nodes: NumberTable<Counts>,
    racks: OrdMap<String, Counts>,
}

/// Invariant: none is zero.
type Counts = OrdMap<Key, u32>;
pub(crate) type Key = (Namespace, Arc<str>);

#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Node(NodeNumber),
    Rack(&'a str),
}

/// Whose containers are counted. `All` sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Namespace {
    All,
    Application(ApplicationId),
    ApplicationTag(Arc<str>),
}

/// One container, as it is counted.
pub struct Tagged<'a> {
    pub tags: &'a [Arc<str>],
    pub application: ApplicationId,
    pub application_tags: &'a [String],
    pub node: NodeNumber,
    pub rack: &'a str,
}

impl Tagged<'_> {
    fn keys(&self) -> Vec<Key> {
        let mut namespaces = vec![Namespace::All, Namespace::Application(self.application)];
        let of_tags = self.application_tags.iter();
        namespaces.extend(of_tags.map(|tag| Namespace::ApplicationTag(tag.as_str().into())));
        namespaces.sort();
        namespaces.dedup();
        namespaces.into_iter().cartesian_product(self.tags.iter().cloned()).collect()
    }
}

impl TagCounts {
    /// Returns how many counts that changed.
    pub fn add(&mut self, container: &Tagged) -> usize {
        let keys = container.keys();
        if !keys.is_empty() {
            let on_rack = self.racks.entry(container.rack.to_owned()).or_default();
            for counts in [self.nodes.get_or_default(container.node), on_rack] {
                keys.iter().for_each(|key| *counts.entry(key.clone()).or_default() += 1);
            }
        }
        2 * keys.len()
    }

    pub(crate) fn subtract(&mut self, container: &Tagged) {
        let (&Tagged { node, rack, .. }, keys) = (container, container.keys());
        let (Some(on_node), Some(on_rack)) = (self.nodes.get_mut(node), self.racks.get_mut(rack))
        else {
            return never!("{keys:?} were not counted");
        };
        for key in &keys {
            count_down(on_node, key);
            count_down(on_rack, key);
        }
        if on_node.is_empty() {
            self.nodes.remove(node);
        }
        if on_rack.is_empty() {
            self.racks.remove(rack);
        }
    }

    pub(crate) fn count(&self, scope: Scope, key: &Key) -> u32 {
        let counts = match scope {
            Scope::Node(number) => self.nodes.get(number),
            Scope::Rack(rack) => self.racks.get(rack),
        };
        counts.and_then(|counts| counts.get(key)).copied().unwrap_or(0)
    }

    /// Each tag on the node, with how many of its containers carry it.
    pub fn on_node(&self, number: NodeNumber) -> impl Iterator<Item = (&str, u32)> {
        let counts = self.nodes.get(number).into_iter().flatten();
        let of_all = counts.take_while(|((namespace, _), _)| *namespace == Namespace::All);
        of_all.map(|((_, tag), count)| (&**tag, *count))
    }
}

fn count_down(counts: &mut Counts, key: &Key) {
    match counts.get_mut(key) {
        None => never!("{key:?} was not counted"),
        Some(count @ 2..) => *count -= 1,
        Some(_) => drop(counts.remove(key)),
    }
}
