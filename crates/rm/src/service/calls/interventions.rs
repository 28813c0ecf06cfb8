//! Calls that change a running application's deadline or tracking URL, or fail its attempt.

use triply_model::{AttemptId, CallError};
use triply_proto::store::command::Kind;
use triply_proto::store::{FailAttempt, SetDeadline, SetTrackingUrl};
use triply_proto::v1::{
    Caller, Done, FailAttemptRequest, SetDeadlineRequest, SetTrackingUrlRequest,
};

use crate::service::access::Access;
use crate::service::audit;
use crate::service::call::Call;
use crate::service::handle::Service;

impl Call for SetDeadlineRequest {
    const ACCESS: Access = Access::Person;

    fn audited(&self) -> Option<String> {
        Some(audit::deadline(self.id.into(), self.deadline_ms))
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.calls.read_or_refuse(|view| view.require_level(2, "changing a lifetime")).await?;
        let Self { id, deadline_ms } = *self;
        let command = SetDeadline { caller: caller.into(), id: id.into(), deadline_ms };
        service.proposer.propose(caller, Kind::SetDeadline(command)).await?;
        Ok(Done {})
    }
}

impl Call for FailAttemptRequest {
    const ACCESS: Access = Access::Person;

    fn audited(&self) -> Option<String> {
        Some(audit::failure(self.id.into()))
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.calls.read_or_refuse(|view| view.require_level(2, "failing an attempt")).await?;
        let command = FailAttempt { caller: caller.into(), attempt: self.id.into() };
        service.proposer.propose(caller, Kind::FailAttempt(command)).await?;
        Ok(Done {})
    }
}

impl Call for SetTrackingUrlRequest {
    const ACCESS: Access = Access::Master;

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service
            .calls
            .read_or_refuse(|view| view.require_level(2, "changing a tracking URL"))
            .await?;
        let attempt = AttemptId::from(caller.attempt.unwrap_or_default());
        // A master may repeat its URL in every heartbeat, and an idle heartbeat writes nothing.
        let is_unchanged = service.view().session(attempt).is_ok_and(|(application, _)| {
            application.attempt.endpoint.as_ref().is_some_and(|own| own.tracking_url == self.url)
        });
        if is_unchanged {
            return Ok(Done {});
        }
        let command = SetTrackingUrl { attempt: attempt.into(), url: self.url.clone() };
        service.proposer.propose(caller, Kind::SetTrackingUrl(command)).await?;
        Ok(Done {})
    }
}
