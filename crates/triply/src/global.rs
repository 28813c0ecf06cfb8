//! The options that every command takes, and the connection that `--config` leads to.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use triply_client::Config;
use triply_client::rpc::RpcClient;
use triply_net::tls::{Certificate, expiry_notice};

/// Long enough for an election or a quick restart, and short enough for a person at a prompt.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Global options")]
pub struct Global {
    /// Print results, and a daemon's log, as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The client's configuration file
    #[arg(long, global = true, env = "TRIPLY_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Bad usage that clap cannot see. Like clap's own errors, it exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Global {
    pub fn client_config(&self) -> anyhow::Result<Config> {
        const REMEDY: &str = "no cluster is named: pass --config FILE or set TRIPLY_CONFIG to the \
            client.toml that `triply dev` or `triply init` wrote";
        let config = Config::load(self.config.as_ref().ok_or_else(|| Usage(REMEDY.into()))?)?;
        warn_of_expiry(&config);
        Ok(config)
    }

    pub fn connect(&self) -> anyhow::Result<RpcClient> {
        Ok(self.client_config()?.connect()?.with_timeout(CALL_TIMEOUT))
    }
}

/// A certificate that is unreadable, or has expired already, is reported when it is used.
fn warn_of_expiry(config: &Config) {
    if let Some(file) = &config.tls.cert
        && let Ok(Certificate { holder, .. }) = Certificate::read(file)
        && holder.expires > SystemTime::now()
        && let Some(notice) = expiry_notice(holder.expires)
    {
        tracing::warn!("the certificate {} {notice}", file.display());
    }
}
