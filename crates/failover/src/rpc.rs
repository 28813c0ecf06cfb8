//! Which method each request of the public API belongs to.

use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Request, Status};
use triply_proto::limits::{MESSAGE_BYTES, WAIT_MS};
use triply_proto::store::leader_client::LeaderClient;
use triply_proto::store::{Utilization, UtilizationRequest};
use triply_proto::v1::applications_client::ApplicationsClient;
use triply_proto::v1::cluster_client::ClusterClient;
use triply_proto::v1::containers_client::ContainersClient;
use triply_proto::v1::masters_client::MastersClient;
use triply_proto::v1::tracker_client::TrackerClient;
use triply_proto::v1::*;

/// A request of `triply.v1`.
pub trait Rpc: Clone + Send + Sync + 'static {
    type Response: Send;
    /// Whether every try carries one request id, so that a late one cannot undo a newer change.
    const HAS_REQUEST_ID: bool = false;

    /// Makes one try, on one server.
    fn send(
        channel: Channel,
        request: Request<Self>,
    ) -> impl Future<Output = Result<Self::Response, Status>> + Send;

    /// How long a healthy server may hold this request.
    fn hold(&self) -> Duration {
        Duration::ZERO
    }

    /// The replicas' present addresses, if the answer gives them.
    fn replicas(_: &Self::Response) -> &[String] {
        &[]
    }

    /// How many nodes the cluster has, if the answer says.
    fn cluster_nodes(_: &Self::Response) -> Option<u32> {
        None
    }
}

macro_rules! methods {
    ($($client:ident.$method:ident($request:ty) -> $response:ty $([$($extra:ident),*])?;)*) => {$(
        impl Rpc for $request {
            type Response = $response;

            async fn send(channel: Channel, request: Request<Self>) -> Result<$response, Status> {
                let mut client = $client::new(channel).max_decoding_message_size(MESSAGE_BYTES);
                Ok(client.$method(request).await?.into_inner())
            }

            $($(methods!($extra);)*)?
        }
    )*};
    (has_request_id) => {
        const HAS_REQUEST_ID: bool = true;
    };
    (held) => {
        fn hold(&self) -> Duration {
            Duration::from_millis(self.wait_ms.min(WAIT_MS).into())
        }

        fn cluster_nodes(response: &Self::Response) -> Option<u32> {
            Some(response.cluster_nodes)
        }
    };
    (names_replicas) => {
        fn replicas(response: &Self::Response) -> &[String] {
            &response.replicas
        }
    };
}

methods! {
    ApplicationsClient.new_application(NewApplicationRequest) -> NewApplicationResponse;
    ApplicationsClient.submit_application(SubmitApplicationRequest) -> Done;
    ApplicationsClient.get_application(GetApplicationRequest) -> GetApplicationResponse;
    ApplicationsClient.list_applications(ListApplicationsRequest) -> ListApplicationsResponse;
    ApplicationsClient.kill_application(KillApplicationRequest) -> Done;
    ApplicationsClient.update_application(UpdateApplicationRequest) -> Done [has_request_id];
    ClusterClient.get_cluster(GetClusterRequest) -> GetClusterResponse [names_replicas];
    ClusterClient.list_nodes(ListNodesRequest) -> ListNodesResponse;
    ClusterClient.update_node(UpdateNodeRequest) -> Done [has_request_id];
    ClusterClient.get_queues(GetQueuesRequest) -> GetQueuesResponse;
    ClusterClient.apply_queues(ApplyQueuesRequest) -> ApplyQueuesResponse [has_request_id];
    ClusterClient.get_settings(GetSettingsRequest) -> GetSettingsResponse;
    ClusterClient.apply_settings(ApplySettingsRequest) -> ApplySettingsResponse [has_request_id];
    ClusterClient.refresh_nodes(RefreshNodesRequest) -> RefreshNodesResponse [has_request_id];
    ClusterClient.refresh_queues(RefreshQueuesRequest) -> ApplyQueuesResponse [has_request_id];
    MastersClient.register_master(RegisterMasterRequest) -> RegisterMasterResponse;
    MastersClient.allocate(AllocateRequest) -> AllocateResponse [held, names_replicas];
    MastersClient.finish_master(FinishMasterRequest) -> Done;
    TrackerClient.heartbeat(HeartbeatRequest) -> HeartbeatResponse [held, names_replicas];
    ContainersClient.start_container(StartContainerRequest) -> StartContainerResponse;
    ContainersClient.stop_container(StopContainerRequest) -> Done;
    ContainersClient.get_container(GetContainerRequest) -> GetContainerResponse;
    ContainersClient.list_logs(ListLogsRequest) -> ListLogsResponse;
    ContainersClient.read_log(ReadLogRequest) -> ReadLogResponse;
    LeaderClient.get_vitals(UtilizationRequest) -> Utilization;
}

/// How long a node asks for its idle heartbeat to be held. A large job wakes every node at once, and
/// if they all waited equally long, they would call in step ever after.
pub fn idle_heartbeat_wait_ms() -> u32 {
    rand::random_range(3000..7000)
}
