//! Following the log, making plans, and answering between them.

use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::Fuse;
use futures::future::FusedFuture;
use futures::{FutureExt, select_biased};
use triply_model::time::SteadyTime;
use triply_model::{ApplicationId, CallError};
use triply_proto::store::Plan;
use triply_scheduler::Scheduler;
use triply_state::Change;

use super::forecast::{EarlyAsk, Forecast};
use super::handle::{Headroom, HeadroomRequest, Headrooms, Inbox};
use crate::clock::{Now, Stopwatch};
use crate::feed::{Feed, Update};
use crate::host::{Host, only_if};
use crate::view::{Version, View};

/// The longest that a leader's planner sleeps, and its pause after a plan that was lost.
const TICK_MS: u64 = 100;
/// A follower's planner takes the log in batches of this long.
const FOLLOWER_BATCH: Duration = Duration::from_millis(20);
/// A scheduler that nobody consults follows grants and exits in batches of this long.
const CATCH_UP_MS: u64 = 5000;
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

/// Every replica keeps a scheduler up to date, for its reports and so that it can lead at once.
/// Only the leader plans. A plan may take long, so run this on a thread of its own.
pub struct Planner {
    feed: Feed,
    inbox: Inbox,
}

/// Everything that is thrown away after a panic.
struct Workspace {
    scheduler: Scheduler,
    /// The state that the scheduler has been told of.
    view: Arc<View>,
    headrooms: Arc<Headrooms>,
    waiting: Vec<HeadroomRequest>,
    /// Those that are in flight with the plan.
    early_asks: Vec<EarlyAsk>,
    /// Nothing up to this version is still waiting for its first plan.
    planned: Version,
    /// The scheduler's timers run by this.
    stopwatch: Stopwatch,
    caught_up: SteadyTime,
    /// No plan is made before this.
    paused_until: SteadyTime,
}

impl Planner {
    pub(crate) fn new(feed: Feed, inbox: Inbox) -> Self {
        Self { feed, inbox }
    }

    /// As [`Self::run`], but survives a panic in the scheduler, by building another from the state.
    ///
    /// Every replica's scheduler follows the same entries, so one fault could strike them all. While
    /// it lasts nothing is granted, but the log goes on, and the work that causes it can be killed.
    pub async fn run_supervised(&mut self, host: &impl Host) {
        while AssertUnwindSafe(self.run(host)).catch_unwind().await.is_err() {
            tracing::error!(
                "the scheduler has failed, and will be rebuilt; this is a bug in Triply"
            );
            self.feed.suspend();
            host.sleep(PAUSE_AFTER_PANIC).await;
        }
    }

    /// Returns when nobody is left to call on it.
    pub async fn run(&mut self, host: &impl Host) {
        let Self { feed, inbox } = self;
        let mut work = Workspace::new(feed.restart(), inbox.headrooms.clone());
        // At most one plan is in flight. It resolves to the version that it saw, and its outcome.
        let mut in_flight = pin!(Fuse::terminated());
        let (mut settled, mut report, mut term) = (None, None, None);
        let mut asks = Vec::new();
        loop {
            // Requests come before the feed, which then holds every entry that their senders saw.
            for _ in 0..inbox.requests.len() {
                work.waiting.extend(inbox.requests.try_recv());
            }
            if in_flight.is_terminated() {
                asks.extend((0..inbox.asks.len()).flat_map(|_| inbox.asks.try_recv()));
            }
            report = report.or_else(|| inbox.reports.try_recv().ok());
            let clocks = host.now();
            let now = clocks.steady;
            work.follow(feed.take(), now);
            if let Some((version, outcome)) = settled.take() {
                work.settle(version, outcome, now);
            }
            work.reply(now);
            // One in each round, so that reports and plans take turns.
            if let Some(report) = report.take() {
                work.scheduler.catch_up(&work.view);
                report(&work.scheduler, &work.view);
            }

            let leading = host.leading_term();
            if leading.is_some() && leading != term {
                term = leading;
                work.scheduler.restart_timers(work.stopwatch.read_ms(now));
            }
            let may_plan = leading.is_some() && host.is_active() && now >= work.paused_until;
            let mut idle_ms = TICK_MS;
            if may_plan && in_flight.is_terminated() {
                let (version, now_ms) = (work.view.version, work.stopwatch.read_ms(now));
                if let Some(plan) = work.plan(host, take(&mut asks), clocks, now_ms) {
                    let commands = work.early_asks.iter().map(|ask| ask.command.clone());
                    let proposal = host.propose_plan(commands.collect(), plan);
                    in_flight.set(proposal.map(move |outcome| (version, outcome)).fuse());
                } else if let Some(due_ms) = work.scheduler.due_ms() {
                    idle_ms = due_ms.saturating_sub(now_ms).clamp(1, TICK_MS);
                }
            }
            // Dropping those that no plan took tells their callers to commit them.
            asks.clear();

            let next_ask = only_if(in_flight.is_terminated(), inbox.asks.recv());
            let entries = async {
                if leading.is_none() {
                    host.sleep(FOLLOWER_BATCH).await;
                }
                feed.ready().await;
            };
            let tick = only_if(leading.is_some(), host.sleep(Duration::from_millis(idle_ms)));
            select_biased! {
                outcome = in_flight => settled = Some(outcome),
                request = inbox.requests.recv().fuse() => match request {
                    Ok(request) => work.waiting.push(request),
                    Err(_) => return,
                },
                ask = next_ask.fuse() => asks.extend(ask),
                next = inbox.reports.recv().fuse() => report = next.ok(),
                () = entries.fuse() => {}
                () = host.leading_term_changed(leading).fuse() => {}
                () = tick.fuse() => {}
            }
        }
    }
}

impl Workspace {
    fn new(view: Arc<View>, headrooms: Arc<Headrooms>) -> Self {
        headrooms.retain(|id, _| has_master(&view, *id));
        Self {
            scheduler: Scheduler::new(&view),
            view,
            headrooms,
            waiting: Vec::new(),
            early_asks: Vec::new(),
            planned: Version::default(),
            stopwatch: Stopwatch::default(),
            caught_up: SteadyTime::default(),
            paused_until: SteadyTime::default(),
        }
    }

    fn follow(&mut self, update: Option<Update>, now: SteadyTime) {
        let Some(Update { view, changes }) = update else { return };
        self.view = view;
        let Some(changes) = changes else {
            self.scheduler = Scheduler::new(&self.view);
            self.headrooms.retain(|id, _| has_master(&self.view, *id));
            return;
        };
        self.scheduler.note(&self.view, &changes);
        if now.ms_since(self.caught_up) >= CATCH_UP_MS {
            self.caught_up = now;
            self.scheduler.catch_up(&self.view);
        }
        for change in changes {
            if let Change::Application(id) = change
                && !has_master(&self.view, id)
            {
                self.headrooms.remove(&id);
            }
        }
    }

    /// A plan to propose, if there is anything to decide or any of `asks` to commit.
    fn plan(
        &mut self,
        host: &impl Host,
        asks: Vec<EarlyAsk>,
        now: Now,
        now_ms: u64,
    ) -> Option<Plan> {
        self.scheduler.catch_up(&self.view);
        if let Some(Forecast { cluster, changes, asks }) = Forecast::new(&self.view, asks, now.wall)
        {
            self.early_asks = asks;
            let plan = || self.scheduler.plan_ahead(&self.view, &cluster, &changes, now_ms);
            return Some(host.time_plan(plan));
        }
        if self.scheduler.wants_to_plan(now_ms) {
            let plan = host.time_plan(|| self.scheduler.plan(&self.view, now_ms));
            if plan != Plan::default() {
                return Some(plan);
            }
            self.scheduler.settle(&self.view);
        }
        self.planned = self.view.version;
        self.reply(now.steady);
        None
    }

    /// The plan that saw `version` has been applied, or may have been lost.
    fn settle(&mut self, version: Version, outcome: Result<Vec<bool>, CallError>, now: SteadyTime) {
        self.scheduler.settle(&self.view);
        self.planned = version;
        if outcome.is_err() {
            self.paused_until = now + TICK_MS;
        }
        let asks = take(&mut self.early_asks).into_iter().zip(outcome.unwrap_or_default());
        for (ask, _) in asks.filter(|(_, was_accepted)| *was_accepted) {
            let (application, reply) = (ask.application(), ask.reply);
            self.waiting.push(HeadroomRequest { application, after_plan_for: None, reply });
        }
    }

    /// Answers the requests that no longer wait for a plan.
    fn reply(&mut self, now: SteadyTime) {
        let Self { scheduler, view, headrooms, waiting, planned, .. } = self;
        waiting.retain(|request| !request.reply.is_canceled());
        let is_due = |request: &mut HeadroomRequest| {
            request.after_plan_for.is_none_or(|version| version <= *planned)
        };
        for HeadroomRequest { application, reply, .. } in waiting.extract_if(.., is_due) {
            scheduler.catch_up(view);
            let headroom = scheduler.headroom(view, application);
            if has_master(view, application) {
                let known =
                    Headroom { resources: headroom.clone(), version: view.version, at: now };
                headrooms.insert(application, known);
            }
            _ = reply.send(headroom);
        }
    }
}

fn has_master(view: &View, id: ApplicationId) -> bool {
    view.application(id).is_some_and(|application| application.session.is_some())
}
