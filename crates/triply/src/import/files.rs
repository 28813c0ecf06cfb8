//! An imported site as the files that `config import` writes.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use toml::{Table, toml};
use triply_config::ConfigError;
use triply_config::import::{QUEUES_FILE, Translation};
use triply_net::tls::{Role, TlsFiles};

use crate::site;

pub struct Import {
    /// Each file's name and text.
    pub files: Vec<(&'static str, String)>,
}

impl Import {
    /// Fails if a daemon would refuse its file.
    pub fn new(translation: &Translation) -> anyhow::Result<Self> {
        let settings = &translation.settings;
        let mut files = Vec::new();
        if let Some(queues) = &translation.queues {
            files.push((QUEUES_FILE, triply_config::queues::to_toml(queues)?));
        }
        let first = settings.replica_hosts.first().map_or("localhost", String::as_str);
        let replica = site::address(first, triply_rm::config::Listen::default().api_port);
        files.push(("rm.toml", daemon_file(Role::Replica, toml! { name = "rm1" }, &settings.rm)?));
        let nm = daemon_file(Role::Node, toml! { replicas = [replica] }, &settings.nm)?;
        files.push(("nm.toml", nm));

        let import = Self { files };
        let file = translation.file.display();
        import.check().with_context(|| format!("the values in {file} do not work"))?;
        Ok(import)
    }

    /// Never replaces a file, which someone may have edited.
    pub fn write(&self, dir: &Path) -> anyhow::Result<()> {
        for (name, _) in &self.files {
            let path = dir.join(name);
            ensure!(!path.exists(), "{} exists; remove it, or use another --dir", path.display());
        }
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        self.files.iter().try_for_each(|(name, text)| site::write(&dir.join(name), text))
    }

    /// Reads the files as the daemons will.
    fn check(&self) -> anyhow::Result<()> {
        let dir = tempfile::tempdir()?;
        self.write(dir.path())?;
        let rm = triply_rm::Config::load(&dir.path().join("rm.toml")).map(drop);
        match rm.and(triply_nm::Config::load(dir.path().join("nm.toml"))) {
            Err(ConfigError::Invalid { reason, .. }) => Err(anyhow::anyhow!(reason)),
            Err(ConfigError::BadLine { reason, quoted, .. }) => {
                Err(anyhow::anyhow!("{quoted}: {reason}"))
            }
            other => Ok(other.map(drop)?),
        }
    }
}

fn daemon_file(role: Role, mut file: Table, settings: &Table) -> anyhow::Result<String> {
    let stem = site::stem(role);
    file.insert("data_dir".into(), format!("/var/lib/triply/{stem}").into());
    file.insert("tls".into(), toml::Value::try_from(TlsFiles::named(stem))?);
    triply_config::merge(&mut file, settings.clone());
    let heading = "# From Hadoop's configuration. `triply init --from` adapts it to each host.";
    Ok(format!("{heading}\n{}", toml::to_string(&file)?))
}
