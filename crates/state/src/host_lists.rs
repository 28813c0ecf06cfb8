//! Which hosts may serve: Hadoop's include and exclude files, as `NodesListManager` reads them.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use triply_model::NodeId;
use triply_proto::store::StoredHostLists;

use crate::NodeProfile;

/// An entry is a host, a host and port, or an IP address. Invariant: entries are in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostLists {
    /// Empty admits every host.
    included: BTreeSet<String>,
    excluded: BTreeSet<String>,
    has_addresses: bool,
}

impl HostLists {
    pub fn is_empty(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Whether any entry is an IP address, so that nodes' names must be looked up.
    pub fn has_addresses(&self) -> bool {
        self.has_addresses
    }

    /// Why `node` may not serve, if it may not.
    pub fn objection_to(&self, node: &NodeProfile) -> Option<&'static str> {
        if self.is_empty() {
            return None;
        }
        let names = entries_for(&node.id, &node.addresses);
        let is_in = |list: &BTreeSet<String>| names.iter().any(|name| list.contains(name));
        if is_in(&self.excluded) {
            Some("the exclude file lists it")
        } else if !self.included.is_empty() && !is_in(&self.included) {
            Some("the include file does not list it")
        } else {
            None
        }
    }
}

/// Each entry that would name a node.
pub(crate) fn entries_for(id: &NodeId, addresses: &[String]) -> Vec<String> {
    let hosts = [&id.host].into_iter().chain(addresses).map(|host| host.to_ascii_lowercase());
    hosts.flat_map(|host| [format!("{host}:{}", id.port), host]).collect()
}

impl From<StoredHostLists> for HostLists {
    fn from(lists: StoredHostLists) -> Self {
        let set = |list: Vec<String>| list.iter().map(|entry| entry.to_ascii_lowercase()).collect();
        let is_address =
            |entry: &String| entry.parse::<IpAddr>().is_ok() || entry.parse::<SocketAddr>().is_ok();
        let has_addresses = lists.included.iter().chain(&lists.excluded).any(is_address);
        Self { included: set(lists.included), excluded: set(lists.excluded), has_addresses }
    }
}

impl From<&HostLists> for StoredHostLists {
    fn from(lists: &HostLists) -> Self {
        let list = |set: &BTreeSet<String>| set.iter().cloned().collect();
        Self { included: list(&lists.included), excluded: list(&lists.excluded) }
    }
}
