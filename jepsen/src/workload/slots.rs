//! Administrators who race over one label and one attribute, and are each the master of an
//! application whose tracking URL they change. Each of these holds a number.

use std::sync::Arc;

use rand::prelude::*;
use tokio::time::sleep;
use tonic::Request;
use triply_proto::v1::*;

use super::Shared;
use super::carriers::showing;
use super::clients::PAUSE;
use super::link::Link;
use crate::history::{Operation, Reply, Slot};

/// No node has this host, so its label and its attribute move no work.
const HOST: &str = "spare";
const ATTRIBUTE: &str = "rm.yarn.io/value";
/// Few enough that the master, which sends no heartbeats, does not expire.
const WRITES_PER_APPLICATION: usize = 10;

pub(super) async fn rewrite(shared: Arc<Shared>, mut link: Link) {
    let mut master = shared.link(&shared.anonymous);
    while !shared.closing.is_cancelled() {
        let Some(id) = link.new_id().await else { continue };
        link.submit_probe(id).await;
        if let Some(token) = register(&shared, &mut master, id).await {
            for _ in 0..WRITES_PER_APPLICATION {
                let slots = [Slot::Label, Slot::Attribute, Slot::TrackingUrl(id)];
                let slot = slots[link.rng.random_range(0..slots.len())];
                let writer = if slot == Slot::TrackingUrl(id) { &mut master } else { &mut link };
                write(writer, slot, shared.unique_value().into(), &token).await;
                for _ in 0..3 {
                    read(&mut link, slot).await;
                    sleep(PAUSE).await;
                }
            }
        }
        while link.kill(id).await.is_unknown() {}
    }
}

async fn register(shared: &Shared, master: &mut Link, id: ApplicationId) -> Option<Token> {
    let found = shared.retrying.call(GetApplicationRequest { id, ..Default::default() }).await;
    let token = found.ok()?.master_token?;
    let request = showing(&token, RegisterMasterRequest::default());
    master.call(Operation::Register, request).await.yes().map(|_| token)
}

async fn write(link: &mut Link, slot: Slot, value: u64, token: &Token) {
    let operation = Operation::WriteSlot { slot, value };
    match slot {
        Slot::Label => {
            let node = NodeId { host: HOST.into(), port: 1 };
            let nodes = vec![NodeLabel { node, label: value.to_string() }];
            let request = ChangeLabelsRequest { nodes, ..Default::default() };
            link.call(operation, Request::new(request)).await
        }
        Slot::Attribute => {
            let values = [(ATTRIBUTE.to_owned(), value.to_string())].into();
            let hosts = [(HOST.to_owned(), Attributes { values })].into();
            let request = ChangeAttributesRequest { hosts, ..Default::default() };
            link.call(operation, Request::new(request)).await
        }
        Slot::TrackingUrl(_) => {
            let request = SetTrackingUrlRequest { url: format!("http://localhost/{value}") };
            link.call(operation, showing(token, request)).await
        }
    };
}

async fn read(link: &mut Link, slot: Slot) {
    let operation = Operation::ReadSlot(slot);
    if let Slot::TrackingUrl(id) = slot {
        let reply = |it: &GetApplicationResponse| {
            let endpoint = it.application.attempt.endpoint.as_ref();
            number_in(endpoint.and_then(|own| own.tracking_url.rsplit('/').next()))
        };
        let request = GetApplicationRequest { id, ..Default::default() };
        link.query(operation, Request::new(request), reply).await;
    } else {
        let reply = |it: &GetLabelsResponse| {
            let label = it.nodes.iter().find(|each| each.node.host == HOST).map(|each| &each.label);
            let attribute = it.attributes.get(HOST).and_then(|all| all.values.get(ATTRIBUTE));
            number_in(if slot == Slot::Label { label } else { attribute }.map(String::as_str))
        };
        link.query(operation, Request::new(GetLabelsRequest {}), reply).await;
    }
}

fn number_in(text: Option<&str>) -> Reply {
    Reply::Value(text.and_then(|text| text.parse().ok()).unwrap_or(0))
}
