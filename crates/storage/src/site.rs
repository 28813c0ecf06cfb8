//! The site's Hadoop configuration, as far as a client of HDFS needs it.
//!
//! hdfs-native would read the files itself, but without trimming, variables, includes or `final`.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use triply_text::xml::{Configuration, Element};

pub const KEY_PROVIDER: &str = "hadoop.security.key.provider.path";

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
/// An HDFS client reads no other keys.
const PREFIXES: [&str; 4] = ["dfs.", "fs.", "hadoop.", "ipc."];
const DEPRECATED: [(&str, &str); 2] =
    [("fs.default.name", "fs.defaultFS"), ("dfs.encryption.key.provider.uri", KEY_PROVIDER)];
/// In milliseconds. Each applies where the site sets none, or 0, which would wait for ever. A read
/// is tried twice on a silent NameNode before it moves to the next.
const TIMEOUTS: [(&str, &str); 3] = [
    ("ipc.client.connect.timeout", "10000"),
    ("ipc.client.rpc-timeout.ms", "10000"),
    ("dfs.client.socket-timeout", "60000"),
];

#[derive(Clone, Default)]
pub struct Site(pub(crate) BTreeMap<String, String>);

impl Site {
    /// Without `conf_dir`, it reads the folder that `HADOOP_CONF_DIR` or `HADOOP_HOME` leads to.
    pub fn read(conf_dir: Option<&Path>) -> Result<Self> {
        let conf_dir = conf_dir.map(Path::to_owned).or_else(conf_dir_of_process);
        let mut configuration = Configuration::default();
        for file in conf_dir.iter().flat_map(|dir| FILES.map(|name| dir.join(name))) {
            if file.try_exists().with_context(|| format!("cannot read {}", file.display()))? {
                configuration.add(&Element::read(&file)?)?;
            }
        }

        let mut site = Self::default();
        let is_for_hdfs = |name: &&str| PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        for name in configuration.names().filter(is_for_hdfs) {
            let Some(property) = configuration.get(name)? else { continue };
            let value = if name.starts_with("dfs.ha.namenodes.") {
                property.value.split(',').map(str::trim).collect::<Vec<_>>().join(",")
            } else {
                property.value.trim().to_owned()
            };
            if !value.is_empty() {
                site.set(name, value);
            }
        }

        for (deprecated, name) in DEPRECATED {
            if let Some(value) = site.0.remove(deprecated) {
                site.0.entry(name.into()).or_insert(value);
            }
        }
        for (name, default) in TIMEOUTS {
            if site.get(name).and_then(|value| value.parse::<u64>().ok()).is_none_or(|ms| ms == 0) {
                site.set(name, default);
            }
        }
        // The archive's modes are exact, as in YARN: a umask would shut users out of its root.
        site.set("fs.permissions.umask-mode", "000");
        Ok(site)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn list(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        let items = self.get(name).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty())
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub(crate) fn is_kerberized(&self) -> bool {
        let method = self.get("hadoop.security.authentication");
        method.is_some_and(|method| method.eq_ignore_ascii_case("kerberos"))
    }
}

fn conf_dir_of_process() -> Option<PathBuf> {
    let below_home = || Some(Path::new(&env::var_os("HADOOP_HOME")?).join("etc/hadoop"));
    env::var_os("HADOOP_CONF_DIR").map(PathBuf::from).or_else(below_home)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_files_are_read_as_hadoop_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, body: &str| {
            let root = "<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>";
            let text = format!("\u{feff}{root}\r\n{body}</configuration>");
            fs::write(folder.path().join(name), text).unwrap();
        };
        write(
            "core-site.xml",
            "<property name='service' value='prod'/>
             <property name='fs.default.name' value=' hdfs://${service} '/>
             <property name='ipc.client.rpc-timeout.ms' value='0'/>
             <property name='ipc.client.connect.timeout' value='7' final='true'/>",
        );
        write("hdfs-site.xml", "<xi:include href='names.xml'/>");
        write(
            "names.xml",
            "<property><name>dfs.ha.namenodes.prod</name><value>nn1, nn2,\n nn3</value></property>
             <property name='ipc.client.connect.timeout' value='8'/>",
        );

        let settings = Site::read(Some(folder.path())).unwrap().0;
        assert_eq!(settings["fs.defaultFS"], "hdfs://prod");
        assert_eq!(settings["dfs.ha.namenodes.prod"], "nn1,nn2,nn3");
        assert_eq!(settings["ipc.client.connect.timeout"], "7");
        assert_eq!(settings["ipc.client.rpc-timeout.ms"], "10000");

        write("names.xml", "<property>");
        let error = Site::read(Some(folder.path())).err().unwrap().to_string();
        assert!(error.contains("names.xml:2"), "{error}");
    }
}
