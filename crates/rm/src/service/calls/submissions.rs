//! Calls that start, change and end applications.

use std::sync::LazyLock;

use prost::Message;
use triply_hadoop::logs::LogFilter;
use triply_model::CallError;
use triply_model::limits::{self, REMARK_BYTES};
use triply_net::shares::Shares;
use triply_proto::store::command::Kind;
use triply_proto::store::{self, Kill, Submit, Update};
use triply_proto::v1::{
    Caller, Done, KillApplicationRequest, LogPatterns, NewApplicationRequest,
    NewApplicationResponse, SubmitApplicationRequest, UpdateApplicationRequest,
};
use triply_state::{Answer, Cluster};

use crate::service::access::Access;
use crate::service::audit::{self, Audited};
use crate::service::call::Call;
use crate::service::handle::Service;
use crate::service::token_kinds::credentials_for_job;
use crate::service::turns;

impl Call for NewApplicationRequest {
    const ACCESS: Access = Access::Person;

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<NewApplicationResponse, CallError> {
        let _admitted = service.proposer.backlog.admit_new_work(caller.tenant(), 0)?;
        let Answer::Issued(id) =
            service.proposer.propose(caller, Kind::NewApplication(self.into())).await?
        else {
            return Err(CallError::internal("the state issued no id"));
        };
        Ok(NewApplicationResponse {
            id: id.into(),
            maximum_allocation: service.view().maximum_allocation(None).into(),
        })
    }
}

impl Call for SubmitApplicationRequest {
    const ACCESS: Access = Access::Person;
    /// They may choose the queue.
    const NEEDS_GROUPS: bool = true;

    fn validate(&mut self) -> Result<(), CallError> {
        Cluster::check_submission(&(&*self).into())?;
        self.launch.detach();
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(audit::submission(self.id.into()))
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        if self.launch.retry.is_some() {
            service.view().require_level(2, "a retry policy for the master's container")?;
        }
        if !self.submission.master_locations.is_empty() {
            service.view().require_level(2, "asking for the master's hosts or racks")?;
        }
        // A repeat must not be told that it was shed.
        let is_new = service.view().application(self.id.into()).is_none();
        let admit = || service.proposer.backlog.admit_new_work(caller.tenant(), self.encoded_len());
        if is_new && let Some(patterns) = &self.submission.log_patterns {
            // Or any number of large requests could wait here for their turn.
            let _admitted = admit()?;
            check_log_patterns(patterns.clone(), caller.tenant()).await?;
        }
        // First, so that a slow NameNode keeps no room in the backlog.
        let tokens = if is_new { service.admit_tokens(caller, self).await? } else { None };
        let _admitted = is_new.then(admit).transpose()?;
        let mut request = store::SubmitApplicationRequest::from(self);
        if let Some(credentials) = credentials_for_job(&service.view(), caller, self) {
            request.launch.credentials = credentials.into();
        }
        // `apply` knows only ASCII's letters, so that it needs no Unicode tables.
        request.submission.tags.iter_mut().for_each(|tag| *tag = tag.to_lowercase());
        let submit = Submit { caller: caller.into(), request, tokens };
        service.proposer.propose(caller, Kind::Submit(Box::new(submit))).await?;
        Ok(Done {})
    }
}

/// A short pattern can take seconds to compile. So that is done away from the threads that serve
/// calls, and one at a time for each user.
async fn check_log_patterns(patterns: LogPatterns, user: &str) -> Result<(), CallError> {
    static TURNS: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(1));
    let turn = TURNS.take(user, 1).await;
    let checked = turns::run(turn, move || LogFilter::new(&patterns).map(drop));
    checked.await?.map_err(|fault| CallError::invalid(fault.to_string()))
}

impl Call for KillApplicationRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), CallError> {
        limits::cut(&mut self.reason, REMARK_BYTES);
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(store::KillApplicationRequest::from(self).change())
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service
            .proposer
            .propose(caller, Kind::Kill(Kill { caller: caller.into(), request: self.into() }))
            .await?;
        Ok(Done {})
    }
}

impl Call for UpdateApplicationRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), CallError> {
        self.queue.iter_mut().for_each(|queue| limits::cut(queue, REMARK_BYTES));
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some(store::UpdateApplicationRequest::from(self).change())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service
            .proposer
            .propose(caller, Kind::Update(Update { caller: caller.into(), request: self.into() }))
            .await?;
        Ok(Done {})
    }
}
