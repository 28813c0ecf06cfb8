//! `triply login`: a Hadoop credentials file, with which Hadoop's clients prove the user's name.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use futures::future::join_all;
use serde::Serialize;
use serde_json::json;
use triply_client::rpc::RpcClient;
use triply_hadoop::client_conf::LOGIN_FILE;
use triply_hadoop::credentials::Credentials;
use triply_hadoop::delegation::{self, KIND};
use triply_proto::v1::{CancelTokenRequest, GetClusterRequest, GetTokenRequest, Token};

use crate::{Global, output, site};

/// For each replica to say where Hadoop's clients find it.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. Tokens for other services stay in it [default: ~/.triply/token]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// How long the login lasts; at most 90 days, and no longer than the certificate
    #[arg(long, default_value = "7d", value_parser = triply_text::duration::parse)]
    lifetime: Duration,
    /// Write no file, and print the token for the header X-Hadoop-Delegation-Token
    #[arg(long, conflicts_with = "file")]
    print: bool,
    /// Cancel the file's login to this cluster, and remove it from the file
    #[arg(long, conflicts_with_all = ["print", "lifetime"])]
    cancel: bool,
}

#[derive(Serialize)]
struct Login {
    user: String,
    file: PathBuf,
    expires_ms: u64,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let cluster = global.connect()?;
        let login_ms = Some(self.lifetime.as_millis().try_into().unwrap_or(u64::MAX));
        let request = GetTokenRequest { login_ms, ..GetTokenRequest::default() };
        if self.print {
            let issued = cluster.call(request).await?;
            let text = delegation::to_text(&issued.token);
            let login =
                json!({ "user": issued.owner, "token": text, "expires_ms": issued.expires_ms });
            return global.print(&login, |_| text.clone());
        }

        let usual = std::env::home_dir().map(|home| home.join(LOGIN_FILE));
        let file = self.file.or(usual.clone()).context("there is no home folder; pass --file")?;
        let file = std::path::absolute(file)?;
        let (mut credentials, addresses) = (read(&file)?, hadoop_addresses(&cluster).await?);
        let earlier = take_logins(&mut credentials, &addresses);
        if self.cancel {
            let count = earlier.len();
            for token in earlier {
                cluster.call(CancelTokenRequest { token }).await?;
            }
            if count > 0 {
                write(&file, &credentials)?;
            }
            let said = if count > 0 { "Cancelled the login in" } else { "There is no login in" };
            let outcome = json!({ "file": file, "cancelled": count });
            return global.print(&outcome, |_| format!("{said} {}.", file.display()));
        }

        // An earlier login is left to expire, since a client that is still running may hold it.
        let issued = cluster.call(request).await?;
        credentials.add(Token { service: Vec::from_iter(addresses).join(","), ..issued.token });
        write(&file, &credentials)?;
        if !earlier.is_empty() {
            output::note("the file's earlier login stays valid until it expires");
        }
        let login = Login { user: issued.owner, file, expires_ms: issued.expires_ms };
        global.print(&login, |login| describe(login, usual.as_deref()))
    }
}

fn describe(Login { user, file, expires_ms }: &Login, usual: Option<&Path>) -> String {
    let until = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(*expires_ms));
    let when = if usual == Some(file) {
        "Triply's hadoop-conf finds it. With any other configuration:"
    } else {
        "To use it:"
    };
    format!(
        "Hadoop's clients are {user} until {until}. {when}\n  export HADOOP_TOKEN_FILE_LOCATION={}",
        site::quoted(file)
    )
}

/// A client uses a token only if its service holds the address that it dials, as a number or, with
/// `hadoop.security.token.service.use_ip` off, as a name.
async fn hadoop_addresses(cluster: &RpcClient) -> anyhow::Result<BTreeSet<String>> {
    let first = cluster.call(GetClusterRequest { stale: false }).await?;
    let usual_port = first.answered_by.hadoop.rsplit(':').next().unwrap_or_default();
    let address_of = async |api: &String| {
        let replica = RpcClient::new(std::slice::from_ref(api), cluster.tls().clone())?;
        let request = GetClusterRequest { stale: true };
        anyhow::Ok(match replica.with_timeout(CALL_TIMEOUT).call(request).await {
            Ok(answer) => answer.answered_by.hadoop,
            Err(_) => {
                let host = api.rsplit_once(':').map_or(api.as_str(), |(host, _)| host);
                output::note(format!(
                    "warning: {api} does not answer, so its Hadoop port is taken to be {usual_port}"
                ));
                format!("{host}:{usual_port}")
            }
        })
    };
    let mut addresses = BTreeSet::new();
    for named in join_all(first.replicas.iter().map(address_of)).await {
        let named = named?;
        let numbers = tokio::net::lookup_host(named.clone()).await.into_iter().flatten();
        addresses.extend(numbers.map(|address| address.to_string()));
        addresses.insert(named);
    }
    Ok(addresses)
}

/// Removes the tokens that a client of this cluster might pick.
fn take_logins(credentials: &mut Credentials, addresses: &BTreeSet<String>) -> Vec<Token> {
    let is_for_cluster = |token: &Token| {
        token.kind == KIND && token.service.split(',').any(|address| addresses.contains(address))
    };
    let taken = credentials.tokens().filter(|token| is_for_cluster(token)).cloned().collect();
    credentials.retain(|token| !is_for_cluster(token));
    taken
}

fn read(file: &Path) -> anyhow::Result<Credentials> {
    let bytes = match fs::read(file) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    Credentials::parse(&bytes).with_context(|| {
        format!("will not replace {}; move it away, or pass --file", file.display())
    })
}

/// Only its owner can ever read the file, and it is replaced whole.
fn write(file: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    let replace = || {
        let file = &triply_text::behind_link(file);
        ensure!(file.is_file() || !file.exists(), "it is not a plain file");
        let folder = file.parent().unwrap_or(file);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&credentials.encode())?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(file)?)
    };
    replace().map(drop).with_context(|| format!("cannot write {}", file.display()))
}
