//! The line that sites bill from, with the keys, order and escapes of Hadoop's
//! `RMAppManager.ApplicationSummary`.

use std::collections::BTreeSet;

use triply_model::Resources;
use triply_model::limits::{self, REMARK_BYTES};
use triply_model::time::ClusterTime;
use triply_state::{Application, Cluster};

/// For an application that has been retired, and so will use nothing more.
pub(super) fn line(cluster: &Cluster, application: &Application) -> String {
    let Application { submission, attempt, outcome, .. } = application;
    let totals = application.totals.as_deref().cloned().unwrap_or_default();
    let seconds = application.resource_seconds(ClusterTime::default());
    let preempted_seconds = totals.preempted_ms.map(|ms| ms / 1000);
    let url = attempt.endpoint.as_ref().map(|endpoint| endpoint.tracking_url.as_str());
    let host = attempt.master.and_then(|(_, node)| cluster.node(node)).map(|node| &*node.id.host);
    let or_unknown =
        |text: Option<&str>| text.filter(|text| !text.is_empty()).unwrap_or("N/A").to_owned();
    let tags: BTreeSet<_> = submission.tags.iter().map(String::as_str).collect();
    let mut diagnostics =
        outcome.as_ref().map(|outcome| outcome.reason.to_string()).unwrap_or_default();
    limits::cut(&mut diagnostics, REMARK_BYTES);

    let fields = [
        ("appId", application.id.to_string()),
        ("name", submission.name.clone()),
        ("user", application.user.to_string()),
        ("queue", application.queue.to_string()),
        ("state", application.state().to_string()),
        ("trackingUrl", or_unknown(url)),
        ("appMasterHost", or_unknown(host)),
        ("submitTime", application.submitted_ms.to_string()),
        ("startTime", application.submitted_ms.to_string()),
        ("launchTime", totals.launched_ms.unwrap_or(0).to_string()),
        ("finishTime", outcome.as_ref().map_or(0, |outcome| outcome.finished_ms).to_string()),
        ("finalStatus", application.final_status().to_string()),
        ("memorySeconds", seconds.memory_mb.to_string()),
        ("vcoreSeconds", seconds.vcores.to_string()),
        ("preemptedMemorySeconds", preempted_seconds.memory_mb.to_string()),
        ("preemptedVcoreSeconds", preempted_seconds.vcores.to_string()),
        ("preemptedAMContainers", totals.preempted_masters.to_string()),
        (
            "preemptedNonAMContainers",
            application.preempted.saturating_sub(totals.preempted_masters).to_string(),
        ),
        ("preemptedResources", resource(&totals.preempted)),
        ("applicationType", submission.kind.clone()),
        ("resourceSeconds", resource_seconds(&seconds)),
        ("preemptedResourceSeconds", resource_seconds(&preempted_seconds)),
        ("applicationTags", Vec::from_iter(tags).join(",")),
        ("applicationNodeLabel", application.partition.to_string()),
        ("diagnostics", diagnostics),
        ("totalAllocatedContainers", totals.containers.to_string()),
    ];
    fields.map(|(key, value)| format!("{key}={}", escaped(&value))).join(",")
}

/// As Hadoop's `Resource.toString`.
fn resource(size: &Resources) -> String {
    let named: String = size.named().map(|(name, amount)| format!(", {name}: {amount}")).collect();
    format!("<memory:{}, vCores:{}{named}>", size.memory_mb, size.vcores)
}

/// As Hadoop's `StringHelper.getResourceSecondsString`.
fn resource_seconds(seconds: &Resources) -> String {
    let named: String =
        seconds.named().map(|(name, amount)| format!(", {amount} {name}-seconds")).collect();
    format!("{} MB-seconds, {} vcore-seconds{named}", seconds.memory_mb, seconds.vcores)
}

/// No user's text can pass for another field or another line. Hadoop leaves control characters
/// other than line ends as they are.
fn escaped(value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for c in value.chars() {
        match c {
            ',' | '=' | '\\' => escaped.extend(['\\', c]),
            _ if c.is_control() => escaped.extend(c.escape_default()),
            _ => escaped.push(c),
        }
    }
    escaped
}
