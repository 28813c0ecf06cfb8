//! Kerberos users, proxies and service ACLs, by the rules among the cluster's settings.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use triply_auth::Principal;
use triply_auth::kerberos::{Authenticated, Kerberos};
use triply_auth::rules::{self, Applicant, Rules};
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{AccessRules, Caller};

use super::handle::Service;

impl Service {
    pub fn kerberos(&self) -> Option<&Kerberos> {
        self.kerberos.as_ref()
    }

    /// The user that `client` is, or the one whom it may act as.
    pub async fn kerberos_user(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        if proxy_for.is_some() {
            // The right is checked once for a whole connection, so not by rules that are old.
            self.catch_up().await?;
        }
        self.by_rules(
            |rules| async move { rules.user_of(client, proxy_for, peer, &self.groups).await },
        )
        .await
    }

    /// Whether the cluster has any rule about proxies.
    pub fn knows_proxies(&self) -> bool {
        self.view().settings().access_rules.as_ref().is_some_and(|it| !it.proxy_users.is_empty())
    }

    /// Lets `proxy` act as `user`, if the rules do.
    pub async fn impersonate(
        &self,
        proxy: &Principal,
        user: &str,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        self.by_rules(
            |rules| async move { rules.impersonate(proxy, user, peer, &self.groups).await },
        )
        .await
    }

    /// Checks one call against `cluster.service_acls`.
    pub(crate) async fn admit_to(
        &self,
        service: rules::Service,
        who: Applicant<'_>,
        peer: IpAddr,
    ) -> Result<(), CallError> {
        let is_open = self.inspect(|cluster| {
            let acls = cluster.settings().access_rules.as_ref().map(|rules| &rules.service_acls);
            // A replica that belongs to no cluster yet can still say that it is not active.
            let is_known =
                cluster.raft_cluster_id().is_some() || service == rules::Service::HighAvailability;
            is_known && !acls.is_some_and(|acls| acls.contains_key(service.name()))
        });
        if is_open {
            return Ok(());
        }
        let check = |rules: Arc<Rules>| async move {
            rules.admit_to(service, who, peer, &self.groups).await
        };
        // Boxed, so that calls to open protocols do not each keep the room for this.
        Box::pin(self.by_rules(check)).await
    }

    pub(crate) async fn groups_of(
        &self,
        user: &str,
        caller: &Caller,
    ) -> Result<Vec<String>, CallError> {
        self.groups.of_user(user, caller.tenant()).await
    }

    /// Those that sign cookies, the present one first. Every replica has the same.
    pub fn cookie_keys(&self) -> Vec<Bytes> {
        let cluster = self.view();
        let keys = [cluster.keys().signing()].into_iter().chain(cluster.keys().all());
        // Until the state has begun, its only key is an empty one.
        keys.map(|key| key.secret.clone()).filter(|secret| !secret.is_empty()).collect()
    }

    /// A replica that is behind must not refuse by rules that have since changed.
    async fn by_rules<T, F>(&self, decide: impl Fn(Arc<Rules>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        if self.view().raft_cluster_id().is_some() {
            match decide(self.rules().await?).await {
                Err(refusal) if refusal.kind == ErrorKind::Denied => {}
                outcome => return outcome,
            }
        }
        self.catch_up().await?;
        decide(self.rules().await?).await
    }

    async fn rules(&self) -> Result<Arc<Rules>, CallError> {
        let cluster = self.view();
        let stored = cluster.settings().access_rules.as_ref();
        let source = || stored.map(AccessRules::from).unwrap_or_default();
        self.rules.get(cluster.settings_revision(), source).await
    }
}
