//! While this replica leads: proposing the commands that nobody asks for, such as key rolls.

use std::time::Duration;

use tokio::time::timeout;
use triply_consensus::Role;
use triply_leader::InitialConfig;

use super::clock::now;
use super::handle::Service;

const INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn run(service: Service, initial: InitialConfig) {
    let mut leadership = service.replica.leadership();
    loop {
        let leading = leadership.wait_for(|now| now.role == Role::Leading).await;
        let Ok(cluster_id) = leading.map(|now| now.cluster_id) else { return };
        if let Some(cluster_id) = cluster_id.filter(|_| service.is_active()) {
            propose_what_is_due(&service, &initial, cluster_id).await;
        }
        _ = timeout(INTERVAL, leadership.changed()).await;
    }
}

async fn propose_what_is_due(service: &Service, initial: &InitialConfig, cluster_id: u64) {
    if service.view().raft_cluster_id().is_none() {
        // A new cluster starts at its members' common level, so ask them for theirs.
        service.replica.members().await;
    }
    let due = {
        let (view, level) = (service.view(), service.replica.common_feature_level());
        initial.next_command(&view, cluster_id, level, view.time(now()), rand::random)
    };
    if let Some(command) = due.or_else(|| service.unrecorded_leadership())
        && let Err(error) = service.proposer.commit(command.into()).await
    {
        tracing::warn!("the leader's upkeep did not go through: {error}");
    }
}
