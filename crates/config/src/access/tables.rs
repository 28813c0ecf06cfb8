//! `[cluster.proxy_users.NAME]` and `[cluster.service_acls.PROTOCOL]`.

use serde::{Deserialize, Serialize};
use triply_proto::v1::{self, Audience};

/// Whom a proxy may act as, and from where. In each list, `*` stands for all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxyUser {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub hosts: Vec<String>,
}

/// Who may use one of Hadoop's protocols. The default admits everyone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceAcl {
    /// With neither this nor `groups`, everyone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// By default, everywhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_users: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_hosts: Vec<String>,
}

impl From<ProxyUser> for Audience {
    fn from(ProxyUser { users, groups, hosts }: ProxyUser) -> Self {
        Self { users, groups, hosts }
    }
}

impl From<Audience> for ProxyUser {
    fn from(Audience { users, groups, hosts }: Audience) -> Self {
        Self { users, groups, hosts }
    }
}

impl From<ServiceAcl> for v1::ServiceAcl {
    fn from(acl: ServiceAcl) -> Self {
        let all = || vec!["*".to_owned()];
        let allowed = Audience {
            users: acl.users.or_else(|| acl.groups.is_none().then(all)).unwrap_or_default(),
            groups: acl.groups.unwrap_or_default(),
            hosts: acl.hosts.unwrap_or_else(all),
        };
        let blocked = Audience {
            users: acl.blocked_users,
            groups: acl.blocked_groups,
            hosts: acl.blocked_hosts,
        };
        Self { allowed, blocked }
    }
}

impl From<v1::ServiceAcl> for ServiceAcl {
    fn from(v1::ServiceAcl { allowed, blocked }: v1::ServiceAcl) -> Self {
        let is_everyone = allowed.users == ["*"] && allowed.groups.is_empty();
        Self {
            users: Some(allowed.users).filter(|_| !is_everyone),
            groups: Some(allowed.groups).filter(|groups| !groups.is_empty()),
            hosts: Some(allowed.hosts).filter(|hosts| *hosts != ["*"]),
            blocked_users: blocked.users,
            blocked_groups: blocked.groups,
            blocked_hosts: blocked.hosts,
        }
    }
}
