//! The files that a new cluster starts with, and that a refresh reads again.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use triply_config::ConfigError;
use triply_config::queues::QueueFileError;
use triply_proto::store::StoredHostLists;
use triply_proto::v1::QueueConfig;
use triply_text::xml::Element;

#[derive(Clone)]
pub(crate) struct SiteFiles {
    pub queues: Option<PathBuf>,
    pub included_nodes: Option<PathBuf>,
    pub excluded_nodes: Option<PathBuf>,
}

impl SiteFiles {
    pub fn has_host_lists(&self) -> bool {
        self.included_nodes.is_some() || self.excluded_nodes.is_some()
    }

    /// Each list is sorted and in lower case, as the state keeps it.
    pub fn read_host_lists(&self) -> Result<StoredHostLists, String> {
        let read = |path: &Option<PathBuf>| path.as_deref().map_or(Ok(Vec::new()), read_hosts);
        let lists = StoredHostLists {
            included: read(&self.included_nodes)?,
            excluded: read(&self.excluded_nodes)?,
        };
        triply_state::limits::check_host_lists(&lists).map_err(|cause| cause.to_string())?;
        Ok(lists)
    }
}

pub(crate) fn read_queues(path: &Path) -> Result<QueueConfig, QueueFileError> {
    let file = triply_config::queues::read(path)?;
    file.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(file.config)
}

/// Reads what Hadoop's `HostsFileReader` does: names between spaces with `#` comments, or
/// `<hosts><host><name>`.
fn read_hosts(path: &Path) -> Result<Vec<String>, String> {
    let mut text = triply_config::read_text(path).map_err(|cause| cause.to_string())?;
    if text.trim_start().starts_with('<') {
        let root = Element::parse(&text, path).map_err(|cause| cause.to_string())?;
        let fields = root.children.into_iter().flat_map(|host| host.children);
        text = fields.filter(|field| field.name == "name").map(|name| name.text + "\n").collect();
    }
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let names = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ','));
    let mut hosts = BTreeSet::new();
    for name in names.filter(|name| !name.is_empty()) {
        // A network or a pattern would match nothing, and its hosts would go on serving.
        if name.contains(['/', '*']) {
            let name: String = name.chars().take(80).collect();
            let problem = format!("{name:?} is not one host; list each by its name or address");
            return Err(ConfigError::invalid(path, problem).to_string());
        }
        hosts.insert(canonical_host(name));
    }
    Ok(hosts.into_iter().collect())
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
    fn read(text: &str) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        super::read_hosts(file.path())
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
