//! An application's lifetime, which Hadoop's clients give and take as the date at which it ends.

use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{self, ApplicationTimeoutType};
use triply_hadoop::view::{LifetimeView, expiry_date, expiry_ms};
use triply_model::ErrorKind;
use triply_proto::v1;

use super::{Answer, Session, client_exception};

impl Session<'_> {
    pub(super) async fn change_lifetime(
        &self,
        request: yarn::UpdateApplicationTimeoutsRequest,
    ) -> Answer<yarn::UpdateApplicationTimeoutsResponse> {
        let (id, mut application_timeouts) =
            (request.application_id.into(), request.application_timeouts);
        let has_ended = self.find(id, false).await?.application.state().is_final();
        let Some(asked) = application_timeouts.last_mut() else {
            return Err(Exception::yarn(
                "At least one ApplicationTimeoutType should be configured",
            ));
        };
        // As in Hadoop, the owner of an application that has ended hears no error, whatever the date.
        let deadline_ms = if has_ended {
            0
        } else {
            expiry_ms(&asked.expire_time).map_err(|error| Exception::yarn(error.message))?
        };
        match self.service.call(&self.caller, v1::SetDeadlineRequest { id, deadline_ms }).await {
            Err(error) if error.kind == ErrorKind::ApplicationOver => {}
            Err(error) => return Err(client_exception(error)),
            // Hadoop's client compares the texts, to learn whether the queue shortened it.
            Ok(_) => {
                let given_ms = self.find(id, false).await?.application.deadline_ms;
                if let Some(given) = given_ms.filter(|ms| *ms < deadline_ms).and_then(expiry_date) {
                    asked.expire_time = given;
                }
            }
        }
        Ok(yarn::UpdateApplicationTimeoutsResponse { application_timeouts })
    }
}

pub(super) fn report(ours: &v1::ApplicationReport) -> yarn::AppTimeoutsMap {
    let LifetimeView { expiry: expire_time, remaining_seconds: remaining_time } =
        LifetimeView::new(ours);
    let application_timeout_type = ApplicationTimeoutType::Lifetime.into();
    let application_timeout =
        yarn::ApplicationTimeout { application_timeout_type, expire_time, remaining_time };
    yarn::AppTimeoutsMap { application_timeout_type, application_timeout }
}
