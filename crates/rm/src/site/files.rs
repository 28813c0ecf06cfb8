//! The files that a new cluster starts with, and that a refresh reads again.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use triply_config::ConfigError;
use triply_config::queues::QueueFileError;
use triply_model::{NodeId, Resources};
use triply_proto::store::{DrainTimeout, StoredHostLists};
use triply_proto::v1::{self, QueueConfig};
use triply_text::xml::{Configuration, Element};

const DYNAMIC: &str = "yarn.resource.dynamic";
/// What Hadoop gives a node that its file of resources lists without amounts.
const HADOOP_NODE_MB: i64 = 8192;
const HADOOP_NODE_VCORES: i64 = 8;

/// The entries of an include or exclude file, each with its own timeout if it has one.
type Hosts = BTreeMap<String, Option<DrainTimeout>>;

#[derive(Clone)]
pub(crate) struct SiteFiles {
    pub queues: Option<PathBuf>,
    pub included_nodes: Option<PathBuf>,
    pub excluded_nodes: Option<PathBuf>,
    /// For excluded hosts to which neither the file nor the call gives one.
    pub drain_timeout: Duration,
    pub node_resources: Option<PathBuf>,
    pub refresh_from: Option<PathBuf>,
}

impl SiteFiles {
    pub fn has_host_lists(&self) -> bool {
        self.included_nodes.is_some() || self.excluded_nodes.is_some()
    }

    /// Each list is sorted and in lower case, as the state keeps it. Also returns the timeouts
    /// that the exclude file gives.
    pub fn read_host_lists(
        &self,
    ) -> Result<(StoredHostLists, BTreeMap<String, DrainTimeout>), String> {
        let read = |path: &Option<PathBuf>| path.as_deref().map_or(Ok(Hosts::new()), read_hosts);
        let excluded = read(&self.excluded_nodes)?;
        let lists = StoredHostLists {
            included: read(&self.included_nodes)?.into_keys().collect(),
            excluded: excluded.keys().cloned().collect(),
        };
        triply_state::limits::check_host_lists(&lists).map_err(|cause| cause.to_string())?;
        let timeouts = excluded.into_iter().filter_map(|(host, timeout)| Some((host, timeout?)));
        Ok((lists, timeouts.collect()))
    }
}

pub(crate) fn read_queues(path: &Path) -> Result<QueueConfig, QueueFileError> {
    let file = triply_config::queues::read(path)?;
    file.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(file.config)
}

/// Reads what Hadoop's `DynamicResourceConfiguration` does.
pub(crate) fn read_node_resources(path: &Path) -> Result<Vec<(NodeId, Resources)>, String> {
    let invalid = |problem: String| ConfigError::invalid(path, problem).to_string();
    let file = Configuration::read(path).map_err(|cause| cause.to_string())?;
    let value = |key: &str| {
        let property = file.get(&format!("{DYNAMIC}.{key}")).map_err(|cause| cause.to_string())?;
        Ok::<_, String>(property.map(|property| property.value.trim().to_owned()))
    };
    let number = |key: String, default: i64| match value(&key)? {
        None => Ok(default),
        Some(text) => {
            text.parse().map_err(|_| invalid(format!("{DYNAMIC}.{key} is {text:?}, not a number")))
        }
    };
    let amount = |key: String, default: i64| {
        u64::try_from(number(key.clone(), default)?)
            .map_err(|_| invalid(format!("{DYNAMIC}.{key} is negative")))
    };
    let names = value("nodes")?.unwrap_or_default();
    let node = |name: &str| {
        let id = name.parse().map_err(|_| invalid(format!("{name:?} is not HOST:PORT")))?;
        if number(format!("{name}.overcommittimeout"), -1)? >= 0 {
            return Err(invalid(format!(
                "{DYNAMIC}.{name}.overcommittimeout is not supported, as a node that shrinks keeps its containers; remove it"
            )));
        }
        let memory_mb = amount(format!("{name}.memory"), HADOOP_NODE_MB)?;
        Ok((id, Resources::new(memory_mb, amount(format!("{name}.vcores"), HADOOP_NODE_VCORES)?)))
    };
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(node).collect()
}

/// Reads what Hadoop's `HostsFileReader` does: names between spaces with `#` comments, or
/// `<hosts><host><name>`, where a host may have a `<timeout>` in seconds.
fn read_hosts(path: &Path) -> Result<Hosts, String> {
    let invalid = |problem: String| ConfigError::invalid(path, problem).to_string();
    let text = triply_config::read_text(path).map_err(|cause| cause.to_string())?;
    let mut groups = Vec::new();
    if text.trim_start().starts_with('<') {
        for host in Element::parse(&text, path).map_err(|cause| cause.to_string())?.children {
            let fields = |name| host.children.iter().filter(move |field| field.name == name);
            let seconds = fields("timeout").next().map(|field| field.text.trim().parse::<i32>());
            let seconds = seconds
                .transpose()
                .map_err(|_| invalid("a <timeout> is not a number of seconds".to_owned()))?;
            groups.extend(fields("name").map(|names| (names.text.clone(), seconds)));
        }
    } else {
        groups.push((text, None));
    }
    let mut hosts = Hosts::new();
    for (text, seconds) in groups {
        let lines = text.lines().filter_map(|line| line.split('#').next());
        let names = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ','));
        for name in names.filter(|name| !name.is_empty()) {
            // A network or a pattern would match nothing, and its hosts would go on serving.
            if name.contains(['/', '*']) {
                let name: String = name.chars().take(80).collect();
                let problem = format!("{name:?} is not one host; list each by its name or address");
                return Err(invalid(problem));
            }
            hosts
                .insert(canonical_host(name), seconds.map(|seconds| drain_timeout(seconds).into()));
        }
    }
    Ok(hosts)
}

/// To Hadoop, a negative number of seconds is no limit.
pub(crate) fn drain_timeout(seconds: i32) -> v1::DrainTimeout {
    v1::DrainTimeout { ms: u64::try_from(seconds).ok().map(|seconds| seconds * 1000) }
}

/// One spelling for each name, and for each address.
pub(super) fn canonical_host(host: &str) -> String {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.to_ascii_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_file<T>(text: &str, read: impl FnOnce(&Path) -> T) -> T {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    fn read(text: &str) -> Result<Vec<String>, String> {
        Ok(with_file(text, read_hosts)?.into_keys().collect())
    }

    #[test]
    fn an_excluded_host_may_have_a_timeout_of_its_own() {
        let timeout_of = |field: &str| {
            let text = format!("<hosts><host><name>a</name>{field}</host></hosts>");
            with_file(&text, read_hosts).map(|hosts| hosts["a"].map(|timeout| timeout.ms))
        };
        assert_eq!(timeout_of(""), Ok(None));
        assert_eq!(timeout_of("<timeout> 9 </timeout>"), Ok(Some(Some(9000))));
        assert_eq!(timeout_of("<timeout>-1</timeout>"), Ok(Some(None)));
        assert!(timeout_of("<timeout>9s</timeout>").unwrap_err().contains("number of seconds"));
    }

    #[test]
    fn both_kinds_of_hosts_file_are_read() {
        let xml = "<hosts><host><name>a, b:1</name><timeout>9</timeout></host><host><name>c</name></host></hosts>";
        for text in ["\u{feff}# old\r\nA \u{a0}b:1 # d\r\n\r\n\tc\na", xml] {
            assert_eq!(read(text).unwrap(), ["a", "b:1", "c"]);
        }
        assert_eq!(read("2001:DB8:0::1").unwrap(), ["2001:db8::1"]);
    }

    #[test]
    fn a_network_is_refused_rather_than_left_to_match_nothing() {
        assert!(read("192.0.2.0/24").unwrap_err().contains("is not one host"));
    }
}
