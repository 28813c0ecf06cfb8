//! Who may make a call at all. Rights over one application or queue are the state's to decide.

use triply_model::CallError;
use triply_proto::v1::{Caller, Role};
use triply_state::Cluster;

#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    Person,
    Administrator,
    Master,
    Node,
    Replica,
}

impl Access {
    pub(super) fn check(self, caller: &Caller, cluster: &Cluster) -> Result<(), CallError> {
        let role = caller.role();
        let (allowed, needed) = match self {
            Self::Anyone => return Ok(()),
            Self::Person => (
                matches!(role, Role::User | Role::Admin),
                "a user's or an administrator's certificate",
            ),
            Self::Administrator => (
                cluster.is_administrator(&caller.into()),
                "an administrator: use an admin certificate, or add the user to `cluster.admin_users`",
            ),
            Self::Master => (caller.attempt.is_some(), "an ApplicationMaster's token"),
            Self::Node => (role == Role::Node, "a node's certificate"),
            Self::Replica => (role == Role::Replica, "a replica's certificate"),
        };
        match allowed {
            true => Ok(()),
            false => Err(CallError::denied(format!(
                "{} may not make this call, which needs {needed}",
                caller.name
            ))),
        }
    }
}
