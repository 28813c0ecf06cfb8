//! `triply cert`: certificates for new hosts and people, and fresh ones for old.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use triply_net::tls::{Authority, Certificate, Identity, Role};

use crate::output::{self, Table};
use crate::{Global, site};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The folder with ca.pem and ca.key, as `init` or `dev` wrote it
    #[arg(long, global = true, value_name = "DIR", default_value = "triply-cluster/authority")]
    authority: PathBuf,
    /// How long the certificate lasts
    #[arg(long, global = true, value_name = "TIME", default_value = "2years")]
    #[arg(value_parser = triply_config::duration::parse)]
    valid_for: Duration,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a new key and certificate and, for a person, a client.toml that uses them
    Issue(Issue),
    /// Replace certificates with fresh ones for the same keys; running daemons take them up
    Renew {
        #[arg(required = true, value_name = "FILE.pem")]
        certificates: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Issue {
    /// A person's account, a replica's name (rm4) or a node's host
    name: String,
    /// user, admin, node or replica
    #[arg(long, default_value = "user")]
    role: Role,
    /// Host names and addresses, for TLS clients that check them (Triply does not)
    #[arg(long, value_delimiter = ',')]
    hosts: Vec<String>,
    /// Where to write the files [default: NAME]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Written {
    file: PathBuf,
    name: String,
    role: Role,
    expires: String,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<()> {
        let authority = Authority::load(&self.authority)
            .context("--authority must name the folder that holds the cluster's ca.key")?;
        let files = match &self.action {
            Action::Issue(issue) => vec![self.issue(issue, &authority)?],
            Action::Renew { certificates } => {
                for path in certificates {
                    authority.renew(path, self.valid_for)?;
                }
                certificates.clone()
            }
        };
        let written: Vec<_> = files.iter().map(|file| describe(file)).collect::<Result<_, _>>()?;
        global.print(&written, |written| {
            let mut table = Table::new(["FILE", "NAME", "ROLE", "EXPIRES"]);
            for Written { file, name, role, expires } in written {
                table.row([&*file.to_string_lossy(), name, role.as_str(), expires]);
            }
            table
        })
    }

    fn issue(&self, issue: &Issue, authority: &Authority) -> anyhow::Result<PathBuf> {
        let Issue { name, role, hosts, dir } = issue;
        let issued = authority.issue(&Identity::new(name, *role), hosts, self.valid_for)?;
        let (dir, stem) = (dir.as_deref().unwrap_or(name.as_ref()), site::stem(*role));
        let key = dir.join(format!("{stem}.key"));
        ensure!(!key.exists(), "{} exists; use `cert renew`, or another --dir", key.display());
        issued.write(dir, stem)?;
        if matches!(role, Role::User | Role::Admin) {
            let replicas = site::recorded_replicas(&self.authority)?;
            let config = site::write_client_config(dir, &replicas)?;
            output::note(format!("Use it with: export TRIPLY_CONFIG={}", site::quoted(&config)));
        }
        Ok(dir.join(format!("{stem}.pem")))
    }
}

fn describe(file: &Path) -> anyhow::Result<Written> {
    let Certificate { identity: Identity { name, role }, expires, .. } = Certificate::read(file)?;
    let expires = humantime::format_rfc3339_seconds(expires).to_string();
    Ok(Written { file: file.to_owned(), name, role, expires })
}
