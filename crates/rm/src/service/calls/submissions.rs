//! Calls that start, change and end applications.

use tonic::Status;
use triply_proto::limits::{self, REMARK_BYTES};
use triply_proto::store::command::Kind;
use triply_proto::store::{Kill, Submit, Update};
use triply_proto::v1::{
    Caller, Done, KillApplicationRequest, NewApplicationRequest, NewApplicationResponse,
    SubmitApplicationRequest, UpdateApplicationRequest,
};
use triply_state::{Answer, Cluster};

use crate::service::access::Access;
use crate::service::audit::Audited;
use crate::service::call::Call;
use crate::service::handle::Service;
use crate::service::refusal::refusal;

impl Call for NewApplicationRequest {
    const ACCESS: Access = Access::Person;

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<NewApplicationResponse, Status> {
        service.proposer.admit_new_work()?;
        let Answer::Issued(id) =
            service.proposer.propose(caller, Kind::NewApplication(*self)).await?
        else {
            return Err(Status::internal("the state issued no id"));
        };
        Ok(NewApplicationResponse {
            id,
            maximum_allocation: service.view().maximum_allocation(None),
        })
    }
}

impl Call for SubmitApplicationRequest {
    const ACCESS: Access = Access::Person;
    /// They may choose the queue.
    const NEEDS_GROUPS: bool = true;

    fn validate(&mut self) -> Result<(), Status> {
        Cluster::check_submission(self).map_err(refusal)
    }

    fn audited(&self) -> Option<String> {
        Some(self.change())
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, Status> {
        // A repeat must not be told that it was shed.
        if service.view().application(self.id).is_none() {
            service.proposer.admit_new_work()?;
        }
        service
            .proposer
            .propose(caller, Kind::Submit(Submit { caller: caller.clone(), request: self.clone() }))
            .await?;
        Ok(Done {})
    }
}

impl Call for KillApplicationRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), Status> {
        limits::cut(&mut self.reason, REMARK_BYTES);
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(self.change())
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, Status> {
        service
            .proposer
            .propose(caller, Kind::Kill(Kill { caller: caller.clone(), request: self.clone() }))
            .await?;
        Ok(Done {})
    }
}

impl Call for UpdateApplicationRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), Status> {
        self.queue.iter_mut().for_each(|queue| limits::cut(queue, REMARK_BYTES));
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(self.change())
    }

    async fn dispatch(self, service: &Service, caller: &Caller) -> Result<Done, Status> {
        service.route_stamped(caller, &self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, Status> {
        service
            .proposer
            .propose(caller, Kind::Update(Update { caller: caller.clone(), request: self.clone() }))
            .await?;
        Ok(Done {})
    }
}
