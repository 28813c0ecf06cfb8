//! Progress, measured use and last-heard times, which only the leader knows.

use std::time::Duration;

use tokio::time::timeout;
use triply_model::CallError;
use triply_proto::store::{Utilization, UtilizationRequest};
use triply_proto::v1::{Caller, Usage};
use triply_state::Cluster;

use crate::service::access::Access;
use crate::service::call::Call;
use crate::service::handle::Service;

/// A report does without them rather than wait longer.
const TIMEOUT: Duration = Duration::from_millis(500);

impl Service {
    /// What the containers of all nodes really use. `None` if the leader does not say in time.
    pub async fn measured_use(&self) -> Option<Usage> {
        let present = |cluster: &Cluster| -> Vec<_> {
            cluster.nodes().filter(|node| node.is_present()).map(|node| node.number.0).collect()
        };
        let nodes = self.inspect(present);
        let count = nodes.len();
        let readings =
            self.utilization(UtilizationRequest { nodes, ..Default::default() }).await.nodes;
        let mut sum = Usage::default();
        for used in readings.iter().filter_map(|reading| reading.used) {
            sum.memory_mb = sum.memory_mb.saturating_add(used.memory_mb);
            sum.millicores = sum.millicores.saturating_add(used.millicores);
        }
        (readings.len() == count).then_some(sum)
    }

    pub(super) async fn utilization(&self, request: UtilizationRequest) -> Utilization {
        if request == UtilizationRequest::default() || !self.has_leader() {
            return Utilization::default();
        }
        let answer = timeout(TIMEOUT, self.route(&self.own_caller(), &request)).await;
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Call for UtilizationRequest {
    const ACCESS: Access = Access::Replica;

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Utilization, CallError> {
        Ok(service.calls.utilization(self))
    }
}
