//! The `[tokens]` table of `rm.toml`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use triply_config::duration;

/// How a replica with Kerberos keeps jobs' tokens for HDFS and its key servers alive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenSettings {
    /// The folder of the site's `core-site.xml` and `hdfs-site.xml`; by default `HADOOP_CONF_DIR`.
    pub hadoop_conf: Option<PathBuf>,
    /// The URLs of name services and key providers, besides those that these files name.
    pub issuers: Vec<String>,
    /// Whether to get tokens as a user's proxy, when the job's own run out or it brought none.
    pub proxy_user: bool,
    /// How long before the end of a token's life that is done.
    #[serde(with = "duration")]
    pub replace_before: Duration,
    /// How long a token is kept after its last application, besides the time that uploads take.
    #[serde(with = "duration")]
    pub keep_alive: Duration,
}

impl Default for TokenSettings {
    fn default() -> Self {
        Self {
            hadoop_conf: None,
            issuers: Vec::new(),
            proxy_user: false,
            replace_before: Duration::from_secs(3 * 3600),
            keep_alive: Duration::from_secs(600),
        }
    }
}

impl TokenSettings {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn relative_to(self, folder: &Path) -> Self {
        Self { hadoop_conf: self.hadoop_conf.map(|conf| folder.join(conf)), ..self }
    }
}
