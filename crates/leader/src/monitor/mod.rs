//! Expiring silent nodes and masters, unlaunched grants, and lifetimes.
//!
//! This is the work of Hadoop's `AbstractLivelinessMonitor`s. Nothing here is replicated: launching
//! and killing follow from the state, so a new leader only starts the timers again.

mod cost;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::join_all;
use futures::{FutureExt, select_biased};
use triply_model::time::ClusterTime;
use triply_model::{ApplicationId, AttemptId, Capabilities};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::{AttemptState, Expire, Plan};
use triply_state::{Application, Change, Cluster, NodeNumber};

use self::cost::{Cost, STEPS_PER_TICK};
use crate::clock::Stopwatch;
use crate::feed::{Feed, Update};
use crate::host::{Host, only_if};
use crate::liveness::Liveness;
use crate::timers::Timers;
use crate::unlaunched::Unlaunched;
use crate::view::Views;

const TICK: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL_MS: u64 = 10_000;
/// A replica that restarts knows the cluster's clock only from the log. So while applications run,
/// the log gets an entry at least this often, which bounds the time that a failover can lose.
const CLOCK_ENTRY_INTERVAL_MS: u64 = 30_000;

pub struct Monitor {
    feed: Feed,
    views: Arc<Views>,
    liveness: Arc<Liveness>,
    /// Silences are measured by this.
    stopwatch: Stopwatch,
}

/// The timers of one term.
#[derive(Default)]
struct Watched {
    nodes: Timers<NodeNumber>,
    /// How long each has been unhealthy. A heartbeat does not reset these.
    unhealthy_nodes: Timers<NodeNumber>,
    /// By the cluster's clock, as lifetimes are.
    drains: Timers<NodeNumber>,
    masters: Timers<AttemptId>,
    /// The attempt whose timer runs, for each application that has one.
    attempts: HashMap<ApplicationId, AttemptId>,
    /// By the cluster's clock, since a failover must not lengthen them.
    lifetimes: Timers<ApplicationId>,
    unlaunched: Unlaunched,
    swept_ms: u64,
    clock_proposed: ClusterTime,
}

impl Monitor {
    pub(crate) fn new(feed: Feed, views: Arc<Views>, liveness: Arc<Liveness>) -> Self {
        Self { feed, views, liveness, stopwatch: Stopwatch::default() }
    }

    pub async fn run(mut self, host: &impl Host) {
        let (mut watched, mut watched_term) = (Watched::default(), None);
        loop {
            let leading = host.leading_term();
            // Another replica may have led meanwhile, and heard those whom this one did not.
            if leading.is_some() && leading != watched_term {
                (watched, watched_term) = (Watched::default(), leading);
                self.liveness.clear();
            }
            self.views.set_keeps_time(leading.is_some());
            select_biased! {
                () = host.leading_term_changed(leading).fuse() => {}
                () = only_if(leading.is_some(), self.lead(host, &mut watched)).fuse() => {}
            }
            self.feed.suspend();
        }
    }

    async fn lead(&mut self, host: &impl Host, watched: &mut Watched) {
        loop {
            host.sleep(TICK).await;
            if host.is_active() {
                // Waiting for them leaves `apply` a whole tick for other writes, however slow it
                // is. If one is lost, its timer runs out again.
                join_all(self.tick(host, watched).into_iter().map(|each| host.propose(each))).await;
            }
        }
    }

    /// The commands that are due.
    fn tick(&mut self, host: &impl Host, watched: &mut Watched) -> Vec<Kind> {
        let now = host.now();
        let now_ms = self.stopwatch.read_ms(now.steady);
        self.liveness.note_tick(now_ms);
        if let Some(update) = self.feed.take() {
            watched.follow(update, now_ms);
        }
        let view = self.views.latest();
        if now_ms >= watched.swept_ms + SWEEP_INTERVAL_MS {
            watched.swept_ms = now_ms;
            self.liveness.sweep(&view);
        }

        let time = view.time(now);
        let expired = watched.run_out(&view, &self.liveness, now_ms, time);
        expired.iter().for_each(|what| announce(&view, what));
        let expire = |what| Kind::Expire(Expire { what: Some(what) });
        let mut commands: Vec<_> = expired.into_iter().map(expire).collect();
        if let Some(logged) = view.clock()
            && time.ms_since(logged.max(watched.clock_proposed)) >= CLOCK_ENTRY_INTERVAL_MS
            && view.live_applications().next().is_some()
        {
            watched.clock_proposed = time;
            // An empty plan changes nothing, but its entry carries the time.
            commands.push(Kind::Plan(Plan::default()));
        }
        commands
    }
}

impl Watched {
    fn follow(&mut self, Update { view, changes }: Update, now_ms: u64) {
        let Some(changes) = changes.filter(|all| !all.contains(&Change::Configuration)) else {
            return self.watch_everything(&view, now_ms);
        };
        for change in changes {
            match change {
                Change::Application(id) => self.watch_application(&view, id, now_ms),
                Change::Node(number) => self.watch_node(&view, number, now_ms),
                _ => {}
            }
        }
    }

    fn run_out(
        &mut self,
        cluster: &Cluster,
        liveness: &Liveness,
        now_ms: u64,
        time: ClusterTime,
    ) -> Vec<What> {
        let (mut expired, mut cost) = (Vec::new(), Cost::default());
        while cost.steps < STEPS_PER_TICK
            && let Some(what) = self.next_due(cluster, liveness, now_ms, time)
        {
            cost.add(cluster, &what);
            expired.push(what);
        }
        // The looks at grants are spread out already.
        let grants = self.unlaunched.overdue(cluster, now_ms);
        expired.extend(grants.into_iter().map(|id| What::Grant(id.into())));
        expired
    }

    fn next_due(
        &mut self,
        cluster: &Cluster,
        liveness: &Liveness,
        now_ms: u64,
        time: ClusterTime,
    ) -> Option<What> {
        if let Some(number) = self.nodes.next_due(now_ms, |each| liveness.node_heard_ms(each)) {
            return Some(What::Node(number.0));
        }
        while let Some(number) = self.unhealthy_nodes.next_due(now_ms, |_| None) {
            // Its last container may have ended meanwhile, which is no change of the node.
            self.watch_node(cluster, number, now_ms);
            if self.unhealthy_nodes.is_running(number) {
                return Some(What::UnhealthyNode(number.0));
            }
        }
        if let Some(number) = self.drains.next_due(time.0, |_| None) {
            return Some(What::Drain(number.0));
        }
        if let Some(id) = self.masters.next_due(now_ms, |each| liveness.master_heard_ms(each)) {
            return Some(What::Master(id.into()));
        }
        self.lifetimes.next_due(time.0, |_| None).map(|id| What::Lifetime(id.into()))
    }

    fn watch_everything(&mut self, cluster: &Cluster, now_ms: u64) {
        let nodes = cluster.nodes().map(|node| node.number).chain(self.nodes.keys());
        for number in nodes.collect::<Vec<_>>() {
            self.watch_node(cluster, number, now_ms);
        }
        let timed = self.attempts.keys().copied().chain(self.lifetimes.keys());
        let live = cluster.live_applications().map(|application| application.id);
        for id in live.chain(timed).collect::<Vec<_>>() {
            self.watch_application(cluster, id, now_ms);
        }
    }

    fn watch_node(&mut self, cluster: &Cluster, number: NodeNumber, now_ms: u64) {
        let settings = cluster.settings();
        let limit_ms = cluster.node(number).filter(|node| node.is_present()).map(|node| {
            let is_quick = node.can(Capabilities::QUICK_FAILOVER);
            if is_quick { settings.node_expiry_ms } else { settings.stock_expiry_ms }
        });
        self.nodes.set(number, limit_ms, now_ms);
        let grace_ms = cluster.node(number).and_then(|node| cluster.unhealthy_limit_ms(node));
        self.unhealthy_nodes.set(number, grace_ms, now_ms);
        let present = cluster.node(number).filter(|node| node.is_present());
        self.drains.set(number, present.and_then(|node| Some(node.drain_deadline()?.0)), 0);
    }

    fn watch_application(&mut self, cluster: &Cluster, id: ApplicationId, now_ms: u64) {
        let application = cluster.application(id);
        let limit_ms = application.and_then(|application| master_limit_ms(cluster, application));
        let attempt = application.filter(|_| limit_ms.is_some()).map(|each| each.attempt.id);
        if let Some(earlier) = self.attempts.remove(&id).filter(|each| Some(*each) != attempt) {
            self.masters.set(earlier, None, now_ms);
        }
        if let Some(attempt) = attempt {
            self.attempts.insert(id, attempt);
            self.masters.set(attempt, limit_ms, now_ms);
        }
        let undecided = application.filter(|application| application.outcome.is_none());
        // A timer that began at time zero runs out when the clock reaches its limit.
        self.lifetimes.set(id, undecided.and_then(|each| each.expires()).map(|time| time.0), 0);
    }
}

/// How long the application's master may be silent, if it is expected to speak.
fn master_limit_ms(cluster: &Cluster, application: &Application) -> Option<u64> {
    let (settings, session) = (cluster.settings(), application.session.as_ref()?);
    match application.attempt.state {
        AttemptState::Scheduled | AttemptState::Allocated => None,
        // It may be fetching large files, and nobody knows yet which client it uses.
        AttemptState::Launched => Some(settings.stock_expiry_ms),
        _ if session.stock => Some(settings.stock_expiry_ms),
        _ => Some(settings.master_expiry_ms),
    }
}

fn announce(cluster: &Cluster, expired: &What) {
    match expired {
        What::Node(number) => {
            if let Some(node) = cluster.node(NodeNumber(*number)) {
                tracing::warn!("node {} has fallen silent, and is lost", node.id);
            }
        }
        What::UnhealthyNode(number) => {
            if let Some(node) = cluster.node(NodeNumber(*number)) {
                tracing::warn!("node {} has stayed unhealthy, and loses its containers", node.id);
            }
        }
        What::Drain(number) => {
            if let Some(node) = cluster.node(NodeNumber(*number)) {
                tracing::info!("node {} has drained for as long as it may", node.id);
            }
        }
        What::Master(attempt) => tracing::warn!("the master of {attempt} has fallen silent"),
        What::Grant(container) => tracing::warn!("{container} was granted, but never launched"),
        What::Lifetime(application) => tracing::info!("{application} has reached its lifetime"),
    }
}

#[cfg(test)]
mod tests;
