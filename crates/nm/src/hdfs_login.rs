//! The credentials with which a helper process reaches HDFS: those that it is handed, and no others.
//!
//! They stay in the helper's memory, and never reach a disk, an argument or a variable.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;
use triply_storage::{Keytab, NoCredentials, TOKEN_FILE_VARIABLE};

use crate::node::Node;

impl Node {
    /// The node's own login, if it has Kerberos.
    pub fn keytab(&self) -> Option<Keytab> {
        let kerberos = self.kerberos()?;
        Some(Keytab { principal: kerberos.principal().into(), file: kerberos.keytab().into() })
    }

    /// Prepares the environment of a helper, which must then call [`use_tokens`].
    pub fn prepare_for_hdfs(&self, command: &mut Command) {
        // A web proxy would be sent the calls to the helper's own relay for keys.
        let is_unfit =
            |name: &str| name.starts_with("KRB5") || name.to_uppercase().contains("_PROXY");
        command.envs(self.inherited.iter().filter(|(name, _)| !is_unfit(name)));
        for name in ["KRB5_CONFIG", "SSL_CERT_FILE", "SSL_CERT_DIR"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        // Without a token, the client would use any ticket or keytab that its account has.
        command.env("KRB5CCNAME", "MEMORY:none").env("KRB5_CLIENT_KTNAME", "FILE:/dev/null");
        command.env(TOKEN_FILE_VARIABLE, "/proc/self/fd/0");
    }
}

/// Makes `credentials` the token file of this process, in place of its standard input.
pub fn use_tokens(credentials: &[u8]) -> Result<()> {
    Ok(nix::unistd::dup2_stdin(in_memory(credentials)?)?)
}

/// A copy of the node's keytab that this process can read after it has left the node's account.
pub struct OpenKeytab {
    pub keytab: Keytab,
    _copy: File,
}

impl OpenKeytab {
    pub fn new(Keytab { principal, file }: &Keytab) -> Result<Self> {
        let keys = fs::read(file).with_context(|| format!("cannot read the keytab {file:?}"))?;
        let copy = in_memory(&keys)?;
        let file = format!("/proc/self/fd/{}", copy.as_raw_fd()).into();
        Ok(Self { keytab: Keytab { principal: principal.clone(), file }, _copy: copy })
    }
}

fn in_memory(content: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("credentials", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    Ok(file)
}

/// Adds the remedy, if work with a job's tokens failed for want of one.
pub fn explain_missing_token(error: anyhow::Error) -> anyhow::Error {
    if !error.chain().any(|cause| cause.is::<NoCredentials>()) {
        return error;
    }
    error.context(
        "the application must bring tokens for HDFS and its key server, unless the replicas get \
         them by `tokens.proxy_user`",
    )
}
