//! Calls from ApplicationMasters.

use std::mem;
use std::sync::Arc;

use triply_leader::Delivery;
use triply_model::limits::{self, DIAGNOSTICS_BYTES};
use triply_model::{AttemptId, CallError};
use triply_proto::store::command::Kind;
use triply_proto::store::{self, FinalStatus, Finish, NodeMode};
use triply_proto::v1::{
    AllocateRequest, AllocateResponse, Caller, Done, FinishMasterRequest, NodeReport, NodeState,
    RegisterMasterRequest, RegisterMasterResponse, Resized,
};
use triply_state::{Cluster, Node};

use crate::service::access::Access;
use crate::service::audit::Audited;
use crate::service::call::Call;
use crate::service::handle::Service;
use crate::service::reports;
use crate::service::tokens::{self, TokenBatch};

/// The rest follow in the next answer.
const EVENTS_PER_ANSWER: usize = 5000;

impl Call for RegisterMasterRequest {
    const ACCESS: Access = Access::Master;

    fn audited(&self) -> Option<String> {
        Some(store::RegisterMasterRequest::from(self).change())
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<RegisterMasterResponse, CallError> {
        let attempt = attempt_of(caller);
        service.calls.register(attempt, self.clone()).await?;

        let view = service.view();
        let (application, _) = view.session(attempt)?;
        let earlier = application.containers.iter().filter(|each| each.id.attempt != attempt);
        let running = earlier.filter(|each| each.stopping.is_none());
        let mut batch = TokenBatch::new(&view, application);
        Ok(RegisterMasterResponse {
            queue: application.queue.to_string(),
            maximum_allocation: view.maximum_allocation(Some(&application.queue)).into(),
            counts_vcores: view.queues().counts_vcores(),
            inherited: running.filter_map(|each| batch.grant(each)).collect(),
            node_tokens: batch.node_tokens(),
            view_acl: application.launch.view_acl.clone().into(),
            modify_acl: application.launch.modify_acl.clone().into(),
        })
    }
}

impl Call for AllocateRequest {
    const ACCESS: Access = Access::Master;

    fn validate(&mut self) -> Result<(), CallError> {
        Cluster::check_allocate(&(&*self).into()).map_err(CallError::from)
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<AllocateResponse, CallError> {
        service.long_poll(caller, Arc::new(mem::take(self))).await
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<AllocateResponse, CallError> {
        let attempt = attempt_of(caller);
        let Delivery { view, mut response, granted, resized, updated_nodes } =
            service.calls.allocate(attempt, self, EVENTS_PER_ANSWER).await?;

        let (application, _) = view.session(attempt)?;
        let mut batch = TokenBatch::new(&view, application);
        response.granted.reserve(granted.len());
        response.granted.extend(granted.iter().filter_map(|each| batch.grant(each)));
        for container in &resized {
            let grew = container.resized().is_some_and(|resized| resized.grew);
            response
                .resized
                .extend(batch.grant(container).map(|container| Resized { container, grew }));
        }
        if caller.key_id != view.keys().signing().id {
            response.master_token = Some(tokens::master_token(&view, attempt));
            for container in application.containers.iter() {
                batch.add_node(container.node);
            }
        }
        response.node_tokens = batch.node_tokens();
        let updated_nodes = updated_nodes.into_iter().filter_map(|number| view.node(number));
        response.updated_nodes = updated_nodes.map(|node| news_of(&view, node)).collect();
        response.replicas = service.replica_addresses();
        Ok(response)
    }
}

impl Call for FinishMasterRequest {
    const ACCESS: Access = Access::Master;

    fn validate(&mut self) -> Result<(), CallError> {
        limits::cut(&mut self.diagnostics, DIAGNOSTICS_BYTES);
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(store::FinishMasterRequest::from(self).change())
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        let mut finish = Finish { attempt: attempt_of(caller).into(), request: self.into() };
        // A replica of the first release would read it as undefined.
        if finish.request.final_status() == FinalStatus::Ended && !service.view().is_at_level(2) {
            finish.request.set_final_status(FinalStatus::Succeeded);
        }
        service.proposer.propose(caller, Kind::Finish(finish)).await?;
        Ok(Done {})
    }
}

/// [`Access::Master`] admits only callers that have one.
fn attempt_of(caller: &Caller) -> AttemptId {
    caller.attempt.unwrap_or_default().into()
}

/// An evicted node counts as gone while its containers are still stopping, since a master hears no
/// more of it. MapReduce then runs the maps again whose output lies there.
fn news_of(cluster: &Cluster, node: &Node) -> NodeReport {
    let mut report = reports::node(cluster, node);
    if node.mode == NodeMode::Evict {
        report.set_state(NodeState::Decommissioned);
    }
    report
}
