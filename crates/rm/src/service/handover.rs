//! Moving leadership, for an administrator who calls without a certificate.

use triply_consensus::Admin;
use triply_model::CallError;
use triply_proto::status;
use triply_proto::store::raft_change::Action;
use triply_proto::v1::Caller;

use super::audit;
use super::handle::Service;

impl Service {
    pub(crate) async fn set_active(&self, caller: &Caller, active: bool) -> Result<(), CallError> {
        if self.is_active() == active && self.require_administrator(caller).await.is_ok() {
            return Ok(());
        }
        self.transfer_leadership(caller, active.then_some(self.addresses.name.as_str())).await
    }

    /// Without a name, to the voter with the longest log.
    pub async fn transfer_leadership(
        &self,
        caller: &Caller,
        to: Option<&str>,
    ) -> Result<(), CallError> {
        let transfer = async {
            self.require_administrator(caller).await?;
            self.hand_over(to).await
        };
        let leader = transfer
            .await
            .inspect_err(|error| audit::refused(caller, "transfer leadership", error))?;
        audit::done(caller, &format!("transfer leadership to {leader}"));
        self.record_raft_change(&caller.name, Action::Transfer, &leader).await;
        Ok(())
    }

    /// Returns the new leader's name.
    async fn hand_over(&self, to: Option<&str>) -> Result<String, CallError> {
        if self.is_active() {
            return self.replica.transfer(to).await.map_err(|refusal| status::to_error(&refusal));
        }
        // Only the leader can hand over, so this replica asks it to, under its own certificate.
        let peers = Admin::new(self.router.tls.clone(), &self.replica_addresses());
        peers.transfer(to).await.map_err(|cause| CallError::not_possible_now(cause.to_string()))
    }
}
