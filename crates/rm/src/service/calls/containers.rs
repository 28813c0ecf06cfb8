//! The call that lists the containers of an application or a node.

use std::cmp::Reverse;

use triply_model::exit_status::is_failure;
use triply_model::limits::PAGE_ITEMS;
use triply_model::{CallError, ContainerId, NodeId};
use triply_proto::store;
use triply_proto::v1::{Caller, ListContainersRequest, ListContainersResponse};
use triply_state::{Cluster, Container, Ended, Rejection};

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::paging::window;
use crate::service::reports;
use crate::service::turns::read_for;

/// A container, and how it ended if it has.
type Found<'a> = (&'a Container, Option<&'a Ended>);

impl Call for ListContainersRequest {
    const ACCESS: Access = Access::Person;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let (request, view, viewer) = (self.clone(), service.view(), store::Caller::from(caller));
        read_for(caller, move || list(&view, &request, &viewer)).await?
    }
}

fn list(
    cluster: &Cluster,
    request: &ListContainersRequest,
    viewer: &store::Caller,
) -> Result<ListContainersResponse, CallError> {
    let id = request.id.map(ContainerId::from);
    let mut found = candidates(cluster, request)?;
    found.retain(|(container, _)| {
        id.is_none_or(|id| id == container.id)
            && request.attempt.is_none_or(|number| number == container.id.attempt.number)
    });
    found.sort_by_key(|(container, _)| Reverse(container.id));

    let (mut visible, mut hidden) = (Vec::<Found>::new(), 0);
    let is_wanted = |(_, ended): &&Found| {
        !request.only_failed || ended.is_some_and(|ended| is_failure(ended.exit.status))
    };
    for group in found.chunk_by(|(one, _), (next, _)| one.id.application() == next.id.application())
    {
        let application = cluster.application(group[0].0.id.application());
        if application.is_some_and(|application| cluster.may_view(viewer, application)) {
            visible.extend(group.iter().filter(is_wanted));
        } else {
            // Whether they failed is not the caller's to learn.
            hidden += group.len() as u32;
        }
    }
    let limit = request.limit.map_or(PAGE_ITEMS, |limit| limit.min(PAGE_ITEMS));
    let report = |(container, ended): &Found| match ended {
        Some(ended) => reports::ended(cluster, ended),
        None => reports::container(cluster, container),
    };
    Ok(ListContainersResponse {
        containers: window(&visible, request.offset, Some(limit)).iter().map(report).collect(),
        total: visible.len() as u32,
        hidden,
    })
}

fn candidates<'a>(
    cluster: &'a Cluster,
    request: &ListContainersRequest,
) -> Result<Vec<Found<'a>>, CallError> {
    let node = request.node.as_ref().map(NodeId::from);
    let node =
        node.map(|id| cluster.node_named(&id).ok_or(Rejection::UnknownNode(id))).transpose()?;
    match (request.application.map(Into::into), node) {
        (Some(id), node) => {
            let application = cluster.application(id).ok_or(Rejection::UnknownApplication(id))?;
            let live = application.containers.iter().map(|container| (container, None));
            let ended = application.ended.iter().map(|ended| (&ended.container, Some(&**ended)));
            let is_there = |(each, _): &Found| node.is_none_or(|node| node.number == each.node);
            Ok(live.chain(ended).filter(is_there).collect())
        }
        (None, Some(node)) => Ok(node
            .containers
            .ids()
            .filter_map(|id| Some((cluster.container(id)?, None)))
            .collect()),
        (None, None) => Err(CallError::invalid("name an application or a node")),
    }
}
