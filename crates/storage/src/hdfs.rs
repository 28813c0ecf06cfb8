//! Making an HDFS client from the site's Hadoop configuration.
//!
//! hdfs-native would read the files itself, but without trimming, variables, includes or `final`.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use hdfs_native::HdfsError;
use hdfs_native::sync::{Client, ClientBuilder};
use triply_text::xml::{Configuration, Element};
use url::Url;

type Settings = BTreeMap<String, String>;

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
/// An HDFS client reads no other keys.
const PREFIXES: [&str; 4] = ["dfs.", "fs.", "hadoop.", "ipc."];
/// In milliseconds. Each applies where the site sets none, or 0, which would wait for ever. A read
/// is tried twice on a silent NameNode before it moves to the next.
const TIMEOUTS: [(&str, &str); 3] = [
    ("ipc.client.connect.timeout", "10000"),
    ("ipc.client.rpc-timeout.ms", "10000"),
    ("dfs.client.socket-timeout", "60000"),
];
const NAMENODE_PORT: u16 = 8020;

/// Without `user`, HDFS is told `HADOOP_USER_NAME` or the name of the process's account.
pub fn connect(url: &Url, user: Option<&str>) -> Result<Client> {
    let mut settings = read_settings(conf_dir().as_deref())?;
    let build = |port, settings: &Settings| {
        let mut url = url.clone();
        // Without a host it can have no port, and means the default file system.
        url.set_port(port).ok();
        // There are no files below this path, so the library reads none.
        let builder = ClientBuilder::new().with_config_dir("/dev/null");
        let builder = builder.with_url(url).with_config(settings.clone());
        user.into_iter().fold(builder, ClientBuilder::with_user).build()
    };
    // As in Hadoop, a name service goes before a host, even with the port that MapReduce adds.
    if let Ok(client) = build(None, &settings) {
        return Ok(client);
    }
    // There is no failover to wait for, so a mistaken name fails in seconds rather than minutes.
    settings.insert("dfs.client.failover.max.attempts".into(), "4".into());
    build(url.port().or(Some(NAMENODE_PORT)), &settings).context("check `HADOOP_CONF_DIR`")
}

fn conf_dir() -> Option<PathBuf> {
    let below_home = || Some(Path::new(&env::var_os("HADOOP_HOME")?).join("etc/hadoop"));
    env::var_os("HADOOP_CONF_DIR").map(PathBuf::from).or_else(below_home)
}

fn read_settings(conf_dir: Option<&Path>) -> Result<Settings> {
    let mut configuration = Configuration::default();
    for file in conf_dir.into_iter().flat_map(|dir| FILES.map(|name| dir.join(name))) {
        if file.try_exists().with_context(|| format!("cannot read {}", file.display()))? {
            configuration.add(&Element::read(&file)?)?;
        }
    }

    let mut settings = Settings::new();
    let is_for_hdfs = |name: &&str| PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    for name in configuration.names().filter(is_for_hdfs) {
        let Some(property) = configuration.get(name)? else { continue };
        let value = if name.starts_with("dfs.ha.namenodes.") {
            property.value.split(',').map(str::trim).collect::<Vec<_>>().join(",")
        } else {
            property.value.trim().to_owned()
        };
        if !value.is_empty() {
            settings.insert(name.to_owned(), value);
        }
    }

    if let Some(deprecated) = settings.remove("fs.default.name") {
        settings.entry("fs.defaultFS".into()).or_insert(deprecated);
    }
    for (name, default) in TIMEOUTS {
        let set_ms = settings.get(name).and_then(|value| value.parse::<u64>().ok());
        if set_ms.is_none_or(|ms| ms == 0) {
            settings.insert(name.into(), default.into());
        }
    }
    // The archive's modes are exact, as in YARN: a umask would shut users out of its root.
    settings.insert("fs.permissions.umask-mode".into(), "000".into());
    Ok(settings)
}

/// Drops the Java stack that comes with a NameNode's refusal.
pub fn brief(error: HdfsError) -> anyhow::Error {
    let text = match error {
        HdfsError::RPCError(_, text)
        | HdfsError::FatalRPCError(_, text)
        | HdfsError::PermissionDenied(text) => format!("HDFS refuses: {text}"),
        other => other.to_string(),
    };
    anyhow!("{}", text.lines().next().unwrap_or_default())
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

        let settings = read_settings(Some(folder.path())).unwrap();
        assert_eq!(settings["fs.defaultFS"], "hdfs://prod");
        assert_eq!(settings["dfs.ha.namenodes.prod"], "nn1,nn2,nn3");
        assert_eq!(settings["ipc.client.connect.timeout"], "7");
        assert_eq!(settings["ipc.client.rpc-timeout.ms"], "10000");

        write("names.xml", "<property>");
        let error = read_settings(Some(folder.path())).unwrap_err().to_string();
        assert!(error.contains("names.xml:2"), "{error}");
    }
}
