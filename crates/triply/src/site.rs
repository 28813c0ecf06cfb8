//! Lays out the folders of a cluster's hosts, for `init` and `dev` alike.
//!
//! A file gets only the keys that differ from their defaults, and names its neighbours by
//! relative paths, so that a folder can be copied anywhere.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::{User, getuid};
use serde::{Deserialize, Serialize};
use toml::{Table, Value, toml};
use triply_config::merge;
use triply_consensus::StateKey;
use triply_hadoop::client_conf;
use triply_hadoop::client_security::ClientSecurity;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, TlsFiles};

use crate::{Usage, state_key};

pub const ADMIN: &str = "admin";
pub const AUTHORITY: &str = "authority";
pub const HADOOP_CONF: &str = "hadoop-conf";
pub const CLIENT_CONFIG: &str = "client.toml";
/// Beside the authority, so that `cert issue` can write a whole `client.toml`.
const RECORD: &str = "replicas.toml";

/// Where clients find a replica. Each address is `host:port`.
pub struct Replica {
    pub name: String,
    pub api: String,
    pub hadoop: String,
    pub http: String,
}

pub struct Site {
    authority: Authority,
    state_keys: Vec<StateKey>,
    replicas: Vec<Replica>,
    security: Option<ClientSecurity>,
    https_authorities: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    replicas: Vec<String>,
}

impl Site {
    /// Uses the authority under `dir`, making one if there is none.
    pub fn open(dir: &Path, replicas: Vec<Replica>) -> anyhow::Result<Self> {
        let dir = dir.join(AUTHORITY);
        let open = if Authority::exists(&dir) { Authority::load } else { Authority::create };
        let authority = open(&dir)?;
        let site = Self {
            state_keys: state_key::of(&authority, &dir)?,
            authority,
            replicas,
            security: None,
            https_authorities: None,
        };
        write(&dir.join(RECORD), &toml::to_string(&Record { replicas: site.api_addresses() })?)?;
        Ok(site)
    }

    /// From now on, Hadoop's clients are given what this replica's Kerberos needs of them.
    pub fn secure_like(&mut self, replica: &triply_rm::Config) {
        let kerberos = replica.kerberos.as_ref().map(|settings| settings.summary());
        self.security =
            ClientSecurity::of(kerberos.as_slice(), replica.cluster.auth_to_local.clone());
    }

    pub fn api_addresses(&self) -> Vec<String> {
        self.replicas.iter().map(|replica| replica.api.clone()).collect()
    }

    /// Writes a daemon's keys, certificate and TOML file, and returns the path of the last.
    pub fn write_daemon(
        &self,
        dir: &Path,
        identity: &Identity,
        host: &str,
        settings: Table,
    ) -> anyhow::Result<PathBuf> {
        let host = settings.get("host").and_then(Value::as_str).unwrap_or(host);
        let issued = self.authority.issue(identity, &[host.to_owned()], DEFAULT_VALIDITY)?;
        issued.write(dir, stem(identity.role))?;
        let mut all = Table::new();
        if identity.role == Role::Node {
            all.insert("replicas".into(), self.api_addresses().into());
        } else {
            state_key::copy_to(dir, &self.state_keys)?;
        }
        merge(&mut all, settings);
        write_daemon_config(dir, identity, all)
    }

    /// Writes an administrator's key, certificate and `client.toml`.
    pub fn write_admin(&self, dir: &Path, name: &str) -> anyhow::Result<PathBuf> {
        let identity = Identity::new(name, Role::Admin);
        self.authority.issue(&identity, &[], DEFAULT_VALIDITY)?.write(dir, stem(identity.role))?;
        write_client_config(dir, &self.api_addresses())
    }

    /// Makes the folders for Hadoop's clients say that the replicas speak HTTPS, if `replica` does.
    pub fn follow_scheme_of(&mut self, replica: &Path) -> anyhow::Result<()> {
        let triply_rm::Config { https, tls, .. } = triply_rm::Config::load(replica)?;
        self.https_authorities = https.enabled.then(|| https.authorities(&tls)).transpose()?;
        Ok(())
    }

    pub fn write_hadoop_conf(&self, dir: &Path) -> anyhow::Result<()> {
        let describe = |Replica { name, hadoop, http, .. }: &Replica| client_conf::Replica {
            name: name.clone(),
            ipc: hadoop.clone(),
            http: http.clone(),
            https_authorities: self.https_authorities.clone(),
        };
        let (folder, replicas) = (dir.join(HADOOP_CONF), self.replicas.iter().map(describe));
        client_conf::write(&folder, &replicas.collect::<Vec<_>>())
            .and_then(|()| self.security.iter().try_for_each(|security| security.add_to(&folder)))
            .with_context(|| format!("cannot write {}", folder.display()))
    }
}

/// Writes a daemon's TOML file, for the certificate that lies beside it.
pub fn write_daemon_config(
    dir: &Path,
    identity: &Identity,
    settings: Table,
) -> anyhow::Result<PathBuf> {
    let stem = stem(identity.role);
    let mut all = Table::new();
    all.insert("tls".into(), Value::try_from(TlsFiles::named(stem))?);
    merge(&mut all, settings);
    let path = dir.join(format!("{stem}.toml"));
    write_config(&path, &format!("`triply {stem}` as {identity}"), &all)?;
    Ok(path)
}

/// Lets hosts at 127.0.0.2, 127.0.0.3 and so on share a machine.
pub fn rehearsal_settings(host: &str) -> Table {
    if host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return toml! { listen.address = host };
    }
    Table::new()
}

/// A host as it is written in the files. It also names a folder, so nothing but a host name or an
/// IP address may pass. `source` says where it was given.
pub fn host_name(source: &str, word: &str) -> Result<String, Usage> {
    let host = word.trim().to_lowercase();
    let named = host.starts_with(|c: char| c.is_ascii_alphanumeric())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let problem = if !named && host.parse::<IpAddr>().is_err() {
        "is not a host name or an IP address (ports are set in the files afterwards)"
    } else if [ADMIN, AUTHORITY].contains(&host.as_str()) {
        "is the name of another folder; give the host's full name"
    } else {
        return Ok(host);
    };
    Err(Usage(format!("{source}: {host:?} {problem}")))
}

/// What a role's files are called, and for a daemon, its command.
pub fn stem(role: Role) -> &'static str {
    match role {
        Role::Replica => "rm",
        Role::Node => "nm",
        Role::Admin | Role::User => "client",
    }
}

pub fn recorded_replicas(authority_dir: &Path) -> anyhow::Result<Vec<String>> {
    Ok(triply_config::load::<Record>(authority_dir.join(RECORD))?.replicas)
}

pub fn write_client_config(dir: &Path, replicas: &[String]) -> anyhow::Result<PathBuf> {
    let config = triply_client::Config::new(replicas.into(), TlsFiles::named(stem(Role::User)));
    let path = std::path::absolute(dir.join(CLIENT_CONFIG))?;
    write_config(&path, "Triply's command line and clients", &config)?;
    Ok(path)
}

fn write_config(path: &Path, reader: &str, config: &impl Serialize) -> anyhow::Result<()> {
    let heading = format!("# For {reader}. docs/configuration.md lists every key.");
    write(path, &format!("{heading}\n{}", toml::to_string(config)?))
}

pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn address(host: &str, port: u16) -> String {
    if host.parse::<Ipv6Addr>().is_ok() {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// The caller's account, as Hadoop's clients would give it.
pub fn current_user() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| "admin".to_owned(), |user| user.name)
}

/// A path as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
