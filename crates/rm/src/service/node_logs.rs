//! Reading a container's logs from its node, under this replica's certificate.
//!
//! The node lets a replica read any log. So whoever asks must first have been given the node by
//! [`Service::log_holder`], which checks the right to view the application.

use std::time::Duration;

use bytes::Bytes;
use triply_model::CallError;
use triply_net::tls::Role;
use triply_proto::v1::{
    Caller, ContainerId, ContainerLogs, ListLogsRequest, NodeAddresses, NodeId, ReadLogRequest,
};
use triply_proto::{Method, status};
use triply_state::Rejection;

use super::handle::Service;
use super::reports;

const TIMEOUT: Duration = Duration::from_secs(60);

impl Service {
    /// The owner of the container's application, and the node, if `caller` may read its logs there.
    pub async fn log_holder(
        &self,
        caller: &Caller,
        node: &NodeId,
        container: ContainerId,
    ) -> Result<(String, NodeAddresses), CallError> {
        // A log matters most when the cluster is in trouble, so this needs no leader.
        if self.has_leader() {
            self.catch_up().await?;
        }
        // Without its groups, a caller has only the rights of its own name.
        let found = self.groups.of(caller).await;
        let groups = found.as_ref().cloned().unwrap_or_default();
        let (caller, view) = (Caller { groups, ..caller.clone() }, self.view());
        let id = container.application().into();
        let application = view.application(id).ok_or(Rejection::UnknownApplication(id))?;
        if !view.may_view(&(&caller).into(), application) {
            found?;
            let (name, owner) = (&caller.name, &application.user);
            return Err(CallError::denied(format!("{name} may not read the logs of {owner}")));
        }
        let holder =
            view.node_named(&node.into()).filter(|each| application.nodes.contains(each.number));
        let missing = || CallError::not_found(format!("{container} did not run on {node}"));
        Ok((application.user.clone(), reports::addresses(holder.ok_or_else(missing)?)))
    }

    /// The files with these `names`, or all if there are none.
    pub async fn log_files(
        &self,
        node: &NodeAddresses,
        container: ContainerId,
        names: Vec<String>,
    ) -> Result<ContainerLogs, CallError> {
        let request = ListLogsRequest { application: container.application(), files: names };
        let mut listed = self.ask_node(node, request).await?.containers.into_iter();
        let missing = || CallError::not_found(format!("{} has no logs of {container}", node.id));
        listed.find(|each| each.id == container).ok_or_else(missing)
    }

    /// At most 1 MiB, and nothing at the end of the file.
    pub async fn read_log(
        &self,
        node: &NodeAddresses,
        request: ReadLogRequest,
    ) -> Result<Bytes, CallError> {
        Ok(self.ask_node(node, request).await?.data)
    }

    async fn ask_node<M: Method>(
        &self,
        node: &NodeAddresses,
        request: M,
    ) -> Result<M::Response, CallError> {
        let silent = |cause: &dyn std::fmt::Display| {
            let id = &node.id;
            format!("{id} gave no log ({cause}); `triply logs` also reads aggregated ones")
        };
        let channel = self.router.tls.channel(&node.api, Role::Node);
        let channel = channel.map_err(|cause| CallError::unavailable(silent(&cause)))?;
        let answer = tokio::time::timeout(TIMEOUT, M::send(channel, tonic::Request::new(request)));
        let answer = answer.await.map_err(|cause| CallError::unavailable(silent(&cause)))?;
        answer.map_err(|refusal| {
            CallError::new(status::to_error(&refusal).kind, silent(&refusal.message()))
        })
    }
}
