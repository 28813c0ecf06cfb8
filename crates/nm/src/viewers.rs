//! Who may see an application's logs and containers on this node.

use std::sync::Arc;

use tonic::Status;
use triply_auth::authorize;
use triply_model::access::{Action, Guarded};
use triply_proto::status;
use triply_proto::v1::{Acl, ApplicationId, Caller, Role};

use crate::ledger::Ledger;
use crate::node::Node;

impl Node {
    pub async fn check_viewer(
        self: &Arc<Self>,
        viewer: &Caller,
        id: ApplicationId,
    ) -> Result<(), Status> {
        let owner = self.read(|ledger| Some(ledger.application(id)?.user.clone()));
        let owner =
            owner.ok_or_else(|| Status::not_found(format!("{} has no record of {id}", self.id)))?;
        let allows = |viewer: &Caller| self.read(|ledger| may_view(ledger, viewer, id));
        // An owner does not wait for a directory server.
        if allows(viewer) || allows(&self.with_groups(viewer).await?) {
            return Ok(());
        }
        let remedy =
            if viewer.is_proven() { "" } else { ", without proof of a name; use `triply logs`" };
        Err(Status::permission_denied(format!(
            "{:?} may not read the logs of {id}, which belongs to {owner:?}{remedy}",
            viewer.name
        )))
    }

    /// An administrator sees everything, and so does not wait for a directory server.
    pub async fn with_groups(&self, viewer: &Caller) -> Result<Caller, Status> {
        let administers = |ledger: &Ledger| {
            authorize(viewer.subject(), Action::Administer, &ledger.membership().administrators)
        };
        if self.read(administers) {
            return Ok(viewer.clone());
        }
        let groups = self.groups.of(viewer).await.map_err(status::from_error)?;
        Ok(Caller { groups, ..viewer.clone() })
    }
}

pub fn may_view(ledger: &Ledger, viewer: &Caller, id: ApplicationId) -> bool {
    let Some(application) = ledger.application(id) else { return false };
    let guarded = Guarded {
        id: id.into(),
        parent: None,
        owner: &application.user,
        proof: application.proof(),
        view_acl: &application.view_acl,
        modify_acl: &Acl::default(),
        queue_admits: &|_| false,
    };
    // Another node's certificate bears a host's name, which may also be a user's.
    viewer.role() != Role::Node
        && authorize(viewer.subject(), Action::View(&guarded), &ledger.membership().administrators)
}
