//! Drives the leader's duties for as long as this replica leads.

use std::mem;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use triply_consensus::Role;
use triply_leader::InitialConfig;
use triply_proto::store::Expire;
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_state::NodeNumber;

use super::Service;
use super::machine::now;

const TICK: Duration = Duration::from_millis(100);

pub(super) async fn run(service: Service, initial: InitialConfig) {
    let mut leadership = service.replica.leadership();
    loop {
        let seen = leadership.borrow_and_update().clone();
        service.router.note(&seen);
        let lead = async {
            match seen.cluster_id {
                Some(cluster_id) if seen.role == Role::Leading => {
                    service.lead(&initial, cluster_id).await
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            () = lead => {}
            changed = leadership.wait_for(|now| (&now.role, now.reign) != (&seen.role, seen.reign)) => {
                if changed.is_err() {
                    return;
                }
            }
        }
    }
}

impl Service {
    async fn lead(&self, initial: &InitialConfig, cluster_id: u64) {
        {
            let core = &mut *self.shared.lock();
            core.duties.take_over(now());
            // An earlier reign may have ended with a plan in flight.
            core.duties.settle(&core.cluster);
        }
        self.keep_up(initial, cluster_id).await;
        tokio::join!(self.keep_time(initial, cluster_id), self.keep_planning());
    }

    async fn keep_time(&self, initial: &InitialConfig, cluster_id: u64) {
        loop {
            sleep(TICK).await;
            if !self.is_active() {
                continue;
            }
            let expiries = {
                let core = &mut *self.shared.lock();
                core.duties.tick(&core.cluster, now())
            };
            for expiry in expiries {
                self.announce(&expiry);
                // If it is lost, its timer runs out again.
                _ = self.proposer.post(expiry).await;
            }
            self.keep_up(initial, cluster_id).await;
        }
    }

    fn announce(&self, expiry: &Kind) {
        let Kind::Expire(Expire { what: Some(what) }) = expiry else { return };
        match what {
            What::Node(number) => {
                if let Some(node) = self.shared.lock().cluster.node(NodeNumber(*number)) {
                    tracing::warn!("node {} has fallen silent, and is lost", node.id);
                }
            }
            What::UnhealthyNode(_) => {}
            What::Master(attempt) => tracing::warn!("the master of {attempt} has fallen silent"),
            What::Grant(container) => tracing::warn!("{container} was granted, but never launched"),
            What::Lifetime(application) => tracing::info!("{application} has reached its lifetime"),
        }
    }

    async fn keep_up(&self, initial: &InitialConfig, cluster_id: u64) {
        if self.shared.lock().cluster.raft_cluster_id().is_none() {
            // A new cluster starts at its members' common level, so ask them for theirs.
            self.replica.members().await;
        }
        let level = self.replica.common_feature_level();
        let due = initial.next_command(
            &self.shared.lock().cluster,
            cluster_id,
            level,
            triply_proto::time::ClusterTime(now().wall_ms),
            rand::random,
        );
        if let Some(command) = due
            && let Err(status) = self.proposer.propose(command).await
        {
            tracing::warn!("the leader's upkeep did not go through: {}", status.message());
        }
    }

    async fn keep_planning(&self) {
        loop {
            let (plan, waiting) = {
                let core = &mut *self.shared.lock();
                (core.duties.plan(&core.cluster, now()), mem::take(&mut core.next_plan))
            };
            let Some(plan) = plan else {
                drop(waiting);
                // The scheduler has timers of its own, for locality and preemption.
                _ = timeout(TICK, self.shared.replan.notified()).await;
                continue;
            };
            let outcome = self.proposer.propose(Kind::Plan(plan)).await;
            drop(waiting);
            {
                let core = &mut *self.shared.lock();
                core.duties.settle(&core.cluster);
            }
            if outcome.is_err() {
                sleep(TICK).await;
            }
        }
    }
}
