//! The applications' pages that a caller may not see, and so may not reach through another's proxy.

use triply_model::access::Proof;
use triply_model::{ApplicationId, CallError};
use triply_proto::v1::Caller;
use triply_state::Application;

use super::handle::Service;

pub struct ClosedPage {
    pub application: ApplicationId,
    pub tracking_url: String,
    pub master_host: Option<String>,
    /// As they were looked up when its node joined.
    pub master_addresses: Vec<String>,
    pub submitted_from: String,
}

impl Service {
    /// The tracking URLs that `is_wanted` passes, of the live applications that `caller` may not view.
    /// An unproven application is left out, so that anybody at all cannot block another's page.
    pub async fn pages_closed_to(
        &self,
        caller: &Caller,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<ClosedPage>, CallError> {
        let closed_to = |viewer: &Caller| -> Vec<_> {
            let (cluster, viewer) = (self.view(), viewer.into());
            let page = |application: &Application| {
                let url = &application.attempt.endpoint.as_ref()?.tracking_url;
                let is_closed = application.proof != Proof::Claimed
                    && is_wanted(url)
                    && !cluster.may_view(&viewer, application);
                let node = application.attempt.master.and_then(|(_, node)| cluster.node(node));
                is_closed.then(|| ClosedPage {
                    application: application.id,
                    tracking_url: url.clone(),
                    master_host: node.map(|node| node.id.host.clone()),
                    master_addresses: node.map(|node| node.addresses.to_vec()).unwrap_or_default(),
                    submitted_from: application.submitted_from.clone(),
                })
            };
            cluster.live_applications().filter_map(page).collect()
        };
        if closed_to(caller).is_empty() {
            return Ok(Vec::new());
        }
        Ok(closed_to(&Caller { groups: self.groups.of(caller).await?, ..caller.clone() }))
    }
}
