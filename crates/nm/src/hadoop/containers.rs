//! The methods of `ContainerManagementProtocol`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use triply_hadoop::ipc::{Call, Exception};
use triply_hadoop::proto::yarn::{self, ContainerSubState, LocalizationState};
use triply_hadoop::tokens::{ContainerClaims, NodeClaims};
use triply_proto::v1;

use super::errors::{Answer, claims_in, exception, failure};
use crate::changes::Localization;
use crate::ledger::{Container, Phase};
use crate::node::Node;
use crate::service::check_owner;

const MAX_BATCH: usize = 1000;
/// Each entry may wait for a key or a heartbeat, while the call keeps room that others need.
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LOCALIZATIONS_BYTES: usize = 16 << 20;

/// One master's call.
pub struct Session<'a> {
    pub node: &'a Arc<Node>,
    pub master: &'a NodeClaims,
}

impl Session<'_> {
    pub async fn serve(&self, call: &Call) -> Answer<Vec<u8>> {
        match call.method.as_str() {
            "startContainers" => call.answer(|request| self.start(request)).await,
            "stopContainers" => call.answer(|request| self.stop(request)).await,
            "getContainerStatuses" => call.answer(|request| self.statuses(request)).await,
            "updateContainer" | "increaseContainersResource" => {
                call.answer(|request| self.update(request)).await
            }
            "signalToContainer" => call.answer(|request| self.signal(request)).await,
            "localize" => call.answer(|request| self.localize(request)).await,
            "getLocalizationStatuses" => call.answer(|request| self.localizations(request)).await,
            "reInitializeContainer" => call.answer(|request| self.reinitialize(request)).await,
            "restartContainer" => call.answer(|id| self.restart(id)).await,
            "rollbackLastReInitialization" => call.answer(|id| self.roll_back(id)).await,
            "commitLastReInitialization" => call.answer(|id| self.commit(id)).await,
            _ => Err(call.unsupported()),
        }
    }

    async fn start(
        &self,
        request: yarn::StartContainersRequest,
    ) -> Answer<yarn::StartContainersResponse> {
        let services = self.node.services.metadata().into_iter();
        let mut response = yarn::StartContainersResponse {
            services_meta_data: services
                .map(|(key, value)| yarn::StringBytesMap { key, value })
                .collect(),
            ..Default::default()
        };
        for start in batch(request.start_container_request)? {
            let start = start?;
            let id = claims_in::<ContainerClaims>(&start.container_token.identifier)?.id.into();
            let request = v1::StartContainerRequest {
                container_token: start.container_token.into(),
                launch: start.container_launch_context.into(),
            };
            match self.node.start_container(self.master, request).await {
                Ok(_) => response.succeeded_requests.push(id),
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }

    async fn stop(
        &self,
        request: yarn::StopContainersRequest,
    ) -> Answer<yarn::StopContainersResponse> {
        let mut response = yarn::StopContainersResponse::default();
        for id in batch(request.container_id)? {
            let id = id?;
            match self.node.stop_container(self.master, id.into()).await {
                Ok(()) => response.succeeded_requests.push(id),
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }

    async fn statuses(
        &self,
        request: yarn::GetContainerStatusesRequest,
    ) -> Answer<yarn::GetContainerStatusesResponse> {
        let ip = self.node.ip().await;
        let mut response = yarn::GetContainerStatusesResponse::default();
        for id in batch(request.container_id)? {
            let id = id?;
            let describe = |container: &Container| self.status(container, ip);
            match self.node.look_at(self.master, "get status for", id.into(), describe) {
                Ok(status) => response.status.push(status),
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }

    fn status(&self, container: &Container, ip: Option<IpAddr>) -> yarn::ContainerStatus {
        let sub_state = match container.phase() {
            Phase::Localizing | Phase::AwaitingKill | Phase::Relaunching => {
                ContainerSubState::Scheduled
            }
            Phase::Running | Phase::Reinitializing | Phase::Killing => ContainerSubState::Running,
            Phase::Done => ContainerSubState::Done,
        };
        let mut status = yarn::ContainerStatus::new(container.id, container.exit.clone());
        status.capability = Some((&container.size).into());
        status.set_container_sub_state(sub_state);
        status.diagnostics.insert_str(0, &container.notes);
        // YARN Services takes an address as the sign that the command has started.
        if let Some(ip) = ip.filter(|_| sub_state == ContainerSubState::Running) {
            let attributes = [("IPS", ip.to_string()), ("HOST", self.node.id.host.clone())];
            status.container_attributes = attributes
                .map(|(key, value)| yarn::StringStringMap { key: key.into(), value })
                .into();
        }
        status
    }

    async fn update(
        &self,
        request: yarn::ContainerUpdateRequest,
    ) -> Answer<yarn::ContainerUpdateResponse> {
        let mut response = yarn::ContainerUpdateResponse::default();
        for token in batch(request.update_container_token)? {
            let token = token?;
            let id = claims_in::<ContainerClaims>(&token.identifier)?.id.into();
            match self.node.update_container(self.master, &token.into()).await {
                Ok(()) => response.succeeded_requests.push(id),
                Err(status) => response.failed_requests.push(failure(id, status)),
            }
        }
        Ok(response)
    }

    /// Hadoop lets any application's master signal any container. Triply does not.
    async fn signal(&self, request: yarn::SignalContainerRequest) -> Answer<()> {
        let id = request.container_id.into();
        check_owner(self.master, "signal", id).map_err(exception)?;
        self.node.signal(id, request.command().into()).await;
        Ok(())
    }

    async fn localize(&self, request: yarn::ResourceLocalizationRequest) -> Answer<()> {
        let resources = request.local_resources.into_iter().map(|it| (it.key, it.value.into()));
        let id = request.container_id.into();
        self.node.localize(self.master, id, resources.collect()).await.map_err(exception)
    }

    async fn localizations(
        &self,
        request: yarn::GetLocalizationStatusesRequest,
    ) -> Answer<yarn::GetLocalizationStatusesResponse> {
        let mut response = yarn::GetLocalizationStatusesResponse::default();
        let mut bytes = 0;
        for container_id in batch(request.container_id)? {
            let container_id = container_id?;
            match self.node.localizations(self.master, container_id.into()).await {
                Ok(all) => {
                    let localization_statuses = all.into_iter().map(localization_status).collect();
                    let statuses =
                        yarn::ContainerLocalizationStatuses { container_id, localization_statuses };
                    bytes += statuses.encoded_len();
                    if bytes > MAX_LOCALIZATIONS_BYTES {
                        return Err(too_many(format!(
                            "their statuses take over {MAX_LOCALIZATIONS_BYTES} bytes"
                        )));
                    }
                    response.cntn_localization_statuses.push(statuses);
                }
                Err(status) => response.failed_requests.push(failure(container_id, status)),
            }
        }
        Ok(response)
    }

    async fn reinitialize(&self, request: yarn::ReInitializeContainerRequest) -> Answer<()> {
        let Some(launch) = request.container_launch_context else {
            return self.restart(request.container_id).await;
        };
        let (id, auto_commit) = (request.container_id.into(), request.auto_commit);
        self.node.reinitialize(self.master, id, launch.into(), auto_commit).await.map_err(exception)
    }

    async fn restart(&self, id: yarn::ContainerId) -> Answer<()> {
        self.node.restart(self.master, id.into()).await.map_err(exception)
    }

    async fn roll_back(&self, id: yarn::ContainerId) -> Answer<()> {
        self.node.roll_back(self.master, id.into()).await.map_err(exception)
    }

    async fn commit(&self, id: yarn::ContainerId) -> Answer<()> {
        self.node.commit(self.master, id.into()).await.map_err(exception)
    }
}

/// The entries of one call, for as long as it has time left.
fn batch<T>(entries: Vec<T>) -> Answer<impl Iterator<Item = Answer<T>>> {
    if entries.len() > MAX_BATCH {
        return Err(too_many(format!("the limit is {MAX_BATCH}")));
    }
    let began = Instant::now();
    Ok(entries.into_iter().map(move |entry| {
        let is_in_time = began.elapsed() < BATCH_TIMEOUT;
        is_in_time
            .then_some(entry)
            .ok_or_else(|| too_many(format!("only the first were dealt with in {BATCH_TIMEOUT:?}")))
    }))
}

fn too_many(why: String) -> Exception {
    Exception::yarn(format!("name fewer containers in one call: {why}"))
}

fn localization_status((resource_key, ours): (String, Localization)) -> yarn::LocalizationStatus {
    let (state, diagnostics) = match ours {
        Localization::Pending => (LocalizationState::Pending, None),
        Localization::Completed => (LocalizationState::Completed, None),
        Localization::Failed(cause) => (LocalizationState::Failed, Some(cause)),
    };
    yarn::LocalizationStatus { resource_key, localization_state: state.into(), diagnostics }
}
