//! What a secured site's clients need: `hadoop-policy.xml`, its refreshes, and ClientToAM tokens.

use bytes::Bytes;
use triply_auth::rules::Service;
use triply_hadoop::ipc::{Exception, protocol};
use triply_hadoop::proto::{common, yarn};
use triply_hadoop::tokens::{client_key, client_token};
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::refresh_access_request::Part;
use triply_proto::v1::{self, AttemptId, MasterKey};
use triply_state::Cluster;

use super::{Answer, Session, exception};

/// The name by which `cluster.service_acls` knows a protocol of this port.
pub(super) fn service_of(protocol: &str) -> Option<Service> {
    match protocol {
        protocol::CLIENT => Some(Service::Client),
        protocol::MASTER => Some(Service::Master),
        protocol::ADMIN => Some(Service::Administration),
        protocol::HIGH_AVAILABILITY => Some(Service::HighAvailability),
        _ => None,
    }
}

/// Hadoop has a class of its own for what the rules about proxies and protocols forbid.
pub(crate) fn refusal(error: CallError) -> Exception {
    match error.kind {
        ErrorKind::Denied => Exception::new(Exception::AUTHORIZATION, error.message),
        _ => exception(error),
    }
}

impl Session<'_> {
    pub(super) async fn refresh_access(&self, part: Part) -> Answer<()> {
        self.ask(v1::RefreshAccessRequest { part: part.into() }).await.map(drop)
    }

    pub(super) async fn groups(
        &self,
        request: yarn::GetGroupsForUserRequest,
    ) -> Answer<yarn::GetGroupsForUserResponse> {
        let groups =
            self.service.groups_of(&request.user, &self.caller).await.map_err(exception)?;
        Ok(yarn::GetGroupsForUserResponse { groups })
    }

    /// For a master that has just registered: the key with which it checks its clients' tokens.
    pub(super) async fn own_client_key(&self) -> Answer<Option<Bytes>> {
        let Some(attempt) = self.caller.attempt.filter(|_| self.service.kerberos().is_some())
        else {
            return Ok(None);
        };
        // The leader has the registration, and this replica may not.
        self.service.catch_up().await.map_err(exception)?;
        Ok(self.service.inspect(|cluster| key_of(cluster, attempt)))
    }

    /// Proves this caller to the application's master. Only a caller who may see the application is
    /// told where that listens.
    pub(super) fn client_token(&self, report: &v1::ApplicationReport) -> Option<common::Token> {
        self.service.kerberos()?;
        report.attempt.endpoint.as_ref()?;
        let attempt = report.attempt.id;
        let key = self.service.inspect(|cluster| key_of(cluster, attempt))?;
        Some(client_token(&key, attempt, self.caller.full_name()).into())
    }
}

fn key_of(cluster: &Cluster, attempt: AttemptId) -> Option<Bytes> {
    let (_, session) = cluster.session(attempt.into()).ok()?;
    Some(client_key(&MasterKey::from(session.registered_key.as_deref()?), attempt))
}
