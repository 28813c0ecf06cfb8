//! An imported folder, as `init` reads it.

use std::fs;
use std::path::Path;

use anyhow::Context;
use toml::Table;
use triply_config::import::QUEUES_FILE;
use triply_net::tls::Role;
use triply_nm::config::RunAs;
use triply_rm::config::Listen;

use crate::site;

/// The default changes nothing.
#[derive(Default)]
pub struct Imported {
    pub replica_ports: Listen,
    pub replica: Option<triply_rm::Config>,
    rm: Table,
    nm: Table,
    queues: Option<String>,
    /// The one account that runs all containers, if the site has one.
    shared_account: Option<String>,
}

impl Imported {
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let (rm, nm) = (dir.join("rm.toml"), dir.join("nm.toml"));
        let replica = triply_rm::Config::load(&rm)?;
        let shared_account = match triply_nm::Config::load(&nm)?.containers.run_as {
            RunAs::User(name) => Some(name),
            RunAs::Submitter | RunAs::Node => None,
        };
        Ok(Self {
            shared_account,
            replica_ports: replica.listen.clone(),
            rm: triply_config::load(rm)?,
            nm: triply_config::load(nm)?,
            queues: replica.initial_queues.as_ref().map(triply_config::read_text).transpose()?,
            replica: Some(replica),
        })
    }

    /// Copies what a daemon needs to its host's folder, and returns the settings that suit any host.
    pub fn adopt(&self, role: Role, folder: &Path) -> anyhow::Result<Table> {
        let mut settings = if role == Role::Replica { &self.rm } else { &self.nm }.clone();
        settings.retain(|key, _| !["tls", "replicas"].contains(&key));
        if let (Role::Replica, Some(queues)) = (role, &self.queues) {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            site::write(&folder.join(QUEUES_FILE), queues)?;
            settings.insert("initial_queues".into(), QUEUES_FILE.into());
        }
        if let (Role::Replica, Some(name)) = (role, &self.shared_account) {
            settings.entry("shared_account").or_insert_with(|| name.as_str().into());
        }
        Ok(settings)
    }
}
