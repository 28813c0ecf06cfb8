//! A node's heartbeat.

use std::mem;
use std::sync::Arc;

use triply_leader::{Orders, View};
use triply_model::time::WallTime;
use triply_model::{CallError, Capabilities, ContainerId, Exit};
use triply_net::tls::Holder;
use triply_proto::store::SentSignal;
use triply_proto::v1::{
    Caller, HeartbeatRequest, HeartbeatResponse, Launch, LaunchOrder, Role, SignalOrder, StopOrder,
};
use triply_state::{Cluster, Container, Node};

use super::trust::{trust_added_host, trust_for_node};
use crate::service::access::Access;
use crate::service::call::Call;
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::job_tokens::missing_system_tokens;
use crate::service::tokens;

/// Their launch contexts may be megabytes each. The rest follow in the next answer.
const LAUNCHES_PER_ANSWER: usize = 8;

impl Call for HeartbeatRequest {
    const ACCESS: Access = Access::Node;

    fn check_certificate(&mut self, holder: &Holder) -> Result<(), CallError> {
        self.trusted_host = holder.trusted_host;
        if holder.identity.role != triply_net::tls::Role::Node {
            return Ok(());
        }
        let refuse = |cause| CallError::denied(format!("the node's certificate {cause}"));
        // The message travels in a header, and quotes the host.
        triply_state::limits::check_host(&self.node.host)?;
        holder.require_host(&self.node.host).map_err(refuse)
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<HeartbeatResponse, CallError> {
        // Anyone else is refused where the call is served, and must cause no look-up.
        if caller.role() == Role::Node {
            let lookup = service.locator.prepare(&service.view(), self)?;
            if let Some(lookup) = lookup {
                lookup.complete(self).await;
            }
        }
        service.long_poll(caller, Arc::new(mem::take(self))).await
    }

    fn idle_answer(&self, service: &Service, caller: &Caller) -> Option<HeartbeatResponse> {
        let view = service.view();
        Self::ACCESS.check(caller, &view).ok()?;
        if self.trusted_host {
            view.trust().added_host(&self.node.host)?;
        }
        let respond =
            |view: &View, node: &Node, orders: Orders| answer(service, self, view, node, orders);
        service.calls.idle_heartbeat(&caller.name, self, respond)
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<HeartbeatResponse, CallError> {
        if self.trusted_host {
            // Boxed, so that other nodes' calls do not each keep the room for this.
            Box::pin(trust_added_host(service, caller, self)).await?;
        }
        let respond =
            |view: &View, node: &Node, orders: Orders| answer(service, self, view, node, orders);
        service.calls.heartbeat(&caller.name, self, respond).await
    }
}

fn answer(
    service: &Service,
    request: &HeartbeatRequest,
    cluster: &Cluster,
    node: &Node,
    orders: Orders,
) -> HeartbeatResponse {
    let has_keys = request.key_id == Some(cluster.keys().newest().id);
    // A stock node's masters are started by its replica, which signs in with the node's keys.
    let needs_keys =
        !has_keys || (!node.can(Capabilities::LAUNCHES_MASTERS) && !orders.launches.is_empty());
    HeartbeatResponse {
        keys: if needs_keys { tokens::node_keys(cluster, node) } else { Vec::new() },
        replicas: service.replica_addresses(),
        system_tokens: missing_system_tokens(cluster, node, request),
        trust: trust_for_node(cluster, request.trust_version),
        ..response(cluster, node, orders)
    }
}

fn response(cluster: &Cluster, node: &Node, orders: Orders) -> HeartbeatResponse {
    let wall = now().wall;
    let stop = |(id, exit): (ContainerId, Exit)| {
        // Its token may date from a leader whose clock was ahead of this one's.
        let signed = WallTime(cluster.container(id).map_or(0, Container::signed_ms).max(wall.0));
        StopOrder {
            id: id.into(),
            exit: exit.into(),
            refuse_until_ms: tokens::token_expiry_ms(cluster, signed),
        }
    };
    let signal =
        |SentSignal { number, id, signal, .. }| SignalOrder { number, id: id.into(), signal };
    let launches = orders.launches.into_iter().take(LAUNCHES_PER_ANSWER);
    let update = |container: &Container| {
        let application = cluster.application(container.id.application())?;
        Some(tokens::container_token(cluster, application, container, node, wall))
    };
    HeartbeatResponse {
        updates: orders.updates.into_iter().filter_map(update).collect(),
        launches: launches.filter_map(|container| launch(cluster, node, container, wall)).collect(),
        stops: orders.stops.into_iter().map(stop).collect(),
        signals: orders.signals.into_iter().map(signal).collect(),
        acknowledged: orders.acknowledged.into_iter().map(Into::into).collect(),
        finished_applications: orders.finished_applications.into_iter().map(Into::into).collect(),
        acknowledged_uploads: orders.acknowledged_uploads.into_iter().map(Into::into).collect(),
        capacity: node.capacity().into(),
        counts_vcores: cluster.queues().counts_vcores(),
        administrators: cluster.settings().administrators.clone().into(),
        cluster_timestamp: cluster.timestamp(),
        cluster_nodes: cluster.usable_nodes(),
        ..HeartbeatResponse::default()
    }
}

fn launch(
    cluster: &Cluster,
    node: &Node,
    container: &Container,
    wall: WallTime,
) -> Option<LaunchOrder> {
    let application = cluster.application(container.id.application())?;
    let mut launch = Launch::from(&*application.launch);
    launch.environment.extend([
        ("APP_SUBMIT_TIME_ENV".to_owned(), application.submitted_ms.to_string()),
        ("APPLICATION_WEB_PROXY_BASE".to_owned(), format!("/proxy/{}", application.id)),
    ]);
    Some(LaunchOrder {
        container_token: tokens::container_token(cluster, application, container, node, wall),
        master_token: tokens::master_token(cluster, container.id.attempt),
        launch,
    })
}
