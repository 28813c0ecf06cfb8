//! Choosing the nodes for one container, one master or one gang.

use triply_model::Resources;
use triply_state::{Application, Constraints, NodeNumber};

use super::Pass;
use crate::budget::VISIT;
use crate::failures::{self, AVOIDANCE_TIMEOUT_MS};
use crate::locality::{Miss, Search};
use crate::nodes::{SchedulerNode, Scope};
use crate::partition::AskRef;
use crate::reservations::Closed;

impl Pass<'_> {
    pub(super) fn place_one(&mut self, at: AskRef) -> Result<(), Miss> {
        let (size, master) = (self.ask(at).size.clone(), self.ask(at).is_master());
        let number =
            self.take_room(at, &size, master, self.partition().delayed_ms(at, self.now_ms))?;
        self.grant(at, &[number]);
        Ok(())
    }

    /// Grants a gang, or a master whose gang fits beside it, or else leaves all as it was.
    pub(super) fn place_gang(&mut self, at: AskRef) -> Result<(), Miss> {
        if !self.gang_may_fit(at) {
            return Err(Miss::NoRoom);
        }
        let ask = self.ask(at).clone();
        let mut taken = Vec::new();
        let placed = ask.batch().try_for_each(|size| {
            self.work.add(VISIT / 2);
            let master = ask.is_master() && taken.is_empty();
            // A gang takes its preferred nodes if they are free, but does not wait for them.
            let waited_ms =
                if master { self.partition().delayed_ms(at, self.now_ms) } else { u64::MAX };
            taken.push(self.take_room(at, size, master, waited_ms)?);
            Ok(())
        });
        // The room of a gang that follows is given back too: its master has yet to ask for it.
        let granted = if placed.is_ok() { ask.count as usize } else { 0 };
        for (number, size) in taken.iter().zip(ask.batch()).skip(granted) {
            self.nodes_mut().update(*number, |free| free + size);
        }
        self.searches.remove(&at);
        if placed.is_ok() {
            self.grant(at, &taken[..granted]);
        }
        placed
    }

    /// Rules out most gangs that do not fit, at less cost than trying them.
    fn gang_may_fit(&self, at: AskRef) -> bool {
        let (nodes, ask) = (self.nodes(), self.ask(at));
        if !nodes.fits(&ask.batch_size(), nodes.free()) {
            return false;
        }
        let is_large = |(_, count): &(_, u32)| *count as usize > nodes.count();
        let Some((size, count)) = ask.gang_members().filter(is_large) else { return true };
        self.work.add(nodes.count() as u64);
        let constraints = self.constraints(at);
        let is_open = |node: &SchedulerNode| {
            node.meets(&constraints) && !nodes.is_closed(node.number, Closed::ToAll)
        };
        nodes.how_many_fit(size, |node| is_open(node).then_some(&node.free)) >= count.into()
    }

    /// Finds a node that nobody ahead needs, and takes `size` of it.
    fn take_room(
        &mut self,
        at: AskRef,
        size: &Resources,
        master: bool,
        waited_ms: u64,
    ) -> Result<NodeNumber, Miss> {
        loop {
            let number = self.find(at, size, master, waited_ms)?;
            if !self.reserve_for_overtaken(number, master) {
                self.occupy(at, number, size);
                return Ok(number);
            }
        }
    }

    pub(super) fn occupy(&mut self, at: AskRef, number: NodeNumber, size: &Resources) {
        self.nodes_mut().update(number, |free| free - size);
        self.mirror.mark_node(number);
        self.mirror.count_tags(self.cluster, (self.id, at), number, self.work);
        if let Some(search) = self.searches.get_mut(&at)
            && let Some(node) = self.mirror.partition(self.id).nodes().get(number)
        {
            search.serve(node);
        }
    }

    /// Begins the search for an ask that names places, unless this pass has.
    pub(super) fn begin_search(&mut self, at: AskRef) {
        let partition = self.mirror.partition(self.id);
        if partition.ask(at).has_locality
            && !self.searches.contains_key(&at)
            && let Some(constraints) = partition.stored_constraints(self.cluster, at)
            && let Constraints { locality: Some(demand), .. } = constraints
        {
            self.searches
                .insert(at, Search::new(demand, &constraints, partition.nodes(), self.work));
        }
    }

    fn find(
        &mut self,
        at: AskRef,
        size: &Resources,
        master: bool,
        waited_ms: u64,
    ) -> Result<NodeNumber, Miss> {
        let app = self.partition().application_if_master(self.cluster, at).filter(|_| master);
        if self.ask(at).has_locality {
            return self.find_near(at, size, app, waited_ms);
        }
        let constraints = self.constraints(at);
        match app {
            Some(app) => self.find_for_master(app, &constraints, waited_ms),
            None => self.nodes().find_meeting(size, &constraints, self.work).ok_or(Miss::NoRoom),
        }
    }

    /// For an ask that names places. Of the nodes that those allow, a master takes one on which it
    /// will likely fail only if no other has room.
    fn find_near(
        &mut self,
        at: AskRef,
        size: &Resources,
        master: Option<&Application>,
        waited_ms: u64,
    ) -> Result<NodeNumber, Miss> {
        let Some(app) = master else { return self.search(at, size, waited_ms, |_| true) };
        let suspicion_of = self.failures.suspicions(app);
        match self.search(at, size, waited_ms, |number| !suspicion_of(number).is_worth_waiting()) {
            Err(Miss::NoRoom) => {
                self.searches.remove(&at);
                self.search(at, size, waited_ms, |_| true)
            }
            found => found,
        }
    }

    fn search(
        &mut self,
        at: AskRef,
        size: &Resources,
        waited_ms: u64,
        accepts: impl Fn(NodeNumber) -> bool,
    ) -> Result<NodeNumber, Miss> {
        self.begin_search(at);
        let (partition, work) = (self.mirror.partition(self.id), self.work);
        let best_in = |scope: Scope, constraints: &Constraints| {
            let suits = |node: &SchedulerNode| {
                accepts(node.number) && node.meets_counting(constraints, work)
            };
            partition.nodes().find(scope, size, partition.ask(at).is_master(), work, suits)
        };
        let constraints = self.mirror.constraints(self.cluster, self.id, at);
        let search = self.searches.get_mut(&at).ok_or(Miss::NoRoom)?;
        search.find(&constraints, self.cluster.queues().config(), waited_ms, work, best_in)
    }

    /// A master waits a while for a better node rather than take one on which it will likely fail.
    fn find_for_master(
        &self,
        app: &Application,
        constraints: &Constraints,
        waited_ms: u64,
    ) -> Result<NodeNumber, Miss> {
        let best = self
            .failures
            .best_node(self.nodes(), app, constraints, self.work)
            .ok_or(Miss::NoRoom)?;
        let timeout_ms = failures::pause_ms(app) + AVOIDANCE_TIMEOUT_MS;
        if best.is_worth_passing_up && waited_ms < timeout_ms {
            Err(Miss::Delayed(timeout_ms))
        } else {
            Ok(best.number)
        }
    }
}
