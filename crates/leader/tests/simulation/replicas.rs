//! Three replicas over one log, each running the real planner, monitor and notifier.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use parking_lot::{Mutex, MutexGuard};
use triply_leader::{Calls, Committed, Host, Publisher, Tasks, View};
use triply_model::CallError;
use triply_proto::store::{Command, Entry};
use triply_state::{Applied, Cluster};

use crate::host::{COUNT, Raft, VirtualHost};
use crate::limits;
use crate::service::{Network, Server};

pub struct Replicas {
    pub all: [Replica; COUNT],
    /// The present leader or, while there is none, the last.
    pub leader: usize,
    pub term: u64,
    pub log: Vec<Entry>,
    raft: Arc<Mutex<Raft>>,
    network: Rc<Network>,
    /// The virtual time and the cluster's clock, when that started.
    clock_start: Option<(u64, u64)>,
}

pub struct Replica {
    pub server: Server,
    publisher: Publisher,
    tasks: LocalPool,
    applied: usize,
}

impl Replica {
    /// A supervised planner survives a panic, which otherwise fails the test.
    fn start(host: VirtualHost, network: &Rc<Network>, supervised: bool) -> Self {
        let (publisher, subscriptions) = Publisher::new();
        let (calls, Tasks { mut planner, monitor, notifier }) =
            Calls::new(host.clone(), subscriptions);
        let tasks = LocalPool::new();
        let all_tasks = async move {
            let planner = async {
                if supervised {
                    planner.run_supervised(&host).await
                } else {
                    planner.run(&host).await
                }
            };
            futures::join!(notifier.run(), planner, monitor.run(&host));
        };
        tasks.spawner().spawn_local(all_tasks).unwrap();
        let frozen = Rc::new(Cell::new(false));
        let server = Server { calls: Rc::new(calls), spawner: tasks.spawner(), frozen };
        network.connect(server.clone());
        Self { server, publisher, tasks, applied: 0 }
    }

    pub fn host(&self) -> &VirtualHost {
        self.server.calls.host()
    }

    /// Applies a batch, and returns what came of its last entry.
    fn apply(&mut self, entries: &[Entry]) -> Applied {
        let mut last = Applied::default();
        for entry in entries {
            last = self.publisher.apply(entry.clone(), |_, _| {}).expect("every entry is readable");
        }
        self.applied += entries.len();
        self.publisher.publish(self.host().now().steady);
        last
    }
}

impl Replicas {
    pub fn new(supervised: bool) -> Self {
        let (raft, network) = (Arc::default(), Rc::default());
        let start = |index| Replica::start(VirtualHost::start(index, &raft), &network, supervised);
        let all = std::array::from_fn(start);
        let mut replicas =
            Self { all, leader: 0, term: 0, log: Vec::new(), raft, network, clock_start: None };
        replicas.elect(0);
        replicas
    }

    pub fn raft(&self) -> MutexGuard<'_, Raft> {
        self.raft.lock()
    }

    pub fn network(&self) -> Rc<Network> {
        self.network.clone()
    }

    pub fn leader(&self) -> &Replica {
        &self.all[self.leader]
    }

    /// The leader's.
    pub fn view(&self) -> Arc<View> {
        self.leader().server.calls.view()
    }

    pub fn next_alarm_ms(&self) -> Option<u64> {
        self.raft().alarms.keys().next().map(|(at_ms, _)| *at_ms)
    }

    /// Sets the time, and runs every task as far as it can go.
    pub fn run_at(&mut self, now_ms: u64) {
        {
            let mut raft = self.raft();
            raft.now_ms = now_ms;
            while let Some(alarm) = raft.alarms.first_entry().filter(|it| it.key().0 <= now_ms) {
                _ = alarm.remove().send(());
            }
        }
        loop {
            let running = self.all.iter_mut().filter(|replica| !replica.server.frozen.get());
            running.for_each(|replica| replica.tasks.run_until_stalled());
            if !self.network.had_traffic() {
                return;
            }
        }
    }

    /// Commits the oldest `count` proposals as one entry, which the leader applies at once and the
    /// others when they get to it. Their proposers hear of it only if `answered`.
    pub fn commit(&mut self, count: usize, answered: bool) {
        let (commands, receipts): (Vec<_>, Vec<_>) = self.raft().proposed.drain(..count).unzip();
        let before = self.view();
        let entry = before
            .entry(self.leader().host().now(), commands.into_iter().map(Command::from).collect());
        self.log.push(entry.clone());
        let leader = &mut self.all[self.leader];
        let (results, version) = (leader.apply(&[entry]).results, leader.publisher.version());
        let after = self.view();
        let checks =
            after.audit().and(limits::check(&before, &after)).and(self.check_clock(&after));
        if let Err(problem) = checks {
            panic!("violated: {problem}, after {:?}", self.log.last());
        }
        for (receipt, result) in receipts.into_iter().zip(results).filter(|_| answered) {
            let outcome = result.map(|answer| Committed { answer, version });
            _ = receipt.map(|receipt| receipt.send(outcome.map_err(CallError::from)));
        }
    }

    /// A replica applies the log to its end, unless it still takes itself for the leader.
    pub fn replicate(&mut self, index: usize) {
        let replica = &mut self.all[index];
        if replica.host().leading_term().is_none() {
            replica.apply(&self.log[replica.applied..]);
        }
    }

    /// The leader loses its quorum and its proposals, but does not know it yet.
    pub fn depose(&mut self) {
        let mut raft = self.raft();
        raft.leader = None;
        raft.proposed.clear();
    }

    /// A replica starts again from a snapshot.
    pub fn restart(&mut self, index: usize) {
        let old = &self.all[index];
        old.host().set_term(None);
        let restored = Cluster::decode(&old.publisher.cluster().encode()).expect("it is readable");
        let mut new = Replica::start(VirtualHost::start(index, &self.raft), &self.network, false);
        new.publisher.restore(restored, new.host().now().steady);
        new.applied = old.applied;
        self.all[index] = new;
    }

    pub fn elect(&mut self, next: usize) {
        self.all[next].host().set_term(None);
        self.replicate(next);
        assert!(
            self.all[next].publisher.cluster() == self.leader().publisher.cluster(),
            "violated: two replicas differ after the same entries"
        );
        (self.leader, self.term) = (next, self.term + 1);
        self.raft().leader = Some(next);
        self.leader().host().set_term(Some(self.term));
    }

    fn check_clock(&mut self, cluster: &Cluster) -> Result<(), String> {
        let (Some(clock), now_ms) = (cluster.clock(), self.raft().now_ms) else { return Ok(()) };
        let (start_ms, start_clock_ms) = *self.clock_start.get_or_insert((now_ms, clock.0));
        match (clock.0.checked_sub(start_clock_ms), now_ms - start_ms) {
            (Some(counted_ms), passed_ms) if counted_ms <= passed_ms => Ok(()),
            (counted, passed_ms) => Err(format!("the clock counted {counted:?} ms of {passed_ms}")),
        }
    }
}
