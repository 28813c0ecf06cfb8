//! The kinds of container that a master can ask for.

use std::collections::BTreeSet;

use triply_proto::v1::Ask;

use crate::Resources;

const ANYWHERE: &str = "*";

/// A kind of container. Containers of equal demands are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct Demand {
    size: Resources,
    priority: i32,
    label: Option<String>,
    preferred: BTreeSet<String>,
    gang: bool,
}

impl Demand {
    /// Containers of this size, on any node. The cluster may round the size up.
    pub fn new(size: Resources) -> Self {
        Self { size, priority: 0, label: None, preferred: BTreeSet::new(), gang: false }
    }

    /// Among one master's demands, lower goes first, as in YARN. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Takes only nodes with this label.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Waits briefly for this host, or this rack (`/rack1`), before taking any node. May be repeated.
    pub fn prefer(mut self, location: impl Into<String>) -> Self {
        self.preferred.insert(location.into());
        self
    }

    /// Takes all the containers that are still wanted at once, or none.
    pub fn gang(self) -> Self {
        Self { gang: true, ..self }
    }

    pub(crate) fn asks(&self, request_id: i64, count: u32) -> impl Iterator<Item = Ask> {
        let locations = self.preferred.iter().map(String::as_str).chain([ANYWHERE]);
        locations.map(move |location| Ask {
            priority: self.priority,
            request_id,
            size: self.size.clone(),
            count,
            location: location.to_owned(),
            strict: false,
            partition: self.label.clone(),
            gang: self.gang,
            placement: None,
        })
    }
}
