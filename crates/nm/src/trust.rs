//! The cluster's revocations and added hosts, as this node last heard them.
//!
//! They are kept in a file, so that a node that restarts without a leader admits nobody who is revoked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use prost::Message;
use triply_hadoop::trust::AddedHosts;
use triply_net::tls::Tls;
use triply_proto::v1::NodeTrust;

pub struct Trust {
    pub added_hosts: AddedHosts,
    tls: Tls,
    file: PathBuf,
    version: Mutex<u64>,
}

impl Trust {
    pub fn load(data_dir: &Path, tls: Tls) -> Result<Self> {
        let file = data_dir.join("trust");
        let trust = Self { added_hosts: AddedHosts::default(), tls, file, version: Mutex::new(0) };
        match fs::read(&trust.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            read => {
                let lists = read.and_then(|bytes| Ok(NodeTrust::decode(&bytes[..])?));
                let remedy = "delete it, and the node will fetch it again";
                trust.enforce(
                    lists.with_context(|| format!("cannot read {:?}; {remedy}", trust.file))?,
                );
            }
        }
        Ok(trust)
    }

    pub fn version(&self) -> u64 {
        *self.version.lock()
    }

    /// Brings new lists into force, and saves them. This blocks.
    pub fn replace(&self, lists: NodeTrust) {
        let bytes = lists.encode_to_vec();
        self.enforce(lists);
        if let Err(error) = self.save(&bytes) {
            tracing::warn!("cannot write {:?}: {error}", self.file);
        }
    }

    fn enforce(&self, lists: NodeTrust) {
        self.added_hosts.replace(&lists.added_addresses);
        self.tls.set_revoked(lists.revoked_ms);
        *self.version.lock() = lists.version;
    }

    fn save(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.file.with_extension("partial");
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, &self.file)
    }
}
