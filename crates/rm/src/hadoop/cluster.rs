//! A client's calls about the cluster and its nodes.

use std::collections::BTreeSet;

use triply_hadoop::proto::yarn;
use triply_hadoop::records::int;
use triply_hadoop::view::{ClusterView, resource_units};
use triply_proto::v1;

use super::{Answer, Session, reports};

impl Session<'_> {
    pub(super) async fn overview(&self) -> Answer<v1::GetClusterResponse> {
        self.ask(v1::GetClusterRequest { stale: false }).await
    }

    pub(super) async fn metrics(&self) -> Answer<yarn::GetClusterMetricsResponse> {
        let cluster = self.overview().await?;
        let nodes = cluster.nodes;
        let cluster_metrics = yarn::YarnClusterMetrics {
            num_node_managers: int(ClusterView::new(&cluster).live_nodes),
            num_active_nms: int(nodes.running),
            num_unhealthy_nms: int(nodes.unhealthy),
            num_decommissioning_nms: int(nodes.decommissioning),
            num_decommissioned_nms: int(nodes.decommissioned),
            num_lost_nms: int(nodes.lost),
            num_shutdown_nms: int(nodes.shutdown),
        };
        Ok(yarn::GetClusterMetricsResponse { cluster_metrics })
    }

    pub(super) async fn resource_types(&self) -> Answer<yarn::GetAllResourceTypeInfoResponse> {
        let capacity = self.overview().await?.capacity;
        let types = capacity.iter().map(|(name, _)| yarn::ResourceTypeInfo {
            name: name.into(),
            units: resource_units(name).into(),
            r#type: yarn::ResourceTypes::Countable.into(),
        });
        Ok(yarn::GetAllResourceTypeInfoResponse { resource_type_info: types.collect() })
    }

    pub(super) async fn nodes(
        &self,
        request: yarn::GetClusterNodesRequest,
    ) -> Answer<yarn::GetClusterNodesResponse> {
        let mut node_reports = self.all_nodes().await?;
        node_reports.retain(|node| {
            request.node_states.is_empty() || request.node_states.contains(&node.node_state)
        });
        Ok(yarn::GetClusterNodesResponse { node_reports })
    }

    pub(super) async fn labels(&self) -> Answer<yarn::GetClusterNodeLabelsResponse> {
        let names: BTreeSet<_> =
            self.all_nodes().await?.into_iter().flat_map(|node| node.node_labels).collect();
        let node_labels =
            names.into_iter().map(|name| yarn::NodeLabel { name, is_exclusive: true }).collect();
        Ok(yarn::GetClusterNodeLabelsResponse { node_labels })
    }

    pub(super) async fn labels_by_node(&self) -> Answer<yarn::GetNodesToLabelsResponse> {
        let labelled =
            self.all_nodes().await?.into_iter().filter(|node| !node.node_labels.is_empty());
        let pairs = labelled.map(|node| yarn::NodeIdToLabels {
            node_id: node.node_id,
            node_labels: node.node_labels,
        });
        Ok(yarn::GetNodesToLabelsResponse { node_to_labels: pairs.collect() })
    }

    pub(super) async fn list_nodes(&self) -> Answer<Vec<v1::NodeReport>> {
        Ok(self.ask(v1::ListNodesRequest::default()).await?.nodes)
    }

    async fn all_nodes(&self) -> Answer<Vec<yarn::NodeReport>> {
        Ok(self.list_nodes().await?.into_iter().map(reports::node).collect())
    }
}
