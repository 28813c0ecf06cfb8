//! Moving leadership to or from this replica, for an administrator who has no certificate.

use triply_consensus::Admin;
use triply_model::CallError;
use triply_proto::status;
use triply_proto::store::raft_change::Action;
use triply_proto::v1::Caller;

use super::audit;
use super::handle::Service;

impl Service {
    pub(crate) async fn set_active(&self, caller: &Caller, active: bool) -> Result<(), CallError> {
        let transfer = async {
            self.require_administrator(caller).await?;
            if self.is_active() == active {
                return Ok(None);
            }
            self.transfer_leadership(active).await.map(Some)
        };
        match transfer.await {
            Ok(Some(leader)) => {
                audit::done(caller, &format!("transfer leadership to {leader}"));
                self.record_raft_change(&caller.name, Action::Transfer, &leader).await;
            }
            Ok(None) => {}
            Err(error) => {
                audit::refused(caller, "transfer leadership", &error);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the new leader's name.
    async fn transfer_leadership(&self, to_this_replica: bool) -> Result<String, CallError> {
        if !to_this_replica {
            return self.replica.transfer(None).await.map_err(|refusal| status::to_error(&refusal));
        }
        // Only the leader can hand over, so this replica asks it to, under its own certificate.
        let peers = Admin::new(self.router.tls.clone(), &self.replica_addresses());
        let name = &self.addresses.name;
        let outcome = peers.transfer(Some(name)).await;
        outcome
            .map(|_| name.clone())
            .map_err(|cause| CallError::not_possible_now(cause.to_string()))
    }
}
