//! What the clients of a cluster with Kerberos need in their configuration folder.

use std::path::Path;
use std::{fs, io};

use triply_auth::kerberos::HOST_PATTERN;
use triply_proto::v1::KerberosSummary;

use crate::client_conf::document;

const END: &str = "</configuration>";

#[derive(Clone, Debug)]
pub struct ClientSecurity {
    principal: String,
    protection: String,
    auth_to_local: Vec<String>,
}

impl ClientSecurity {
    /// `None` unless a replica has Kerberos.
    pub fn of(replicas: &[KerberosSummary], auth_to_local: Vec<String>) -> Option<Self> {
        let KerberosSummary { mut principal, protection } = replicas.first()?.clone();
        // A client has one setting for all replicas.
        if replicas.iter().any(|other| other.principal != principal)
            && let Some((service, host)) = principal.split_once('/')
            && let Some((_, realm)) = host.split_once('@')
        {
            principal = format!("{service}/{HOST_PATTERN}@{realm}");
        }
        Some(Self { principal, protection, auth_to_local })
    }

    /// Adds to the files that Triply has written in `folder`. A site's own `core-site.xml` stays as it is.
    pub fn add_to(&self, folder: &Path) -> io::Result<()> {
        set(&folder.join("yarn-site.xml"), &[("yarn.resourcemanager.principal", &self.principal)])?;
        let rules = self.auth_to_local.join(" ").replace('\n', " ");
        let core_site = [
            ("hadoop.security.authentication", "kerberos"),
            ("hadoop.rpc.protection", &self.protection),
            ("hadoop.security.auth_to_local", if rules.is_empty() { "DEFAULT" } else { &rules }),
        ];
        set(&folder.join("core-site.xml"), &core_site)
    }
}

/// Replaces these properties, and keeps the rest of the file.
fn set(path: &Path, properties: &[(&str, &str)]) -> io::Result<()> {
    let (old, new) = (fs::read(path)?, document(properties.iter().copied()));
    let (heading, added) = new.split_once("<configuration>\n").expect("it has that root");
    let Some(old) = str::from_utf8(&old).ok().filter(|old| old.starts_with(heading)) else {
        return Ok(());
    };
    let is_replaced = |line: &str| {
        let names = |name| line.starts_with(&format!("  <property><name>{name}</name>"));
        line.ends_with("</property>\n") && properties.iter().any(|(name, _)| names(name))
    };
    let kept: String = old.split_inclusive('\n').filter(|line| !is_replaced(line)).collect();
    fs::write(path, kept.replacen(END, added.trim_end(), 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_triplys_own_files_change_and_their_other_properties_stay() {
        let folder = tempfile::tempdir().unwrap();
        let [core_site, yarn_site] =
            ["core-site.xml", "yarn-site.xml"].map(|it| folder.path().join(it));
        fs::write(&core_site, "theirs</configuration>").unwrap();
        fs::write(&yarn_site, document([("a", "b")])).unwrap();
        let replica = |name: &str| KerberosSummary { principal: name.into(), ..Default::default() };
        for replicas in [vec![replica("rm/old@R")], vec![replica("rm/a@R"), replica("rm/b@R")]] {
            ClientSecurity::of(&replicas, Vec::new()).unwrap().add_to(folder.path()).unwrap();
        }
        let expected = document([("a", "b"), ("yarn.resourcemanager.principal", "rm/_HOST@R")]);
        assert_eq!(fs::read_to_string(yarn_site).unwrap(), expected);
        assert_eq!(fs::read_to_string(core_site).unwrap(), "theirs</configuration>");
    }
}
