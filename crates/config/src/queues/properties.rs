//! A configuration in the keys of `capacity-scheduler.xml`: the way back from [`super::capacity`].
//!
//! Placement rules, and settings that Hadoop has no key for, are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use triply_proto::v1::{
    Acl, Amount, PreemptionSettings, QueueConfig, QueueOrdering, QueueSettings, QueueShare,
    QueueSpec, Resources,
};
use triply_state::queues::{Factor, Percent, QueuePath, WHOLE};

use crate::queues::capacity::{self, PREEMPTION};
use crate::queues::keys::CAPACITY_PREFIX as PREFIX;

pub type Properties = BTreeMap<String, String>;

/// The keys that may be set for all leaves at once, with Hadoop's defaults.
const FOR_ALL_LEAVES: [(&str, &str); 3] = [
    ("maximum-am-resource-percent", "0.1"),
    ("minimum-user-limit-percent", "100"),
    ("user-limit-factor", "1"),
];
const MAX_RUNNING: &str = "max-parallel-apps";
const LEGACY_TEMPLATE: &str = "leaf-queue-template";
const FLEXIBLE_TEMPLATE: &str = "auto-queue-creation-v2.leaf-template";

/// The cluster does not keep the file, so it cannot tell whether a leaf's value was its own. The value
/// that most leaves have is given as the one for all, and a limit that follows from others is left out.
pub fn to_properties(config: &QueueConfig) -> Properties {
    let mut all = Properties::new();
    let mut children = BTreeMap::<&str, Vec<&QueueSpec>>::new();
    for spec in &config.queues {
        if let Some((parent, _)) = spec.path.rsplit_once('.') {
            children.entry(parent).or_default().push(spec);
        }
    }
    // The prefixes of the keys of each queue and template.
    let (mut leaves, mut parents, mut flexible) = (Vec::new(), Vec::new(), Vec::new());
    let derived_limits = capacity::derived_application_limits(&config.queues);
    for (spec, derived_limit) in config.queues.iter().zip(derived_limits) {
        let mut keys = Writer { all: &mut all, prefix: format!("{PREFIX}{}.", spec.path) };
        keys.settings(&spec.settings);
        let below = children.get(spec.path.as_str()).map_or(&[][..], Vec::as_slice);
        if below.is_empty() && spec.template.is_none() && spec.path != QueuePath::ROOT {
            keys.leaf_settings(&spec.settings, derived_limit);
            leaves.push(keys.prefix);
        } else {
            keys.parent(spec, below);
            match spec.template.as_ref().map(|template| template.share.weight_ppm) {
                Some(Some(_)) => flexible.push(format!("{}{FLEXIBLE_TEMPLATE}.", keys.prefix)),
                Some(None) => leaves.push(format!("{}{LEGACY_TEMPLATE}.", keys.prefix)),
                None => {}
            }
            parents.push(keys.prefix);
        }
    }
    for (key, usual) in FOR_ALL_LEAVES {
        // Hadoop lifts the other two for the flexible kind of automatic queue.
        let also = flexible.iter().filter(|_| key == "minimum-user-limit-percent");
        share_among(&mut all, leaves.iter().chain(also), key, Some(usual));
    }
    share_among(&mut all, leaves.iter().chain(&flexible).chain(&parents), MAX_RUNNING, None);
    Writer { all: &mut all, prefix: PREFIX.to_owned() }.scheduler(config);
    let mut site = Writer { all: &mut all, prefix: "yarn.".to_owned() };
    site.maybe("cluster.max-application-priority", config.max_priority);
    site.set("resourcemanager.scheduler.monitor.enable", config.preemption.is_some());
    let handler = config.reject_unplaceable.then_some("placement-processor");
    site.maybe("resourcemanager.placement-constraints.handler", handler);
    for (resource, unit) in &config.resource_units {
        site.set(&format!("resource-types.{resource}.units"), unit);
    }
    if let Some(preemption) = &config.preemption {
        Writer { all: &mut all, prefix: PREEMPTION.to_owned() }.preemption(preemption);
    }
    all
}

/// The keys of the queues that are made on demand, without their prefix.
pub fn template_properties(template: &QueueSettings) -> Properties {
    let mut all = Properties::new();
    let mut keys = Writer { all: &mut all, prefix: String::new() };
    keys.settings(template);
    keys.leaf_settings(template, None);
    all
}

/// Moves the commonest of the queues' values for `key` to the key for all, if each has a value.
fn share_among<'a>(
    all: &mut Properties,
    prefixes: impl Iterator<Item = &'a String>,
    key: &str,
    usual: Option<&str>,
) {
    let names: BTreeSet<_> = prefixes.map(|prefix| format!("{prefix}{key}")).collect();
    let mut counts = BTreeMap::<&str, usize>::new();
    for name in &names {
        let Some(value) = all.get(name) else { return };
        *counts.entry(value).or_default() += 1;
    }
    let commonest = counts.into_iter().max_by_key(|(value, count)| (*count, Some(*value) == usual));
    let Some(shared) = commonest.map(|(value, _)| value).or(usual).map(String::from) else {
        return;
    };
    all.retain(|name, value| *value != shared || !names.contains(name));
    all.insert(format!("{PREFIX}{key}"), shared);
}

struct Writer<'a> {
    all: &'a mut Properties,
    prefix: String,
}

impl Writer<'_> {
    fn set(&mut self, key: &str, value: impl Display) {
        self.all.insert(format!("{}{key}", self.prefix), value.to_string());
    }

    fn maybe(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    fn share(&mut self, before: &str, share: &QueueShare) {
        let weight = share.weight_ppm.map(|weight| format!("{}w", Factor(weight)));
        self.maybe(&format!("{before}capacity"), weight.or_else(|| amount(&share.guaranteed)));
        self.maybe(&format!("{before}maximum-capacity"), amount(&share.maximum));
    }

    fn settings(&mut self, settings: &QueueSettings) {
        self.share("", &settings.share);
        for (label, share) in &settings.label_shares {
            self.share(&format!("accessible-node-labels.{label}."), share);
        }
        self.set("state", if settings.stopped { "STOPPED" } else { "RUNNING" });
        let labels = settings.labels.as_ref().map(|access| match access.all {
            true => "*".to_owned(),
            false => or_blank(access.names.join(",")),
        });
        self.maybe("accessible-node-labels", labels);
        self.maybe("default-node-label-expression", settings.default_label.clone().map(or_blank));
        self.maybe(MAX_RUNNING, settings.max_running);
        self.max_allocation(&settings.max_allocation);
        self.maybe("maximum-application-lifetime", settings.max_lifetime_ms.map(seconds));
        self.maybe("default-application-lifetime", settings.default_lifetime_ms.map(seconds));
        self.maybe("acl_submit_applications", settings.submit.as_ref().map(acl));
        self.maybe("acl_administer_queue", settings.administer.as_ref().map(acl));
        self.maybe("disable_preemption", settings.preemptable.map(|on| !on));
        let within = settings.preemptable_within.map(|on| !on);
        self.maybe("intra-queue-preemption.disable_preemption", within);
    }

    fn max_allocation(&mut self, limits: &BTreeMap<String, u64>) {
        if limits.keys().all(|name| [Resources::MEMORY, Resources::VCORES].contains(&name.as_str()))
        {
            self.maybe("maximum-allocation-mb", limits.get(Resources::MEMORY));
            self.maybe("maximum-allocation-vcores", limits.get(Resources::VCORES));
        } else {
            let limits = Amount { absolute: limits.clone(), ..Amount::default() };
            self.maybe("maximum-allocation", amount(&limits));
        }
    }

    fn leaf_settings(&mut self, settings: &QueueSettings, derived_limit: Option<u32>) {
        let is_fair = matches!(settings.ordering(), QueueOrdering::Fair | QueueOrdering::Drf);
        self.maybe("ordering-policy", is_fair.then_some("fair"));
        let factor = settings.user_limit_factor_ppm.map(|ppm| Factor(ppm).to_string());
        self.set("user-limit-factor", factor.as_deref().unwrap_or("-1"));
        let least = settings.minimum_user_limit_ppm.unwrap_or(WHOLE);
        self.set("minimum-user-limit-percent", percentage(least));
        self.set("maximum-am-resource-percent", Factor(settings.master_share_ppm.unwrap_or(WHOLE)));
        for (user, weight) in &settings.user_weights_ppm {
            self.set(&format!("user-settings.{user}.weight"), Factor(*weight));
        }
        let own_limit = settings.max_applications.filter(|limit| Some(*limit) != derived_limit);
        self.maybe("maximum-applications", own_limit);
        self.maybe("default-application-priority", settings.default_priority);
    }

    fn parent(&mut self, spec: &QueueSpec, children: &[&QueueSpec]) {
        let names: Vec<_> =
            children.iter().map(|child| &child.path[spec.path.len() + 1..]).collect();
        self.maybe("queues", (!names.is_empty()).then(|| names.join(",")));
        if children.iter().any(|child| child.settings.priority != 0) {
            self.set("ordering-policy", "priority-utilization");
            for (name, child) in names.iter().zip(children) {
                self.set(&format!("{name}.priority"), child.settings.priority);
            }
        }
        if spec.path == QueuePath::ROOT {
            self.set("capacity", 100);
            // Without the key, Hadoop lets everyone administer the root.
            self.set(
                "acl_administer_queue",
                acl(&spec.settings.administer.clone().unwrap_or_default()),
            );
        }
        if let Some(template) = &spec.template {
            let (switch, keys) = match template.share.weight_ppm {
                Some(_) => ("auto-queue-creation-v2.enabled", FLEXIBLE_TEMPLATE),
                None => ("auto-create-child-queue.enabled", LEGACY_TEMPLATE),
            };
            self.set(switch, true);
            for (key, value) in template_properties(template) {
                self.set(&format!("{keys}.{key}"), value);
            }
        }
    }

    fn scheduler(&mut self, config: &QueueConfig) {
        let root = config.queues.first();
        self.maybe("maximum-applications", root.and_then(|root| root.settings.max_applications));
        let kind = if config.count_vcores { "Dominant" } else { "Default" };
        let calculator = format!("org.apache.hadoop.yarn.util.resource.{kind}ResourceCalculator");
        self.set("resource-calculator", calculator);
        self.maybe("node-locality-delay", (config.node_delay_ms == 0).then_some(-1));
        let skips_rack = config.node_delay_ms > 0 && config.rack_delay_ms == 0;
        self.maybe("rack-locality-additional-delay", skips_rack.then_some(0));
        self.maybe("user.max-parallel-apps", config.max_running_per_user);
        for (user, limit) in &config.max_running_by_user {
            self.set(&format!("user.{user}.max-parallel-apps"), limit);
        }
        let overrides = config.rules.first().is_some_and(|first| first.queue != "%specified");
        self.set("queue-mappings-override.enable", overrides);
    }

    fn preemption(&mut self, settings: &PreemptionSettings) {
        self.set("max_wait_before_kill", settings.grace_ms);
        self.set("max_ignored_over_capacity", Factor(settings.tolerance_ppm));
        self.set("intra-queue-preemption.enabled", settings.within_leaves.is_some());
        if let Some(within) = &settings.within_leaves {
            let order = if within.priority_first { "priority_first" } else { "userlimit_first" };
            self.set("intra-queue-preemption.preemption-order-policy", order);
            self.set("intra-queue-preemption.minimum-threshold", Factor(within.threshold_ppm));
            self.set("intra-queue-preemption.max-allowable-limit", Factor(within.limit_ppm));
        }
    }
}

/// To Hadoop, an empty value is the same as none, and a space is an empty list.
fn or_blank(text: String) -> String {
    if text.is_empty() { " ".to_owned() } else { text }
}

fn seconds(ms: u64) -> u64 {
    ms.div_ceil(1000)
}

fn percentage(ppm: u64) -> Factor {
    Factor(ppm.saturating_mul(100))
}

fn acl(acl: &Acl) -> String {
    match acl.everyone {
        true => "*".to_owned(),
        false => format!("{} {}", acl.users.join(","), acl.groups.join(",")),
    }
}

/// `25`, or `[memory=8192,vcores=50%]`.
fn amount(amount: &Amount) -> Option<String> {
    if amount.absolute.is_empty() && amount.resource_ppm.is_empty() {
        return amount.ppm.map(|ppm| percentage(ppm).to_string());
    }
    let name =
        |resource: &str| if resource == Resources::MEMORY { "memory" } else { resource }.to_owned();
    let counts = amount.absolute.iter().map(|(each, count)| format!("{}={count}", name(each)));
    let ratios =
        amount.resource_ppm.iter().map(|(each, ppm)| format!("{}={}", name(each), Percent(*ppm)));
    let rest = amount.ppm.map(|ppm| Percent(ppm).to_string());
    Some(format!("[{}]", counts.chain(ratios).chain(rest).collect::<Vec<_>>().join(",")))
}
