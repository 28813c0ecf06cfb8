//! `/metrics`: the node's counters and gauges, for Prometheus.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tonic::Status;
use triply_hadoop::rest::Failure;

use super::extract::Shared;
use crate::metrics::Metrics;
use crate::node::Node;

pub async fn prometheus(State(node): Shared) -> Result<impl IntoResponse, Failure> {
    let text = render(&node).map_err(|error| Status::internal(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

fn render(node: &Node) -> Result<String, std::fmt::Error> {
    let Metrics { launched, refused, fetches, log_rolls, ended } = &node.metrics;
    let mut all = Registry::with_prefix("triply");
    let expiry = node.tls.expiry_timestamp(node.https.as_ref().map(|https| https.expires()));
    all.register(
        "certificate_expiry_timestamp_seconds",
        "When this daemon's certificate expires",
        ConstGauge::new(expiry.cast_signed()),
    );
    let registry = all.sub_registry_with_prefix("nm");
    registry.register("containers_launched", "Containers started", launched.clone());
    registry.register("containers_refused", "Starts refused", refused.clone());
    registry.register("containers_ended", "Containers ended", ended.clone());
    registry.register("fetches", "Resources fetched into the cache", fetches.clone());
    registry.register("log_rolls", "Uploads of running applications' logs", log_rolls.clone());

    let (live, allocated) = node.read(|ledger| (ledger.live().count(), ledger.allocated()));
    let used_mb: u64 = node.tasks.lock().values().map(|task| task.used.memory_mb).sum();
    let disks = [&node.local_disks, &node.log_disks];
    let unusable: usize = disks
        .iter()
        .map(|disks| disks.all().len() - disks.usable().map_or(0, |dirs| dirs.len()))
        .sum();
    let healthy = node.state.borrow().unhealthy.is_none();
    let gauges = [
        ("healthy", "1 if the node takes work", healthy.into()),
        ("cgroups", "1 if cgroups limit containers", node.cgroups.is_some().into()),
        ("unusable_folders", "Local and log folders that are full or broken", unusable as u64),
        ("containers", "Containers that have not ended", live as u64),
        ("offered_memory_bytes", "Memory offered to containers", node.offered.memory_mb << 20),
        ("allocated_memory_bytes", "Memory granted to containers", allocated.memory_mb << 20),
        ("used_memory_bytes", "Memory resident in containers", used_mb << 20),
        ("offered_vcores", "Vcores offered to containers", node.offered.vcores),
        ("allocated_vcores", "Vcores granted to containers", allocated.vcores),
        ("cache_bytes", "Size of the cache of resources", node.cache.bytes()),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value.cast_signed()));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &all)?;
    Ok(text)
}
