//! Making an HDFS client, with somebody's rights.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use hdfs_native::HdfsError;
use hdfs_native::sync::{Client, ClientBuilder};
use serde::{Deserialize, Serialize};
use triply_hadoop::credentials::Credentials;
use url::Url;

use crate::key_relay::KeyRelay;
use crate::site::{KEY_PROVIDER, Site};

pub const NAMENODE_PORT: u16 = 8020;
/// There are no files below this path, so the library reads none.
pub const NO_CONF_DIR: &str = "/dev/null";
/// Names the credentials file of the process.
pub const TOKEN_FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
/// Says that the site's key provider goes before the one that a NameNode names.
const OWN_PROVIDER: &str = "dfs.client.ignore.namenode.default.kms.uri";

/// A daemon's own Kerberos login.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keytab {
    pub principal: String,
    pub file: PathBuf,
}

/// Whose rights a client has.
#[derive(Clone, Copy)]
pub enum Login<'a> {
    /// The process's: its tokens, its Kerberos ticket, `HADOOP_USER_NAME`, or its account's name.
    Process,
    /// An HDFS without Kerberos believes this name. One with Kerberos goes by the process's tokens.
    User(&'a str),
    /// The same as `Process` on an HDFS without Kerberos.
    Keytab(&'a Keytab),
}

pub struct Hdfs {
    pub client: Client,
    pub is_kerberized: bool,
    _relay: Option<KeyRelay>,
}

pub fn connect(url: &Url, login: Login) -> Result<Hdfs> {
    // The library makes its client of key servers at once, and panics without this.
    triply_net::tls::install_provider();
    let mut site = Site::read(None)?;
    let is_kerberized = site.is_kerberized();
    let relay = match login {
        Login::Keytab(_) => None,
        Login::Process | Login::User(_) => KeyRelay::start(&site, url, &tokens_of_process()?)?,
    };
    let is_own_provider_meant =
        site.get(OWN_PROVIDER).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    match &relay {
        Some(relay) => site.set(KEY_PROVIDER, relay.provider()),
        None if is_own_provider_meant => {}
        // The library then asks the NameNode, as Hadoop does. Another cluster's key of the same name
        // would turn the data into noise.
        None => _ = site.0.remove(KEY_PROVIDER),
    }
    let build = |port, site: &Site| {
        let mut url = url.clone();
        // Without a host it can have no port, and means the default file system.
        url.set_port(port).ok();
        let builder = ClientBuilder::new().with_config_dir(NO_CONF_DIR);
        let builder = builder.with_url(url).with_config(site.0.clone());
        match login {
            Login::User(user) if !is_kerberized => builder.with_user(user),
            Login::Keytab(keytab) if is_kerberized => builder
                .with_kerberos_principal(&keytab.principal)
                .with_kerberos_keytab(keytab.file.to_string_lossy()),
            _ => builder,
        }
        .build()
    };
    // As in Hadoop, a name service goes before a host, even with the port that MapReduce adds.
    let client = build(None, &site).or_else(|_| {
        // There is no failover to wait for, so a mistaken name fails in seconds rather than minutes.
        site.set("dfs.client.failover.max.attempts", "4");
        build(url.port().or(Some(NAMENODE_PORT)), &site).context("check `HADOOP_CONF_DIR`")
    })?;
    Ok(Hdfs { client, is_kerberized, _relay: relay })
}

fn tokens_of_process() -> Result<Credentials> {
    let Some(file) = env::var_os(TOKEN_FILE_VARIABLE) else { return Ok(Credentials::default()) };
    let read = || anyhow::Ok(Credentials::parse(&fs::read(&file)?)?);
    read().with_context(|| format!("cannot read {file:?}, which `{TOKEN_FILE_VARIABLE}` names"))
}

/// HDFS or its key server wants Kerberos, and the client has neither a token for it nor a ticket.
#[derive(Debug, thiserror::Error)]
#[error("there is neither a valid token nor a Kerberos ticket for it ({0})")]
pub struct NoCredentials(String);

/// Drops the Java stack that comes with a NameNode's refusal.
pub fn brief(error: HdfsError) -> anyhow::Error {
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    match error {
        HdfsError::RPCError(_, text)
        | HdfsError::FatalRPCError(_, text)
        | HdfsError::PermissionDenied(text) => anyhow!("HDFS refuses: {}", first_line(&text)),
        HdfsError::GSSAPIError(_, _, text) => NoCredentials(first_line(&text)).into(),
        other => anyhow!("{}", first_line(&other.to_string())),
    }
}
