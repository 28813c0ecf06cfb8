//! The checks that `apply` makes of a queue configuration, whatever is running.
//!
//! Logged entries replay through them, so what they accept must never change. A new restriction
//! belongs in `limits`.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use triply_proto::store::{
    Amount, PlacementRule, QueueConfig, QueueOrdering, QueueSettings, QueueShare, SchedulingPolicy,
};

use super::path::{QueuePath, VARIABLES, parent_of, path_fault};
use super::ratio::{Percent, WHOLE};
use super::rejection::{QueueRejection, Setting, Verdict, invalid};
use super::tree::{Declared, Tree, may_use};

const MAX_QUEUES: usize = 10_000;
const MAX_RULES: usize = 10_000;
const MAX_CONFIG_BYTES: usize = 4 << 20;
/// As in Hadoop, siblings may miss 100% by this much, so that three may have 33.33% each.
const SUM_TOLERANCE_PPM: u64 = 500;

pub(super) fn validated(config: QueueConfig) -> Result<Tree, QueueRejection> {
    check_size(&config)?;
    check_shape(&config)?;
    for (number, rule) in (1..).zip(&config.rules) {
        check_rule(number, rule)?;
    }
    let tree = Tree::new(config);
    for (path, queue) in &tree.declared {
        check_queue(&tree, path, queue)?;
    }
    Ok(tree)
}

fn check_size(config: &QueueConfig) -> Verdict {
    for (what, actual, limit) in [
        ("queues", config.queues.len(), MAX_QUEUES),
        ("placement rules", config.rules.len(), MAX_RULES),
        ("bytes of settings", config.encoded_len(), MAX_CONFIG_BYTES),
    ] {
        if actual > limit {
            return invalid("", Setting::Queue, format!("{actual} {what}: the limit is {limit}"));
        }
    }
    Ok(())
}

fn check_shape(config: &QueueConfig) -> Verdict {
    let Ok(policy) = SchedulingPolicy::try_from(config.policy) else {
        return invalid("", Setting::Queue, format!("policy {} is not known", config.policy));
    };
    let mut seen = BTreeSet::new();
    for path in config.queues.iter().map(|spec| spec.path.as_str()) {
        let placed = parent_of(path).map_or(path == QueuePath::ROOT, |above| seen.contains(above));
        if let Some(fault) = path_fault(path) {
            return invalid(path, Setting::Queue, format!("{path:?} cannot name a queue: {fault}"));
        } else if !placed {
            return invalid(path, Setting::Queue, format!("the parent of {path} is not declared"));
        } else if !seen.insert(path) {
            return invalid(path, Setting::Queue, format!("queue {path} is declared twice"));
        }
    }
    let automatic = config.queues.iter().any(|spec| spec.template.is_some());
    if seen.len() < 2 && !automatic {
        invalid(QueuePath::ROOT, Setting::Queue, "root has no child queues".into())
    } else if policy == SchedulingPolicy::Fifo && (seen.len() > 2 || automatic) {
        invalid("", Setting::Queue, "the FIFO policy takes exactly one queue below root".into())
    } else {
        Ok(())
    }
}

fn check_rule(number: usize, rule: &PlacementRule) -> Verdict {
    let unknown = |part: &&str| part.starts_with('%') && !VARIABLES.contains(part);
    let fault = match rule.queue.split('.').find(unknown) {
        Some(part) => format!("{part} is not one of {}", VARIABLES.join(", ")),
        None => match path_fault(&rule.queue) {
            Some(fault) if !rule.queue.is_empty() => fault.to_owned(),
            _ => return Ok(()),
        },
    };
    invalid("", Setting::Rules, format!("placement rule {number} is wrong: {fault}"))
}

fn check_queue(tree: &Tree, path: &QueuePath, queue: &Declared) -> Verdict {
    let (policy, name) = (tree.config.policy(), path.as_str());
    let above = path.parent().map(|parent| tree.settings(parent));
    check_settings(policy, name, &queue.settings, above)?;
    if let Some(template) = &queue.template {
        check_settings(policy, name, template, Some(&queue.settings))?;
    }
    let fifo = queue.settings.ordering() == QueueOrdering::Fifo;
    if policy == SchedulingPolicy::Fair && fifo && !queue.is_leaf() {
        let reason = format!("{path} is a parent queue, and only a leaf can be ordered by fifo");
        return invalid(name, Setting::Ordering, reason);
    }
    check_label_access(tree, path, queue)?;
    if policy == SchedulingPolicy::Capacity {
        check_guarantees(tree, name, queue)?;
    }
    Ok(())
}

/// A queue's children and its template may list only labels that the queue itself may use.
fn check_label_access(tree: &Tree, path: &QueuePath, queue: &Declared) -> Verdict {
    let listed = queue.settings.labels.as_ref().filter(|access| !access.all);
    let Some(listed) = listed.filter(|_| !queue.is_leaf()) else { return Ok(()) };
    let allowed: BTreeSet<&String> = listed.names.iter().collect();
    let children = queue.children.iter().map(|child| (child, tree.settings(child.as_str())));
    let template = queue.template.iter().map(|template| (path, template));
    for (path, settings) in template.chain(children) {
        let mut labels = settings.labels.iter().flat_map(|access| &access.names);
        if let Some(label) = labels.find(|label| !label.is_empty() && !allowed.contains(label)) {
            let reason = format!("queue {path}: its parent may not use the label {label}");
            return invalid(path.as_str(), Setting::Labels, reason);
        }
    }
    Ok(())
}

/// On each partition, the children's guarantees must fit the queue's own.
fn check_guarantees(tree: &Tree, path: &str, queue: &Declared) -> Verdict {
    // A child without a share of a label adds nothing to that label's sums.
    let mut by_label = BTreeMap::<&str, Vec<&QueueShare>>::new();
    let mut unlabelled = Vec::new();
    for child in queue.children.iter().map(|child| tree.settings(child.as_str())) {
        unlabelled.push(tree.share(child, ""));
        for (label, share) in child.label_shares.iter().filter(|(label, _)| !label.is_empty()) {
            by_label.entry(label).or_default().push(share);
        }
    }
    for (label, shares) in by_label.into_iter().chain([("", unlabelled)]) {
        check_percentages(path, label, queue, &shares)?;
        check_absolutes(path, tree.share(&queue.settings, label), &shares)?;
    }
    Ok(())
}

fn check_settings(
    policy: SchedulingPolicy,
    path: &str,
    own: &QueueSettings,
    above: Option<&QueueSettings>,
) -> Verdict {
    let wrong = |setting, fault: &str| invalid(path, setting, format!("queue {path}: {fault}"));
    for share in own.label_shares.values().chain([&own.share]) {
        check_share(policy, path, share)?;
    }
    for (setting, name, ppm) in [
        (Setting::UserLimit, "minimum user limit", own.minimum_user_limit_ppm),
        (Setting::MasterShare, "share for ApplicationMasters", own.master_share_ppm),
        (Setting::Preemption, "fair share threshold", own.fair_share_threshold_ppm),
    ] {
        if let Some(ppm) = ppm.filter(|ppm| *ppm > WHOLE) {
            return wrong(setting, &format!("the {name} is {}, above 100%", Percent(ppm)));
        }
    }
    if QueueOrdering::try_from(own.ordering).is_err() {
        return wrong(Setting::Ordering, "its ordering is not known");
    }
    if own.max_lifetime_ms > Some(0) && own.default_lifetime_ms > own.max_lifetime_ms {
        // A default that only comes from above is cut to the maximum instead.
        if above.is_none_or(|above| above.default_lifetime_ms != own.default_lifetime_ms) {
            return wrong(Setting::Lifetime, "the default lifetime exceeds the maximum lifetime");
        }
    }
    match &own.default_label {
        Some(label) if !may_use(own, label) => {
            wrong(Setting::Labels, &format!("it may not use its default label, {label}"))
        }
        _ => Ok(()),
    }
}

fn check_share(policy: SchedulingPolicy, path: &str, share: &QueueShare) -> Verdict {
    let (guaranteed, maximum) = (&share.guaranteed, &share.maximum);
    for (setting, name, amount) in
        [(Setting::Guarantee, "guarantee", guaranteed), (Setting::Maximum, "maximum", maximum)]
    {
        if let Some(ppm) = amount.resource_ppm.values().chain(&amount.ppm).find(|p| **p > WHOLE) {
            let reason = format!("the {name} of {path} is {}, above 100%", Percent(*ppm));
            return invalid(path, setting, reason);
        }
    }
    // Hadoop's Fair Scheduler lets the maximum win.
    let above_maximum = guaranteed.absolute.iter().find_map(|(resource, amount)| {
        let limit = maximum.absolute.get(resource)?;
        (policy == SchedulingPolicy::Capacity && amount > limit).then(|| {
            format!("{path} is guaranteed {amount} {resource}, above its maximum of {limit}")
        })
    });
    above_maximum.map_or(Ok(()), |reason| invalid(path, Setting::Maximum, reason))
}

fn check_percentages(path: &str, label: &str, parent: &Declared, all: &[&QueueShare]) -> Verdict {
    let plain = |amount: &Amount| amount.absolute.is_empty() && amount.resource_ppm.is_empty();
    let rest_is_shared = parent.template.is_some()
        || all.iter().any(|share| share.weight_ppm.is_some() || !plain(&share.guaranteed));
    for sum in ratio_sums(all) {
        let may_be_nothing = all.is_empty() || !label.is_empty() || has_nothing(path, parent);
        let short = sum < WHOLE - SUM_TOLERANCE_PPM && !(sum == 0 && may_be_nothing);
        if sum > WHOLE + SUM_TOLERANCE_PPM || (short && !rest_is_shared) {
            let on = if label.is_empty() { String::new() } else { format!(" on label {label}") };
            let reason = format!("the children of {path} add up to {}{on}, not 100%", Percent(sum));
            return invalid(path, Setting::ChildGuarantees, reason);
        }
    }
    Ok(())
}

/// The sum of the guaranteed ratios of all other resources, and then of each that is named.
fn ratio_sums(shares: &[&QueueShare]) -> Vec<u64> {
    let general = |share: &QueueShare| i128::from(share.guaranteed.ppm.unwrap_or(0));
    let general_sum: i128 = shares.iter().map(|share| general(share)).sum();
    let mut sums = BTreeMap::from([("", general_sum)]);
    for share in shares {
        for (resource, ppm) in &share.guaranteed.resource_ppm {
            // A resource's own ratio takes the place of the share's general one.
            *sums.entry(resource).or_insert(general_sum) += i128::from(*ppm) - general(share);
        }
    }
    sums.into_values().map(|sum| u64::try_from(sum).unwrap_or(u64::MAX)).collect()
}

fn has_nothing(path: &str, queue: &Declared) -> bool {
    path != QueuePath::ROOT && queue.settings.share.guaranteed.ppm == Some(0)
}

fn check_absolutes(path: &str, parent: &QueueShare, children: &[&QueueShare]) -> Verdict {
    let mut sums = BTreeMap::<&String, u64>::new();
    for (resource, amount) in children.iter().flat_map(|child| &child.guaranteed.absolute) {
        let sum = sums.entry(resource).or_default();
        *sum = sum.saturating_add(*amount);
    }
    for (resource, available) in &parent.guaranteed.absolute {
        let sum = sums.get(resource).copied().unwrap_or(0);
        if sum > *available {
            let reason = format!(
                "the children of {path} are guaranteed {sum} {resource}, but it has {available}"
            );
            return invalid(path, Setting::ChildGuarantees, reason);
        }
    }
    Ok(())
}
