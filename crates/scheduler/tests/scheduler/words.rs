//! One line of a scenario: a verb, a name, and `key=value` words.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

use triply_config::Memory;
use triply_model::Resources;
use triply_proto::store::{Alternatives, AttributeTest, Cardinality, Constraint, PlacementSpec};

pub struct Words<'a> {
    pub verb: &'a str,
    pub name: &'a str,
    pub pairs: BTreeMap<&'a str, &'a str>,
}

impl<'a> Words<'a> {
    pub fn of(line: &'a str) -> Self {
        let mut words = line.split_whitespace().peekable();
        let verb = words.next().unwrap();
        let name = words.next_if(|word| !word.contains('=')).unwrap_or("");
        Self {
            verb,
            name,
            pairs: words.map(|word| word.split_once('=').unwrap_or((word, "true"))).collect(),
        }
    }

    pub fn take<T: FromStr<Err: Debug>>(&mut self, key: &str) -> Option<T> {
        self.pairs.remove(key).map(|value| value.parse().unwrap())
    }

    pub fn list(&mut self, key: &str) -> Vec<String> {
        self.pairs
            .remove(key)
            .into_iter()
            .flat_map(|all| all.split(','))
            .map(String::from)
            .collect()
    }

    /// `tags`, and a constraint: `apart=TAG`, `near=TAG`, `most=TAG:N` (with `rack` and
    /// `of=NAMESPACE`), `has=NAME:VALUE` and `lacks=NAME:VALUE`. With `any`, one of them will do.
    pub fn placement(&mut self) -> Option<PlacementSpec> {
        let (by_rack, namespace) = (self.take("rack") == Some(true), self.take::<String>("of"));
        let mut parts = Vec::new();
        for (key, min, max) in [("apart", 0, Some(0)), ("near", 1, None), ("most", 0, None)] {
            let Some(text) = self.take::<String>(key) else { continue };
            let (tag, max) =
                text.split_once(':').map_or((&*text, max), |(tag, n)| (tag, n.parse().ok()));
            let (tags, namespace) = (vec![tag.into()], namespace.clone().unwrap_or_default());
            let cardinalities = vec![Cardinality { tags, namespace, by_rack, min, max }];
            parts.push(Constraint { cardinalities, ..Constraint::default() });
        }
        for (key, negated) in [("has", false), ("lacks", true)] {
            let Some(text) = self.take::<String>(key) else { continue };
            let (name, value) = text.split_once(':').unwrap();
            let attributes =
                vec![AttributeTest { name: name.into(), values: vec![value.into()], negated }];
            parts.push(Constraint { attributes, ..Constraint::default() });
        }
        let mut constraint = Constraint::default();
        if self.take("any") == Some(true) {
            constraint.alternatives.push(Alternatives { any: std::mem::take(&mut parts) });
        }
        for part in parts {
            constraint.cardinalities.extend(part.cardinalities);
            constraint.attributes.extend(part.attributes);
        }
        Some(PlacementSpec { tags: self.list("tags"), constraint })
            .filter(|spec| *spec != Default::default())
    }

    /// `memory`, `vcores`, `gpu` and `disk`.
    pub fn resources(&mut self, default_vcores: u64) -> Resources {
        let memory_mb = self.take::<Memory>("memory").map_or(1024, |memory| memory.0);
        let mut resources =
            Resources::new(memory_mb, self.take("vcores").unwrap_or(default_vcores));
        for name in ["gpu", "disk"] {
            resources.set(name, self.take(name).unwrap_or(0));
        }
        resources
    }
}
