//! The calls behind `yarn rmadmin`.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use triply_hadoop::ipc::{Call, Exception};
use triply_hadoop::proto::common::{GetServiceStatusResponse, HaServiceState};
use triply_hadoop::proto::yarn::{self, DecommissionType};
use triply_model::CallError;
use triply_proto::v1::refresh_access_request::Part;
use triply_proto::v1::{self, NodeId, NodeMode, NodeState, UpdateNodeRequest};

use super::{Answer, Session, absent, client_exception};
use crate::site::drain_timeout;

/// Changes that are proposed together share an entry of the log, and so one commit.
const NODES_AT_ONCE: usize = 1000;

impl Session<'_> {
    pub(super) async fn serve_high_availability(&self, call: &Call) -> Answer<Vec<u8>> {
        match call.method.as_str() {
            "getServiceStatus" => call.answer(|()| self.service_status()).await,
            "monitorHealth" => call.answer(|()| self.check_health()).await,
            "transitionToActive" => call.answer(|()| self.transition(true)).await,
            "transitionToStandby" => call.answer(|()| self.transition(false)).await,
            _ => Err(absent::refusal(call)),
        }
    }

    pub(super) async fn serve_admin(&self, call: &Call) -> Answer<Vec<u8>> {
        // Even if the call turns out to change nothing.
        self.service.require_administrator(&self.caller).await.map_err(client_exception)?;
        match call.method.as_str() {
            "refreshQueues" => call.answer(|()| self.refresh_queues(false)).await,
            "refreshClusterMaxPriority" => call.answer(|()| self.refresh_queues(true)).await,
            "refreshNodesResources" => {
                call.answer(|()| self.refresh(v1::RefreshNodeResourcesRequest {})).await
            }
            "refreshNodes" => call.answer(|request| self.refresh_nodes(request)).await,
            "refreshAdminAcls" => call.answer(|()| self.refresh_access(Part::Administrators)).await,
            "refreshServiceAcls" => call.answer(|()| self.refresh_access(Part::ServiceAcls)).await,
            "refreshSuperUserGroupsConfiguration" => {
                call.answer(|()| self.refresh_access(Part::ProxyUsers)).await
            }
            "refreshUserToGroupsMappings" => {
                call.answer(|()| self.refresh_access(Part::Groups)).await
            }
            "getGroupsForUser" => call.answer(|request| self.groups(request)).await,
            "checkForDecommissioningNodes" => call.answer(|()| self.draining_nodes()).await,
            "updateNodeResource" => call.answer(|request| self.resize_nodes(request)).await,
            "mapAttributesToNodes" => call.answer(|request| self.map_attributes(request)).await,
            "addToClusterNodeLabels" => call.answer(|request| self.add_labels(request)).await,
            "removeFromClusterNodeLabels" => {
                call.answer(|request| self.remove_labels(request)).await
            }
            "replaceLabelsOnNodes" => call.answer(|request| self.replace_labels(request)).await,
            _ => Err(absent::refusal(call)),
        }
    }

    async fn service_status(&self) -> Answer<GetServiceStatusResponse> {
        let state =
            if self.service.is_active() { HaServiceState::Active } else { HaServiceState::Standby };
        Ok(GetServiceStatusResponse { state: state.into(), ready_to_become_active: true })
    }

    /// A replica is healthy while it can confirm its state with a quorum.
    async fn check_health(&self) -> Answer<()> {
        self.overview()
            .await
            .map(drop)
            .map_err(|cause| Exception::new(Exception::UNHEALTHY, cause.message))
    }

    async fn transition(&self, to_active: bool) -> Answer<()> {
        let failed = |error: CallError| Exception::new(Exception::TRANSITION_FAILED, error.message);
        self.service.set_active(&self.caller, to_active).await.map_err(failed)
    }

    async fn refresh_queues(&self, only_max_priority: bool) -> Answer<()> {
        self.refresh(v1::RefreshQueuesRequest { only_max_priority }).await
    }

    async fn refresh_nodes(&self, request: yarn::RefreshNodesRequest) -> Answer<()> {
        let graceful = match request.decommission_type() {
            DecommissionType::Normal => false,
            DecommissionType::Graceful => true,
            DecommissionType::Forceful => return self.end_drains().await,
        };
        let timeout = request.decommission_timeout.map(drain_timeout);
        self.refresh(v1::RefreshNodesRequest { graceful, timeout }).await
    }

    /// What a client that tracks a drain sends when its time is up. No file is read.
    async fn end_drains(&self) -> Answer<()> {
        let evict = |id: yarn::NodeId| UpdateNodeRequest {
            id: id.into(),
            mode: Some(NodeMode::Evict.into()),
            ..Default::default()
        };
        let draining = self.draining_nodes().await?.decommissioning_nodes;
        self.update_nodes(draining.into_iter().map(evict).collect()).await
    }

    async fn refresh(&self, request: impl crate::Call) -> Answer<()> {
        self.ask(request).await.map(drop)
    }

    async fn draining_nodes(&self) -> Answer<yarn::CheckForDecommissioningNodesResponse> {
        let draining = self
            .list_nodes()
            .await?
            .into_iter()
            .filter(|node| node.state() == NodeState::Decommissioning);
        let decommissioning_nodes = draining.map(|node| node.addresses.id.into()).collect();
        Ok(yarn::CheckForDecommissioningNodesResponse { decommissioning_nodes })
    }

    async fn resize_nodes(&self, request: yarn::UpdateNodeResourceRequest) -> Answer<()> {
        let nodes = self.list_nodes().await?;
        let active = nodes.iter().filter(|node| node.state() <= NodeState::Decommissioning);
        let active: BTreeMap<_, _> = active.map(|node| (&node.addresses.id, node)).collect();
        let units = self.units();
        // All are checked before any is changed.
        let update = |change: yarn::NodeResourceMap| {
            let (id, option) = (NodeId::from(change.node_id), change.resource_option);
            let node = active.get(&id).ok_or_else(|| {
                Exception::yarn(format!("nothing changed, because of an unrecognized node: {id}"))
            })?;
            let capacity = option.resource.counted_in(&units)?;
            let must_evict = option.over_commit_timeout.is_some_and(|timeout| timeout >= 0);
            if must_evict && !node.allocated.fits_in(&capacity, true) {
                return Err(Exception::yarn(format!(
                    "{id} runs more than that, and overCommitTimeout is not supported; leave it out, and the node keeps its containers"
                )));
            }
            Ok(UpdateNodeRequest { id, capacity: Some(capacity), ..Default::default() })
        };
        let updates = request.node_resource_map.into_iter().map(update);
        self.update_nodes(updates.collect::<Answer<_>>()?).await
    }

    async fn update_nodes(&self, updates: Vec<UpdateNodeRequest>) -> Answer<()> {
        for batch in updates.chunks(NODES_AT_ONCE) {
            let calls: Vec<_> = batch.iter().map(|update| self.ask(update.clone())).collect();
            try_join_all(calls).await?;
        }
        Ok(())
    }
}
