//! The virtual clock, the network, and the callers at its far end.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rand::prelude::*;
use triply_jepsen::actors::{self, Actors, MasterCall};
use triply_jepsen::history::{self, Fact, History, Operation, Outcome, Subject};
use triply_leader::{Host, InitialConfig};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::{Expire, Kill, Settings, Submit};
use triply_proto::v1::{self, ApplicationId, KillApplicationRequest, NewApplicationRequest};
use triply_state::{ANYWHERE, Answer};

use crate::host::COUNT;
use crate::limits;
use crate::replicas::Replicas;
use crate::service::{Call, Reply, launched, updated};

pub const NODES: usize = 4;
pub const NODE_WITH_LATE_HEARTBEATS: usize = 3;
pub const EXPIRY_MS: u64 = 8000;
const USERS: usize = 5;
/// Faults are injected for this much time with an active leader. Then all work must end.
const STORM_TICKS: u32 = 60;
const DEADLINE_MS: u64 = 600_000;
const TICK_MS: u64 = 100;
const CALL_TIMEOUT_MS: u64 = 400;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    Node(usize),
    Master(v1::AttemptId),
    User(usize),
    Signaller,
}

/// Only the answer to a caller's latest call counts, as over gRPC.
#[derive(Clone, Copy)]
pub struct Ticket {
    caller: Caller,
    turn: u64,
}

pub enum Event {
    /// The caller makes its next call, unless it has done so since this turn.
    Turn(Ticket),
    Arrival(Ticket, Call),
    Reply(Ticket, Reply),
    Commit,
    Replicate(usize),
    Tick,
    Elect,
    /// A deposed replica notices that this term is over.
    StepDown(usize, u64),
    Wake,
}

pub enum Leadership {
    Active,
    Paused,
    Lost,
}

pub struct World {
    pub rng: SmallRng,
    pub now_ms: u64,
    pub history: History,
    pub replicas: Replicas,
    pub leadership: Leadership,
    pub actors: Actors,
    /// Callers that are cut off or hung, and until when.
    pub silent: BTreeMap<Caller, u64>,
    initial: InitialConfig,
    /// What replicas have answered, and the network has yet to carry.
    replies: Rc<RefCell<Vec<(Ticket, Reply)>>>,
    is_commit_scheduled: bool,
    agenda: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    turns: BTreeMap<Caller, u64>,
    /// What each user is trying to do.
    users: [Option<Operation>; USERS],
    /// The one that is sent until it is answered.
    signal: Option<v1::SignalContainerRequest>,
    ticks: u32,
}

impl World {
    pub fn run(seed: u64) -> Self {
        let mut world = Self::new(seed);
        while !(world.ticks > STORM_TICKS && world.is_idle()) && world.now_ms < DEADLINE_MS {
            let (at_ms, _) = *world.agenda.keys().next().expect("there is always a next tick");
            let alarm_ms = world.replicas.next_alarm_ms().filter(|alarm_ms| *alarm_ms <= at_ms);
            world.now_ms = alarm_ms.unwrap_or(at_ms);
            world.replicas.raft().now_ms = world.now_ms;
            if alarm_ms.is_none() {
                let (_, event) = world.agenda.pop_first().unwrap();
                world.handle(event);
                if world.ticks < STORM_TICKS {
                    world.tempt_fate();
                }
            }
            world.run_replicas();
        }
        let cluster = world.replicas.view();
        let census = cluster.applications().map(|it| (it.id.into(), it.outcome.is_some()));
        world.history.record(Fact::Census(census.collect()));
        let live =
            cluster.live_applications().map(|it| format!("{} is still {}", it.id, it.state()));
        world.history.record(Fact::Leftovers(live.chain(world.actors.leftovers()).collect()));
        world
    }

    fn new(seed: u64) -> Self {
        let (mut rng, history) = (SmallRng::seed_from_u64(seed), History::default());
        let stock = [false, false, rng.random(), rng.random()];
        let mut world = Self {
            actors: Actors::new(seed, history.clone(), stock),
            initial: InitialConfig {
                settings: settings(),
                queues: Some(limits::queues(&mut rng).into()),
                ..Default::default()
            },
            rng,
            now_ms: 0,
            history,
            replicas: Replicas::new(false),
            leadership: Leadership::Active,
            replies: Rc::default(),
            is_commit_scheduled: false,
            silent: BTreeMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            turns: BTreeMap::new(),
            users: [Some(Operation::NewApplication); USERS],
            signal: None,
            ticks: 0,
        };
        world.handle(Event::Tick);
        world.commit(false);
        world.run_replicas();
        (0..NODES).for_each(|node| _ = world.give_turn(Caller::Node(node), 0..300));
        (0..USERS).for_each(|user| _ = world.give_turn(Caller::User(user), 0..2500));
        world.give_turn(Caller::Signaller, 0..300);
        world
    }

    fn is_idle(&self) -> bool {
        self.users == [None; USERS]
            && self.replicas.view().live_applications().next().is_none()
            && self.actors.leftovers().is_empty()
    }

    pub fn schedule(&mut self, delay_ms: Range<u64>, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now_ms + self.rng.random_range(delay_ms), self.scheduled), event);
    }

    fn handle(&mut self, event: Event) {
        let is_active = matches!(self.leadership, Leadership::Active);
        match event {
            Event::Turn(ticket) if self.is_current(ticket) => self.call(ticket.caller),
            Event::Reply(ticket, reply) if self.is_current(ticket) => {
                self.hear(ticket.caller, reply)
            }
            Event::Turn(_) | Event::Reply(..) => {}
            Event::Arrival(ticket, call) => {
                let (replica, replies) = (self.rng.random_range(0..COUNT), self.replies.clone());
                let reply = move |reply| replies.borrow_mut().push((ticket, reply));
                self.replicas.network().receive(replica, call, reply);
            }
            Event::Commit => {
                self.is_commit_scheduled = false;
                if is_active {
                    self.commit(true);
                }
            }
            Event::Replicate(replica) => self.replicas.replicate(replica),
            Event::Tick => {
                if is_active {
                    self.tick();
                }
                self.schedule(TICK_MS..TICK_MS + 10, Event::Tick);
            }
            Event::Elect => {
                let next = self.rng.random_range(0..COUNT);
                if self.rng.random_bool(0.3) {
                    self.replicas.restart(next);
                }
                self.replicas.elect(next);
                self.leadership = Leadership::Active;
            }
            Event::StepDown(replica, term) => {
                let host = self.replicas.all[replica].host();
                if host.leading_term() == Some(term) {
                    host.set_term(None);
                }
            }
            Event::Wake => {
                self.replicas.leader().server.frozen.set(false);
                self.leadership = Leadership::Active;
            }
        }
    }

    // The replicas.

    /// Lets their tasks run, and passes on what they answered and proposed.
    fn run_replicas(&mut self) {
        self.replicas.run_at(self.now_ms);
        for (ticket, reply) in self.replies.take() {
            if self.rng.random_bool(0.92) {
                self.schedule(1..40, Event::Reply(ticket, reply));
            }
        }
        if !self.is_commit_scheduled && !self.replicas.raft().proposed.is_empty() {
            self.is_commit_scheduled = true;
            self.schedule(1..30, Event::Commit);
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        if self.ticks == STORM_TICKS {
            self.restore_nodes();
        }
        let view = self.replicas.view();
        let time = view.time(self.replicas.leader().host().now());
        if let Some(command) = self.initial.next_command(&view, 1, None, time, || self.rng.random())
        {
            self.propose(command);
        }
    }

    pub fn propose(&mut self, command: Kind) {
        self.replicas.raft().proposed.push_back((command, None));
    }

    /// Commits the oldest few commands. A plan ends its entry, so that it is audited on its own.
    pub fn commit(&mut self, answered: bool) {
        let raft = self.replicas.raft();
        let plan = raft.proposed.iter().position(|(command, _)| matches!(command, Kind::Plan(_)));
        let most = plan.map_or(raft.proposed.len(), |plan| plan + 1);
        if most == 0 {
            return;
        }
        let count = self.rng.random_range(1..=most);
        for (command, _) in raft.proposed.range(..count) {
            match command {
                Kind::Plan(plan) => {
                    for preempted in &plan.kills {
                        self.history.record(Fact::Condemned(Subject::Container(preempted.into())));
                    }
                }
                Kind::Expire(Expire { what: Some(What::Lifetime(id)) }) => {
                    panic!("violated: the lifetime of {id} ran out early")
                }
                _ => {}
            }
        }
        drop(raft);
        self.replicas.commit(count, answered);
        let replica = self.rng.random_range(0..COUNT);
        self.schedule(1..60, Event::Replicate(replica));
    }

    // The network.

    fn send(&mut self, ticket: Ticket, call: Call) {
        if self.rng.random_bool(0.15) && may_be_late(&call) {
            self.schedule(1..3000, Event::Arrival(ticket, call.clone()));
        }
        if self.rng.random_bool(0.92) {
            self.schedule(1..40, Event::Arrival(ticket, call));
        }
    }

    // The callers.

    fn is_current(&self, ticket: Ticket) -> bool {
        self.turns[&ticket.caller] == ticket.turn
    }

    /// Also abandons the call that the caller may be waiting on.
    pub fn give_turn(&mut self, caller: Caller, delay_ms: Range<u64>) -> Ticket {
        let ticket = Ticket { caller, turn: self.scheduled };
        self.turns.insert(caller, ticket.turn);
        self.schedule(delay_ms, Event::Turn(ticket));
        ticket
    }

    fn call(&mut self, caller: Caller) {
        let wait_ms = *[0, 0, 50, 250].choose(&mut self.rng).unwrap();
        let call = match caller {
            Caller::Node(node) => {
                let mut request = self.actors.heartbeat(node);
                // A stock node's calls never wait.
                request.wait_ms = if request.incarnation == 0 { 0 } else { wait_ms };
                Some(Call::Heartbeat(request.into()))
            }
            Caller::Master(attempt) => self.actors.call_of(attempt).map(|mut call| {
                if let MasterCall::Allocate(request) = &mut call {
                    request.wait_ms = wait_ms;
                }
                Call::Master(attempt, call)
            }),
            Caller::User(user) => {
                self.users[user].map(|it| Call::Command(self.command(user, it).into()))
            }
            Caller::Signaller => {
                self.signal = self.signal.or_else(|| self.actors.next_signal());
                // It looks again later, if there is nobody to signal now.
                self.give_turn(caller, 20..300);
                self.signal.map(Call::Signal)
            }
        };
        let Some(call) = call else { return };
        let ticket = self.give_turn(caller, CALL_TIMEOUT_MS..CALL_TIMEOUT_MS + 100);
        if self.silent.get(&caller).is_none_or(|until_ms| *until_ms <= self.now_ms) {
            self.send(ticket, call);
        }
    }

    fn command(&self, user: usize, operation: Operation) -> Kind {
        let caller = v1::Caller { name: format!("user{user}"), ..Default::default() };
        match operation {
            Operation::Submit(id) => {
                let queue = limits::QUEUES[usize::from(user == 0)];
                let mut request = actors::submission(id, queue, user.is_multiple_of(2));
                // Longer than any run, but shorter than most steps of a wall clock.
                request.submission.lifetime_ms = Some(DEADLINE_MS);
                if user == 1 {
                    let locations = [(limits::MASTERS_RACK.into(), false), (ANYWHERE.into(), true)];
                    request.submission.master_locations = locations.into();
                }
                Kind::Submit(Box::new(Submit {
                    tokens: None,
                    caller: caller.into(),
                    request: request.into(),
                }))
            }
            Operation::Kill(id) => {
                self.history.record(Fact::Condemned(Subject::Application(id)));
                Kind::Kill(Kill {
                    caller: caller.into(),
                    request: KillApplicationRequest { id, reason: String::new() }.into(),
                })
            }
            _ => Kind::NewApplication(NewApplicationRequest {}.into()),
        }
    }

    fn hear(&mut self, caller: Caller, reply: Reply) {
        let mut pause_ms = 20..300;
        match (caller, reply) {
            (Caller::Node(node), Reply::Orders(response)) => {
                self.actors.obey(node, &response);
                response.updates.iter().for_each(|token| self.actors.resize(node, &updated(token)));
                for container in response.launches.iter().map(launched) {
                    if self.actors.launch(node, container) {
                        self.give_turn(Caller::Master(container.attempt), 0..200);
                    }
                }
            }
            (Caller::Master(attempt), Reply::Master(answer)) => self.actors.answer(attempt, answer),
            (Caller::User(user), Reply::Applied(answer)) => {
                self.advance(user, answer);
                if let Some(Operation::Kill(_)) = self.users[user] {
                    pause_ms = 0..3000;
                }
            }
            (Caller::Signaller, Reply::Signalled) => self.signal = None,
            _ => unreachable!("each caller gets its own kind of reply"),
        }
        self.give_turn(caller, pause_ms);
    }

    /// A user gets an id, submits, and sometimes kills.
    fn advance(&mut self, user: usize, answer: Answer) {
        let operation = self.users[user].expect("only a user with a call gets a reply");
        let issued: Option<ApplicationId> =
            if let Answer::Issued(id) = answer { Some(id.into()) } else { None };
        let outcome = Outcome::Ok(issued.map_or(history::Reply::Done, history::Reply::Id));
        self.history.record(Fact::Call {
            began_us: 0,
            replica: self.replicas.leader,
            operation,
            outcome,
        });
        self.users[user] = match operation {
            Operation::Submit(id) => self.rng.random_bool(0.2).then_some(Operation::Kill(id)),
            _ => issued.map(Operation::Submit),
        };
    }
}

/// A stock node's heartbeat that arrives after a later registration cannot be told from a fresh
/// one, and Triply promises nothing then. So one node has late heartbeats, and one late registrations.
fn may_be_late(call: &Call) -> bool {
    let Call::Heartbeat(request) = call else { return true };
    let has_late_heartbeats = request.node == actors::node_id(NODE_WITH_LATE_HEARTBEATS);
    request.incarnation != 0 || request.spec.is_none() == has_late_heartbeats
}

pub fn settings() -> Settings {
    Settings {
        minimum_allocation: v1::Resources::new(1, 1).into(),
        maximum_allocation: Some(actors::size(actors::NODE_MB).into()),
        default_attempts: 2,
        max_attempts: 3,
        max_live_applications: 100,
        finished_applications: 100,
        node_expiry_ms: EXPIRY_MS,
        master_expiry_ms: EXPIRY_MS,
        stock_expiry_ms: EXPIRY_MS * 3 / 2,
        grant_expiry_ms: EXPIRY_MS * 3 / 2,
        key_roll_ms: 20_000,
        ..Settings::default()
    }
}
