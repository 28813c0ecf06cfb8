//! Where the other replicas serve, which only they know.

use std::time::Duration;

use futures::future::join_all;
use triply_net::tls::Role;
use triply_proto::Method;
use triply_proto::v1::{GetClusterRequest, ReplicaAddresses};

use super::handle::Service;

const TIMEOUT: Duration = Duration::from_secs(3);

impl Service {
    /// Those that answer in time.
    pub async fn other_replicas(&self) -> Vec<ReplicaAddresses> {
        let ask = async |api: String| {
            let channel = self.router.tls.channel(&api, Role::Replica).ok()?;
            let request = tonic::Request::new(GetClusterRequest { stale: true });
            let answer = tokio::time::timeout(TIMEOUT, GetClusterRequest::send(channel, request));
            Some(answer.await.ok()?.ok()?.answered_by)
        };
        let all = join_all(self.replica_addresses().into_iter().map(ask)).await;
        all.into_iter().flatten().filter(|each| each.name != self.addresses.name).collect()
    }
}
