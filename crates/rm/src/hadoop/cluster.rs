//! A client's calls about the cluster and its nodes.

use triply_hadoop::proto::yarn;
use triply_hadoop::records::int;
use triply_hadoop::view::{ClusterView, resource_units};
use triply_proto::v1;

use super::{Answer, Session, exception, reports};
use crate::service::paging::check_filters;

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
        let resource_type_info = self.types_of(&self.overview().await?.capacity);
        Ok(yarn::GetAllResourceTypeInfoResponse { resource_type_info })
    }

    /// Each resource that `amounts` names, or that has a unit.
    pub(super) fn types_of(&self, amounts: &v1::Resources) -> Vec<yarn::ResourceTypeInfo> {
        let (units, mut all) = (self.units(), amounts.clone());
        units.keys().for_each(|name| all.set(name, 1));
        let types = all.iter().map(|(name, _)| yarn::ResourceTypeInfo {
            name: name.into(),
            units: units.get(name).map_or(resource_units(name), String::as_str).into(),
            r#type: yarn::ResourceTypes::Countable.into(),
        });
        types.collect()
    }

    pub(super) async fn nodes(
        &self,
        request: yarn::GetClusterNodesRequest,
    ) -> Answer<yarn::GetClusterNodesResponse> {
        check_filters(&request, request.node_states.len()).map_err(exception)?;
        let mut node_reports = self.all_nodes().await?;
        node_reports.retain(|node| {
            request.node_states.is_empty() || request.node_states.contains(&node.node_state)
        });
        Ok(yarn::GetClusterNodesResponse { node_reports })
    }

    pub(super) async fn list_nodes(&self) -> Answer<Vec<v1::NodeReport>> {
        Ok(self.ask(v1::ListNodesRequest::default()).await?.nodes)
    }

    async fn all_nodes(&self) -> Answer<Vec<yarn::NodeReport>> {
        Ok(self.list_nodes().await?.into_iter().map(reports::node).collect())
    }
}
