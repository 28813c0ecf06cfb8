//! What a replica learns from the site that it runs at: its files, its names and its racks.

mod files;
mod locator;
mod topology;

pub(crate) use self::files::{SiteFiles, drain_timeout, read_node_resources, read_queues};
pub(crate) use self::locator::{DEFAULT_RACK, Locator, addresses_of};
pub(crate) use self::topology::Topology;
