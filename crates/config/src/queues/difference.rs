//! What applying one configuration over another would change, in the words of Triply's TOML.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};
use triply_proto::v1::QueueConfig;

use crate::queues::native;

/// The settings of each queue, each rule, and the scheduler itself.
type Sections = BTreeMap<String, Table>;

/// One line for each queue or rule that comes (`+`) or goes (`-`), and each changed setting (`~`).
pub fn differences(old: &QueueConfig, new: &QueueConfig) -> Result<Vec<String>, toml::ser::Error> {
    let (old, new) = (sections(old)?, sections(new)?);
    let mut lines = Vec::new();
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) => {
                let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
                let show =
                    |table: &Table, key| table.get(key).map_or("unset".into(), Value::to_string);
                let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
                let line =
                    |key| format!("~ {name}: {key} {} -> {}", show(old, key), show(new, key));
                lines.extend(changed.map(line));
            }
            (_, Some(new)) => lines.push(format!("+ {name} {}", Value::Table(new.clone()))),
            (_, None) => lines.push(format!("- {name}")),
        }
    }
    Ok(lines)
}

fn sections(config: &QueueConfig) -> Result<Sections, toml::ser::Error> {
    let mut scheduler = native::to_table(config)?;
    let mut tables = |key: &str| -> Vec<Table> {
        scheduler.remove(key).and_then(|array| array.try_into().ok()).unwrap_or_default()
    };
    let mut sections = Sections::new();
    for (spec, mut queue) in config.queues.iter().zip(tables("queue")) {
        queue.remove("path");
        sections.insert(spec.path.clone(), queue);
    }
    sections
        .extend((1..).zip(tables("rule")).map(|(number, rule)| (format!("rule {number}"), rule)));
    sections.insert("scheduler".to_owned(), scheduler);
    Ok(sections)
}
