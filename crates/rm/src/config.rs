//! The ResourceManager's TOML file.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use triply_config::{ConfigError, Memory, duration};
use triply_consensus::Tuning;
use triply_proto::store::Settings;
use triply_proto::v1::{Acl, Resources};
use triply_tls::TlsFiles;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The replica's name, which is also Hadoop's rm-id.
    pub name: String,
    /// Holds the Raft log and the snapshots.
    pub data_dir: PathBuf,
    /// The name by which others reach this replica; by default its host name.
    pub host: Option<String>,
    /// The queues that a new cluster starts with. From then on, `triply queue apply` changes them.
    pub initial_queues: Option<PathBuf>,
    /// Hadoop's exclude file, which only `yarn rmadmin -refreshNodes` reads.
    pub excluded_nodes: Option<PathBuf>,
    /// Hosts and networks, besides loopback, whose word is taken for a user's name.
    #[serde(default)]
    pub trusted_hosts: Vec<String>,
    /// The URL to which stock NodeManagers upload logs, if they do.
    pub stock_log_archive: Option<String>,
    pub tls: TlsFiles,
    #[serde(default)]
    pub listen: Listen,
    #[serde(default)]
    pub cluster: ClusterSettings,
    #[serde(default)]
    pub raft: Tuning,
    /// Each listed user's groups, the primary one first. Others' come from the operating system.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    pub address: IpAddr,
    pub api_port: u16,
    pub peer_port: u16,
    pub hadoop_port: u16,
    pub http_port: u16,
    /// Lets stock NodeManagers on trusted hosts join.
    pub stock_node_port: Option<u16>,
}

/// Settings of the whole cluster. The leader writes its own to the log, so keep them alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSettings {
    /// Users and groups who may do anything, as the bearer of an admin certificate may.
    pub admin_users: Vec<String>,
    pub admin_groups: Vec<String>,
    /// Sizes are rounded up to a multiple of this.
    pub minimum_allocation: Allocation,
    /// By default, the largest node.
    pub maximum_allocation: Option<Allocation>,
    /// For an application that does not say, and the most that one may ask for.
    pub default_attempts: u32,
    pub max_attempts: u32,
    pub max_live_applications: u32,
    /// How many are remembered.
    pub finished_applications: u32,
    #[serde(with = "duration")]
    pub node_expiry: Duration,
    #[serde(with = "duration")]
    pub master_expiry: Duration,
    /// For stock NodeManagers and masters, and for any master that has yet to register.
    #[serde(with = "duration")]
    pub stock_expiry: Duration,
    /// For a container that is granted but never launched.
    #[serde(with = "duration")]
    pub grant_expiry: Duration,
    /// How often the key that signs tokens is replaced.
    #[serde(with = "duration")]
    pub key_roll: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allocation {
    pub memory: Memory,
    pub vcores: u64,
}

impl Config {
    pub fn new(name: String, data_dir: PathBuf, tls: TlsFiles) -> Self {
        Self {
            name,
            data_dir,
            host: None,
            initial_queues: None,
            excluded_nodes: None,
            trusted_hosts: Vec::new(),
            stock_log_archive: None,
            tls,
            listen: Listen::default(),
            cluster: ClusterSettings::default(),
            raft: Tuning::default(),
            groups: BTreeMap::new(),
        }
    }

    /// Paths in the file are relative to its folder.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let config: Self = triply_config::load(path)?;
        config.cluster.check().map_err(|problem| ConfigError::invalid(path, problem))?;
        let folder = triply_config::folder_of(path);
        Ok(Self {
            data_dir: folder.join(config.data_dir),
            initial_queues: config.initial_queues.map(|file| folder.join(file)),
            excluded_nodes: config.excluded_nodes.map(|file| folder.join(file)),
            tls: config.tls.relative_to(&folder),
            ..config
        })
    }
}

impl ClusterSettings {
    fn check(&self) -> Result<(), String> {
        let counts = [
            ("default_attempts", self.default_attempts),
            ("max_attempts", self.max_attempts),
            ("max_live_applications", self.max_live_applications),
            ("finished_applications", self.finished_applications),
        ];
        if let Some((key, _)) = counts.iter().find(|(_, count)| *count == 0) {
            return Err(format!("`cluster.{key}` is 0; it must be at least 1"));
        }
        let times = [
            ("node_expiry", self.node_expiry),
            ("master_expiry", self.master_expiry),
            ("stock_expiry", self.stock_expiry),
            ("grant_expiry", self.grant_expiry),
            ("key_roll", self.key_roll),
        ];
        if let Some((key, time)) = times.iter().find(|(_, time)| *time < Duration::from_secs(1)) {
            return Err(format!("`cluster.{key}` is {time:?}; it must be at least 1s"));
        }
        let minimum = Resources::from(&self.minimum_allocation);
        match self.maximum_allocation.as_ref().map(Resources::from) {
            Some(maximum) if !minimum.fits_in(&maximum, true) => Err(format!(
                "`cluster.maximum_allocation` is {maximum}; it must be at least the minimum, {minimum}"
            )),
            _ => Ok(()),
        }
    }
}

impl From<&Allocation> for Resources {
    fn from(allocation: &Allocation) -> Self {
        Self::new(allocation.memory.0.max(1), allocation.vcores.max(1))
    }
}

impl From<&ClusterSettings> for Settings {
    fn from(settings: &ClusterSettings) -> Self {
        let ms = |time: Duration| time.as_millis() as u64;
        Self {
            minimum_allocation: (&settings.minimum_allocation).into(),
            maximum_allocation: settings.maximum_allocation.as_ref().map(Into::into),
            default_attempts: settings.default_attempts,
            max_attempts: settings.max_attempts,
            max_live_applications: settings.max_live_applications,
            finished_applications: settings.finished_applications,
            administrators: Acl {
                everyone: false,
                users: settings.admin_users.clone(),
                groups: settings.admin_groups.clone(),
            },
            node_expiry_ms: ms(settings.node_expiry),
            master_expiry_ms: ms(settings.master_expiry),
            stock_expiry_ms: ms(settings.stock_expiry),
            grant_expiry_ms: ms(settings.grant_expiry),
            unhealthy_grace_ms: triply_state::UNHEALTHY_GRACE_MS,
            key_roll_ms: ms(settings.key_roll),
        }
    }
}

impl Default for Listen {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::UNSPECIFIED.into(),
            api_port: 8035,
            peer_port: 8036,
            hadoop_port: 8032,
            http_port: 8088,
            stock_node_port: None,
        }
    }
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            admin_users: Vec::new(),
            admin_groups: Vec::new(),
            minimum_allocation: Allocation { memory: Memory(1), vcores: 1 },
            maximum_allocation: None,
            default_attempts: 2,
            max_attempts: 10,
            max_live_applications: 50_000,
            finished_applications: 10_000,
            node_expiry: Duration::from_secs(60),
            master_expiry: Duration::from_secs(60),
            stock_expiry: Duration::from_secs(600),
            grant_expiry: Duration::from_secs(600),
            key_roll: Duration::from_secs(24 * 3600),
        }
    }
}
