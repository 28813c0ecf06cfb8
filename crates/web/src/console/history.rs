//! The events, and usage over time.

use axum::Json;
use axum::extract::Query;
use axum::routing::get;
use serde_json::{Value, json};
use triply_hadoop::rest::parse_id;
use triply_proto::v1::get_usage_request::{By, Step};
use triply_proto::v1::{ClusterEvent, GetUsageRequest, ListEventsRequest, UsagePoint, UsageReport};

use super::choice::{Choice, PAGE_ROWS, amounts, given, one_of};
use crate::context::{Reply, Routes, now_ms};
use crate::guard::Visitor;

const DAY_MS: u64 = 24 * 3600 * 1000;
/// As many as a chart can tell apart by colour. The rest are added up in one more.
const USAGE_ROWS: u32 = 9;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/console/data/events", get(events))
        .route("/console/data/usage", get(usage))
}

async fn events(visitor: Visitor, Query(choice): Query<Choice>) -> Reply {
    let stale = visitor.stale();
    let request = ListEventsRequest {
        application: given(&choice.application).map(parse_id).transpose()?,
        kinds: one_of(&choice.kind),
        before: choice.before.trim().parse().ok(),
        until_ms: choice.until.trim().parse().ok(),
        node: choice.node,
        user: choice.user,
        search: choice.search,
        newest_first: true,
        page_size: PAGE_ROWS,
        stale,
        ..ListEventsRequest::default()
    };
    let listed = visitor.call(request).await?;
    let row = |event: &ClusterEvent| {
        json!({
            "sequence": event.sequence,
            "time": event.time_ms,
            "kind": event.kind,
            "subject": event.subject,
            "actor": marked(&event.actor, event.unproven),
            "text": event.text,
            "application": event.application,
            "node": event.node,
        })
    };
    Ok(Json(json!({
        "rows": listed.events.iter().map(row).collect::<Value>(),
        "older": listed.has_more.then_some(listed.cursor),
        "droppedUntil": listed.dropped_until_ms,
        "stale": stale,
    })))
}

async fn usage(visitor: Visitor, Query(choice): Query<Choice>) -> Reply {
    let (length_ms, step) = match choice.period.trim() {
        "hour" => (DAY_MS / 24, Step::FiveMinutes),
        "week" => (7 * DAY_MS, Step::Hour),
        "month" => (30 * DAY_MS, Step::Day),
        "year" => (365 * DAY_MS, Step::Day),
        _ => (DAY_MS, Step::FiveMinutes),
    };
    let by = if choice.by.trim() == "user" { By::User } else { By::Queue };
    let (now_ms, stale) = (now_ms(), visitor.stale());
    let since_ms = now_ms.saturating_sub(length_ms);
    let request = GetUsageRequest {
        since_ms: Some(since_ms),
        by: by.into(),
        users: one_of(&choice.user),
        queues: one_of(&choice.queue),
        step: step.into(),
        limit: USAGE_ROWS,
        stale,
        ..GetUsageRequest::default()
    };
    let usage = visitor.call(request).await?;
    let point = |point: &UsagePoint| json!({ "begin": point.begin_ms, "end": point.end_ms, "seconds": amounts(&point.seconds) });
    let row = |row: &UsageReport| {
        json!({
            "name": marked(&row.name, row.unproven),
            "applications": row.applications,
            "seconds": amounts(&row.seconds),
            "points": row.points.iter().map(point).collect::<Value>(),
        })
    };
    Ok(Json(json!({
        "rows": usage.rows.iter().map(row).collect::<Value>(),
        "begin": usage.begin_ms.unwrap_or(since_ms),
        "incomplete": usage.incomplete,
        "end": usage.end_ms.unwrap_or(now_ms),
        "stale": stale,
    })))
}

fn marked(name: &str, is_unproven: bool) -> String {
    if is_unproven { format!("{name} (unproven)") } else { name.to_owned() }
}
