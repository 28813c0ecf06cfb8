//! A client's calls about nodes and queues.

use std::collections::BTreeSet;

use triply_hadoop::proto::yarn;
use triply_hadoop::records::{int, long};
use triply_hadoop::view::{ClusterView, QueueTree, Ratio, resource_units};
use triply_proto::v1::{self, QueueReport, Resources};

use super::{Answer, Session, reports};
use crate::service::QueueName;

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

    /// As in Hadoop, an unknown or ambiguous name gets an empty answer.
    pub(super) async fn queue(
        &self,
        request: yarn::GetQueueInfoRequest,
    ) -> Answer<yarn::GetQueueInfoResponse> {
        let queues = self.ask(v1::GetQueuesRequest { stale: false }).await?.queues;
        let name = self.service.inspect(|cluster| QueueName::resolve(cluster, &request.queue_name));
        let meant: Vec<_> = queues.iter().filter(|queue| name.means(&queue.path)).collect();
        let [queue] = meant[..] else { return Ok(Default::default()) };
        let depth = match (request.include_child_queues, request.recursive) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => usize::MAX,
        };
        let mut info = queue_info(&QueueTree::new(&queues), queue, depth);
        if request.include_applications {
            let unfinished =
                [yarn::YarnApplicationState::Accepted, yarn::YarnApplicationState::Running];
            let application_states = unfinished.map(Into::into).into();
            let all = yarn::GetApplicationsRequest { application_states, ..Default::default() };
            info.applications = self.applications(all).await?.applications;
            let subtree = format!("{}.", queue.path);
            info.applications
                .retain(|found| found.queue == queue.path || found.queue.starts_with(&subtree));
        }
        Ok(yarn::GetQueueInfoResponse { queue_info: Some(info) })
    }
}

/// With `depth` levels of children.
fn queue_info(tree: &QueueTree, queue: &QueueReport, depth: usize) -> yarn::QueueInfo {
    let view = tree.view(queue);
    let children = if depth == 0 { Vec::new() } else { tree.children(queue) };
    yarn::QueueInfo {
        queue_name: view.name.into(),
        queue_path: queue.path.clone(),
        state: view.state.into(),
        capacity: view.capacity.fraction(),
        maximum_capacity: view.maximum_capacity.fraction(),
        current_capacity: view.used_capacity.fraction(),
        weight: queue.weight_ppm.map_or(-1.0, |weight| Ratio::from_ppm(weight).fraction()),
        max_parallel_apps: view.max_running,
        accessible_node_labels: if queue.labels.all {
            vec!["*".into()]
        } else {
            queue.labels.names.clone()
        },
        default_node_label_expression: Some(queue.default_label.clone())
            .filter(|label| !label.is_empty()),
        preemption_disabled: !queue.preemptable,
        queue_statistics: statistics(queue, &view.available),
        child_queues: children
            .into_iter()
            .map(|child| queue_info(tree, child, depth - 1))
            .collect(),
        applications: Vec::new(),
    }
}

fn statistics(queue: &QueueReport, available: &Resources) -> yarn::QueueStatistics {
    yarn::QueueStatistics {
        num_apps_running: queue.running_applications.into(),
        num_apps_pending: queue.waiting_applications.into(),
        num_active_users: long(queue.users.len() as u64),
        available_memory_mb: long(available.memory_mb),
        allocated_memory_mb: long(queue.allocated.memory_mb),
        pending_memory_mb: long(queue.pending.memory_mb),
        reserved_memory_mb: long(queue.reserved.memory_mb),
        available_vcores: long(available.vcores),
        allocated_vcores: long(queue.allocated.vcores),
        pending_vcores: long(queue.pending.vcores),
        reserved_vcores: long(queue.reserved.vcores),
        allocated_containers: queue.containers.into(),
    }
}
