//! What the caller, or another user, may do in a queue.

use triply_auth::Principal;
use triply_model::CallError;
use triply_proto::store;
use triply_proto::v1::{Caller, GetQueueAccessRequest, GetQueueAccessResponse, QueueAccess};
use triply_state::QueuePath;

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::turns::read_for;

impl Service {
    /// What `user` could do in the queue called `name`, for a caller who administers that queue.
    pub async fn queue_access_of(
        &self,
        caller: &Principal,
        name: &str,
        user: &str,
    ) -> Result<QueueAccess, CallError> {
        let own = self.call(caller, GetQueueAccessRequest {}).await?.queues;
        let view = self.view();
        let path = view.queues().existing_path(name);
        let is_own = |queue: &QueueAccess| queue.administer && Some(&queue.path) == path.as_ref();
        if !own.iter().any(is_own) && !self.is_administrator(caller).await {
            let reason = format!(
                "{} does not administer that queue, so may not ask who can use it",
                caller.name
            );
            return Err(CallError::denied(reason));
        }
        let path =
            path.ok_or_else(|| CallError::not_found(format!("there is no queue {name:.200}")))?;
        let groups = self.groups.of_user(user, caller.tenant()).await?;
        let user = store::Caller { name: user.to_owned(), groups, ..Default::default() };
        let queue = QueuePath::from(path.as_str());
        Ok(QueueAccess {
            submit: view.queues().is_on_submit_acl(&queue, &user),
            administer: view.queues().may_administer(&queue, &user),
            path,
        })
    }
}

impl Call for GetQueueAccessRequest {
    const ACCESS: Access = Access::Person;
    const NEEDS_GROUPS: bool = true;

    fn place(&self) -> Place {
        Place::Here { stale: false }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetQueueAccessResponse, CallError> {
        let (queues, asker) = (service.view().queues().clone(), store::Caller::from(caller));
        read_for(caller, move || {
            let access = |path: &str| {
                let queue = QueuePath::from(path);
                QueueAccess {
                    path: path.to_owned(),
                    submit: queues.is_on_submit_acl(&queue, &asker),
                    administer: asker.is_proven() && queues.may_administer(&queue, &asker),
                }
            };
            GetQueueAccessResponse { queues: queues.paths().map(access).collect() }
        })
        .await
    }
}
