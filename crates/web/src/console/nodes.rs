//! The nodes.

use axum::Json;
use axum::extract::Query;
use axum::routing::get;
use serde_json::{Value, json};
use triply_hadoop::rest::parse_id;
use triply_model::CallError;
use triply_proto::v1::{ListNodesRequest, NodeReport, NodeState};

use super::choice::{Choice, PAGE_ROWS, amounts, given};
use crate::context::{Reply, Routes};
use crate::guard::Visitor;
use crate::rest::params::states;

pub(super) fn routes() -> Routes {
    Routes::new().route("/console/data/nodes", get(nodes))
}

async fn nodes(visitor: Visitor, Query(choice): Query<Choice>) -> Reply {
    let request = ListNodesRequest {
        states: states(&choice.state, NodeState::from_word)?,
        id: given(&choice.node).map(parse_id).transpose()?,
        search: choice.search.clone(),
        limit: Some(PAGE_ROWS),
        stale: visitor.stale(),
        ..ListNodesRequest::default()
    };
    let list = |offset| {
        let listed = visitor.call(ListNodesRequest { offset, ..request.clone() });
        async { listed.await.map(|listed| (listed.nodes, listed.total)) }
    };
    let page = choice.page::<_, CallError, _>(list).await?;
    Ok(Json(page.answer(page.rows.iter().map(row).collect(), request.stale)))
}

fn row(node: &NodeReport) -> Value {
    // What was last measured says nothing of a node that has gone.
    let used =
        node.used.filter(|_| node.absent_for_ms.is_none() && node.state() != NodeState::Lost);
    json!({
        "id": node.addresses.id,
        "state": node.state().word(),
        "rack": node.rack,
        "label": node.partition,
        "version": node.version,
        "health": node.health_report,
        "capacity": amounts(&node.capacity),
        "allocated": amounts(&node.allocated),
        "containers": node.containers,
        "used": used.map(|used| json!({ "memory": used.memory_mb, "cores": used.millicores as f64 / 1000.0 })),
        "lastHeard": node.last_heard_ms,
        "absentFor": node.absent_for_ms,
    })
}
