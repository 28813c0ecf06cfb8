//! The limits on the size of a new queue configuration.
//!
//! The readers of queue files and the leader check them before anything is logged. `apply` never
//! does, so they may change between versions, and what an earlier version logged still replays.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use triply_model::units;
use triply_proto::store::{QueueConfig, QueueSettings, QueueSpec};

use super::path::{parent_of, path_fault};
use super::rejection::{Setting, Verdict, invalid};

pub const MAX_QUEUES: usize = 10_000;
pub const MAX_RULES: usize = 10_000;
/// For the users and groups of one ACL, and for any other list of names.
pub const MAX_LIST_NAMES: usize = 10_000;
const MAX_CONFIG_BYTES: usize = 4 << 20;
/// Each automatic queue gets a copy of its template.
const MAX_TEMPLATE_BYTES: usize = 16 << 10;
const MAX_LABELS: usize = 1_000;
const MAX_RESOURCES: usize = 100;
/// For a label or a resource.
const MAX_NAME_BYTES: usize = 255;
/// Each queue gets a copy of the labels and allocation limits that it inherits.
const MAX_INHERITED_NAMES: usize = 250_000;

/// Refuses a configuration that is too large, in time that is linear in its size.
pub fn check_limits(config: &QueueConfig) -> Verdict {
    let mut budget = QueueBudget::default();
    config.queues.iter().try_for_each(|spec| budget.charge(spec))?;
    at_most("", "bytes of settings", config.encoded_len(), MAX_CONFIG_BYTES)?;
    at_most("", "placement rules", config.rules.len(), MAX_RULES)?;
    for rule in &config.rules {
        let names = rule.users.len() + rule.groups.len() + rule.applications.len();
        at_most("", "names in one placement rule", names, MAX_LIST_NAMES)?;
    }
    at_most("", "units of resources", config.resource_units.len(), MAX_RESOURCES)?;
    if let Some((name, unit)) =
        config.resource_units.iter().find(|(_, unit)| !units::is_known(unit))
    {
        let reason =
            format!("{name:.100} cannot be counted in {unit:.20}; use a unit such as k, G or Mi");
        return invalid("", Setting::Queue, reason);
    }
    let mut names = Names::default();
    for spec in &config.queues {
        for settings in spec.template.iter().chain([&spec.settings]) {
            check_lists(&spec.path, settings)?;
            names.add(&spec.path, settings)?;
        }
    }
    check_inheritance(config)
}

/// Counts queues as a reader makes them, so that it stops at the first that is too many.
#[derive(Default)]
pub struct QueueBudget {
    queues: usize,
    bytes: usize,
}

impl QueueBudget {
    pub fn charge(&mut self, spec: &QueueSpec) -> Verdict {
        if let Some(fault) = path_fault(&spec.path) {
            let start: String = spec.path.chars().take(100).collect();
            let reason = format!("{start:?} cannot name a queue: {fault}");
            return invalid(&spec.path, Setting::Queue, reason);
        }
        self.queues += 1;
        self.bytes += spec.encoded_len();
        let template_bytes = spec.template.as_ref().map_or(0, Message::encoded_len);
        let template = "bytes of settings for automatic queues";
        at_most(&spec.path, template, template_bytes, MAX_TEMPLATE_BYTES)?;
        at_most("", "queues", self.queues, MAX_QUEUES)?;
        at_most("", "bytes of settings", self.bytes, MAX_CONFIG_BYTES)
    }
}

/// `queue` is empty for a limit on the whole configuration.
fn at_most(queue: &str, what: &str, actual: usize, limit: usize) -> Verdict {
    if actual <= limit {
        return Ok(());
    }
    let subject = if queue.is_empty() { "the configuration" } else { queue };
    invalid(queue, Setting::Queue, format!("{subject} has too many {what}: the limit is {limit}"))
}

fn check_lists(path: &str, settings: &QueueSettings) -> Verdict {
    for acl in settings.submit.iter().chain(&settings.administer) {
        at_most(path, "names in one ACL", acl.users.len() + acl.groups.len(), MAX_LIST_NAMES)?;
    }
    at_most(path, "labels", listed_labels(settings).unwrap_or(0), MAX_LABELS)?;
    at_most(path, "user weights", settings.user_weights_ppm.len(), MAX_LIST_NAMES)
}

fn listed_labels(settings: &QueueSettings) -> Option<usize> {
    settings.labels.as_ref().map(|access| access.names.len())
}

/// The distinct labels and resources of a configuration.
#[derive(Default)]
struct Names<'a> {
    labels: BTreeSet<&'a String>,
    resources: BTreeSet<&'a String>,
}

impl<'a> Names<'a> {
    fn add(&mut self, path: &str, settings: &'a QueueSettings) -> Verdict {
        let accessible = settings.labels.iter().flat_map(|access| &access.names);
        for label in accessible.chain(&settings.default_label).chain(settings.label_shares.keys()) {
            at_most(path, "bytes in a label", label.len(), MAX_NAME_BYTES)?;
            self.labels.insert(label);
            at_most("", "labels", self.labels.len(), MAX_LABELS)?;
        }
        let shares = settings.label_shares.values().chain([&settings.share]);
        let amounts = shares.flat_map(|share| [&share.guaranteed, &share.maximum]);
        let in_amounts =
            amounts.flat_map(|amount| amount.absolute.keys().chain(amount.resource_ppm.keys()));
        for resource in in_amounts.chain(settings.max_allocation.keys()) {
            at_most(path, "bytes in a resource's name", resource.len(), MAX_NAME_BYTES)?;
            self.resources.insert(resource);
            at_most("", "kinds of resource", self.resources.len(), MAX_RESOURCES)?;
        }
        Ok(())
    }
}

/// How many names a queue passes on to those below it.
#[derive(Clone, Copy, Default)]
struct Inheritance {
    labels: usize,
    allocation_limits: usize,
}

fn check_inheritance(config: &QueueConfig) -> Verdict {
    let mut inherited = 0;
    let mut inherit = |own: &QueueSettings, above: Inheritance| {
        inherited += above.allocation_limits + if own.labels.is_none() { above.labels } else { 0 };
        let allocation_limits = above.allocation_limits + own.max_allocation.len();
        Inheritance {
            labels: listed_labels(own).unwrap_or(above.labels),
            allocation_limits: allocation_limits.min(MAX_RESOURCES),
        }
    };
    let mut by_path = BTreeMap::<&str, Inheritance>::new();
    for spec in &config.queues {
        let above = parent_of(&spec.path).and_then(|parent| by_path.get(parent));
        let own = inherit(&spec.settings, above.copied().unwrap_or_default());
        if let Some(template) = &spec.template {
            inherit(template, own);
        }
        by_path.insert(&spec.path, own);
    }
    let what = "inherited labels and allocation limits, counted once for each queue";
    at_most("", what, inherited, MAX_INHERITED_NAMES)
}
