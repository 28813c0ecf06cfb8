//! Single situations that a random run meets too seldom, or cannot judge.

use std::cell::RefCell;
use std::rc::Rc;

use futures::task::LocalSpawnExt;
use triply_jepsen::actors::{self, MasterAnswer, MasterCall};
use triply_leader::{Host, InitialConfig};
use triply_proto::store::command::Kind;
use triply_proto::store::{Settings, Submit};
use triply_proto::v1::*;
use triply_state::Answer;

use crate::host::COUNT;
use crate::replicas::Replicas;
use crate::service::{Call, Reply, response};
use crate::world::{EXPIRY_MS, settings};

const HOUR_MS: u64 = 3_600_000;

/// A cluster with one node, on a network that loses nothing. Replica 0 leads.
struct Story {
    replicas: Replicas,
    now_ms: u64,
    /// Whether entries commit, and reach the followers, as soon as they are proposed.
    commits: bool,
    sequence: u32,
}

type Pending = Rc<RefCell<Option<Reply>>>;

impl Story {
    fn new(expiry_ms: u64) -> Self {
        let settings = Settings {
            node_expiry_ms: expiry_ms,
            master_expiry_ms: expiry_ms,
            grant_expiry_ms: expiry_ms,
            ..settings()
        };
        let mut story =
            Self { replicas: Replicas::new(true), now_ms: 0, commits: true, sequence: 0 };
        let (initial, view) =
            (InitialConfig { settings, ..InitialConfig::default() }, story.replicas.view());
        let time = view.time(story.replicas.leader().host().now());
        story.command(initial.next_command(&view, 1, None, time, || [7; 32]).unwrap());
        story.heartbeat();
        story
    }

    fn pass(&mut self, duration_ms: u64) {
        let end_ms = self.now_ms + duration_ms;
        loop {
            self.replicas.run_at(self.now_ms);
            if self.commits && self.commit() {
                continue;
            }
            if self.now_ms == end_ms {
                return;
            }
            self.now_ms = self.replicas.next_alarm_ms().unwrap_or(end_ms).min(end_ms);
        }
    }

    /// Commits all that has been proposed, and says whether there was any.
    fn commit(&mut self) -> bool {
        let count = self.replicas.raft().proposed.len();
        if count > 0 {
            self.replicas.commit(count, true);
            (0..COUNT).for_each(|index| self.replicas.replicate(index));
        }
        count > 0
    }

    fn send(&mut self, replica: usize, call: Call) -> Pending {
        let (pending, network) = (Pending::default(), self.replicas.network());
        let slot = pending.clone();
        network.receive(replica, call, move |reply| *slot.borrow_mut() = Some(reply));
        self.pass(0);
        pending
    }

    /// The call must need no time.
    #[track_caller]
    fn call(&mut self, call: Call) -> Reply {
        self.send(self.replicas.leader, call).take().expect("the call is answered at once")
    }

    fn command(&mut self, command: Kind) -> Answer {
        let Reply::Applied(answer) = self.call(Call::Command(command.into())) else { panic!() };
        answer
    }

    fn heartbeat(&mut self) {
        let report = self.report();
        self.call(Call::Heartbeat(report.into()));
    }

    fn report(&mut self) -> HeartbeatRequest {
        self.sequence += 1;
        let spec = NodeSpec { capacity: actors::size(actors::NODE_MB), ..NodeSpec::default() };
        HeartbeatRequest {
            node: actors::node_id(0),
            spec: Some(spec),
            incarnation: 1,
            sequence: self.sequence,
            ..HeartbeatRequest::default()
        }
    }

    /// Submits an unmanaged application, and registers its master.
    fn start_master(&mut self, lifetime_ms: Option<u64>) -> AttemptId {
        let Answer::Issued(id) =
            self.command(Kind::NewApplication(NewApplicationRequest {}.into()))
        else {
            panic!("no id was issued")
        };
        let submission = Submission { unmanaged: true, lifetime_ms, ..Submission::default() };
        let request = SubmitApplicationRequest { id: id.into(), submission, ..Default::default() };
        self.command(Kind::Submit(Box::new(Submit {
            tokens: None,
            caller: Caller::default().into(),
            request: request.into(),
        })));
        self.call(Call::Master(id.attempt(1).into(), MasterCall::Register(Default::default())));
        id.attempt(1).into()
    }

    fn ask_for_one(&mut self, attempt: AttemptId) -> Call {
        self.sequence += 1;
        let asks = vec![Ask { size: actors::size(1), count: 1, ..Ask::default() }];
        let request = AllocateRequest { sequence: self.sequence, asks, ..Default::default() };
        Call::Master(attempt, MasterCall::Allocate(request))
    }

    fn fail_over(&mut self, next: usize) {
        self.replicas.depose();
        self.replicas.leader().host().set_term(None);
        self.replicas.elect(next);
    }

    fn node_is_lost(&self) -> bool {
        self.replicas.view().nodes().all(|node| node.state() == NodeState::Lost.into())
    }
}

fn long_poll(attempt: AttemptId) -> Call {
    Call::Master(
        attempt,
        MasterCall::Allocate(AllocateRequest { wait_ms: 10_000, ..Default::default() }),
    )
}

fn grants(reply: Option<Reply>) -> Option<usize> {
    let Reply::Master(MasterAnswer::Allocated(response)) = reply? else { panic!("it was refused") };
    Some(response.granted.len())
}

#[test]
fn an_ask_is_answered_with_its_own_plan_and_waits_for_no_later_one() {
    let mut story = Story::new(HOUR_MS);
    let [first, second] = [(); 2].map(|()| story.start_master(None));
    story.commits = false;
    let ask = story.ask_for_one(first);
    let first_reply = story.send(0, ask);
    // The first one's plan is in flight, and has not seen this ask.
    let ask = story.ask_for_one(second);
    let second_reply = story.send(0, ask);
    story.commit();
    story.pass(0);
    assert_eq!((grants(first_reply.take()), grants(second_reply.take())), (Some(1), None));
    story.commit();
    story.pass(0);
    assert_eq!(grants(second_reply.take()), Some(1));
}

#[test]
fn an_ask_and_its_grant_take_one_entry() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    let (entries, ask) = (story.replicas.log.len(), story.ask_for_one(attempt));
    assert_eq!(grants(Some(story.call(ask))), Some(1));
    assert_eq!(story.replicas.log.len(), entries + 1);
}

#[test]
fn an_ask_that_was_planned_but_never_committed_is_forgotten() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    story.commits = false;
    let ask = story.ask_for_one(attempt);
    let reply = story.send(0, ask);
    story.replicas.depose();
    story.pass(0);
    story.replicas.elect(0);
    story.pass(1000);
    assert_eq!((grants(reply.take()), story.replicas.raft().proposed.len()), (None, 0));
}

#[test]
fn an_ask_that_both_the_planner_and_its_call_commit_is_granted_once() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    story.commits = false;
    let ask = story.ask_for_one(attempt);
    let reply = story.send(0, ask);
    story.pass(150);
    assert_eq!(story.replicas.raft().proposed.len(), 3, "the ask, its plan, and the ask again");
    story.commits = true;
    story.pass(1000);
    assert_eq!((grants(reply.take()), story.replicas.view().containers().count()), (Some(1), 1));
}

#[test]
fn a_follower_answers_a_heartbeat_only_while_it_is_idle_and_the_leader_hears_of_it() {
    const EXPIRY_MS: u64 = 20_000;
    let mut story = Story::new(EXPIRY_MS);
    let follower = story.replicas.all[1].server.calls.clone();
    let idle = HeartbeatRequest { wait_ms: 1000, ..story.report() };
    let is_answered = |request: &HeartbeatRequest| {
        follower.idle_heartbeat("node", request, |_, _, orders| response(orders)).is_some()
    };
    assert!(!is_answered(&idle), "no round has shown that the leader is in reach");
    for _ in 0..3 * EXPIRY_MS / 1000 {
        for batch in follower.relay().take() {
            story.replicas.leader().server.calls.hear(&batch);
        }
        follower.relay().confirm(follower.host().now().steady);
        story.pass(1000);
        assert!(is_answered(&idle));
    }
    assert!(!story.node_is_lost());

    let unknown = ApplicationId { cluster_timestamp: 1, sequence: 1 };
    let applications = vec![NodeApplication { id: unknown, ..Default::default() }];
    let with_an_order = HeartbeatRequest { applications, ..idle.clone() };
    let with_news = HeartbeatRequest { unhealthy: Some("a full disk".into()), ..idle.clone() };
    let in_a_hurry = HeartbeatRequest { wait_ms: 0, ..idle.clone() };
    assert_eq!([&with_an_order, &with_news, &in_a_hurry].map(is_answered), [false; 3]);

    assert!(is_answered(&idle));
    story.pass(1000);
    assert!(!is_answered(&idle), "the rounds have stopped");
}

#[test]
fn a_long_poll_at_a_follower_wakes_for_news_across_a_failover() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    let waiting = story.send(1, long_poll(attempt));
    story.pass(1000);
    story.fail_over(2);
    story.pass(1000);
    assert_eq!(grants(waiting.take()), None);
    let ask = story.ask_for_one(attempt);
    story.call(ask);
    assert_eq!(grants(waiting.take()), Some(1));
}

#[test]
fn a_long_poll_at_a_replica_that_is_ahead_of_the_answer_asks_again() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    let ask = story.ask_for_one(attempt);
    story.call(ask);
    // The first answer is from a leader that has yet to apply the grant, which this replica has.
    let (server, cursor) = (story.replicas.all[1].server.clone(), Rc::new(RefCell::new(None)));
    let answered = cursor.clone();
    let poll = async move {
        let caller = Caller { attempt: Some(attempt), ..Caller::default() };
        let request = AllocateRequest { wait_ms: 10_000, ..Default::default() };
        let answers = RefCell::new(0..);
        let ask_leader = |_| {
            let cursor = answers.borrow_mut().next().unwrap();
            async move { Ok(AllocateResponse { cursor, ..Default::default() }) }
        };
        let answer = server.calls.long_poll(&caller, request.into(), ask_leader).await;
        *answered.borrow_mut() = Some(answer.unwrap().cursor);
    };
    story.replicas.all[1].server.spawner.spawn_local(poll).unwrap();
    story.pass(200);
    assert_eq!(cursor.take(), Some(1));
}

#[test]
fn a_leader_that_often_stalls_spares_a_live_node_and_expires_a_dead_one() {
    let mut story = Story::new(EXPIRY_MS);
    let stall = |story: &mut Story| {
        story.replicas.leader().server.frozen.set(true);
        story.pass(2 * EXPIRY_MS);
        story.replicas.leader().server.frozen.set(false);
        story.pass(1000);
    };
    for _ in 0..20 {
        stall(&mut story);
        assert!(!story.node_is_lost());
        story.heartbeat();
    }
    (0..EXPIRY_MS / 1000).for_each(|_| stall(&mut story));
    assert!(story.node_is_lost());
}

#[test]
fn a_panic_in_the_planner_stops_neither_the_log_nor_later_plans() {
    let mut story = Story::new(HOUR_MS);
    let server = story.replicas.leader().server.clone();
    let fault = async move {
        let outcome: Option<()> = server.calls.read_scheduler(|_, _| panic!("on purpose")).await;
        assert_eq!(outcome, None);
    };
    story.replicas.leader().server.spawner.spawn_local(fault).unwrap();
    story.pass(0);

    let attempt = story.start_master(None);
    let ask = story.ask_for_one(attempt);
    let reply = story.send(0, ask);
    story.pass(500);
    assert_eq!(grants(reply.take()), Some(0), "the planner should be down, and not waited for");
    story.pass(1000);
    assert_eq!(story.replicas.view().containers().count(), 1);
}

#[test]
fn a_master_is_not_told_that_there_is_no_room_just_because_the_planner_is_down() {
    let mut story = Story::new(HOUR_MS);
    let server = story.replicas.leader().server.clone();
    let fault = async move { _ = server.calls.read_scheduler(|_, _| panic!("on purpose")).await };
    story.replicas.leader().server.spawner.spawn_local(fault).unwrap();
    story.pass(0);

    let attempt = story.start_master(None);
    let ask = story.ask_for_one(attempt);
    let reply = story.send(0, ask);
    story.pass(500);
    let Some(Reply::Master(MasterAnswer::Allocated(response))) = reply.take() else { panic!() };
    assert_eq!(response.headroom, actors::size(actors::NODE_MB));
}

#[test]
fn lifetimes_and_bills_count_the_time_that_passed_whatever_the_wall_clocks_say() {
    const LIFETIME_MS: u64 = 400_000;
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(Some(LIFETIME_MS));
    let ask = story.ask_for_one(attempt);
    story.call(ask);
    let hour_ms = HOUR_MS as i64;
    for (next, offset_ms) in [(1, hour_ms), (2, -hour_ms), (0, 24 * hour_ms)] {
        story.replicas.raft().wall_offsets_ms = [offset_ms, -offset_ms, 2 * offset_ms];
        story.pass(100_000);
        story.fail_over(next);
    }
    let application =
        |story: &Story| story.replicas.view().application(attempt.application.into()).cloned();
    let time = story.replicas.view().time(story.replicas.leader().host().now());
    assert_eq!(application(&story).unwrap().accrued_at(time).memory_mb_ms, 300_000);

    // A replica that has just restarted knows the time only as of the last entry.
    story.pass(80_000);
    story.replicas.depose();
    story.replicas.restart(0);
    story.replicas.elect(0);
    story.pass(19_000);
    assert_eq!(application(&story).unwrap().state(), ApplicationState::Running.into());
    story.pass(32_000);
    assert_eq!(application(&story).unwrap().state(), ApplicationState::Killed.into());
}

#[test]
fn a_failover_does_not_lengthen_a_drain() {
    let mut story = Story::new(HOUR_MS);
    let attempt = story.start_master(None);
    let ask = story.ask_for_one(attempt);
    story.call(ask);
    let mut exclude = triply_proto::store::SetHostLists { graceful: true, ..Default::default() };
    exclude.lists.excluded.push(actors::node_id(0).to_string());
    exclude.timeouts.default.ms = Some(10_000);
    story.command(Kind::SetHostLists(exclude));
    let is_evicted =
        |story: &Story| story.replicas.view().containers().all(|each| each.stopping.is_some());
    story.pass(6000);
    story.fail_over(1);
    story.pass(3500);
    assert!(!is_evicted(&story));
    story.pass(1000);
    assert!(is_evicted(&story));
}
