//! The endpoint for Hadoop's `NMClient`: `ContainerManagementProtocol`.

use std::sync::Arc;

use tonic::{Code, Status};
use triply_hadoop::ipc::{Call, Credential, Exception, Handler, Peer, protocol};
use triply_hadoop::proto::yarn;
use triply_hadoop::tokens::{Claims, ContainerClaims, NodeClaims};
use triply_proto::v1;

use crate::node::Node;

type Answer<T> = Result<T, Exception>;

pub struct Endpoint(pub Arc<Node>);

impl Handler for Endpoint {
    type Caller = NodeClaims;

    async fn password(&self, identifier: &[u8]) -> Answer<Vec<u8>> {
        self.0.password(identifier).await.map_err(exception)
    }

    async fn admit(&self, credential: Credential, _: Peer) -> Answer<NodeClaims> {
        match credential {
            Credential::Token { identifier } => claims_in(&identifier),
            Credential::Simple { .. } => Err(Exception::new(
                Exception::ACCESS_CONTROL,
                "this port needs a master's token for this node",
            )),
        }
    }

    async fn call(&self, master: &NodeClaims, call: Call) -> Answer<Vec<u8>> {
        match (call.protocol.as_str(), call.method.as_str()) {
            (protocol::CONTAINERS, "startContainers") => {
                call.answer(|request| self.start(master, request)).await
            }
            (protocol::CONTAINERS, "stopContainers") => {
                call.answer(|request| self.stop(master, request)).await
            }
            (protocol::CONTAINERS, "getContainerStatuses") => {
                call.answer(|request| self.get(master, request)).await
            }
            _ => Err(call.unsupported()),
        }
    }
}

/// Each call names several containers, which succeed or fail one by one.
impl Endpoint {
    async fn start(
        &self,
        master: &NodeClaims,
        request: yarn::StartContainersRequest,
    ) -> Answer<yarn::StartContainersResponse> {
        let mut response = yarn::StartContainersResponse::default();
        for start in request.start_container_request {
            let id = claims_in::<ContainerClaims>(&start.container_token.identifier)?.id.into();
            let (container_token, launch) =
                (start.container_token.into(), start.container_launch_context.into());
            match self
                .0
                .start_container(master, v1::StartContainerRequest { container_token, launch })
                .await
            {
                Ok(started) => {
                    let services = started.service_metadata.into_iter();
                    response.services_meta_data =
                        services.map(|(key, value)| yarn::StringBytesMap { key, value }).collect();
                    response.succeeded_requests.push(id);
                }
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }

    async fn stop(
        &self,
        master: &NodeClaims,
        request: yarn::StopContainersRequest,
    ) -> Answer<yarn::StopContainersResponse> {
        let mut response = yarn::StopContainersResponse::default();
        for id in request.container_id {
            match self.0.stop_container(master, id.into()).await {
                // Masters stop containers that ended long ago, and expect that to work.
                Err(status) if status.code() != Code::NotFound => {
                    response.failed_requests.push(failure(id, status))
                }
                _ => response.succeeded_requests.push(id),
            }
        }
        Ok(response)
    }

    async fn get(
        &self,
        master: &NodeClaims,
        request: yarn::GetContainerStatusesRequest,
    ) -> Answer<yarn::GetContainerStatusesResponse> {
        let mut response = yarn::GetContainerStatusesResponse::default();
        for id in request.container_id {
            match self.0.get_container(master, id.into()) {
                Ok(found) => response.status.push(yarn::ContainerStatus {
                    capability: Some((&found.size).into()),
                    ..yarn::ContainerStatus::new(id.into(), found.exit)
                }),
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }
}

fn claims_in<C: Claims>(identifier: &[u8]) -> Answer<C> {
    C::read(identifier)
        .map(|(claims, _)| claims)
        .map_err(|error| Exception::new(Exception::INVALID_TOKEN, error))
}

fn exception(status: Status) -> Exception {
    let class = if status.code() == Code::Unauthenticated {
        Exception::INVALID_TOKEN
    } else {
        Exception::YARN
    };
    Exception::new(class, status.message())
}

fn failure(container_id: yarn::ContainerId, status: Status) -> yarn::ContainerExceptionMap {
    let Exception { class, message } = exception(status);
    let exception = yarn::SerializedException { message, class_name: class, trace: String::new() };
    yarn::ContainerExceptionMap { container_id, exception }
}
