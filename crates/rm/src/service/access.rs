//! Who may make a call at all. Rights over one application or queue are the state's to decide.

use triply_model::CallError;
use triply_model::access::Proof;
use triply_proto::v1::{AuthMethod, Caller, Role};
use triply_state::Cluster;

#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    /// With a proven name, a claimed one or none.
    Person,
    /// Proven by a certificate, by Kerberos or by its socket, so that no token can prolong itself.
    PersonWithoutToken,
    Administrator,
    Master,
    Node,
    Replica,
}

impl Access {
    pub(super) fn check(self, caller: &Caller, cluster: &Cluster) -> Result<(), CallError> {
        let role = caller.role();
        let is_person = matches!(role, Role::User | Role::Admin);
        let (allowed, needed) = match self {
            Self::Anyone => return Ok(()),
            Self::Person => (is_person, "a user's or an administrator's certificate"),
            Self::PersonWithoutToken => (
                is_person
                    && caller.proof() == Proof::Proven
                    && caller.method() != AuthMethod::Token,
                "a name that a certificate, Kerberos or a local connection proves",
            ),
            Self::Administrator if !caller.is_proven() => (
                cluster.is_administrator(&caller.into()),
                "an administrator whose name is proven: use an admin certificate, or call from the replica's host under an account in `cluster.admin_users`",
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
