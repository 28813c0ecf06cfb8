//! The queue files that a scenario writes, so that it meets the real readers and Hadoop's defaults.

use std::collections::BTreeMap;
use std::fs;

use triply_proto::store::QueueConfig;

use crate::words::Words;

const CAPACITY: &str = "yarn.scheduler.capacity.";

#[derive(Default)]
pub struct QueueFiles {
    /// The queues of `capacity-scheduler.xml`, in order.
    paths: Vec<String>,
    properties: BTreeMap<String, String>,
    /// A whole `fair-scheduler.xml` or TOML file, in place of those.
    pub text: String,
}

impl QueueFiles {
    /// Takes a `queue`, `drop` or `set` line. In a value, `~` stands for a space.
    pub fn amend(&mut self, words: Words) {
        let path = words.name;
        match words.verb {
            "queue" if path != "root" && !self.paths.iter().any(|known| known == path) => {
                self.paths.push(path.to_owned());
            }
            "drop" => self.paths.retain(|known| known != path),
            _ => {}
        }
        for (key, value) in words.pairs {
            let key = match path {
                "" if key.starts_with("yarn.") => key.to_owned(),
                "" => format!("{CAPACITY}{key}"),
                _ => format!("{CAPACITY}{path}.{key}"),
            };
            self.properties.insert(key, value.replace('~', " "));
        }
    }

    pub fn read(&self) -> QueueConfig {
        let mut properties = self.properties.clone();
        for (parent, name) in self.paths.iter().filter_map(|path| path.rsplit_once('.')) {
            *properties.entry(format!("{CAPACITY}{parent}.queues")).or_default() +=
                &format!("{name},");
        }
        let xml = |in_site: bool| {
            let own = properties.iter().filter(|(key, _)| key.starts_with(CAPACITY) != in_site);
            let each = own.map(|(key, value)| format!("<property name='{key}' value='{value}'/>"));
            format!("<configuration>{}</configuration>", each.collect::<String>())
        };
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("queues");
        fs::write(folder.path().join("yarn-site.xml"), xml(true)).unwrap();
        fs::write(&file, if self.text.is_empty() { xml(false) } else { self.text.clone() })
            .unwrap();
        triply_config::queues::read(file).unwrap_or_else(|error| panic!("{error}")).config.into()
    }
}
