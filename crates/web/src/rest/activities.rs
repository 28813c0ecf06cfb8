//! Why the scheduler does what it does.
//!
//! Hadoop traces what it tries at each node's heartbeat. Triply has no such round, and can say at any
//! time why an application waits, so that is what these routes give or point to.

use axum::extract::Path;
use axum::routing::{get, post};
use serde_json::json;
use triply_hadoop::rest::{Document, Failure, Params};
use triply_model::{CallError, ErrorKind};

use super::shapes::{Reply, list};
use crate::context::{Routes, now_ms};
use crate::guard::Visitor;

const NO_TRACE: &str = "Triply plans for all nodes at once, and keeps no trace for each. \
    Ask scheduler/app-activities/ID why an application waits.";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/scheduler/activities", get(of_node))
        .route("/scheduler/bulk-activities", get(of_nodes))
        .route("/scheduler/app-activities/{id}", get(of_application))
        .route("/scheduler/logs", post(dump_logs))
}

async fn of_node(_: Visitor, params: Params) -> Document {
    Document::named("activities", json!({ "nodeId": params.get("nodeId"), "diagnostic": NO_TRACE }))
}

async fn of_nodes(_: Visitor, params: Params) -> Reply {
    check_grouping(&params)?;
    Ok(Document::named("bulkActivities", json!({ "activities": [{ "diagnostic": NO_TRACE }] })))
}

/// As in Hadoop, a wrong request is told so in `diagnostic`.
async fn of_application(visitor: Visitor, Path(id): Path<String>, params: Params) -> Reply {
    let timestamp = now_ms();
    let remark =
        |words: &str| json!({ "applicationId": id, "diagnostic": words, "timestamp": timestamp });
    let found = async {
        check_grouping(&params)?;
        visitor.application(&id).await
    };
    let shape = match found.await.map(|found| found.application) {
        Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::UnknownApplication) => {
            remark(&error.message)
        }
        Err(error) => return Err(error.into()),
        Ok(report) if report.restricted => {
            remark("Only those who may view it are told why it waits.")
        }
        Ok(report) if report.waiting.is_empty() => remark("It waits for no container."),
        Ok(report) => {
            let allocation = |reason| {
                json!({
                    "timestamp": timestamp,
                    "queueName": report.queue,
                    "appPriority": report.priority,
                    "allocationState": "SKIPPED",
                    "diagnostic": reason,
                })
            };
            json!({ "applicationId": id, "allocations": list(&report.waiting, allocation) })
        }
    };
    Ok(Document::named("appActivities", shape))
}

fn check_grouping(params: &Params) -> Result<(), CallError> {
    match params.get("groupBy").is_none_or(|word| word.eq_ignore_ascii_case("diagnostic")) {
        true => Ok(()),
        false => Err(CallError::invalid("the only `groupBy` is DIAGNOSTIC")),
    }
}

async fn dump_logs(visitor: Visitor) -> Result<(), Failure> {
    visitor.require_administrator().await?;
    Err(CallError::invalid(NO_TRACE).into())
}
