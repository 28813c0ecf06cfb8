//! Each call of the API: who may make it, where it is answered, and how.

mod applications;
mod cluster;
mod masters;
mod submissions;
mod tracker;

use std::time::Duration;

use tokio::time::timeout;
use tonic::Status;
use triply_failover::Rpc;
use triply_proto::store::{GetVitalsRequest, Vitals};
use triply_proto::v1::{Caller, Role};

use super::Service;
use super::callers::Access;
use super::machine::Core;
use super::refusal::refusal;
use super::routing::Hop;

/// A report does without the leader's vitals rather than wait longer for them.
const VITALS_TIMEOUT: Duration = Duration::from_millis(500);

/// A request that [`Service::call`] answers.
pub trait Call: Rpc {
    const ACCESS: Access;
    /// Whether the caller's groups decide more than whether the call is allowed.
    const NEEDS_GROUPS: bool = false;

    fn place(&self) -> Place {
        Place::Leader
    }

    /// Refuses or trims what is too large, before it is forwarded or logged.
    fn screen(&mut self) -> Result<(), Status> {
        Ok(())
    }

    /// What it changes, for the audit log.
    fn audited(&self) -> Option<String> {
        None
    }

    /// Its way from the replica that received it to its answer.
    fn conduct(
        self,
        service: &Service,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Response, Status>> + Send {
        async move { service.route(caller, &self, Hop::First).await }
    }

    /// May be dropped at any point, and run again under the next leader.
    fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Response, Status>> + Send;
}

pub enum Place {
    Leader,
    /// A read, on the replica that received it. Unless it may be stale, it follows a barrier.
    Here {
        stale: bool,
    },
}

impl Service {
    /// Reads the leader's state. A refusal stands only if it survives a read barrier.
    async fn judge<T>(
        &self,
        read: impl Fn(&mut Core) -> Result<T, triply_state::Rejection>,
    ) -> Result<T, Status> {
        if let Ok(passed) = read(&mut self.shared.lock()) {
            return Ok(passed);
        }
        self.replica.read_barrier().await?;
        read(&mut self.shared.lock()).map_err(refusal)
    }

    async fn vitals(&self, request: GetVitalsRequest) -> Vitals {
        if request == GetVitalsRequest::default() || !self.has_leader() {
            return Vitals::default();
        }
        let caller = Caller {
            name: self.addresses.name.clone(),
            role: Role::Replica.into(),
            ..Caller::default()
        };
        let answer = timeout(VITALS_TIMEOUT, self.route(&caller, &request, Hop::First)).await;
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Call for GetVitalsRequest {
    const ACCESS: Access = Access::Replica;

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Vitals, Status> {
        let core = service.shared.lock();
        Ok(core.duties.vitals(&core.cluster, self))
    }
}

/// An empty filter matches everything.
fn passes<T>(filter: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    filter.is_empty() || filter.iter().any(matches)
}
