//! Where a cluster is, and how to prove who is calling.

use std::env;
use std::path::Path;

use crate::rpc::RpcClient;
use serde::{Deserialize, Serialize};
use triply_net::tls::Tls;
pub use triply_net::tls::TlsFiles;
use triply_text::ConfigError;

use crate::{Error, ErrorKind};

/// The contents of a `client.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// `host:port` of one or more replicas. The others are learnt from their answers.
    pub replicas: Vec<String>,
    /// An ApplicationMaster needs only the authority's certificate.
    pub tls: TlsFiles,
}

impl Config {
    /// A configuration that comes from no file.
    pub fn new(replicas: Vec<String>, tls: TlsFiles) -> Self {
        Self { replicas, tls }
    }

    /// Reads a TOML file. Relative paths in it start at its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let Self { replicas, tls } = triply_text::load(path).map_err(Error::config)?;
        if replicas.is_empty() {
            let reason = "`replicas` is empty; list at least one as \"host:port\"";
            return Err(Error::config(ConfigError::invalid(path, reason)));
        }
        Ok(Self { replicas, tls: tls.relative_to(&triply_text::folder_of(path)) })
    }

    /// Reads the file that `TRIPLY_CONFIG` names. Nodes set this for every ApplicationMaster.
    pub fn from_env() -> Result<Self, Error> {
        let unset = "TRIPLY_CONFIG is not set; it should name the cluster's client.toml";
        Self::load(env::var_os("TRIPLY_CONFIG").ok_or(Error::new(ErrorKind::Config, unset))?)
    }

    /// Not part of the API: raw calls, for Triply's own commands.
    #[doc(hidden)]
    pub fn connect(&self) -> Result<RpcClient, Error> {
        let tls = Tls::load(&self.tls).map_err(Error::config)?;
        RpcClient::new(&self.replicas, tls)
            .map(RpcClient::watching_revocations)
            .map_err(|cause| Error::config(format!("`replicas`: {cause}")))
    }
}
