//! Progress, measured use and last-heard times, which only the leader knows.

use std::time::Duration;

use tokio::time::timeout;
use triply_model::CallError;
use triply_proto::store::{Utilization, UtilizationRequest};
use triply_proto::v1::{Caller, Role};

use crate::service::access::Access;
use crate::service::call::Call;
use crate::service::handle::Service;

/// A report does without them rather than wait longer.
const TIMEOUT: Duration = Duration::from_millis(500);

impl Service {
    pub(super) async fn utilization(&self, request: UtilizationRequest) -> Utilization {
        if request == UtilizationRequest::default() || !self.has_leader() {
            return Utilization::default();
        }
        let caller = Caller {
            name: self.addresses.name.clone(),
            role: Role::Replica.into(),
            ..Caller::default()
        };
        let answer = timeout(TIMEOUT, self.route(&caller, &request)).await;
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Call for UtilizationRequest {
    const ACCESS: Access = Access::Replica;

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Utilization, CallError> {
        Ok(service.calls.utilization(self))
    }
}
