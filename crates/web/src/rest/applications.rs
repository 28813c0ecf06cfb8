//! Applications: listing them, counting them and reading one.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use triply_hadoop::rest::{Document, Failure, Format, ListWriter, Params, parse_id};
use triply_hadoop::view::{ApplicationView, Ratio};
use triply_model::CallError;
use triply_proto::v1::{
    ApplicationReport, ApplicationState, FinalStatus, GetApplicationRequest,
    ListApplicationsRequest, OpenAsk, PartitionUse, Resources, TimeRange, Wants,
};

use super::lists::long_list;
use super::params::states_among;
use super::shapes::{Reply, Shapes, elapsed_ms, entries, list, timeout};
use crate::context::{Routes, with};
use crate::guard::Visitor;

/// The fields that `deSelects` can leave out.
const OPTIONAL_FIELDS: [&str; 5] = [
    "resourceRequests",
    "timeouts",
    "appNodeLabelExpression",
    "amNodeLabelExpression",
    "resourceInfo",
];
const YARN_STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/apps", get(all))
        .route("/appstatistics", get(statistics))
        .route("/apps/{id}", get(one))
}

fn filter(params: &Params) -> Result<ListApplicationsRequest, CallError> {
    let names = |name| params.items(name).map(str::to_owned).collect();
    let states = params.items("states").chain(params.items("state"));
    Ok(ListApplicationsRequest {
        states: states_among(states, ApplicationState::from_word)?,
        final_statuses: states_among(params.items("finalStatus"), FinalStatus::from_word)?,
        users: names("user"),
        queues: names("queue"),
        kinds: names("applicationTypes"),
        tags: names("applicationTags"),
        name: params.get("name").map(str::to_owned),
        submitted: range(params, "startedTimeBegin", "startedTimeEnd")?,
        finished: range(params, "finishedTimeBegin", "finishedTimeEnd")?,
        ..ListApplicationsRequest::default()
    })
}

fn range(params: &Params, begin: &str, end: &str) -> Result<Option<TimeRange>, CallError> {
    let given: [Option<u64>; 2] = [params.count(begin)?, params.count(end)?];
    let range = TimeRange { begin_ms: given[0].unwrap_or(0), end_ms: given[1].unwrap_or(u64::MAX) };
    if range.begin_ms > range.end_ms {
        return Err(CallError::invalid(format!("`{end}` must not be less than `{begin}`")));
    }
    Ok((given != [None, None]).then_some(range))
}

fn deselected(params: &Params) -> Result<Vec<&'static str>, CallError> {
    let field = |name: &str| {
        let known = OPTIONAL_FIELDS.into_iter().find(|field| field.eq_ignore_ascii_case(name));
        known.ok_or_else(|| {
            CallError::invalid(format!("`deSelects` takes only {OPTIONAL_FIELDS:?}"))
        })
    };
    params.items("deSelects").map(field).collect()
}

fn without(mut shape: Value, fields: &[&str]) -> Value {
    fields.iter().for_each(|field| shape[field] = Value::Null);
    shape
}

async fn all(visitor: Visitor, format: Format, params: Params) -> Result<Response, Failure> {
    let limit = match params.count::<u64>("limit")? {
        Some(0) => return Err(CallError::invalid("`limit` must be greater than 0").into()),
        limit => limit.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
    };
    let request = ListApplicationsRequest { limit, ..filter(&params)? };
    let (shapes, unwanted) = (Shapes::new(&visitor), deselected(&params)?);
    // The service applies `limit` to each page, so the sum is counted here.
    let (pages, wanted) = (visitor.pages(request).boxed(), limit.unwrap_or(u32::MAX) as usize);
    let limited = stream::try_unfold((pages, wanted), |(mut pages, wanted)| async move {
        let page = if wanted > 0 { pages.try_next().await? } else { None };
        let Some(mut reports) = page.map(|page| page.applications) else { return Ok(None) };
        reports.truncate(wanted);
        let still_wanted = wanted - reports.len();
        Ok::<_, CallError>(Some((reports, (pages, still_wanted))))
    });
    let shaped = limited.map_ok(move |reports| {
        reports.iter().map(|report| without(application(&shapes, report), &unwanted)).collect()
    });
    Ok(long_list("apps", ListWriter { format, item: "app" }, shaped).await?)
}

async fn statistics(visitor: Visitor, params: Params) -> Reply {
    let request = filter(&params)?;
    let kind = match &request.kinds[..] {
        [] => "*".to_owned(),
        [kind] => kind.to_lowercase(),
        _ => return Err(CallError::invalid("name at most one of `applicationTypes`").into()),
    };
    let asked: Vec<_> = params.items("states").chain(params.items("state")).collect();
    let is_asked =
        |word: &&str| asked.is_empty() || asked.iter().any(|each| each.eq_ignore_ascii_case(word));
    let mut counts = Vec::new();
    for word in YARN_STATES.into_iter().filter(is_asked).collect::<Vec<_>>() {
        let mut count = 0;
        if let Some(state) = ApplicationState::from_word(word) {
            let (states, limit) = (vec![state.into()], Some(0));
            count = visitor
                .call(ListApplicationsRequest { states, limit, ..request.clone() })
                .await?
                .total;
        }
        counts.push(json!({ "state": word, "type": kind, "count": count }));
    }
    Ok(Document::named("appStatInfo", json!({ "statItem": counts })))
}

async fn one(visitor: Visitor, Path(id): Path<String>, params: Params) -> Reply {
    let (id, unwanted, shapes) = (parse_id(&id)?, deselected(&params)?, Shapes::new(&visitor));
    let found =
        visitor.call(GetApplicationRequest { id, with_wants: true, ..Default::default() }).await?;
    let mut shape = application(&shapes, &found.application);
    if let Some(wants) = &found.wants {
        shape = with(shape, requests_and_usage(&shapes, &found.application, wants));
    }
    Ok(Document::named("app", without(shape, &unwanted)))
}

fn application(shapes: &Shapes, report: &ApplicationReport) -> Value {
    let (attempt, view) = (&report.attempt, ApplicationView::new(report, &shapes.web));
    // As in Hadoop, only those who may view it learn where its master and its logs are.
    let may_view = !report.restricted;
    let node = attempt.master_node.as_ref().filter(|_| may_view);
    // YARN reports the use of an attempt that has ended as -1.
    let is_over = attempt.finished_ms.is_some() && attempt.id.number > 0;
    let in_use = |amount: u64| if is_over { json!(-1) } else { json!(amount) };
    let seconds = |memory: u64, vcores: u64| {
        entries([(Resources::MEMORY, memory), (Resources::VCORES, vcores)])
    };
    let was_preempted = report.preempted_containers > 0;
    let identity = json!({
        "id": report.id,
        "user": report.user,
        "name": report.name,
        "queue": report.queue,
        "state": report.state().word(),
        "finalStatus": report.final_status().word(),
        "progress": report.progress * 100.0,
        "trackingUI": view.tracking_ui,
        "trackingUrl": view.tracking_url,
        "diagnostics": view.diagnostics,
        "clusterId": report.id.cluster_timestamp,
        "applicationType": report.kind,
        "applicationTags": report.tags.join(","),
        "priority": report.priority,
        "startedTime": report.submitted_ms,
        "launchTime": report.launched_ms.unwrap_or(0),
        "finishedTime": report.finished_ms.unwrap_or(0),
        "elapsedTime": elapsed_ms(report.submitted_ms, report.finished_ms),
        "amContainerLogs": view.master_log_url.filter(|_| may_view),
        "amHostHttpAddress": node.map(|node| &node.http),
        "amRPCAddress": view.master_rpc_address,
        "masterNodeId": node.map(|node| node.id.to_string()).unwrap_or_default(),
        "logAggregationStatus": may_view.then(|| report.log_aggregation().word()),
        "unmanagedApplication": report.unmanaged,
        "appNodeLabelExpression": report.partition,
        "amNodeLabelExpression": report.master_partition,
        "timeouts": { "timeout": [timeout(report)] },
    });
    let usage = json!({
        "allocatedMB": in_use(report.allocated.memory_mb),
        "allocatedVCores": in_use(report.allocated.vcores),
        "reservedMB": in_use(report.reserved.memory_mb),
        "reservedVCores": in_use(report.reserved.vcores),
        "runningContainers": in_use(report.running_containers.into()),
        "queueUsagePercentage": Ratio::from_ppm(report.queue_usage_ppm).percent(),
        "clusterUsagePercentage": Ratio::from_ppm(report.cluster_usage_ppm).percent(),
        "memorySeconds": report.memory_mb_seconds,
        "vcoreSeconds": report.vcore_seconds,
        "resourceSecondsMap": seconds(report.memory_mb_seconds, report.vcore_seconds).filter(|_| attempt.id.number > 0),
        "preemptedResourceMB": report.preempted.memory_mb,
        "preemptedResourceVCores": report.preempted.vcores,
        "numNonAMContainerPreempted": report.preempted_containers.saturating_sub(report.preempted_masters),
        "numAMContainerPreempted": report.preempted_masters,
        "preemptedMemorySeconds": report.preempted_memory_mb_seconds,
        "preemptedVcoreSeconds": report.preempted_vcore_seconds,
        "preemptedResourceSecondsMap": seconds(report.preempted_memory_mb_seconds, report.preempted_vcore_seconds).filter(|_| was_preempted),
    });
    with(identity, usage)
}

fn requests_and_usage(shapes: &Shapes, report: &ApplicationReport, wants: &Wants) -> Value {
    let request = |ask: &OpenAsk| {
        json!({
            "priority": ask.priority,
            "allocationRequestId": ask.request_id,
            "resourceName": ask.location,
            "capability": shapes.resources(&ask.size),
            "numContainers": ask.count,
            "relaxLocality": !ask.strict,
            "nodeLabelExpression": ask.partition,
            "executionTypeRequest": { "executionType": "GUARANTEED", "enforceExecutionType": false },
        })
    };
    let usage = |(label, own): (&String, &PartitionUse)| {
        json!({
            "partitionName": label,
            "used": shapes.resources(&own.allocated),
            "pending": shapes.resources(&own.pending),
            "amUsed": shapes.resources(&own.master),
            // Reservations are summed over the partitions.
            "reserved": (wants.partitions.len() == 1).then(|| shapes.resources(&report.reserved)),
        })
    };
    json!({
        "resourceRequests": list(&wants.asks, request),
        "resourceInfo": { "resourceUsagesByPartition": list(&wants.partitions, usage) },
    })
}
