//! The `[kerberos]` table of a replica's or a node's file.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use triply_proto::v1::KerberosSummary;

/// In a principal, this stands for the host on which the daemon runs.
pub const HOST_PATTERN: &str = "_HOST";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The daemon's own, such as `rm/_HOST@EXAMPLE.COM`.
    pub principal: String,
    pub keytab: PathBuf,
    /// What connections by Hadoop's IPC may choose from, the preferred one first.
    #[serde(default = "privacy")]
    pub protection: Vec<Protection>,
    /// Whether HTTP needs Kerberos too.
    #[serde(default = "yes")]
    pub spnego: bool,
    /// By default, every `HTTP/` principal in the keytab.
    pub http_principal: Option<String>,
    /// By default `keytab`.
    pub http_keytab: Option<PathBuf>,
    /// At a replica: the principal of stock NodeManagers, such as `nm/_HOST@EXAMPLE.COM`.
    pub node_principal: Option<String>,
}

fn privacy() -> Vec<Protection> {
    vec![Protection::Privacy]
}

fn yes() -> bool {
    true
}

impl Settings {
    pub fn new(principal: impl Into<String>, keytab: impl Into<PathBuf>) -> Self {
        Self {
            principal: principal.into(),
            keytab: keytab.into(),
            protection: privacy(),
            spnego: true,
            http_principal: None,
            http_keytab: None,
            node_principal: None,
        }
    }

    pub fn check_for_replica(&self, admits_stock_nodes: bool) -> Result<(), &'static str> {
        if self.principal.split(['/', '@']).filter(|part| !part.is_empty()).count() != 3 {
            return Err(
                "`kerberos.principal` needs a service, a host and a realm, as Hadoop's clients do; write it like rm/_HOST@EXAMPLE.COM",
            );
        }
        if admits_stock_nodes && self.node_principal.is_none() {
            return Err(
                "`listen.stock_node_port` needs `kerberos.node_principal`; set it to Hadoop's `yarn.nodemanager.principal`",
            );
        }
        Ok(())
    }

    pub fn summary(&self) -> KerberosSummary {
        let (principal, protection) = (self.principal.trim(), Protection::list(&self.protection));
        KerberosSummary { principal: principal.to_owned(), protection }
    }

    #[must_use]
    pub fn relative_to(self, folder: &Path) -> Self {
        let http_keytab = self.http_keytab.map(|file| folder.join(file));
        Self { keytab: folder.join(self.keytab), http_keytab, ..self }
    }
}

/// SASL's quality of protection, by the names of `hadoop.rpc.protection`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    /// The peers prove their names, and what follows is plain.
    Authentication,
    /// Each message is signed.
    Integrity,
    /// Each message is signed and encrypted.
    Privacy,
}

impl Protection {
    /// The strongest first.
    pub const ALL: [Self; 3] = [Self::Privacy, Self::Integrity, Self::Authentication];

    /// As `hadoop.rpc.protection` lists them.
    pub fn list(levels: &[Self]) -> String {
        levels.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Authentication => "authentication",
            Self::Integrity => "integrity",
            Self::Privacy => "privacy",
        })
    }
}

/// Puts `host` in place of `_HOST`, as Hadoop's `SecurityUtil.getServerPrincipal` does.
/// `None` if that needs a name, and `host` is an address other than loopback.
pub fn principal_on(pattern: &str, host: &str) -> Option<String> {
    let (name, realm) = pattern.split_at(pattern.find('@').unwrap_or(pattern.len()));
    let Some((service, HOST_PATTERN)) = name.split_once('/') else { return Some(pattern.into()) };
    let host = match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback().then(|| "localhost".to_owned())?,
        Err(_) => host.to_lowercase(),
    };
    Some(format!("{service}/{host}{realm}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_host_part_is_replaced() {
        let on = |pattern, host| principal_on(pattern, host);
        assert_eq!(on("rm/_HOST@R", "RM1.Example").unwrap(), "rm/rm1.example@R");
        assert_eq!(on("rm/_HOST", "127.0.0.1").unwrap(), "rm/localhost");
        assert_eq!(on("rm/x_HOST@_HOST", "192.0.2.1").unwrap(), "rm/x_HOST@_HOST");
        assert_eq!(on("rm/_HOST@R", "192.0.2.1"), None);
    }
}
