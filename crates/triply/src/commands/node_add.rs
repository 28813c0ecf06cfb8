//! `triply node add`: the folder for one more node, modelled on that of another.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};
use serde_json::json;
use toml::{Table, Value, toml};
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role};

use crate::{Global, site};

const NODE_CONFIG: &str = "nm.toml";
/// Settings that describe one machine, and are copied only from a node that is named.
const OF_ONE_MACHINE: [&str; 2] = ["rack", "partition"];

#[derive(clap::Args)]
pub struct Args {
    /// The new node's host name or IP address
    host: String,
    /// The folder that `init` wrote
    #[arg(long, default_value = "triply-cluster")]
    dir: PathBuf,
    /// The node in that folder whose settings it takes [default: the first]
    #[arg(long, value_name = "HOST")]
    like: Option<String>,
    /// Do not make its host trusted, as the hosts in `trusted_hosts` are
    #[arg(long)]
    untrusted: bool,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<()> {
        let host = site::host_name("node add", &self.host)?;
        let dir = std::path::absolute(&self.dir)?;
        let authority = Authority::load(&dir.join(site::AUTHORITY))
            .context("--dir must name the folder that `triply init` wrote")?;
        let folder = dir.join(&host);
        let config = folder.join(NODE_CONFIG);
        ensure!(
            !config.exists(),
            "{host} has a node already; to give it a new key, move {} away first",
            config.display()
        );
        let model = self.model_in(&dir)?;
        let settings = self.adapt(triply_config::load(model.join(NODE_CONFIG))?, &host);

        let identity = Identity::new(&host, Role::Node);
        let issued = match self.untrusted {
            true => authority.issue(&identity, std::slice::from_ref(&host), DEFAULT_VALIDITY)?,
            false => authority.issue_trusted_node(&host, DEFAULT_VALIDITY)?,
        };
        issued.write(&folder, site::stem(Role::Node))?;
        // A replica's host has one already.
        let (original, copy) = (model.join(site::HADOOP_CONF), folder.join(site::HADOOP_CONF));
        if original.exists() && !copy.exists() {
            copy_tree(&original, &copy)
                .with_context(|| format!("cannot write {}", copy.display()))?;
        }
        // Last, so that a command that was interrupted can be run again.
        site::write_daemon_config(&folder, &identity, settings)?;

        let like = model.file_name().unwrap_or_default().to_string_lossy();
        let written = json!({ "host": host, "dir": folder.to_string_lossy(), "like": like });
        global.print(&written, |_| {
            format!(
                "Wrote {folder}, with the settings of {like}. Next:

1. Copy that folder to /etc/triply on {host}.
2. On {host}:
     triply nm --config /etc/triply/nm.toml      (or: systemctl enable --now triply-nm)

No other host needs a change or a restart.",
                folder = folder.display()
            )
        })
    }

    /// The folder of the node whose settings are taken.
    fn model_in(&self, dir: &Path) -> anyhow::Result<PathBuf> {
        if let Some(like) = &self.like {
            return Ok(dir.join(site::host_name("--like", like)?));
        }
        let entries =
            fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
        let folders = entries.flatten().map(|entry| entry.path());
        folders.filter(|folder| folder.join(NODE_CONFIG).exists()).min().with_context(|| {
            format!(
                "{} has no HOST/{NODE_CONFIG} to start from; copy any node's back",
                dir.display()
            )
        })
    }

    fn adapt(&self, mut settings: Table, host: &str) -> Table {
        settings.remove("tls");
        if self.like.is_none() {
            settings.retain(|key, _| !OF_ONE_MACHINE.contains(&key));
        }
        if let Some(Value::Table(https)) = settings.get_mut("https") {
            https.retain(|key, _| !["cert", "key"].contains(&key));
        }
        if let Some(Value::Table(listen)) = settings.get_mut("listen") {
            let is_wildcard = |address: &Value| {
                let parsed = address.as_str().and_then(|text| text.parse::<IpAddr>().ok());
                parsed.is_some_and(|ip| ip.is_unspecified())
            };
            listen.retain(|key, value| key != "address" || is_wildcard(value));
        }
        if let (Some(Value::Array(trusted)), false) =
            (settings.get_mut("trusted_hosts"), self.untrusted)
        {
            trusted.push(host.into());
        }
        triply_config::merge(&mut settings, toml! { host = host });
        triply_config::merge(&mut settings, site::rehearsal_settings(host));
        settings
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (original, copy) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_tree(&original, &copy)?;
        } else {
            fs::copy(original, copy)?;
        }
    }
    Ok(())
}
