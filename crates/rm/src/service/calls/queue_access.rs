//! What the caller may do in each queue.

use triply_model::CallError;
use triply_proto::store;
use triply_proto::v1::{Caller, GetQueueAccessRequest, GetQueueAccessResponse, QueueAccess};
use triply_state::QueuePath;

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::paging::spawn_blocking;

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
        let (queues, caller) = (service.view().queues().clone(), store::Caller::from(caller));
        spawn_blocking(move || {
            let access = |path: &str| {
                let queue = QueuePath::from(path);
                QueueAccess {
                    path: path.to_owned(),
                    submit: queues.is_on_submit_acl(&queue, &caller),
                    administer: caller.is_proven() && queues.may_administer(&queue, &caller),
                }
            };
            GetQueueAccessResponse { queues: queues.paths().map(access).collect() }
        })
        .await
    }
}
