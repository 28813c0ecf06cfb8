//! Signalling a container.

use triply_model::CallError;
use triply_proto::store::SignalContainer;
use triply_proto::store::command::Kind;
use triply_proto::v1::{Caller, Done, Signal, SignalContainerRequest};

use crate::service::access::Access;
use crate::service::audit;
use crate::service::call::Call;
use crate::service::handle::Service;

impl Call for SignalContainerRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), CallError> {
        let unknown = |_| CallError::invalid(format!("there is no signal {}", self.signal));
        Signal::try_from(self.signal).map(drop).map_err(unknown)
    }

    fn audited(&self) -> Option<String> {
        Some(audit::signal(self.id.into(), self.signal().into()))
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.view().require_level(2, "signalling a container")?;
        let signal =
            SignalContainer { caller: caller.into(), id: self.id.into(), signal: self.signal };
        service.proposer.propose(caller, Kind::Signal(signal)).await?;
        Ok(Done {})
    }
}
