//! Calls about node labels and node attributes.

use triply_model::CallError;
use triply_proto::store;
use triply_proto::store::command::Kind;
use triply_proto::v1::{
    Caller, ChangeAttributesRequest, ChangeLabelsRequest, Done, GetLabelsRequest,
    GetLabelsResponse, NodeLabel,
};
use triply_state::Cluster;

use crate::service::access::Access;
use crate::service::audit::Audited;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::turns::read_for;

impl Call for GetLabelsRequest {
    const ACCESS: Access = Access::Anyone;

    fn place(&self) -> Place {
        Place::Here { stale: false }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetLabelsResponse, CallError> {
        let cluster = service.view();
        read_for(caller, move || describe(&cluster)).await
    }
}

fn describe(cluster: &Cluster) -> GetLabelsResponse {
    let (labels, mut response) = (cluster.labels(), GetLabelsResponse::default());
    let of_nodes = cluster.nodes().map(|node| (&node.id, node.partition()));
    for (id, label) in of_nodes.chain(labels.promised()).filter(|(_, label)| !label.is_empty()) {
        response.labels.insert(label.to_string(), true);
        response.nodes.push(NodeLabel { node: id.into(), label: label.to_string() });
    }
    response.labels.extend(labels.declared().map(|(label, kind)| (label.to_string(), kind)));

    let present = cluster.nodes().filter(|node| node.is_present());
    let own = present.map(|node| (node.id.host.as_str(), &*node.attributes));
    for (host, attributes) in own.chain(labels.hosts()).filter(|(_, all)| !all.values.is_empty()) {
        let all = response.attributes.entry(host.to_owned()).or_default();
        all.values.extend(attributes.values.clone());
    }
    response
}

impl Call for ChangeLabelsRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some(store::ChangeLabelsRequest::from(self).change())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.view().require_level(2, "changing the cluster's labels")?;
        service.proposer.propose(caller, Kind::ChangeLabels(self.into())).await?;
        Ok(Done {})
    }
}

impl Call for ChangeAttributesRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some(store::ChangeAttributesRequest::from(self).change())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.view().require_level(2, "changing attributes")?;
        service.proposer.propose(caller, Kind::ChangeAttributes(self.into())).await?;
        Ok(Done {})
    }
}
