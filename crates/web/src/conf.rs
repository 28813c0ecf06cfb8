//! `/conf`: the cluster's settings, under the names that Hadoop has for them.
//!
//! Each key is named here, and none is read from a file, so no secret can find its way in.

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::get;
use triply_hadoop::client_conf::{self, Replica};
use triply_hadoop::records::acl_text;
use triply_hadoop::rest::Failure;
use triply_hadoop::servlets::SettingQuery;
use triply_proto::v1::{
    GetClusterRequest, GetQueuesRequest, GetSettingsRequest, ReplicaAddresses, SchedulingPolicy,
};

use crate::context::Routes;
use crate::guard::Visitor;

pub(crate) fn routes() -> Routes {
    Routes::new().route("/conf", get(conf))
}

async fn conf(
    visitor: Visitor,
    Query(query): Query<SettingQuery>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let service = &visitor.web.service;
    let settings = visitor.call(GetSettingsRequest {}).await?.settings;
    let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
    let queues = visitor.call(GetQueuesRequest { stale: true }).await?.config;
    let scheduler = match queues.policy() {
        SchedulingPolicy::Capacity => "capacity.CapacityScheduler",
        SchedulingPolicy::Fair => "fair.FairScheduler",
        SchedulingPolicy::Fifo => "fifo.FifoScheduler",
    };
    let scheduler = format!("org.apache.hadoop.yarn.server.resourcemanager.scheduler.{scheduler}");
    let smallest = settings.minimum_allocation;
    let largest = settings.maximum_allocation.unwrap_or(cluster.maximum_allocation);
    let authentication = if service.kerberos().is_some() { "kerberos" } else { "simple" };
    let own = [
        ("hadoop.security.authentication", authentication.to_owned()),
        ("yarn.acl.enable", true.to_string()),
        ("yarn.admin.acl", acl_text(&settings.administrators)),
        ("yarn.am.liveness-monitor.expiry-interval-ms", settings.master_expiry_ms.to_string()),
        (
            "yarn.cluster.max-application-priority",
            queues.max_priority.unwrap_or(i32::MAX).to_string(),
        ),
        ("yarn.nm.liveness-monitor.expiry-interval-ms", settings.node_expiry_ms.to_string()),
        ("yarn.node-labels.enabled", true.to_string()),
        ("yarn.resourcemanager.am.global.max-attempts", settings.max_attempts.to_string()),
        ("yarn.resourcemanager.am.max-attempts", settings.default_attempts.to_string()),
        ("yarn.resourcemanager.ha.id", service.addresses().name.clone()),
        (
            "yarn.resourcemanager.max-completed-applications",
            settings.finished_applications.to_string(),
        ),
        ("yarn.resourcemanager.recovery.enabled", true.to_string()),
        ("yarn.resourcemanager.scheduler.class", scheduler),
        ("yarn.resourcemanager.scheduler.monitor.enable", queues.preemption.is_some().to_string()),
        ("yarn.scheduler.maximum-allocation-mb", largest.memory_mb.to_string()),
        ("yarn.scheduler.maximum-allocation-vcores", largest.vcores.to_string()),
        ("yarn.scheduler.minimum-allocation-mb", smallest.memory_mb.to_string()),
        ("yarn.scheduler.minimum-allocation-vcores", smallest.vcores.to_string()),
    ];
    let mut replicas = service.other_replicas().await;
    replicas.push(service.addresses().clone());
    replicas.sort_by(|one, other| one.name.cmp(&other.name));
    let replicas: Vec<_> = replicas.into_iter().map(replica).collect();
    let mut all = client_conf::addresses(&replicas);
    all.extend(own.map(|(name, value)| (name.to_owned(), value)));
    query.answer(&headers, all)
}

fn replica(
    ReplicaAddresses { name, hadoop, http, https_authorities, .. }: ReplicaAddresses,
) -> Replica {
    Replica { name, ipc: hadoop, http, https_authorities }
}
