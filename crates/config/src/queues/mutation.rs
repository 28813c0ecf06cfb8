//! Hadoop's changes to single keys and queues (`SchedConfUpdateInfo`), made to a configuration.
//!
//! The configuration is written in Hadoop's keys, and read back both as it is and with the changes.
//! Only the settings in which the two differ are taken, so those that have no key stay as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use triply_proto::v1::{
    PreemptionSettings, QueueConfig, QueueSettings, QueueShare, QueueSpec, SchedulingPolicy,
};
use triply_text::xml::{Origin, Property};

use crate::queues::capacity::{self, PREEMPTION};
use crate::queues::draft::Draft;
use crate::queues::keys::{CAPACITY_PREFIX as PREFIX, Keys};
use crate::queues::mappings::BY_APPLICATION;
use crate::queues::outcome::QueueFileError;
use crate::queues::properties::{Properties, to_properties};
use crate::values::quoted;

/// Stands for a file's name in errors.
const SOURCE: &str = "scheduler-conf";
/// Each of these gives all of the placement rules.
const MAPPINGS: [&str; 2] = ["queue-mappings", "mapping-rule-json"];
const MAPPING_OPTIONS: [&str; 2] = ["queue-mappings-override.enable", "mapping-rule-format"];
/// The limits on applications: the cluster's, of which each leaf gets a part, and one for every leaf.
const TOTAL_LIMIT: &str = "maximum-applications";
const LEAF_LIMIT: &str = "global-queue-max-application";

/// Made in the order of its fields. An empty value unsets its key.
#[derive(Clone, Debug, Default)]
pub struct Mutation {
    pub remove: Vec<String>,
    /// Each queue's path, and its keys without their prefix.
    pub add: Vec<(String, Properties)>,
    pub update: Vec<(String, Properties)>,
    /// Whole keys.
    pub global: Properties,
}

#[derive(Debug, thiserror::Error)]
pub enum MutationError {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Invalid(#[from] QueueFileError),
}

/// Refuses, in a queue file's words, what a queue file could not say.
pub fn mutate(current: &QueueConfig, mutation: &Mutation) -> Result<QueueConfig, MutationError> {
    let before = capacity_properties(current)?;
    let mut edited = Edited { all: before.clone(), given: BTreeSet::new() };
    edited.apply(mutation).map_err(MutationError::Refused)?;
    let (before, mut after) = (read(&before)?.config, read(&edited.all)?);
    let mut merged = current.merge(&before, &after.config);
    edited.keep_own_limits(&mut merged, [current, &before, &after.config]);
    if MAPPINGS.iter().any(|key| edited.gives(key)) {
        merged.rules = after.config.rules;
    } else if MAPPING_OPTIONS.iter().any(|key| edited.gives(key))
        || edited.given.contains(BY_APPLICATION)
    {
        let remedy = "the placement rules are replaced as a whole; give queue-mappings or mapping-rule-json in the same change";
        return Err(MutationError::Refused(remedy.to_owned()));
    }
    // Keys are not kept, so accepting one without effect would lose it without a word.
    let mut ignored = after.account.ignored.iter().map(|each| (&each.name, each.reason.as_str()));
    let idle = ignored.find(|(name, _)| edited.given.contains(*name)).or_else(|| {
        edited.given.iter().find_map(|name| Some((name, edited.why_idle(name, &merged)?)))
    });
    if let Some((name, reason)) = idle {
        return Err(MutationError::Refused(format!(
            "{} would have no effect: {reason}",
            quoted(name)
        )));
    }
    after.config = merged;
    Ok(after.finish(Path::new(SOURCE))?.config)
}

pub fn capacity_properties(config: &QueueConfig) -> Result<Properties, MutationError> {
    if config.policy() != SchedulingPolicy::Capacity {
        let remedy = "as in Hadoop, only the Capacity Scheduler's queues have keys; use `triply queue apply`";
        return Err(MutationError::Refused(remedy.to_owned()));
    }
    Ok(to_properties(config))
}

/// A key's line is its place among the sorted keys.
fn read(properties: &Properties) -> Result<Draft, QueueFileError> {
    let source = Origin { file: Path::new(SOURCE).into(), line: 1 };
    let property = |((name, value), line): ((&String, &String), u32)| Property {
        name: name.clone(),
        value: value.clone(),
        origin: Origin { line, ..source.clone() },
    };
    Ok(capacity::read(Keys::of(properties.iter().zip(1..).map(property)), &source)?)
}

struct Edited {
    all: Properties,
    /// The keys that the mutation names.
    given: BTreeSet<String>,
}

impl Edited {
    fn apply(&mut self, mutation: &Mutation) -> Result<(), String> {
        mutation.remove.iter().try_for_each(|path| self.remove_queue(path.trim()))?;
        mutation.add.iter().try_for_each(|(path, _)| self.add_queue(path.trim()))?;
        for (path, keys) in mutation.add.iter().chain(&mutation.update) {
            for (key, value) in keys {
                self.set(format!("{PREFIX}{}.{}", path.trim(), key.trim()), value)?;
            }
        }
        mutation.global.iter().try_for_each(|(key, value)| self.set(key.trim().to_owned(), value))
    }

    fn gives(&self, key: &str) -> bool {
        self.given.contains(&format!("{PREFIX}{key}"))
    }

    /// Hadoop derives a leaf's limits on applications from its share and its user limits. One that
    /// was not derived so, or the lack of one, does not follow a change to those.
    fn keep_own_limits(&self, merged: &mut QueueConfig, sources: [&QueueConfig; 3]) {
        let [current, before, after] = sources.map(|config| by_path(&config.queues));
        for QueueSpec { path, settings, .. } in &mut merged.queues {
            let all = [&current, &before, &after]
                .map(|specs| specs.get(path.as_str()).map(|spec| &spec.settings));
            let [Some(current), Some(before), Some(after)] = all else { continue };
            let own_key = format!("{path}.{TOTAL_LIMIT}");
            if current.max_applications.is_none() {
                let is_given =
                    [own_key.as_str(), TOTAL_LIMIT, LEAF_LIMIT].iter().any(|key| self.gives(key));
                settings.max_applications = after.max_applications.filter(|_| is_given);
            }
            if settings.max_applications.is_none()
                || current.max_applications_per_user != before.max_applications_per_user
            {
                settings.max_applications_per_user = current.max_applications_per_user;
            }
        }
    }

    /// For a key that a queue file may have, but that `config` has no place to keep.
    fn why_idle(&self, name: &str, config: &QueueConfig) -> Option<&'static str> {
        let value = self.all.get(name).map(|value| value.trim());
        if name.strip_prefix(PREFIX) == Some(LEAF_LIMIT) {
            let limit = value.and_then(|value| value.parse().ok());
            let is_taken = limit.is_some()
                && config.queues.iter().skip(1).any(|spec| spec.settings.max_applications == limit);
            return (!is_taken).then_some(
                "each leaf keeps its limit as its own; change its maximum-applications",
            );
        }
        let key = name.strip_prefix(PREEMPTION).filter(|_| value.is_some())?;
        let is_within =
            key.strip_prefix("intra-queue-preemption.").is_some_and(|rest| rest != "enabled");
        match config.preemption {
            None if key == "observe_only" && value == Some("true") => None,
            None => Some(
                "preemption is off; set yarn.resourcemanager.scheduler.monitor.enable in the same change",
            ),
            Some(all) if is_within && all.within_leaves.is_none() => {
                Some("set intra-queue-preemption.enabled in the same change")
            }
            Some(_) => None,
        }
    }

    fn set(&mut self, name: String, value: &str) -> Result<(), String> {
        // Either would let a caller read what belongs to the replica's host.
        if value.contains("${") || name.ends_with("mapping-rule-json-file") {
            return Err(format!(
                "{}: only a queue file may name variables or files",
                quoted(&name)
            ));
        }
        self.given.insert(name.clone());
        match value.is_empty() {
            true => self.all.remove(&name),
            false => self.all.insert(name, value.to_owned()),
        };
        Ok(())
    }

    fn children(&self, parent: &str) -> Vec<String> {
        let listed = self.all.get(&format!("{PREFIX}{parent}.queues"));
        listed.map_or(Vec::new(), |names| names.split(',').map(String::from).collect())
    }

    fn set_children(&mut self, parent: &str, names: Vec<String>) {
        // Leaves and parents have different orderings to choose from.
        if self.children(parent).is_empty() || names.is_empty() {
            self.all.remove(&format!("{PREFIX}{parent}.ordering-policy"));
        }
        let key = format!("{PREFIX}{parent}.queues");
        match names.is_empty() {
            true => self.all.remove(&key),
            false => self.all.insert(key, names.join(",")),
        };
    }

    fn remove_queue(&mut self, path: &str) -> Result<(), String> {
        let (parent, name) = split(path)?;
        let mut siblings = self.children(parent);
        let at = siblings.iter().position(|each| each == name);
        siblings.remove(at.ok_or_else(|| format!("there is no queue {} to remove", quoted(path)))?);
        self.set_children(parent, siblings);
        // `/` is the character after `.`.
        let own = self.all.range(format!("{PREFIX}{path}.")..format!("{PREFIX}{path}/"));
        for key in own.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.all.remove(&key);
        }
        Ok(())
    }

    fn add_queue(&mut self, path: &str) -> Result<(), String> {
        let (parent, name) = split(path)?;
        let mut siblings = self.children(parent);
        if siblings.iter().any(|each| each == name) {
            return Err(format!("the queue {} exists already", quoted(path)));
        }
        siblings.push(name.to_owned());
        self.set_children(parent, siblings);
        self.given.insert(format!("{PREFIX}{parent}.queues"));
        Ok(())
    }
}

fn split(path: &str) -> Result<(&str, &str), String> {
    let parts = path.rsplit_once('.').filter(|(_, name)| !name.is_empty() && !name.contains(','));
    parts.ok_or_else(|| format!("{:?} is not the whole path of a queue below root", quoted(path)))
}

/// `self`, with whatever changed from `before` to `after`.
trait Merge: Clone + PartialEq {
    fn merge(&self, before: &Self, after: &Self) -> Self;
}

fn whole<T: Clone + PartialEq>(current: &T, before: &T, after: &T) -> T {
    if before == after { current } else { after }.clone()
}

/// Every field must be named, so that a new one is not forgotten.
macro_rules! merge_fields {
    ($($record:ident { whole: $($plain:ident)*; $(parts: $($nested:ident)*;)? })*) => {$(
        impl Merge for $record {
            fn merge(&self, before: &Self, after: &Self) -> Self {
                Self {
                    $($plain: whole(&self.$plain, &before.$plain, &after.$plain),)*
                    $($($nested: self.$nested.merge(&before.$nested, &after.$nested),)*)?
                }
            }
        }
    )*};
}

merge_fields! {
    QueueConfig {
        whole: policy count_vcores rules node_delay_ms rack_delay_ms max_priority pack
            max_running_per_user max_running_by_user reject_unplaceable resource_units;
        parts: queues preemption;
    }
    PreemptionSettings { whole: grace_ms tolerance_ppm utilization_threshold_ppm within_leaves; }
    QueueSpec { whole: path; parts: settings template; }
    QueueSettings {
        whole: stopped labels default_label ordering priority user_limit_factor_ppm
            minimum_user_limit_ppm user_weights_ppm master_share_ppm max_applications
            max_applications_per_user max_running max_allocation default_priority max_lifetime_ms
            default_lifetime_ms submit administer preemptable preemptable_within
            guarantee_timeout_ms fair_share_timeout_ms fair_share_threshold_ppm;
        parts: share label_shares;
    }
    QueueShare { whole: guaranteed maximum weight_ppm; }
}

impl<T: Merge> Merge for Option<T> {
    fn merge(&self, before: &Self, after: &Self) -> Self {
        match (self, before, after) {
            (Some(current), Some(before), Some(after)) => Some(current.merge(before, after)),
            _ => whole(self, before, after),
        }
    }
}

impl<T: Merge> Merge for BTreeMap<String, T> {
    fn merge(&self, before: &Self, after: &Self) -> Self {
        let merge = |key: &String| {
            let [current, before, after] = [self, before, after].map(|all| all.get(key).cloned());
            Some((key.clone(), current.merge(&before, &after)?))
        };
        self.keys().chain(after.keys()).filter_map(merge).collect()
    }
}

fn by_path(queues: &[QueueSpec]) -> BTreeMap<&str, &QueueSpec> {
    queues.iter().map(|spec| (spec.path.as_str(), spec)).collect()
}

impl Merge for Vec<QueueSpec> {
    fn merge(&self, before: &Self, after: &Self) -> Self {
        let (current, before) = (by_path(self), by_path(before));
        let merge = |new: &QueueSpec| match current.get(&*new.path).zip(before.get(&*new.path)) {
            Some((current, before)) => current.merge(before, new),
            None => new.clone(),
        };
        after.iter().map(merge).collect()
    }
}
