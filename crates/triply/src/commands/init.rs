//! `triply init`: a folder for each host of a real cluster.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use toml::{Table, toml};
use triply_net::tls::{Identity, Role};

use crate::import::Imported;
use crate::site::{self, ADMIN, Site};
use crate::{Global, Usage, output};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts of the ResourceManager replicas, with commas between: three or five, or one
    #[arg(long, value_name = "HOSTS", required = true, num_args = 1..)]
    replicas: Vec<String>,
    /// The hosts of the NodeManagers; a replica's host may be one too
    #[arg(long, value_name = "HOSTS", required = true, num_args = 1..)]
    nodes: Vec<String>,
    /// Where to write the folders; it must be new or empty
    #[arg(long, default_value = "triply-cluster")]
    dir: PathBuf,
    /// Where each host keeps its data; a relative path starts at the host's folder
    #[arg(long, value_name = "DIR", default_value = "/var/lib/triply")]
    data_dir: String,
    /// The first administrator's account [default: yours]
    #[arg(long, value_name = "NAME")]
    admin: Option<String>,
    /// Serve the console, REST and the nodes' pages over HTTPS, with the cluster's own certificates
    #[arg(long)]
    https: bool,
    /// Start from the settings and queues that `triply config import` wrote here
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

#[derive(Serialize)]
struct Layout {
    dir: PathBuf,
    replicas: Vec<String>,
    nodes: Vec<String>,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<()> {
        let layout = Layout {
            replicas: hosts("--replicas", &self.replicas)?,
            nodes: hosts("--nodes", &self.nodes)?,
            dir: std::path::absolute(&self.dir)?,
        };
        let imported = self.from.as_deref().map(Imported::read).transpose()?.unwrap_or_default();
        let dir = layout.dir.display();
        // Made first, since a path such as `new/../old` leads nowhere until then.
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&layout.dir);
        created.with_context(|| format!("cannot create {dir}"))?;
        let entries = || fs::read_dir(&layout.dir).with_context(|| format!("cannot read {dir}"));
        let is_empty = entries()?.next().is_none();
        ensure!(is_empty, "{dir} is not empty; use another --dir, or `node add` to add a host");
        self.write(&layout, imported).inspect_err(|_| {
            // Half a cluster would only get in the way of the next try.
            for entry in entries().into_iter().flatten().flatten() {
                _ = triply_storage::tree::remove(&entry.path());
            }
        })?;

        let count = layout.replicas.len();
        if count.is_multiple_of(2) {
            let fewer = count - 1;
            output::note(format!(
                "warning: {count} replicas survive no more failures than {fewer}"
            ));
        }
        global.print(&layout, next_steps)
    }

    fn write(&self, layout: &Layout, imported: Imported) -> anyhow::Result<()> {
        let ports = &imported.replica_ports;
        let name = |index: usize| format!("rm{}", index + 1);
        let replicas = layout.replicas.iter().enumerate().map(|(index, host)| site::Replica {
            name: name(index),
            api: site::address(host, ports.api_port),
            hadoop: site::address(host, ports.hadoop_port),
            http: site::address(host, ports.http_port),
        });
        let mut site = Site::open(&layout.dir, replicas.collect())?;
        imported.replica.iter().for_each(|replica| site.secure_like(replica));
        let admin = layout.dir.join(ADMIN);
        site.write_admin(&admin, &self.admin.clone().unwrap_or_else(site::current_user))?;

        let all: BTreeSet<_> = layout.replicas.iter().chain(&layout.nodes).cloned().collect();
        let trusted = Vec::from_iter(all);
        let write_host = |host: &str, identity: Identity, own: Table| {
            let mut settings = imported.adopt(identity.role, &layout.dir.join(host))?;
            triply_config::merge(&mut settings, self.host_settings(host, identity.role, &trusted));
            triply_config::merge(&mut settings, own);
            site.write_daemon(&layout.dir.join(host), &identity, host, settings)
        };
        for (index, host) in layout.replicas.iter().enumerate() {
            write_host(
                host,
                Identity::new(name(index), Role::Replica),
                toml! { name = (name(index)) },
            )?;
        }
        for host in &layout.nodes {
            let own = toml! { environment.HADOOP_CONF_DIR = (site::HADOOP_CONF) };
            write_host(host, Identity::new(host, Role::Node), own)?;
        }

        site.follow_scheme_of(&layout.dir.join(&layout.replicas[0]).join("rm.toml"))?;
        site.write_hadoop_conf(&admin)?;
        trusted.iter().try_for_each(|host| site.write_hadoop_conf(&layout.dir.join(host)))
    }

    fn host_settings(&self, host: &str, role: Role, trusted: &[String]) -> Table {
        let data_dir = Path::new(&self.data_dir).join(site::stem(role)).display().to_string();
        let mut settings =
            toml! { host = host data_dir = data_dir trusted_hosts = (trusted.to_vec()) };
        settings.extend(site::rehearsal_settings(host));
        if self.https {
            settings.extend(toml! { https.enabled = true });
        }
        settings
    }
}

fn hosts(flag: &str, lists: &[String]) -> Result<Vec<String>, Usage> {
    let mut hosts = Vec::new();
    let words = lists.iter().flat_map(|list| list.split(|c: char| c == ',' || c.is_whitespace()));
    for word in words.filter(|word| !word.is_empty()) {
        let host = site::host_name(flag, word)?;
        if hosts.contains(&host) {
            let problem = "is listed twice; `triply dev` runs several daemons on one host";
            return Err(Usage(format!("{flag}: {host:?} {problem}")));
        }
        hosts.push(host);
    }
    if hosts.is_empty() { Err(Usage(format!("{flag} names no host"))) } else { Ok(hosts) }
}

fn next_steps(Layout { dir, replicas, nodes }: &Layout) -> String {
    format!(
        "Wrote a folder for each host in {dir}. Next:

1. Copy each host's folder to /etc/triply on that host.
2. On {replicas}:
     triply rm --config /etc/triply/rm.toml      (or: systemctl enable --now triply-rm)
3. Here, once:
     export TRIPLY_CONFIG={client}
     triply raft bootstrap
4. On {nodes}:
     useradd --system triply-shared              (the package has done this)
     triply nm --config /etc/triply/nm.toml      (or: systemctl enable --now triply-nm)
5. Try it:
     triply run -- hostname

Keep {authority} private, and keep a copy: it issues certificates, and opens backups.
Hadoop's clients use {hadoop}. After `triply login` they are their user,
from any host. Without it they are admitted only from the hosts above, and their jobs
run as triply-shared. See docs/security.md.",
        replicas = replicas.join(", "),
        nodes = nodes.join(", "),
        client = site::quoted(&dir.join(ADMIN).join(site::CLIENT_CONFIG)),
        authority = dir.join(site::AUTHORITY).display(),
        hadoop = dir.join(ADMIN).join(site::HADOOP_CONF).display(),
        dir = dir.display(),
    )
}
