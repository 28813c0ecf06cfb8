//! Calls about the settings, and those that make the leader read its files again.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use triply_auth::rules::Rules;
use triply_model::CallError;
use triply_proto::store::command::Kind;
use triply_proto::store::{
    ApplySettings, DrainTimeouts, ResolvedNode, SetHostLists, StoredHostLists,
};
use triply_proto::v1::{
    ApplyQueuesRequest, ApplyQueuesResponse, ApplySettingsRequest, ApplySettingsResponse, Caller,
    ClusterSettings, Done, DrainTimeout, GetSettingsRequest, GetSettingsResponse, QueueConfig,
    RefreshNodeResourcesRequest, RefreshNodesRequest, RefreshNodesResponse, RefreshQueuesRequest,
    UpdateNodeRequest,
};
use triply_state::{Answer, HostLists, Rejection, UNHEALTHY_GRACE_MS};

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::site;

const LOOKUPS_AT_ONCE: usize = 32;
/// Changes that are proposed together share an entry of the log, and so one commit.
const NODES_AT_ONCE: usize = 1000;

impl Call for GetSettingsRequest {
    const ACCESS: Access = Access::Anyone;

    fn place(&self) -> Place {
        Place::Here { stale: false }
    }

    async fn serve(&self, service: &Service, _: &Caller) -> Result<GetSettingsResponse, CallError> {
        let cluster = service.view();
        let mut settings = ClusterSettings::from(cluster.settings().clone());
        if !cluster.is_at_level(2) {
            settings.unhealthy_grace_ms = UNHEALTHY_GRACE_MS;
        }
        let lists = StoredHostLists::from(cluster.host_lists());
        Ok(GetSettingsResponse {
            settings,
            revision: cluster.settings_revision(),
            included_nodes: lists.included,
            excluded_nodes: lists.excluded,
        })
    }
}

impl Call for ApplySettingsRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some("apply settings".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplySettingsResponse, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplySettingsResponse, CallError> {
        service.calls.read_or_refuse(|view| view.require_level(2, "changing the settings")).await?;
        let Self { settings, expected_revision } = self.clone();
        settings.access_rules.iter().try_for_each(Rules::check).map_err(CallError::invalid)?;
        let command =
            ApplySettings { settings: settings.into(), expected_revision, even_if_same: false };
        match service.proposer.propose(caller, Kind::ApplySettings(command)).await? {
            Answer::SettingsRevision(revision) => Ok(ApplySettingsResponse { revision }),
            _ => Err(CallError::internal("the state gave no revision")),
        }
    }
}

// Hadoop's active ResourceManager reads its own copy of a file, so that is the copy that operators
// edit. A follower therefore forwards these calls, and never reads its own.

impl Call for RefreshQueuesRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some("refresh queues".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplyQueuesResponse, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ApplyQueuesResponse, CallError> {
        let Some(path) = service.files.queues.clone() else {
            return Err(no_file(service, "`initial_queues`, or use `triply queue apply`"));
        };
        let config = read(service, move || site::read_queues(&path)).await?;
        let mut request = ApplyQueuesRequest { config, ..ApplyQueuesRequest::default() };
        if self.only_max_priority {
            let (view, max_priority) = (service.view(), request.config.max_priority);
            request.config = QueueConfig { max_priority, ..view.queues().config().into() };
            request.expected_revision = Some(view.queue_revision());
        }
        request.validate()?;
        request.serve(service, caller).await
    }
}

impl Call for RefreshNodeResourcesRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some("refresh nodes' resources".to_owned())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        let Some(path) = service.files.node_resources.clone() else {
            return Err(no_file(service, "`node_resources`"));
        };
        let capacities = read(service, move || site::read_node_resources(&path)).await?;
        let view = service.view();
        let mut updates = Vec::new();
        for (id, listed) in capacities {
            let node = view.node_named(&id).ok_or(Rejection::UnknownNode(id.clone()))?;
            // The file has no word for GPUs and the like, so they stay.
            let capacity = Some(listed.with_named(node.capacity().named()).into());
            updates.push(UpdateNodeRequest { id: id.into(), capacity, ..Default::default() });
        }
        let update = |request: UpdateNodeRequest| async move {
            request.serve(service, caller).await.map(drop)
        };
        stream::iter(updates).map(Ok).try_for_each_concurrent(NODES_AT_ONCE, update).await?;
        Ok(Done {})
    }
}

impl Call for RefreshNodesRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some("refresh nodes".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<RefreshNodesResponse, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<RefreshNodesResponse, CallError> {
        service
            .calls
            .read_or_refuse(|view| view.require_level(2, "refreshing the host lists"))
            .await?;
        let files = service.files.clone();
        if !files.has_host_lists() {
            let remedy = "`excluded_nodes` or `included_nodes`, or use `triply node drain`";
            return Err(no_file(service, remedy));
        }
        let usual = DrainTimeout { ms: Some(files.drain_timeout.as_millis() as u64) };
        let (lists, by_host) = read(service, move || files.read_host_lists()).await?;
        let timeouts = DrainTimeouts { default: self.timeout.unwrap_or(usual).into(), by_host };
        let (resolved, unresolved_hosts) = match HostLists::from(lists.clone()).has_addresses() {
            true => resolve_nodes(service).await,
            false => Default::default(),
        };
        let response = RefreshNodesResponse {
            leader: service.addresses.name.clone(),
            included: lists.included.len() as u32,
            excluded: lists.excluded.len() as u32,
            unresolved_hosts,
        };
        let command = SetHostLists { lists, graceful: self.graceful, resolved, timeouts };
        service.proposer.propose(caller, Kind::SetHostLists(command)).await?;
        Ok(response)
    }
}

/// Looks up the present nodes that have no addresses yet. Also returns the hosts that have none.
async fn resolve_nodes(service: &Service) -> (Vec<ResolvedNode>, Vec<String>) {
    let nodes: Vec<(u32, String)> = service
        .view()
        .nodes()
        .filter(|node| node.is_present() && node.addresses.is_empty())
        .map(|node| (node.number.0, node.id.host.clone()))
        .collect();
    let look_up = |(node, host): (u32, String)| async move {
        let addresses = site::addresses_of(&host).await;
        (ResolvedNode { node, addresses }, host)
    };
    let answers: Vec<_> =
        stream::iter(nodes).map(look_up).buffered(LOOKUPS_AT_ONCE).collect().await;
    let (mut resolved, mut unresolved) = (Vec::new(), BTreeSet::new());
    for (node, host) in answers {
        if node.addresses.is_empty() {
            tracing::warn!("{host} has no address, so the host lists can match only its name");
            unresolved.insert(host);
        } else {
            resolved.push(node);
        }
    }
    (resolved, unresolved.into_iter().collect())
}

pub(super) async fn read<T: Send + 'static, E: ToString + 'static>(
    service: &Service,
    read: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, CallError> {
    let outcome = spawn_blocking(|| read().map_err(|cause| cause.to_string())).await;
    let outcome = outcome.map_err(|cause| CallError::internal(cause.to_string()))?;
    outcome.map_err(|mut cause| {
        // The message travels in a header.
        triply_model::limits::cut(&mut cause, triply_model::limits::REMARK_BYTES / 2);
        let leader = &service.addresses.name;
        CallError::invalid(format!("nothing changed; on the leader, {leader}: {cause}"))
    })
}

pub(super) fn no_file(service: &Service, remedy: &str) -> CallError {
    let leader = &service.addresses.name;
    CallError::not_possible_now(format!("the leader, {leader}, has no file to read: set {remedy}"))
}
