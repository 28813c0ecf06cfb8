//! Reads a site's folder, and gathers the settings, the queues and the account of its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use triply_proto::v1::QueueConfig;
use triply_text::ConfigError;
use triply_text::xml::{Configuration, Element, XmlError};

use super::defaults::{self, ChangedDefault};
use super::keys::Keys;
use super::settings::Settings;
use super::verdict::{Fate, Verdict};
use crate::queues::site::{self, SITE_FILE};
use crate::queues::{Account, Ignored, QueueFile, QueueFileError};

pub const QUEUES_FILE: &str = "queues.toml";

pub struct Translation {
    /// The `yarn-site.xml`.
    pub file: PathBuf,
    pub settings: Settings,
    /// Absent if the scheduler's file is missing.
    pub queues: Option<QueueConfig>,
    /// One for each key of each file that was read, sorted.
    pub verdicts: Vec<Verdict>,
    pub changed_defaults: Vec<ChangedDefault>,
    /// The names of the folder's other files, sorted.
    pub unread_files: Vec<String>,
    pub warnings: Vec<String>,
}

impl Translation {
    /// `path` is a `yarn-site.xml` under any name, or the folder that holds one.
    pub fn read(path: &Path) -> Result<Self, QueueFileError> {
        let file = if path.is_dir() { path.join(SITE_FILE) } else { path.to_owned() };
        let root = Element::read(&file)?;
        let mut own = Configuration::default();
        own.add(&root)?;
        if own.names_under("yarn.").next().is_none() {
            let reason = format!("it has no `yarn.` key; give a {SITE_FILE}, or its folder");
            return Err(ConfigError::invalid(&file, reason).into());
        }
        let mut keys = Keys::read(&root)?;
        let mut settings = Settings::translate(&mut keys)?;
        let mut warnings = settings.security(&mut keys)?;
        let (mut queues, mut account) = (None, Account::default());
        if let Some(read) = read_queues(&root, &mut warnings)? {
            read.site_keys.iter().for_each(|name| keys.used(name, QUEUES_FILE));
            warnings.extend(read.warnings);
            settings.rm.insert("initial_queues".into(), QUEUES_FILE.into());
            (queues, account) = (Some(with_hadoops_priorities(read.config)), read.account);
        }
        keys.files.append(&mut account.files);
        let mut verdicts = keys.verdicts()?;
        add_scheduler_keys(&mut verdicts, account);
        Ok(Self {
            settings,
            queues,
            verdicts: verdicts.into_values().collect(),
            changed_defaults: defaults::changed(&keys)?,
            unread_files: unread_files(&file, &keys.files)?,
            warnings,
            file,
        })
    }
}

fn read_queues(
    root: &Element,
    warnings: &mut Vec<String>,
) -> Result<Option<QueueFile>, QueueFileError> {
    match site::follow(root) {
        // A yarn-site.xml that was copied alone still names its queue file.
        Err(XmlError::Unreadable(cause @ ConfigError::Unreadable { .. })) => {
            warnings.push(format!("no queues were imported: {cause}"));
            Ok(None)
        }
        draft => draft?.finish(&root.origin.file).map(Some),
    }
}

/// In Hadoop, no application may raise its priority unless the site sets a maximum.
fn with_hadoops_priorities(config: QueueConfig) -> QueueConfig {
    QueueConfig { max_priority: config.max_priority.or(Some(0)), ..config }
}

fn add_scheduler_keys(verdicts: &mut BTreeMap<String, Verdict>, account: Account) {
    for (key, origin) in account.used {
        let note = QUEUES_FILE.to_owned();
        verdicts.insert(key.clone(), Verdict { key, origin, fate: Fate::Used, note });
    }
    for Ignored { name, origin, reason } in account.ignored {
        // An element of an allocation file has no name of its own.
        let key = if name.starts_with('<') { format!("{name} at {origin}") } else { name };
        let verdict = Verdict { key: key.clone(), origin, fate: Fate::Unsupported, note: reason };
        verdicts.entry(key).or_insert(verdict);
    }
}

fn unread_files(site: &Path, read: &BTreeSet<PathBuf>) -> Result<Vec<String>, ConfigError> {
    let folder = triply_text::folder_of(site);
    let unreadable = |cause| ConfigError::Unreadable { path: folder.clone(), cause };
    let read: BTreeSet<_> = read.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut names = Vec::new();
    for entry in fs::read_dir(&folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !entry.path().canonicalize().is_ok_and(|path| read.contains(&path)) {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stock_expiry(times_ms: &[(&str, u64)]) -> Option<String> {
        let property = |(of, ms): &(&str, u64)| {
            let name = format!("yarn.{of}.liveness-monitor.expiry-interval-ms");
            format!("<property><name>{name}</name><value>{ms}</value></property>")
        };
        let properties: String = times_ms.iter().map(property).collect();
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("yarn-site.xml");
        std::fs::write(&file, format!("<configuration>{properties}</configuration>")).unwrap();
        let rm = Translation::read(&file).unwrap().settings.rm;
        Some(rm["cluster"].get("stock_expiry")?.as_str()?.to_owned())
    }

    #[test]
    fn no_stock_node_or_master_is_given_up_sooner_than_the_site_allowed() {
        assert_eq!(stock_expiry(&[("nm", 1_800_000)]).unwrap(), "30m");
        assert_eq!(stock_expiry(&[("nm", 120_000), ("am", 60_000)]).unwrap(), "2m");
        assert_eq!(stock_expiry(&[("nm", 60_000), ("am", 120_000)]).unwrap(), "2m");
        assert_eq!(stock_expiry(&[("nm", 60_000)]), None, "masters keep their 10 minutes");
    }
}
