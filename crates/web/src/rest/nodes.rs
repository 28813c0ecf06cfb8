//! Nodes, and their capacities.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::{get, post};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use triply_hadoop::rest::{Document, Failure, Format, ListWriter, Params, parse_id, read_body};
use triply_hadoop::view::{NodeView, Ratio};
use triply_model::CallError;
use triply_proto::v1::{ListNodesRequest, NodeReport, NodeState, UpdateNodeRequest};

use super::lists::long_list;
use super::params::{Size, states_among};
use super::shapes::{Reply, Shapes, list};
use crate::context::Routes;
use crate::guard::Visitor;
use crate::payload::Payload;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/nodes", get(all))
        .route("/nodes/{id}", get(one))
        .route("/nodes/{id}/resource", post(resize))
}

async fn all(visitor: Visitor, format: Format, params: Params) -> Result<Response, Failure> {
    let states = states_among(params.items("states"), NodeState::from_word);
    let states = states.map_err(Failure::illegal_argument)?;
    let shapes = Shapes::new(&visitor);
    let pages = visitor.pages(ListNodesRequest { states, ..ListNodesRequest::default() });
    let pages = pages.map_ok(move |page| page.nodes.iter().map(|it| node(&shapes, it)).collect());
    Ok(long_list("nodes", ListWriter { format, item: "node" }, pages).await?)
}

async fn one(visitor: Visitor, Path(id): Path<String>) -> Reply {
    Ok(Document::named("node", node(&Shapes::new(&visitor), &find(&visitor, &id).await?)))
}

async fn resize(visitor: Visitor, Path(id): Path<String>, Payload(body): Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        resource: Size,
        over_commit_timeout: Option<i64>,
    }
    visitor.require_administrator().await?;
    let wanted: Wanted = read_body("resourceOption", body).await?;
    let (node, shapes) = (find(&visitor, &id).await?, Shapes::new(&visitor));
    let mut capacity = wanted.resource.counted_in(&shapes.units)?;
    if capacity.named.is_empty() {
        capacity.named = node.capacity.named;
    }
    let must_evict = wanted.over_commit_timeout.is_some_and(|timeout| timeout >= 0);
    if must_evict && !node.allocated.fits_in(&capacity, true) {
        let remedy =
            "overCommitTimeout is not supported; leave it out, and the node keeps its containers";
        return Err(CallError::invalid(format!("{id} runs more than that, and {remedy}")).into());
    }
    let answer = Document::named("resourceInfo", shapes.resources(&capacity));
    let (id, capacity) = (node.addresses.id, Some(capacity));
    visitor.call(UpdateNodeRequest { id, capacity, ..Default::default() }).await?;
    Ok(answer)
}

async fn find(visitor: &Visitor, id: &str) -> Result<NodeReport, Failure> {
    let wanted = parse_id(id).map_err(Failure::illegal_argument)?;
    let request = ListNodesRequest { id: Some(wanted), ..ListNodesRequest::default() };
    let found = visitor.call(request).await?.nodes.pop();
    Ok(found.ok_or_else(|| CallError::not_found(format!("node {id} is not known")))?)
}

fn node(shapes: &Shapes, node: &NodeReport) -> Value {
    let (view, used, machine) =
        (NodeView::new(node), node.used.unwrap_or_default(), node.machine_used);
    let available = if view.is_live { view.available } else { Default::default() };
    let percent = |part: u64, whole: u64| Ratio::of(part, whole).percent();
    let attribute = |(name, value): (&String, &String)| {
        let (prefix, name) = name.split_once('/').unwrap_or(("", name));
        json!({ "prefix": prefix, "name": name, "type": "STRING", "value": value })
    };
    let tag = |(tag, count)| json!({ "allocationTag": tag, "allocationsCount": count });
    json!({
        "id": node.addresses.id,
        "state": node.state().word(),
        "rack": node.rack,
        "nodeHostName": node.addresses.id.host,
        "nodeHTTPAddress": if view.is_live { node.addresses.http.as_str() } else { "" },
        "lastHealthUpdate": view.last_health_update_ms,
        "version": node.version,
        "healthReport": node.health_report,
        "numContainers": node.containers,
        "usedMemoryMB": node.allocated.memory_mb,
        "availMemoryMB": available.memory_mb,
        "usedVirtualCores": node.allocated.vcores,
        "availableVirtualCores": available.vcores,
        "memUtilization": machine.map(|it| percent(it.memory_mb, node.capacity.memory_mb)),
        "cpuUtilization": machine.map(|it| percent(it.millicores, node.capacity.vcores) / 1000.0),
        // No container is opportunistic, and none queues at its node.
        "numRunningOpportContainers": 0,
        "usedMemoryOpportGB": 0,
        "usedVirtualCoresOpport": 0,
        "numQueuedContainers": 0,
        "nodeLabels": view.label.map(|label| [label]),
        "allocationTags": { "allocationTagInfo": list(&node.tags, tag) },
        "nodeAttributesInfo": { "nodeAttributeInfo": list(&node.attributes.values, attribute) },
        "resourceUtilization": {
            "nodePhysicalMemoryMB": machine.map(|it| it.memory_mb),
            "nodeVirtualMemoryMB": machine.map(|it| it.virtual_memory_mb),
            "nodeCPUUsage": machine.map(|it| it.millicores as f64 / 1000.0),
            "aggregatedContainersPhysicalMemoryMB": used.memory_mb,
            "aggregatedContainersVirtualMemoryMB": used.virtual_memory_mb,
            "containersCPUUsage": view.cores_in_use,
        },
        "usedResource": shapes.resources(&node.allocated),
        "availableResource": shapes.resources(&available),
        "totalResource": shapes.resources(&node.capacity),
    })
}
