//! The calls about node labels and node attributes, of clients and of administrators.

use std::collections::{BTreeMap, BTreeSet};

use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{self, AttributeMappingOperationType as Operation};
use triply_hadoop::records::{attribute_list, attribute_map};
use triply_proto::v1::{self, AttributeChange, ChangeAttributesRequest, ChangeLabelsRequest};

use super::{Answer, Session};

impl Session<'_> {
    async fn all_labels(&self) -> Answer<v1::GetLabelsResponse> {
        self.ask(v1::GetLabelsRequest {}).await
    }

    pub(super) async fn labels(&self) -> Answer<yarn::GetClusterNodeLabelsResponse> {
        let labels = self.all_labels().await?.labels.into_iter();
        let labels = labels.map(|(name, is_exclusive)| yarn::NodeLabel { name, is_exclusive });
        Ok(yarn::GetClusterNodeLabelsResponse { node_labels: labels.collect() })
    }

    pub(super) async fn labels_by_node(&self) -> Answer<yarn::GetNodesToLabelsResponse> {
        let pair = |v1::NodeLabel { node, label }| yarn::NodeIdToLabels {
            node_id: node.into(),
            node_labels: vec![label],
        };
        let node_to_labels = self.all_labels().await?.nodes.into_iter().map(pair).collect();
        Ok(yarn::GetNodesToLabelsResponse { node_to_labels })
    }

    pub(super) async fn nodes_by_label(
        &self,
        request: yarn::GetLabelsToNodesRequest,
    ) -> Answer<yarn::GetLabelsToNodesResponse> {
        let wanted = BTreeSet::from_iter(request.node_labels);
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for v1::NodeLabel { node, label } in self.all_labels().await?.nodes {
            if wanted.is_empty() || wanted.contains(&label) {
                by_label.entry(label).or_default().push(node.into());
            }
        }
        let pair = |(node_labels, node_id)| yarn::LabelsToNodeIds { node_labels, node_id };
        Ok(yarn::GetLabelsToNodesResponse {
            labels_to_nodes: by_label.into_iter().map(pair).collect(),
        })
    }

    pub(super) async fn add_labels(
        &self,
        request: yarn::AddToClusterNodeLabelsRequest,
    ) -> Answer<()> {
        let labels = request.node_labels.into_iter();
        let add = labels.map(|label| (label.name.trim().to_owned(), label.is_exclusive)).collect();
        self.ask(ChangeLabelsRequest { add, ..Default::default() }).await.map(drop)
    }

    pub(super) async fn remove_labels(
        &self,
        request: yarn::RemoveFromClusterNodeLabelsRequest,
    ) -> Answer<()> {
        let remove = request.node_labels.iter().map(|label| label.trim().to_owned()).collect();
        self.ask(ChangeLabelsRequest { remove, ..Default::default() }).await.map(drop)
    }

    pub(super) async fn replace_labels(
        &self,
        request: yarn::ReplaceLabelsOnNodeRequest,
    ) -> Answer<()> {
        let assignment = |yarn::NodeIdToLabels { node_id, node_labels }| {
            let node = v1::NodeId::from(node_id);
            match node_labels.len() {
                0 | 1 => Ok(v1::NodeLabel { node, label: node_labels.concat().trim().to_owned() }),
                count => Err(Exception::yarn(format!(
                    "{count} labels specified on host={}, and a node may have one",
                    node.host
                ))),
            }
        };
        let nodes = request.node_to_labels.into_iter().map(assignment).collect::<Answer<_>>()?;
        let known_nodes_only = request.fail_on_unknown_nodes.unwrap_or(false);
        self.ask(ChangeLabelsRequest { nodes, known_nodes_only, ..Default::default() })
            .await
            .map(drop)
    }

    pub(super) async fn attribute_names(&self) -> Answer<yarn::GetClusterNodeAttributesResponse> {
        let hosts = self.all_labels().await?.attributes;
        let names: BTreeSet<_> = hosts.values().flat_map(|all| all.values.keys()).collect();
        let info = |name: &String| yarn::NodeAttributeInfo {
            attribute_key: yarn::NodeAttributeKey::named(name),
            attribute_type: yarn::NodeAttributeType::String.into(),
        };
        Ok(yarn::GetClusterNodeAttributesResponse {
            node_attributes: names.into_iter().map(info).collect(),
        })
    }

    pub(super) async fn hosts_by_attribute(
        &self,
        request: yarn::GetAttributesToNodesRequest,
    ) -> Answer<yarn::GetAttributesToNodesResponse> {
        let wanted: BTreeSet<_> =
            request.node_attributes.iter().map(|key| key.full_name()).collect();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (host, attributes) in self.all_labels().await?.attributes {
            for (name, attribute_value) in attributes.values {
                if wanted.is_empty() || wanted.contains(&name) {
                    let value =
                        yarn::NodeToAttributeValue { hostname: host.clone(), attribute_value };
                    by_name.entry(name).or_default().push(value);
                }
            }
        }
        let pair = |(name, node_value_map): (String, _)| yarn::AttributeToNodes {
            node_attribute: yarn::NodeAttributeKey::named(&name),
            node_value_map,
        };
        Ok(yarn::GetAttributesToNodesResponse {
            attributes_to_nodes: by_name.into_iter().map(pair).collect(),
        })
    }

    pub(super) async fn attributes_by_host(
        &self,
        request: yarn::GetNodesToAttributesRequest,
    ) -> Answer<yarn::GetNodesToAttributesResponse> {
        let wanted = BTreeSet::from_iter(request.hostnames);
        let mut hosts = self.all_labels().await?.attributes;
        hosts.retain(|host, _| wanted.is_empty() || wanted.contains(host));
        let pair =
            |(node, all)| yarn::NodeToAttributes { node, node_attributes: attribute_list(all) };
        Ok(yarn::GetNodesToAttributesResponse {
            nodes_to_attributes: hosts.into_iter().map(pair).collect(),
        })
    }

    pub(super) async fn map_attributes(
        &self,
        request: yarn::NodesToAttributesMappingRequest,
    ) -> Answer<()> {
        let change = match request.operation() {
            Operation::Replace => AttributeChange::Replace,
            Operation::Add => AttributeChange::Add,
            Operation::Remove => AttributeChange::Remove,
        };
        let hosts = request.node_to_attributes.into_iter();
        let request = ChangeAttributesRequest {
            operation: change.into(),
            hosts: hosts.map(|each| (each.node, attribute_map(each.node_attributes))).collect(),
            known_nodes_only: request.fail_on_unknown_nodes,
        };
        self.ask(request).await.map(drop)
    }
}
