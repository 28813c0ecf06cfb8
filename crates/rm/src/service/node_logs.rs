//! Reading a container's logs from its node, under this replica's certificate.
//!
//! The node lets a replica read any log. So whoever asks must first have been shown the node by a
//! detailed report on the application, which needs the right to view it.

use std::time::Duration;

use bytes::Bytes;
use triply_model::CallError;
use triply_net::tls::Role;
use triply_proto::v1::{ContainerId, ListLogsRequest, LogFile, NodeAddresses, ReadLogRequest};
use triply_proto::{Method, status};

use super::handle::Service;

const TIMEOUT: Duration = Duration::from_secs(60);

impl Service {
    /// The files with these `names`, or all if there are none.
    pub async fn log_files(
        &self,
        node: &NodeAddresses,
        container: ContainerId,
        names: Vec<String>,
    ) -> Result<Vec<LogFile>, CallError> {
        let request = ListLogsRequest { application: container.application(), files: names };
        let mut listed = self.ask_node(node, request).await?.containers.into_iter();
        let missing = || CallError::not_found(format!("{} has no logs of {container}", node.id));
        Ok(listed.find(|each| each.id == container).ok_or_else(missing)?.files)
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
