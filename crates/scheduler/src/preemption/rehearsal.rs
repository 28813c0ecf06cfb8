//! A rehearsal, on the mirror, of serving the queues that are short at the cost of those above
//! their due. The mirror is put back afterwards.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use triply_model::{ContainerId, Resources};
use triply_state::queues::WHOLE;
use triply_state::{Cluster, Container, NodeNumber};

use super::victims::{self, Choice, VictimSearch};
use crate::budget::{self, VISIT, Work};
use crate::entitlement::Entitlement;
use crate::failures;
use crate::limits::{self, Limit, Limits};
use crate::mirror::{Mirror, PartitionId};
use crate::nodes::Scope;
use crate::parking::Until;
use crate::partition::{AskRef, Partition};
use crate::reservations::Owner;
use crate::shape::{Shapes, UNCOMMON};
use crate::tree::QueueId;

// What one rehearsal may do, so that it takes milliseconds in any cluster. The next one goes on.
const CONTAINERS_CLAIMED: usize = 1024;
const CANDIDATE_NODES: usize = 2048;
/// The cheapest of this many suitable nodes is taken.
const NODES_COMPARED: usize = 4;
/// The work that each container claimed pays for: comparing nodes that run 64 containers each.
const FREE_PER_CLAIM: u64 = NODES_COMPARED as u64 * 64 + VISIT;

/// The containers that must go for one container, or one gang, to be granted.
pub struct Eviction {
    pub owner: Owner,
    pub nodes: Vec<NodeNumber>,
    pub victims: Vec<ContainerId>,
}

pub struct Rehearsal<'a> {
    cluster: &'a Cluster,
    mirror: &'a mut Mirror,
    id: PartitionId,
    now_ms: u64,
    work: &'a Work,
    entitlements: Arc<[Entitlement]>,
    /// The leaves that may lose containers.
    lenders: BTreeSet<QueueId>,
    taken: BTreeSet<ContainerId>,
    /// Nodes with the lenders' containers, most promising first.
    candidates: VecDeque<NodeNumber>,
    /// Those still worth a look, for a leaf's shape, and whether masters may be taken.
    untried: HashMap<(QueueId, Resources, bool), VecDeque<NodeNumber>>,
    /// Asks that are parked for the length of the rehearsal.
    set_aside: Vec<AskRef>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(
        cluster: &'a Cluster,
        mirror: &'a mut Mirror,
        id: PartitionId,
        now_ms: u64,
        work: &'a Work,
    ) -> Self {
        let (partition, tree) = mirror.partition_mut(id);
        // It is a round of its own, in which asks that found no room are tried too.
        partition.end_pass(false);
        partition.wake_parked();
        partition.begin_pass(tree, cluster.queues(), now_ms);
        Self {
            entitlements: partition.entitlements(tree, cluster.queues()).clone(),
            cluster,
            mirror,
            id,
            now_ms,
            work,
            lenders: BTreeSet::new(),
            taken: BTreeSet::new(),
            candidates: VecDeque::new(),
            untried: HashMap::new(),
            set_aside: Vec::new(),
        }
    }

    /// Serves each of the `short` leaves up to its target. Nodes with `warned` containers go first.
    pub fn run(
        mut self,
        short: &[(QueueId, Resources)],
        tolerance_ppm: u64,
        warned: BTreeSet<NodeNumber>,
    ) -> Vec<Eviction> {
        self.list_lenders(tolerance_ppm);
        self.list_candidates(warned);
        let reservations = self.mirror.partition_mut(self.id).0.nodes_mut().cancel_all();

        let (mut evictions, mut claimed) = (Vec::new(), 0);
        let mut work_left = budget::plan_limit(self.partition().nodes().count());
        for (index, (leaf, target)) in short.iter().enumerate() {
            // Each leaf gets its part of what those before it have left.
            let (allowed, mut spent) = (work_left / (short.len() - index) as u64, 0);
            let mut shapes = Shapes::MAX;
            while claimed < CONTAINERS_CLAIMED
                && spent <= allowed
                && work_left > 0
                && let Some(at) = self.partition().next(*leaf, shapes)
            {
                let before = self.work.done();
                let eviction = self.visit(at, target, &mut shapes);
                let claims = eviction.as_ref().map_or(0, |eviction| eviction.nodes.len());
                let unpaid =
                    (self.work.done() - before).saturating_sub(FREE_PER_CLAIM * claims as u64);
                let (partition, tree) = self.mirror.partition_mut(self.id);
                partition.charge(tree, at.app, unpaid);
                spent += unpaid;
                claimed += claims;
                evictions.extend(eviction);
            }
            work_left = work_left.saturating_sub(spent);
        }

        let (partition, tree) = self.mirror.partition_mut(self.id);
        self.set_aside.iter().for_each(|at| partition.unpark(tree, *at));
        for (owner, reservation) in reservations {
            partition.nodes_mut().reinstate(owner, reservation);
        }
        self.mirror.forget_tentative(self.cluster);
        evictions
    }

    fn partition(&self) -> &Partition {
        self.mirror.partition(self.id)
    }

    fn load(&self, queue: QueueId) -> f64 {
        let used = &self.partition().queue(queue).usage.used;
        victims::load(self.mirror.tree(), queue, used, &self.entitlements)
    }

    fn list_lenders(&mut self, tolerance_ppm: u64) {
        let (tree, tolerated) = (self.mirror.tree(), 1.0 + tolerance_ppm as f64 / WHOLE as f64);
        let lends = |id: &QueueId| {
            let queue = &tree[*id];
            queue.children.is_empty()
                && queue.settings.preemptable == Some(true)
                && self.load(*id) > tolerated
        };
        self.lenders = tree.top_down().into_iter().filter(lends).collect();
    }

    /// After those `listed`, the nodes of the newest containers of the newest applications of the
    /// lenders that are furthest above their due.
    fn list_candidates(&mut self, mut listed: BTreeSet<NodeNumber>) {
        self.candidates = listed.iter().copied().collect();
        let borrowers = self.partition().apps().filter(|app| self.lenders.contains(&app.queue));
        let mut borrowers: Vec<_> = borrowers
            .map(|app| {
                let (load, id) = (self.load(app.queue).to_bits(), app.summary.attempt.application);
                (Reverse(load), app.summary.priority, Reverse(id))
            })
            .collect();
        borrowers.sort();
        let containers =
            borrowers.iter().flat_map(|(_, _, id)| self.cluster.containers_of(id.0).rev());
        let nodes = containers.take(8 * CANDIDATE_NODES).map(|container| container.node);
        self.candidates.extend(nodes.filter(|node| listed.insert(*node)).take(CANDIDATE_NODES));
    }

    /// Claims room for the ask, or sees to it that this rehearsal does not meet the ask again.
    fn visit(&mut self, at: AskRef, target: &Resources, shapes: &mut Shapes) -> Option<Eviction> {
        self.work.add(VISIT);
        let (tree, partition) = (self.mirror.tree(), self.partition());
        let (leaf, ask, shape) =
            (partition.app(at.app).queue, partition.ask(at), partition.indexed(at).shape);
        let pause_ms =
            partition.application_if_master(self.cluster, at).map_or(0, failures::pause_ms);
        if self.mirror.bound(self.id, at).is_some()
            || partition.delayed_ms(at, self.now_ms) < pause_ms
        {
            self.set_aside(at);
            return None;
        }

        // A parent's maximum does not stop it: the leaf's siblings can be made to give way.
        let stops = |limit: &Limit| !matches!(limit, Limit::Maximum(queue, _) if *queue != leaf);
        let limit =
            Limits::of_app(tree, self.cluster.queues(), partition, at.app).all(ask).find(stops);
        let after = &partition.queue(leaf).usage.used + &ask.batch_size();
        let is_due = tree[leaf].measure.load(&after, target).is_some_and(|load| load <= 1.0);
        let stands_for_its_shape =
            shape != UNCOMMON && !partition.has_constraints(at) && !ask.involves_gang();
        match limit {
            // The search starts at the leaf, and so would not see a block above it.
            Some(Limit::Running(..)) if shape != UNCOMMON => *shapes &= !shape,
            Some(limit) => {
                let (partition, tree) = self.mirror.partition_mut(self.id);
                if !limits::block(partition, tree, at, &limit) {
                    self.set_aside(at);
                }
            }
            None => match is_due.then(|| self.claim(at)).flatten() {
                Some(eviction) => return Some(eviction),
                None if stands_for_its_shape => *shapes &= !shape,
                None => self.set_aside(at),
            },
        }
        None
    }

    fn set_aside(&mut self, at: AskRef) {
        let (partition, tree) = self.mirror.partition_mut(self.id);
        partition.park(tree, at, Until::AnyChange);
        self.set_aside.push(at);
    }

    /// Makes room for everything that the ask needs at once.
    fn claim(&mut self, at: AskRef) -> Option<Eviction> {
        let (app, ask) = (self.partition().app(at.app), self.partition().ask(at).clone());
        self.mirror.mark_application(app.summary.attempt.application, ask.key.clone());
        let allowed = budget::application_share(self.partition().nodes().count());
        let mut work_limit = self.work.done() + allowed;
        let mut eviction =
            Eviction { owner: Owner::of(at.app, &ask), nodes: Vec::new(), victims: Vec::new() };
        for size in ask.batch() {
            if self.work.done() > work_limit {
                return None;
            }
            work_limit += FREE_PER_CLAIM;
            let Choice { node, victims, .. } = self.choose(at, size)?;
            victims.iter().for_each(|victim| self.take(victim));
            self.give(at, node, size);
            eviction.nodes.push(node);
            eviction.victims.extend(victims.iter().map(|victim| victim.id));
        }
        // `give` has counted the containers as held, and `serve` is about to again.
        let count = ask.granted_at_once();
        let (partition, tree) = self.mirror.partition_mut(self.id);
        partition.change_held(tree, at.app, |held| *held -= &ask.size.times(count.into()));
        self.mirror.serve(self.id, at, count);
        Some(eviction)
    }

    fn search<'b>(&'b self, at: AskRef, size: &'b Resources) -> VictimSearch<'a, 'b> {
        VictimSearch {
            cluster: self.cluster,
            mirror: self.mirror,
            partition: self.partition(),
            entitlements: &self.entitlements,
            lenders: &self.lenders,
            taken: &self.taken,
            leaf: self.partition().app(at.app).queue,
            size,
            work: self.work,
        }
    }

    fn choose(&mut self, at: AskRef, size: &Resources) -> Option<Choice<'a>> {
        let (nodes, constraints) =
            (self.partition().nodes(), self.partition().constraints(self.cluster, at));
        let free =
            nodes.find(Scope::Anywhere, size, false, self.work, |node| node.meets(&constraints));
        if let Some(node) = free.filter(|_| self.search(at, size).is_within_maximums()) {
            return Some(Choice::free(node));
        }
        self.cheapest(at, size, false).or_else(|| self.cheapest(at, size, true))
    }

    fn cheapest(&mut self, at: AskRef, size: &Resources, masters: bool) -> Option<Choice<'a>> {
        let key = (self.partition().app(at.app).queue, size.clone(), masters);
        // A node that an ask with constraints cannot use may suit another of its size.
        let is_shared = !self.partition().has_constraints(at);
        let known = if is_shared { self.untried.remove(&key) } else { None };
        let mut untried = known.unwrap_or_else(|| {
            self.work.add(self.candidates.len() as u64 / VISIT);
            self.candidates.clone()
        });

        let (search, constraints) =
            (self.search(at, size), self.partition().constraints(self.cluster, at));
        let mut choices: Vec<Choice> = Vec::new();
        let work_limit =
            self.work.done() + budget::application_share(self.partition().nodes().count());
        while choices.len() < NODES_COMPARED
            && self.work.done() < work_limit
            && let Some(number) = untried.pop_front()
        {
            self.work.add(1);
            let node = self.partition().nodes().get(number).filter(|node| node.meets(&constraints));
            choices.extend(node.and_then(|node| search.on(node, masters)));
        }
        choices.iter().rev().for_each(|choice| untried.push_front(choice.node));
        if is_shared {
            self.untried.insert(key, untried);
        }
        choices.into_iter().min_by_key(|choice| choice.cost)
    }

    fn take(&mut self, victim: &Container) {
        let application = victim.id.application();
        let slot = self.mirror.member(application).and_then(|member| member.slot_in(self.id));
        let (partition, tree) = self.mirror.partition_mut(self.id);
        partition.nodes_mut().update(victim.node, |free| free + &victim.size);
        if let Some(slot) = slot {
            partition.change_held(tree, slot, |held| *held -= &victim.size);
        }
        self.mirror.mark_application(application, None);
        self.taken.insert(victim.id);
    }

    fn give(&mut self, at: AskRef, node: NodeNumber, size: &Resources) {
        let (partition, tree) = self.mirror.partition_mut(self.id);
        partition.nodes_mut().update(node, |free| free - size);
        partition.change_held(tree, at.app, |held| *held += size);
        self.mirror.mark_node(node);
    }
}
