//! Turns each queue's ratios and weights into amounts of one partition.

use std::collections::{BTreeMap, BTreeSet};

use triply_model::Resources;
use triply_proto::store::{QueueShare, SchedulingPolicy};
use triply_state::Queues;
use triply_state::queues::{WHOLE, may_use, ratio_of};

use crate::measure::Measure;
use crate::tree::{QueueId, ROOT, Tree};

/// Stands in for a cluster where there is none, so that ratios can still be shown.
const NOMINAL_MEMORY_MB: u64 = 1 << 40;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entitlement {
    pub guaranteed: Resources,
    /// The most that it can hold, given its ancestors and the partition.
    pub maximum: Resources,
    /// Its own maximum, if it has one.
    pub ceiling: Option<Resources>,
    /// What it may keep. Under Fair, its share among the busy queues; otherwise its guarantee.
    pub due: Resources,
    /// Its part of the partition's memory when every queue is busy.
    pub steady: f64,
    pub weight_ppm: u64,
    /// What the user limit factor allows a user of weight 1.
    pub user_limit: Option<Resources>,
}

/// What each declared queue gets of a busy cluster, in millionths. Absolute amounts need a real
/// cluster, so a guarantee that depends on one is `None`.
pub fn steady_shares(queues: &Queues) -> BTreeMap<String, Option<u64>> {
    let tree = Tree::new(queues, Resources::default());
    let all = compute(&tree, queues, "", &Resources::default(), |_| true);
    let absolute = |id: &QueueId| !tree[*id].settings.share.guaranteed.absolute.is_empty();
    let above_absolutes: BTreeSet<_> =
        tree.top_down().into_iter().filter(absolute).filter_map(|id| tree[id].parent).collect();
    let depends = |id| tree[id].parent.is_some_and(|parent| above_absolutes.contains(&parent));
    let share = |id| {
        let known = tree.policy == SchedulingPolicy::Fair || !tree.lineage(id).any(depends);
        (tree[id].path.to_string(), known.then(|| to_ppm(all[id].steady)))
    };
    tree.top_down().into_iter().map(share).collect()
}

pub fn to_ppm(part: f64) -> u64 {
    (part * WHOLE as f64).round() as u64
}

fn from_ppm(ppm: u64) -> f64 {
    ppm as f64 / WHOLE as f64
}

/// The entitlements of all queues, by id.
pub fn compute(
    tree: &Tree,
    queues: &Queues,
    label: &str,
    total: &Resources,
    is_busy: impl Fn(QueueId) -> bool,
) -> Vec<Entitlement> {
    let order = tree.top_down();
    let mut all = vec![Entitlement::default(); tree.id_limit()];
    for &id in &order {
        let share = queues.share(&tree[id].settings, label);
        let above = tree[id].parent.map_or(total, |parent| &all[parent].maximum);
        let ceiling = queues.ceiling(share, above, total);
        all[id].maximum = above.combine(&ceiling, u64::min);
        all[id].ceiling = (share.maximum != Default::default()).then_some(ceiling);
        all[id].weight_ppm = share.weight_ppm.unwrap_or(WHOLE);
    }
    for (resource, whole) in total.iter() {
        let maximum = all.iter().map(|each| each.maximum.get(resource) as f64).collect();
        let division = Division { tree, queues, label, order: &order, resource, whole, maximum };
        let guaranteed = division.guarantees();
        let due = division.fair_shares(&guaranteed, &is_busy);
        for &id in &order {
            assign(tree, id, &mut all[id], resource, guaranteed[id], due[id]);
        }
    }

    let whole = if total.memory_mb == 0 { NOMINAL_MEMORY_MB } else { total.memory_mb };
    let most =
        |each: &Entitlement| if total.memory_mb == 0 { whole } else { each.maximum.memory_mb };
    let maximum = all.iter().map(|each| most(each) as f64).collect();
    let resource = Resources::MEMORY;
    let division = Division { tree, queues, label, order: &order, resource, whole, maximum };
    for (each, share) in all.iter_mut().zip(division.fair_shares(&division.guarantees(), |_| true))
    {
        each.steady = share / whole as f64;
    }
    all
}

/// Rounds one resource of a queue's shares, and derives the user limit from its guarantee.
fn assign(tree: &Tree, id: QueueId, to: &mut Entitlement, resource: &str, least: f64, due: f64) {
    to.guaranteed.set(resource, least.round() as u64);
    to.due.set(resource, due.round() as u64);

    // Memory comes first. As in Hadoop, only its maximum limits the users of a queue without any.
    let applies = tree.policy == SchedulingPolicy::Capacity && to.guaranteed.memory_mb > 0;
    let Some(factor) = tree[id].settings.user_limit_factor_ppm.filter(|_| applies) else { return };
    let allowed = least.max(tree.step.get(resource) as f64) * from_ppm(factor);
    let limit = match resource {
        Resources::MEMORY => allowed.round() as u64,
        // A share that says nothing of a resource does not limit it.
        _ if least == 0.0 || tree[id].measure == Measure::Memory => u64::MAX,
        _ => (allowed - 1e-6).ceil() as u64,
    };
    to.user_limit.get_or_insert_default().set(resource, tree.round_up(resource, limit));
}

/// Divides one resource down the tree. Results are unrounded, and by queue id.
struct Division<'a> {
    tree: &'a Tree,
    queues: &'a Queues,
    label: &'a str,
    order: &'a [QueueId],
    resource: &'a str,
    whole: u64,
    maximum: Vec<f64>,
}

impl Division<'_> {
    /// The children that may use this partition, with their settings for it.
    fn children(&self, parent: QueueId) -> impl Iterator<Item = (QueueId, &QueueShare)> {
        let all = self.tree[parent].children.iter().map(|id| (*id, &self.tree[*id].settings));
        let admitted = all.filter(|(_, settings)| may_use(settings, self.label));
        admitted.map(|(id, settings)| (id, self.queues.share(settings, self.label)))
    }

    /// The share's absolute amount, ratio and weight, of which only the first that is set counts.
    fn terms(&self, share: &QueueShare) -> [f64; 3] {
        let absolute = share.guaranteed.absolute.get(self.resource);
        match (absolute, ratio_of(&share.guaranteed, self.resource), share.weight_ppm) {
            (Some(amount), _, _) => [*amount as f64, 0.0, 0.0],
            (_, Some(ppm), _) => [0.0, from_ppm(ppm), 0.0],
            (_, _, weight) => [0.0, 0.0, weight.unwrap_or(0) as f64],
        }
    }

    fn guarantees(&self) -> Vec<f64> {
        let mut guaranteed = vec![0.0; self.maximum.len()];
        guaranteed[ROOT] = self.maximum[ROOT];
        for &parent in self.order {
            let terms: Vec<_> = self.children(parent).map(|(id, s)| (id, self.terms(s))).collect();
            let [absolutes, ratios, weights] =
                [0, 1, 2].map(|kind| terms.iter().map(|(_, term)| term[kind]).sum::<f64>());
            // Absolute amounts come first, ratios are of what they leave, and weights take the rest.
            // Whichever asks for more than there is shrinks in proportion.
            let available = guaranteed[parent];
            let left = (available - absolutes).max(0.0);
            for (id, [absolute, ratio, weight]) in terms {
                let amount = match self.tree.policy {
                    SchedulingPolicy::Fair => absolute + ratio * self.whole as f64,
                    _ => {
                        absolute * (available / absolutes.max(1.0)).min(1.0)
                            + ratio / ratios.max(1.0) * left
                            + weight / weights.max(1.0) * left * (1.0 - ratios).max(0.0)
                    }
                };
                guaranteed[id] = amount.min(self.maximum[id]);
            }
        }
        guaranteed
    }

    /// Under Fair, shares by weight among the busy queues, each within its minimum and maximum.
    fn fair_shares(&self, guaranteed: &[f64], is_busy: impl Fn(QueueId) -> bool) -> Vec<f64> {
        if self.tree.policy != SchedulingPolicy::Fair {
            return guaranteed.to_vec();
        }
        let mut shares = vec![0.0; guaranteed.len()];
        shares[ROOT] = self.maximum[ROOT];
        for &parent in self.order.iter().filter(|id| !self.tree[**id].children.is_empty()) {
            let busy = self.children(parent).filter(|(id, _)| is_busy(*id));
            let busy: Vec<_> =
                busy.map(|(id, s)| (id, s.weight_ppm.unwrap_or(WHOLE) as f64)).collect();
            let share = |(id, weight): (QueueId, f64), level: f64| {
                (weight * level).min(self.maximum[id]).max(guaranteed[id])
            };
            let available = shares[parent];
            // A weight is at least one millionth, so at this level any queue could take it all.
            let (mut low, mut high) = (0.0, available);
            for _ in 0..64 {
                let level = (low + high) / 2.0;
                let sum: f64 = busy.iter().map(|child| share(*child, level)).sum();
                (low, high) = if sum < available { (level, high) } else { (low, level) };
            }
            busy.iter().for_each(|child| shares[child.0] = share(*child, high));
        }
        shares
    }
}
