//! The cluster's totals, and its nodes.

use triply_proto::v1::{GetClusterResponse, NodeReport, NodeState, Resources};

/// What Hadoop's `ClusterMetricsInfo` and `YarnClusterMetrics` add to a report.
pub struct ClusterView {
    pub available: Resources,
    pub submitted_applications: u64,
    /// Those that are running, unhealthy or decommissioning.
    pub live_nodes: u32,
    pub total_nodes: u32,
}

impl ClusterView {
    pub fn new(report: &GetClusterResponse) -> Self {
        let (apps, nodes) = (report.applications, report.nodes);
        let live_nodes = nodes.running + nodes.unhealthy + nodes.decommissioning;
        Self {
            available: &report.capacity - &report.allocated,
            submitted_applications: apps.accepted
                + apps.running
                + apps.finished
                + apps.failed
                + apps.killed,
            live_nodes,
            total_nodes: live_nodes + nodes.decommissioned + nodes.lost + nodes.shutdown,
        }
    }
}

/// What Hadoop's `NodeInfo` adds to a report.
pub struct NodeView {
    pub available: Resources,
    /// The default partition has none.
    pub label: Option<String>,
    /// Zero if this leader has not heard from the node.
    pub last_health_update_ms: u64,
    /// What its containers really use.
    pub cores_in_use: f64,
    /// It has not been lost, shut down or decommissioned.
    pub is_live: bool,
}

impl NodeView {
    pub fn new(report: &NodeReport) -> Self {
        Self {
            available: &report.capacity - &report.allocated,
            label: Some(report.partition.clone()).filter(|label| !label.is_empty()),
            last_health_update_ms: report.last_heard_ms.unwrap_or(0),
            cores_in_use: report.used.map_or(0.0, |used| used.millicores as f64 / 1000.0),
            is_live: report.state() <= NodeState::Decommissioning,
        }
    }
}

/// The `units` of Hadoop's `ResourceInformation`.
pub fn resource_units(name: &str) -> &'static str {
    if name == Resources::MEMORY { "Mi" } else { "" }
}

/// A label, or Hadoop's name for the nodes without one.
pub fn partition_name(label: &str) -> String {
    if label.is_empty() { "<DEFAULT_PARTITION>" } else { label }.into()
}
