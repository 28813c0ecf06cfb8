//! The queues by number, declared and automatic, with what is counted across all partitions.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;
use std::ops::Index;

use slab::Slab;
use triply_model::Resources;
use triply_proto::store::{QueueOrdering, QueueSettings, SchedulingPolicy};
use triply_state::{Cluster, QueuePath, Queues};

use crate::measure::Measure;
use crate::node_index::Score;

pub type QueueId = usize;
pub const ROOT: QueueId = 0;

#[derive(Clone, Debug)]
pub struct Tree {
    pub policy: SchedulingPolicy,
    /// Whether vcores count.
    pub vcores: bool,
    pub score: Score,
    /// The minimum allocation, to which Capacity rounds its limits.
    pub step: Resources,
    /// What it was made from.
    source: Queues,
    queues: Slab<Queue>,
    ids: BTreeMap<QueuePath, QueueId>,
    running_by_user: HashMap<String, u32>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub path: QueuePath,
    pub parent: Option<QueueId>,
    pub children: Vec<QueueId>,
    pub settings: QueueSettings,
    /// How it is compared with its siblings, and with its own share.
    pub measure: Measure,
    /// Applications, here and below.
    pub running: u32,
    members: u32,
}

impl Index<QueueId> for Tree {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}

impl Tree {
    pub fn new(queues: &Queues, step: Resources) -> Self {
        let mut tree = Self {
            policy: queues.config().policy(),
            vcores: queues.counts_vcores(),
            score: if queues.config().pack { Score::Pack } else { Score::Spread },
            step,
            source: queues.clone(),
            queues: Slab::new(),
            ids: BTreeMap::new(),
            running_by_user: HashMap::new(),
        };
        for spec in &queues.config().queues {
            tree.ensure(queues, &spec.path);
        }
        tree
    }

    pub fn of(cluster: &Cluster) -> Self {
        Self::new(cluster.queues(), (&cluster.settings().minimum_allocation).into())
    }

    /// Whether it was made from the same configuration.
    pub fn is_of(&self, cluster: &Cluster) -> bool {
        self.source.config() == cluster.queues().config()
            && self.step == (&cluster.settings().minimum_allocation).into()
    }

    /// One resource's `amount`, rounded up to the minimum allocation.
    pub fn round_up(&self, resource: &str, amount: u64) -> u64 {
        amount.checked_next_multiple_of(self.step.get(resource)).unwrap_or(amount)
    }

    /// Rounds down to the minimum allocation, but leaves what is unlimited so.
    pub fn round_down(&self, amounts: &Resources) -> Resources {
        amounts.combine(&self.step, |amount, step| match amount {
            u64::MAX => amount,
            _ => amount - amount.checked_rem(step).unwrap_or(0),
        })
    }

    pub fn id(&self, path: &str) -> Option<QueueId> {
        self.ids.get(path).copied()
    }

    /// One more than the highest id in use.
    pub fn id_limit(&self) -> usize {
        self.queues.capacity()
    }

    /// The queue itself, then each ancestor.
    pub fn lineage(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        successors(Some(id), |id| self[*id].parent)
    }

    pub fn is_within(&self, id: QueueId, ancestor: QueueId) -> bool {
        self.lineage(id).any(|each| each == ancestor)
    }

    /// Every queue, each followed by its descendants.
    pub fn top_down(&self) -> Vec<QueueId> {
        let (mut order, mut stack) = (Vec::with_capacity(self.queues.len()), vec![ROOT]);
        while let Some(id) = stack.pop() {
            order.push(id);
            stack.extend(self[id].children.iter().rev());
        }
        order
    }

    /// The id of a queue, which is added, with its ancestors, if it is new.
    pub fn ensure(&mut self, queues: &Queues, path: &str) -> QueueId {
        if let Some(id) = self.id(path) {
            return id;
        }
        let path = QueuePath::from(path);
        let parent = path.parent().map(|parent| self.ensure(queues, parent));
        let dominant = match self.policy {
            SchedulingPolicy::Fair => {
                queues.settings(path.parent().unwrap_or(QueuePath::ROOT)).ordering()
                    == QueueOrdering::Drf
            }
            _ => self.vcores,
        };
        let id = self.queues.insert(Queue {
            settings: queues.settings(path.as_str()).clone(),
            measure: if dominant {
                Measure::Dominant { vcores: self.vcores }
            } else {
                Measure::Memory
            },
            path: path.clone(),
            parent,
            children: Vec::new(),
            running: 0,
            members: 0,
        });
        if let Some(parent) = parent {
            self.queues[parent].children.push(id);
        }
        self.ids.insert(path, id);
        id
    }

    pub fn join(&mut self, id: QueueId) {
        self.queues[id].members += 1;
    }

    /// Returns whether automatic queues went with the application.
    pub fn leave(&mut self, queues: &Queues, mut id: QueueId) -> bool {
        self.queues[id].members -= 1;
        let before = self.queues.len();
        while let Queue { parent: Some(parent), members: 0, ref children, ref path, .. } = self[id]
            && children.is_empty()
            && !queues.is_declared(path.as_str())
        {
            self.ids.remove(&self.queues.remove(id).path);
            self.queues[parent].children.retain(|child| *child != id);
            id = parent;
        }
        self.queues.len() < before
    }

    pub fn running_of(&self, user: &str) -> u32 {
        self.running_by_user.get(user).copied().unwrap_or(0)
    }

    /// Counts an application as having started (1) or stopped (-1) running.
    pub fn count_running(&mut self, id: QueueId, user: &str, change: i32) {
        let mut next = Some(id);
        while let Some(queue) = next.map(|id| &mut self.queues[id]) {
            queue.running = queue.running.saturating_add_signed(change);
            next = queue.parent;
        }
        match self.running_of(user).saturating_add_signed(change) {
            0 => self.running_by_user.remove(user),
            count => self.running_by_user.insert(user.to_owned(), count),
        };
    }
}
