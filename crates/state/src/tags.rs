//! How many live containers carry each allocation tag (Hadoop's `AllocationTagsManager`).

use std::sync::Arc;

use imbl::OrdMap;
use triply_model::ApplicationId;

use crate::{NodeNumber, never};

/// Invariant: they are sorted, and none is repeated.
pub type Tags = Arc<[Arc<str>]>;

/// A container counts once for each namespace that it is in, so any count takes one look-up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagCounts(OrdMap<Key, u32>);

type Key = (Scope, Namespace, Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Node(NodeNumber),
    Rack(Arc<str>),
}

/// Whose containers are counted.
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
        let mut keys = Vec::new();
        for scope in [Scope::Node(self.node), Scope::Rack(self.rack.into())] {
            for namespace in &namespaces {
                let key = |tag: &Arc<str>| (scope.clone(), namespace.clone(), tag.clone());
                keys.extend(self.tags.iter().map(key));
            }
        }
        keys
    }
}

impl TagCounts {
    /// Returns how many counts that changed.
    pub fn add(&mut self, container: &Tagged) -> usize {
        let keys = container.keys();
        let changed = keys.len();
        for key in keys {
            *self.0.entry(key).or_default() += 1;
        }
        changed
    }

    pub(crate) fn subtract(&mut self, container: &Tagged) {
        for key in container.keys() {
            match self.0.get_mut(&key) {
                None => never!("{key:?} was not counted"),
                Some(count @ 2..) => *count -= 1,
                Some(_) => drop(self.0.remove(&key)),
            }
        }
    }

    pub(crate) fn count(&self, scope: &Scope, namespace: &Namespace, tag: &Arc<str>) -> u32 {
        self.0.get(&(scope.clone(), namespace.clone(), tag.clone())).copied().unwrap_or(0)
    }

    /// Each tag on the node, with how many of its containers carry it.
    pub fn on_node(&self, number: NodeNumber) -> impl Iterator<Item = (&str, u32)> {
        let here = Scope::Node(number);
        let from_here = self.0.range((here.clone(), Namespace::All, Arc::<str>::from(""))..);
        from_here
            .take_while(move |((scope, namespace, _), _)| {
                *scope == here && *namespace == Namespace::All
            })
            .map(|((_, _, tag), count)| (&**tag, *count))
    }
}
