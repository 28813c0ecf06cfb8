//! The declared queues, with everything that they inherit filled in.

use std::collections::{BTreeMap, BTreeSet};

use triply_proto::store::{
    Acl, LabelAccess, QueueConfig, QueueOrdering, QueueSettings, QueueShare, SchedulingPolicy,
};

use super::path::{QueuePath, lineage, parent_of};
use super::ratio::WHOLE;

#[derive(Debug, PartialEq)]
pub(super) struct Tree {
    pub config: QueueConfig,
    pub declared: BTreeMap<QueuePath, Declared>,
    /// Queues by their last name; `None` where several share it.
    pub by_name: BTreeMap<String, Option<QueuePath>>,
    /// The labels of which some queue is given a share.
    divided_labels: BTreeSet<String>,
    /// What the root inherits.
    defaults: QueueSettings,
}

#[derive(Debug, PartialEq)]
pub(super) struct Declared {
    pub settings: QueueSettings,
    pub template: Option<QueueSettings>,
    pub children: Vec<QueuePath>,
}

impl Declared {
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty() && self.template.is_none()
    }
}

impl Tree {
    pub fn new(config: QueueConfig) -> Self {
        let defaults = defaults(config.policy());
        let mut declared = BTreeMap::<QueuePath, Declared>::new();
        let mut by_name = BTreeMap::new();
        let mut divided_labels = BTreeSet::new();
        for spec in &config.queues {
            let path = QueuePath::from(spec.path.as_str());
            let above = match parent_of(&spec.path).and_then(|parent| declared.get_mut(parent)) {
                Some(parent) => {
                    parent.children.push(path.clone());
                    &parent.settings
                }
                None => &defaults,
            };
            let mut settings = inherit(&spec.settings, above, &defaults);
            if path.parent().is_none() {
                settings.submit.get_or_insert(Acl { everyone: true, ..Acl::default() });
            }
            let template = spec.template.as_ref().map(|own| inherit(own, &settings, &defaults));
            for each in template.iter().chain([&settings]) {
                divided_labels.extend(each.label_shares.keys().cloned());
            }
            by_name
                .entry(path.name().to_owned())
                .and_modify(|only| *only = None)
                .or_insert_with(|| Some(path.clone()));
            declared.insert(path, Declared { settings, template, children: Vec::new() });
        }
        Self { config, declared, by_name, divided_labels, defaults }
    }

    /// The nearest declared queue at or above `path`, and how many levels above it is.
    pub fn nearest(&self, path: &str) -> Option<(usize, &Declared)> {
        lineage(path).enumerate().find_map(|(levels, at)| Some((levels, self.declared.get(at)?)))
    }

    pub fn settings(&self, path: &str) -> &QueueSettings {
        match self.nearest(path) {
            Some((0, queue)) => &queue.settings,
            Some((_, Declared { template: Some(template), .. })) => template,
            // A queue that was removed while its last containers were still stopping.
            _ => &self.defaults,
        }
    }

    pub fn share<'a>(&'a self, settings: &'a QueueSettings, partition: &str) -> &'a QueueShare {
        let divided = self.config.policy() == SchedulingPolicy::Capacity
            && self.divided_labels.contains(partition);
        match settings.label_shares.get(partition) {
            Some(share) => share,
            None if divided => &self.defaults.share,
            None => &settings.share,
        }
    }
}

fn defaults(policy: SchedulingPolicy) -> QueueSettings {
    let fair = policy == SchedulingPolicy::Fair;
    QueueSettings {
        labels: Some(LabelAccess { all: true, names: Vec::new() }),
        ordering: if fair { QueueOrdering::Fair } else { QueueOrdering::Fifo }.into(),
        preemptable: Some(true),
        guarantee_timeout_ms: (!fair).then_some(0),
        fair_share_threshold_ppm: Some(WHOLE / 2),
        ..QueueSettings::default()
    }
}

fn inherit(own: &QueueSettings, above: &QueueSettings, defaults: &QueueSettings) -> QueueSettings {
    let mut max_allocation = above.max_allocation.clone();
    max_allocation.extend(own.max_allocation.clone());
    QueueSettings {
        stopped: own.stopped || above.stopped,
        labels: own.labels.clone().or_else(|| above.labels.clone()),
        default_label: own.default_label.clone().or_else(|| above.default_label.clone()),
        ordering: match own.ordering() {
            QueueOrdering::Unspecified => defaults.ordering,
            _ => own.ordering,
        },
        max_allocation,
        default_priority: own.default_priority.or(above.default_priority),
        max_lifetime_ms: own.max_lifetime_ms.or(above.max_lifetime_ms),
        default_lifetime_ms: own.default_lifetime_ms.or(above.default_lifetime_ms),
        preemptable: own.preemptable.or(above.preemptable),
        preemptable_within: own.preemptable_within.or(above.preemptable_within),
        guarantee_timeout_ms: own.guarantee_timeout_ms.or(above.guarantee_timeout_ms),
        fair_share_timeout_ms: own.fair_share_timeout_ms.or(above.fair_share_timeout_ms),
        fair_share_threshold_ppm: own.fair_share_threshold_ppm.or(above.fair_share_threshold_ppm),
        ..own.clone()
    }
}

/// Whether a queue with these (inherited) settings may use the nodes with `label`.
pub fn may_use(settings: &QueueSettings, label: &str) -> bool {
    let listed = |access: &LabelAccess| access.all || access.names.iter().any(|name| name == label);
    label.is_empty() || settings.labels.as_ref().is_some_and(listed)
}
