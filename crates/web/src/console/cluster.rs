//! The replicas, the cluster's totals, and the queues.

use std::time::Duration;

use axum::Json;
use axum::routing::get;
use serde_json::{Value, json};
use tokio::time::timeout;
use triply_hadoop::view::daemon_url;
use triply_proto::v1::{
    GetClusterRequest, GetQueuesRequest, ListEventsRequest, QueueLabelReport, QueueReport,
    QueueUser,
};
use triply_rm::MemberStatus;

use super::choice::amounts;
use crate::context::{Reply, Routes, VERSION};
use crate::guard::Visitor;

const ELECTIONS_SHOWN: u32 = 5;
const ELECTIONS_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/console/data/replicas", get(replicas))
        .route("/console/data/consoles", get(consoles))
        .route("/console/data/totals", get(totals))
        .route("/console/data/queues", get(queues))
}

async fn replicas(visitor: Visitor) -> Reply {
    let members = visitor.web.service.members().await;
    let member = |member: &MemberStatus| {
        let report = member.report.as_ref();
        json!({
            "name": member.name,
            "role": member.role().as_str_name().trim_start_matches("ROLE_").to_lowercase(),
            "address": member.api_address,
            "lag": member.lag,
            "term": report.map(|report| report.term),
            "version": report.map(|report| &report.version),
            "problem": member.problem,
        })
    };
    // From this replica's own state, since the panel matters most when there is no quorum.
    let elections = visitor.call(ListEventsRequest {
        kinds: vec!["leader.elected".into()],
        newest_first: true,
        page_size: ELECTIONS_SHOWN,
        stale: true,
        ..ListEventsRequest::default()
    });
    // A cluster that is being upgraded has no events yet, and a long search must not delay the rest.
    let elections = timeout(ELECTIONS_TIMEOUT, elections).await.ok().and_then(Result::ok);
    let elections = elections.map(|listed| listed.events).unwrap_or_default();
    let elections =
        elections.iter().map(|each| json!({ "leader": each.subject, "time": each.time_ms }));
    Ok(Json(json!({
        "members": members.members.iter().map(member).collect::<Value>(),
        "spareVoters": members.spare_voters(),
        "elections": elections.collect::<Value>(),
    })))
}

/// The page remembers these, to offer them when this replica is lost.
async fn consoles(visitor: Visitor) -> Reply {
    let others = visitor.web.service.other_replicas().await;
    let others =
        others.iter().map(|each| json!({ "name": each.name, "url": daemon_url(&each.http) }));
    Ok(Json(others.collect()))
}

async fn totals(visitor: Visitor) -> Reply {
    let stale = visitor.stale();
    let cluster = visitor.call(GetClusterRequest { stale }).await?;
    Ok(Json(json!({
        "replica": cluster.answered_by.name,
        "version": VERSION,
        "stale": stale,
        "capacity": amounts(&cluster.capacity),
        "allocated": amounts(&cluster.allocated),
        "containers": cluster.containers,
        "pendingContainers": cluster.pending_containers,
        "running": cluster.applications.running,
        "waiting": cluster.applications.accepted,
        "nodes": cluster.nodes.running,
        "troubledNodes": cluster.nodes.lost + cluster.nodes.unhealthy,
    })))
}

async fn queues(visitor: Visitor) -> Reply {
    let stale = visitor.stale();
    let mut answer = visitor.call(GetQueuesRequest { stale }).await?;
    answer.queues.sort_by(|a, b| a.path.split('.').cmp(b.path.split('.')));
    Ok(Json(json!({
        "stale": stale,
        "policy": answer.config.policy().as_str_name().trim_start_matches("SCHEDULING_POLICY_").to_lowercase(),
        "countsVcores": answer.config.count_vcores,
        "queues": answer.queues.iter().map(queue).collect::<Value>(),
    })))
}

fn queue(queue: &QueueReport) -> Value {
    let user = |user: &QueueUser| json!({ "name": user.name, "applications": user.applications, "allocated": amounts(&user.allocated) });
    let label = |(name, share): (&String, &QueueLabelReport)| {
        json!({
            "name": name,
            "guaranteed": amounts(&share.guaranteed),
            "maximum": amounts(&share.maximum),
            "allocated": amounts(&share.allocated),
            "pending": amounts(&share.pending),
        })
    };
    json!({
        "path": queue.path,
        "state": queue.state().as_str_name().trim_start_matches("QUEUE_STATE_"),
        "leaf": queue.leaf,
        "automatic": queue.automatic,
        "guaranteed": queue.guaranteed_ppm as f64 / 1e6,
        "maximum": queue.maximum_ppm as f64 / 1e6,
        "used": queue.allocated_ppm as f64 / 1e6,
        "limit": amounts(&queue.maximum),
        "allocated": amounts(&queue.allocated),
        "pending": amounts(&queue.pending),
        "running": queue.running_applications,
        "waiting": queue.waiting_applications,
        "users": queue.users.iter().map(user).collect::<Value>(),
        "labels": queue.by_label.iter().map(label).collect::<Value>(),
    })
}
