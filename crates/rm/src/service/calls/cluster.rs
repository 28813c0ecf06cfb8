//! Calls about the cluster as a whole, its nodes and its queues.

use std::time::Duration;

use triply_leader::View;
use triply_model::{CallError, NodeId, NodeState, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{self, ApplicationState, UtilizationRequest};
use triply_proto::v1::{
    self, ApplyQueuesRequest, ApplyQueuesResponse, Caller, Done, GetClusterRequest,
    GetClusterResponse, GetQueuesRequest, GetQueuesResponse, ListNodesRequest, ListNodesResponse,
    UpdateNodeRequest,
};
use triply_state::{Answer, Cluster, Node};

use crate::service::access::Access;
use crate::service::audit::{self, Audited};
use crate::service::call::{Call, Place};
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::paging::{Paging, check_filters, passes, window};
use crate::service::turns::read_for;
use crate::service::{queue_figures, reports};

const QUEUES_TIMEOUT: Duration = Duration::from_secs(5);

impl Call for GetClusterRequest {
    const ACCESS: Access = Access::Anyone;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetClusterResponse, CallError> {
        let cluster = service.view();
        Ok(GetClusterResponse {
            replicas: service.replica_addresses(),
            answered_by: service.addresses.clone(),
            ..read_for(caller, move || totals(&cluster)).await?
        })
    }
}

fn totals(cluster: &Cluster) -> GetClusterResponse {
    let mut totals = GetClusterResponse {
        cluster_timestamp: cluster.timestamp(),
        feature_level: cluster.feature_level(),
        capacity: cluster.partitions().map(|(_, total)| total).sum::<Resources>().into(),
        minimum_allocation: cluster.settings().minimum_allocation.clone().into(),
        maximum_allocation: cluster.maximum_allocation(None).into(),
        applications: cluster.ended().into(),
        ..GetClusterResponse::default()
    };
    let (mut allocated, mut pending) = (Resources::default(), Resources::default());
    for node in cluster.nodes() {
        allocated += &node.allocated;
        totals.containers += node.containers.len() as u64;
        let nodes = &mut totals.nodes;
        *match node.state() {
            NodeState::Running => &mut nodes.running,
            NodeState::Unhealthy => &mut nodes.unhealthy,
            NodeState::Decommissioning => &mut nodes.decommissioning,
            NodeState::Decommissioned => &mut nodes.decommissioned,
            NodeState::Lost => &mut nodes.lost,
            NodeState::Shutdown => &mut nodes.shutdown,
        } += 1;
    }
    for application in cluster.live_applications() {
        totals.applications.accepted +=
            u64::from(application.state() == ApplicationState::Accepted);
        totals.applications.running += u64::from(application.state() == ApplicationState::Running);
        pending += &application.pending_resources();
        totals.pending_containers += application.pending_containers();
    }
    GetClusterResponse { allocated: allocated.into(), pending: pending.into(), ..totals }
}

impl Call for ListNodesRequest {
    const ACCESS: Access = Access::Anyone;

    fn validate(&mut self) -> Result<(), CallError> {
        check_filters(self, self.states.len())
    }

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ListNodesResponse, CallError> {
        let (request, cluster) = (self.clone(), service.view());
        let paging = Paging::new(self.page_size, &self.page_token)?;
        let (nodes, mut response) =
            paging.run(caller, move |paging| list_nodes(&cluster, &request, paging)).await?;
        let utilization = service
            .utilization(UtilizationRequest { nodes, ..UtilizationRequest::default() })
            .await;
        for (report, utilization) in response.nodes.iter_mut().zip(utilization.nodes) {
            (report.last_heard_ms, report.used) = (utilization.last_heard_ms, utilization.used);
            report.machine_used = utilization.machine_used;
            report.spark_shuffle_port = utilization.spark_shuffle_port;
            report.enforcement = utilization.enforcement;
        }
        Ok(response)
    }
}

/// Also returns the numbers of the nodes that it lists.
fn list_nodes(
    cluster: &View,
    request: &ListNodesRequest,
    paging: &Paging<NodeId>,
) -> Result<(Vec<u32>, ListNodesResponse), CallError> {
    let search = request.search.trim().to_lowercase();
    let id = request.id.as_ref().map(NodeId::from);
    let found = |node: &Node| {
        [&node.id.to_string(), &node.spec.rack, node.partition().as_str()]
            .iter()
            .any(|text| text.to_lowercase().contains(&search))
    };
    let matches = |node: &&Node| {
        passes(&request.states, |state| *state == i32::from(v1::NodeState::from(node.state())))
            && id.as_ref().is_none_or(|id| *id == node.id)
            && (search.is_empty() || found(node))
    };
    let mut matching: Vec<_> = cluster.nodes().filter(matches).collect();
    let total = matching.len() as u32;
    matching.retain(|node| paging.start.as_ref().is_none_or(|start| node.id >= *start));
    matching.sort_by_key(|node| &node.id);
    let listed = window(&matching, request.offset, request.limit);
    let time = cluster.time(now());
    let report = |node: &Node| v1::NodeReport {
        absent_for_ms: node.absent_since.map(|since| time.ms_since(since)),
        ..reports::node(cluster, node)
    };
    let page = paging.fill(listed.iter().map(|node| (node.id.clone(), *node)), report)?;
    let numbers = listed[..page.reports.len()].iter().map(|node| node.number.0).collect();
    Ok((
        numbers,
        ListNodesResponse { nodes: page.reports, total, next_page_token: page.next_token },
    ))
}

impl Call for UpdateNodeRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some(store::UpdateNodeRequest::from(self).change())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.proposer.propose(caller, Kind::UpdateNode(self.into())).await?;
        Ok(Done {})
    }
}

impl Call for GetQueuesRequest {
    const ACCESS: Access = Access::Anyone;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetQueuesResponse, CallError> {
        let report = service.read_scheduler(caller, QUEUES_TIMEOUT, |scheduler, cluster| {
            (cluster.clone(), scheduler.queue_reports(cluster))
        });
        let silence = || CallError::unavailable("this replica's scheduler is not answering");
        // The planner's thread is spared all that the state alone can tell.
        let (cluster, reported) = report.await.ok_or_else(silence)?;
        let time = service.view().time(now());
        read_for(caller, move || {
            let mut queues: Vec<_> = reported.into_iter().map(reports::queue).collect();
            queue_figures::add_counts(&cluster, time, &mut queues);
            let (config, revision) = (cluster.queues().config().into(), cluster.queue_revision());
            GetQueuesResponse { config, revision, queues }
        })
        .await
    }
}

impl Call for ApplyQueuesRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        (!self.dry_run).then(|| audit::queues(self.config.queues.len()))
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplyQueuesResponse, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplyQueuesResponse, CallError> {
        let request = store::ApplyQueuesRequest::from(self);
        triply_state::queues::check_limits(&request.config)
            .map_err(|too_large| CallError::invalid(too_large.to_string()))?;
        let level = triply_state::level_of_queues(&request.config);
        service
            .calls
            .read_or_refuse(|view| view.require_level(level, "one of these settings"))
            .await?;
        match service.proposer.propose(caller, Kind::ApplyQueues(request)).await? {
            Answer::QueueRevision(revision) => Ok(ApplyQueuesResponse { revision }),
            _ => Err(CallError::internal("the state gave no revision")),
        }
    }
}
