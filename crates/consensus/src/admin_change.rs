//! What administrators have changed, for a host that keeps a history.

/// A change that has been made, at this replica, on an administrator's request.
#[derive(Clone, Debug)]
pub struct AdminChange {
    pub user: String,
    pub action: AdminAction,
    /// For a transfer, the new leader.
    pub member: String,
}

#[derive(Clone, Copy, Debug)]
pub enum AdminAction {
    Add,
    Replace,
    Promote,
    Remove,
    Transfer,
}
