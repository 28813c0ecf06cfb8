//! Applying the rules to a caller.

use std::collections::BTreeMap;
use std::net::IpAddr;

use triply_model::CallError;
use triply_proto::v1::{AccessRules, Audience, AuthMethod, Role};

use super::hosts::{Addresses, Hosts};
use super::names::NameRules;
use crate::kerberos::Authenticated;
use crate::{Groups, Principal};

/// A protocol that `hadoop-policy.xml` can restrict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Client,
    Master,
    Administration,
    Tracker,
    Containers,
    HighAvailability,
}

impl Service {
    pub const ALL: [Self; 6] = [
        Self::Client,
        Self::Master,
        Self::Administration,
        Self::Tracker,
        Self::Containers,
        Self::HighAvailability,
    ];

    /// The middle of Hadoop's key `security.….protocol.acl`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "applicationclient",
            Self::Master => "applicationmaster",
            Self::Administration => "resourcemanager-administration",
            Self::Tracker => "resourcetracker",
            Self::Containers => "containermanagement",
            Self::HighAvailability => "ha.service",
        }
    }
}

#[derive(Debug)]
pub struct Rules {
    names: NameRules,
    proxies: BTreeMap<String, Listed>,
    services: BTreeMap<String, ServiceAcl>,
    pub(super) addresses: Addresses,
}

#[derive(Debug)]
struct ServiceAcl {
    allowed: Listed,
    blocked: Listed,
}

#[derive(Debug)]
struct Listed {
    users: Vec<String>,
    groups: Vec<String>,
    hosts: Hosts,
}

impl Rules {
    /// Names the first fault, by its key in `[cluster]`. This looks nothing up.
    pub fn check(source: &AccessRules) -> Result<(), String> {
        name_rules(source, "")?;
        for (name, proxy) in &source.proxy_users {
            let key = format!("`cluster.proxy_users.{name}`");
            check_lists(proxy).map_err(|problem| format!("{key}: {problem}"))?;
        }
        for (name, acl) in &source.service_acls {
            let (key, known) =
                (format!("`cluster.service_acls.{name}`"), Service::ALL.map(Service::name));
            if !known.contains(&name.as_str()) {
                return Err(format!("{key} is no protocol; use one of {}", known.join(", ")));
            }
            let checked = check_lists(&acl.allowed).and(check_lists(&acl.blocked));
            checked.map_err(|problem| format!("{key}: {problem}"))?;
        }
        Ok(())
    }

    /// This blocks while it looks hosts up.
    pub(super) fn compile(
        source: &AccessRules,
        default_realm: &str,
        mut addresses: Addresses,
    ) -> Result<Self, String> {
        let mut listed = |Audience { users, groups, hosts }: &Audience| Listed {
            users: users.clone(),
            groups: groups.clone(),
            hosts: Hosts::resolve(hosts, &mut addresses),
        };
        let proxies = source.proxy_users.iter().map(|(name, proxy)| (name.clone(), listed(proxy)));
        let proxies = proxies.collect();
        let services = source.service_acls.iter().map(|(name, acl)| {
            (
                name.clone(),
                ServiceAcl { allowed: listed(&acl.allowed), blocked: listed(&acl.blocked) },
            )
        });
        let services = services.collect();
        if !addresses.unknown.is_empty() {
            let hosts = Vec::from_iter(addresses.unknown.iter().cloned()).join(", ");
            tracing::warn!("`proxy_users` or `service_acls` name hosts with no address: {hosts}");
        }
        Ok(Self { names: name_rules(source, default_realm)?, proxies, services, addresses })
    }

    /// The user that a client with a ticket is, or the one whom it may act as.
    pub async fn user_of(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
        groups: &Groups,
    ) -> Result<Principal, CallError> {
        let own = self.named(client.principal(), AuthMethod::Kerberos, peer)?;
        match proxy_for.filter(|user| *user != own.name) {
            Some(user) => self.impersonate(&own, user, peer, groups).await,
            None => Ok(own),
        }
    }

    /// Lets `proxy` be `user`, who is then as well proven as the proxy is. Hadoop's counterpart is
    /// `DefaultImpersonationProvider`, whose words the refusals begin with.
    pub async fn impersonate(
        &self,
        proxy: &Principal,
        user: &str,
        peer: IpAddr,
        groups: &Groups,
    ) -> Result<Principal, CallError> {
        let mut acted = self.named(user, proxy.method(), peer)?;
        let (real_user, key) = (proxy.full_name(), format!("`cluster.proxy_users.{}`", proxy.name));
        let rule = self.proxies.get(&proxy.name).filter(|_| may_be_a_proxy(proxy));
        let applicant = Applicant { tenant: proxy.tenant(), ..Applicant::of(&acted) };
        let is_listed = match rule {
            Some(rule) => rule.has(applicant, groups).await?,
            None => false,
        };
        if !is_listed {
            return Err(CallError::denied(format!(
                "User: {real_user} is not allowed to impersonate {user}; {key} says who may"
            )));
        }
        if !rule.is_some_and(|rule| rule.hosts.contains(peer)) {
            return Err(CallError::denied(format!(
                "Unauthorized connection for super-user: {real_user} from IP {peer}; {key} lists its hosts"
            )));
        }
        acted.0.real_user = real_user.to_owned();
        Ok(acted)
    }

    /// Hadoop's `ServiceAuthorizationManager`.
    pub async fn admit_to(
        &self,
        service: Service,
        who: Applicant<'_>,
        peer: IpAddr,
        groups: &Groups,
    ) -> Result<(), CallError> {
        let protocol = service.name();
        let Some(ServiceAcl { allowed, blocked }) = self.services.get(protocol) else {
            return Ok(());
        };
        let refusal = |who: String| {
            Err(CallError::denied(format!(
                "{who} is not authorized for protocol {protocol}: denied by `cluster.service_acls`"
            )))
        };
        if !allowed.has(who, groups).await? || blocked.has(who, groups).await? {
            return refusal(format!("User {}", who.name));
        }
        if !allowed.hosts.contains(peer) || blocked.hosts.contains(peer) {
            return refusal(format!("Host {peer}"));
        }
        Ok(())
    }

    fn named(&self, full: &str, method: AuthMethod, peer: IpAddr) -> Result<Principal, CallError> {
        let short = self.names.short_name(full).map_err(CallError::denied)?;
        let mut principal = Principal::user(&short, method, peer)?;
        if short != full {
            principal.0.full_name = full.to_owned();
        }
        Ok(principal)
    }
}

/// As in Hadoop, rights that were lent by a token or by another proxy cannot be lent on.
fn may_be_a_proxy(caller: &Principal) -> bool {
    caller.real_user.is_empty()
        && !matches!(caller.method(), AuthMethod::Token | AuthMethod::Anonymous)
}

/// An entry that could match nobody would leave a blocked user free.
fn check_lists(Audience { users, groups, hosts }: &Audience) -> Result<(), String> {
    let is_wrong = |name: &&String| name.is_empty() || name.contains(',') || name.trim() != *name;
    if let Some(name) = users.iter().chain(groups).find(is_wrong) {
        return Err(format!("{name:?} is not one name; write a list such as [\"ann\", \"bob\"]"));
    }
    Hosts::check(hosts)
}

fn name_rules(source: &AccessRules, default_realm: &str) -> Result<NameRules, String> {
    NameRules::new(&source.auth_to_local, source.keep_unmapped_principals, default_realm)
        .map_err(|problem| format!("`cluster.auth_to_local`: {problem}"))
}

/// Someone who is looked for in a list.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    /// A master's is its attempt's id, and has no groups.
    name: &'a str,
    role: Role,
    /// Whose turn the lookup of its groups takes.
    tenant: &'a str,
}

impl<'a> Applicant<'a> {
    pub fn of(caller: &'a Principal) -> Self {
        Self { name: &caller.name, role: caller.role(), tenant: caller.tenant() }
    }

    pub fn named(name: &'a str, role: Role) -> Self {
        Self { name, role, tenant: name }
    }
}

impl Listed {
    async fn has(&self, who: Applicant<'_>, groups: &Groups) -> Result<bool, CallError> {
        let is_everyone = self.users.iter().chain(&self.groups).any(|name| name == "*");
        if is_everyone || self.users.iter().any(|name| name == who.name) {
            return Ok(true);
        }
        if self.groups.is_empty() || who.role == Role::Master {
            return Ok(false);
        }
        Ok(groups
            .of_user(who.name, who.tenant)
            .await?
            .iter()
            .any(|group| self.groups.contains(group)))
    }
}
