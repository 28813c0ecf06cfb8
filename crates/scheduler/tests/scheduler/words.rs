//! One line of a scenario: a verb, a name, and `key=value` words.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

use triply_config::Memory;
use triply_model::Resources;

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
