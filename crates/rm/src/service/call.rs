//! What each call of the API defines: who may make it, where it is answered, and how.

use triply_model::CallError;
use triply_net::tls::Holder;
use triply_proto::Method;
use triply_proto::v1::Caller;

use super::access::Access;
use super::handle::Service;

/// A request that [`Service::call`] answers.
pub trait Call: Method {
    const ACCESS: Access;
    /// Whether the caller's groups decide more than whether the call is allowed.
    const NEEDS_GROUPS: bool = false;

    fn place(&self) -> Place {
        Place::Leader
    }

    /// Refuses or trims what is too large, before it is forwarded or logged.
    fn validate(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    /// Compares what the request claims with the caller's certificate, where that was shown.
    fn check_certificate(&mut self, _: &Holder) -> Result<(), CallError> {
        Ok(())
    }

    /// The change that it asks for, which the audit log records if it is refused.
    fn audited(&self) -> Option<String> {
        None
    }

    /// Runs at the replica that received the call. A long poll overrides this, to wait there.
    fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Response, CallError>> + Send {
        async move { service.route(caller, self).await }
    }

    /// For a long poll at a follower: the answer, if the leader need not be asked for it.
    fn idle_answer(&self, _: &Service, _: &Caller) -> Option<Self::Response> {
        None
    }

    /// Runs where `place` says. It may be dropped at any point, and run again under the next leader.
    fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Response, CallError>> + Send;
}

pub enum Place {
    Leader,
    /// A read, on the replica that received it. Unless it may be stale, it follows a barrier.
    Here {
        stale: bool,
    },
}
