//! The JMX beans that Hadoop's monitors read, as `/jmx` gives them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::iter::successors;

use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::TryStreamExt;
use serde_json::{Value, json};
use triply_hadoop::rest::{Failure, Params, aside};
use triply_hadoop::servlets::{BeanQuery, jvm_metrics};
use triply_hadoop::view::{ClusterView, NodeView, PartitionView, QueueTree, QueueView, Ratio};
use triply_model::CallError;
use triply_proto::v1::{
    GetClusterRequest, GetClusterResponse, GetQueuesRequest, GetQueuesResponse, ListNodesRequest,
    ListNodesResponse, NodeReport, NodeState, QueueReport, QueueUser, Resources,
};

use crate::context::{Routes, with};
use crate::guard::Visitor;

const DAEMON: &str = "ResourceManager";
const PACKAGE: &str = "org.apache.hadoop.yarn.server.resourcemanager";

pub(crate) fn routes() -> Routes {
    Routes::new().route("/jmx", get(beans))
}

async fn beans(visitor: Visitor, query: BeanQuery, params: Params) -> Result<Response, Failure> {
    let (service, host) = (&visitor.web.service, visitor.web.page_origin.host.clone());
    let is_active = service.is_active();
    let mut beans = vec![json!({
        "name": name_of("RMInfo"),
        "modelerType": format!("{PACKAGE}.RMInfo"),
        "State": if is_active { "active" } else { "standby" },
        "HostAndPort": service.addresses().hadoop,
        "SecurityEnabled": service.kerberos().is_some(),
    })];
    let mut queues = None;
    // Unless asked, only the leader has the cluster's beans, so that a sum over the replicas is true.
    if is_active || params.get("stale") == Some("true") {
        let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
        if query.wants(&name_of("ClusterMetrics")) {
            beans.push(metrics_bean(
                "ClusterMetrics",
                &host,
                cluster_figures(&visitor, &cluster).await,
            ));
        }
        let answer = visitor.call(GetQueuesRequest { stale: true }).await?;
        queues = Some((cluster, answer, service.preempted_by_queue()));
    }
    // Monitors take this bean's presence to mean that the replica is the active one.
    if is_active && query.wants(&name_of("RMNMInfo")) {
        beans.push(nodes_bean(&visitor).await?);
    }
    let written = aside(move || {
        if query.wants(&name_of("JvmMetrics")) {
            beans.push(jvm_metrics(DAEMON, &host));
        }
        if let Some((cluster, answer, preempted)) = queues {
            let preempted =
                sum_upwards(preempted.iter().map(|(path, count)| (path.as_str(), *count)));
            let all = queue_beans(&query, &cluster, &answer, &preempted);
            beans
                .extend(all.into_iter().map(|(kind, figures)| metrics_bean(&kind, &host, figures)));
        }
        query.answer(beans).map(IntoResponse::into_response)
    });
    written.await?
}

fn name_of(kind: &str) -> String {
    format!("Hadoop:service={DAEMON},name={kind}")
}

fn metrics_bean(kind: &str, host: &str, figures: Value) -> Value {
    let head = json!({ "name": name_of(kind), "modelerType": kind, "tag.Context": "yarn", "tag.Hostname": host });
    with(head, figures)
}

/// The kind and the figures of each that is wanted.
fn queue_beans(
    query: &BeanQuery,
    cluster: &GetClusterResponse,
    answer: &GetQueuesResponse,
    preempted: &BTreeMap<&str, u64>,
) -> Vec<(String, Value)> {
    let (tree, mut beans) = (QueueTree::new(answer), Vec::new());
    let mut add = |kind: String, figures: &dyn Fn() -> Value| {
        if query.wants(&name_of(&kind)) {
            beans.push((kind, figures()));
        }
    };
    for queue in &answer.queues {
        add(kind_of(&queue.path), &|| {
            let preempted = preempted.get(queue.path.as_str());
            let counted = preempted.map(|count| json!({ "AggregateContainersPreempted": count }));
            with(queue_figures(&tree, queue, cluster), counted.unwrap_or_default())
        });
        for PartitionView { label, amounts: own, .. } in tree.partitions(queue) {
            let figures = || {
                let left = &own.guaranteed - &own.allocated;
                let held = amounts([
                    ("Allocated", &own.allocated),
                    ("Available", &left),
                    ("Pending", &own.pending),
                ]);
                with(json!({ "tag.Queue": queue.path, "tag.Partition": label }), held)
            };
            let kind = format!("PartitionQueueMetrics,partition={label}");
            add(format!("{kind}{}", levels(&queue.path)), &figures);
            // The partition as a whole.
            if !queue.path.contains('.') {
                add(kind, &figures);
            }
        }
    }
    // Hadoop's Capacity Scheduler has these off by default.
    if tree.is_fair() {
        for ((path, user), parts) in by_queue_and_user(&answer.queues) {
            add(format!("{},user={user}", kind_of(path)), &|| user_figures(path, user, &parts));
        }
    }
    beans
}

async fn cluster_figures(visitor: &Visitor, cluster: &GetClusterResponse) -> Value {
    let figures = json!({
        "tag.ClusterMetrics": DAEMON,
        "NumActiveNMs": cluster.nodes.running,
        "NumDecommissioningNMs": cluster.nodes.decommissioning,
        "NumDecommissionedNMs": cluster.nodes.decommissioned,
        "NumLostNMs": cluster.nodes.lost,
        "NumUnhealthyNMs": cluster.nodes.unhealthy,
        // A node that restarts is simply running again.
        "NumRebootedNMs": 0,
        "NumShutdownNMs": cluster.nodes.shutdown,
        "CapabilityMB": cluster.capacity.memory_mb,
        "CapabilityVirtualCores": cluster.capacity.vcores,
    });
    let used = visitor.web.service.measured_use().await;
    let used = used.map(
        |it| json!({ "UtilizedMB": it.memory_mb, "UtilizedVirtualCores": it.millicores / 1000 }),
    );
    with(figures, used.unwrap_or_default())
}

fn kind_of(path: &str) -> String {
    format!("QueueMetrics{}", levels(path))
}

fn levels(path: &str) -> String {
    let mut properties = String::new();
    for (depth, part) in path.split('.').enumerate() {
        _ = write!(properties, ",q{depth}={part}");
    }
    properties
}

fn lineage(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}

fn sum_upwards<'a>(counts: impl Iterator<Item = (&'a str, u64)>) -> BTreeMap<&'a str, u64> {
    let mut sums = BTreeMap::new();
    for (path, count) in counts {
        lineage(path).for_each(|above| *sums.entry(above).or_default() += count);
    }
    sums
}

/// `NAMEMB` and `NAMEVCores` for each.
fn amounts<const N: usize>(all: [(&str, &Resources); N]) -> Value {
    let pair = |(name, amount): (&str, &Resources)| {
        [(format!("{name}MB"), amount.memory_mb), (format!("{name}VCores"), amount.vcores)]
    };
    all.into_iter().flat_map(pair).collect()
}

fn queue_figures(tree: &QueueTree, queue: &QueueReport, cluster: &GetClusterResponse) -> Value {
    let view = tree.view(queue);
    let mut figures = json!({
        "tag.Queue": queue.path,
        "AppsSubmitted": view.submitted_applications,
        "AppsRunning": view.running_applications,
        "AppsPending": queue.accepted_applications,
        "AppsCompleted": queue.finished_applications,
        "AppsFailed": queue.failed_applications,
        "AppsKilled": queue.killed_applications,
        "AllocatedContainers": queue.containers,
        "PendingContainers": queue.pending_containers,
        "ReservedContainers": queue.reserved_containers,
        "ActiveUsers": queue.active_users,
        "ActiveApplications": queue.active_applications,
    });
    // The cluster's own counts go back further, and include what no queue accepted.
    if !queue.path.contains('.') {
        let apps = cluster.applications;
        figures["AppsSubmitted"] = ClusterView::new(cluster).submitted_applications.into();
        figures["AppsCompleted"] = apps.finished.into();
        figures["AppsFailed"] = apps.failed.into();
        figures["AppsKilled"] = apps.killed.into();
    }
    for (minutes, count) in [0, 60, 300, 1440].into_iter().zip(&queue.running_by_age) {
        figures[format!("running_{minutes}")] = (*count).into();
    }
    let held = amounts([
        ("Allocated", &queue.allocated),
        ("Available", &view.available),
        ("Pending", &queue.pending),
        ("Reserved", &queue.reserved),
    ]);
    let of_policy =
        if tree.is_fair() { under_fair(queue, &view) } else { under_capacity(queue, &view) };
    with(with(figures, held), of_policy)
}

fn under_capacity(queue: &QueueReport, view: &QueueView) -> Value {
    let shares = json!({
        "UsedCapacity": view.used_capacity.value(),
        "AbsoluteUsedCapacity": Ratio::from_ppm(queue.allocated_ppm).value(),
        "GuaranteedCapacity": view.capacity.value(),
        "GuaranteedAbsoluteCapacity": Ratio::from_ppm(queue.guaranteed_ppm).value(),
        "MaxCapacity": view.maximum_capacity.value(),
        "MaxAbsoluteCapacity": Ratio::from_ppm(queue.maximum_ppm).value(),
    });
    let limits = amounts([
        ("Guaranteed", &queue.guaranteed),
        ("MaxCapacity", &queue.maximum),
        ("UsedAMResource", &queue.masters),
        ("AMResourceLimit", queue.master_limit.as_ref().unwrap_or(&queue.maximum)),
    ]);
    with(shares, limits)
}

fn under_fair(queue: &QueueReport, view: &QueueView) -> Value {
    let limits = amounts([
        ("FairShare", &queue.fair_share),
        ("SteadyFairShare", &view.steady_share),
        ("MinShare", view.minimum),
        ("MaxShare", &queue.maximum),
        ("AmResourceUsage", &queue.masters),
        ("MaxAMShare", queue.master_limit.as_ref().unwrap_or(&queue.maximum)),
    ]);
    with(
        limits,
        json!({ "MaxApps": view.max_running, "tag.SchedulingPolicy": QueueView::policy_word(queue) }),
    )
}

/// What each user has in each leaf at or below a queue.
fn by_queue_and_user(queues: &[QueueReport]) -> BTreeMap<(&str, &str), Vec<&QueueUser>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for queue in queues {
        // These would read as more properties of the bean's name.
        for user in
            queue.users.iter().filter(|user| !user.name.contains([',', '=', ':', '"', '*', '?']))
        {
            lineage(&queue.path)
                .for_each(|path| parts.entry((path, &*user.name)).or_default().push(user));
        }
    }
    parts
}

fn user_figures(path: &str, user: &str, parts: &[&QueueUser]) -> Value {
    let count = |of: fn(&QueueUser) -> u64| parts.iter().copied().map(of).sum::<u64>();
    let total = |of: fn(&QueueUser) -> &Resources| {
        parts.iter().fold(Resources::default(), |sum, part| &sum + of(part))
    };
    let counts = json!({
        "tag.Queue": path,
        "tag.User": user,
        "AppsRunning": count(|it| it.applications.saturating_sub(it.accepted_applications).into()),
        "AppsPending": count(|it| it.accepted_applications.into()),
        "AllocatedContainers": count(|it| it.containers),
        "PendingContainers": count(|it| it.pending_containers),
    });
    with(
        counts,
        amounts([("Allocated", &total(|it| &it.allocated)), ("Pending", &total(|it| &it.pending))]),
    )
}

async fn nodes_bean(visitor: &Visitor) -> Result<Value, CallError> {
    let states = [NodeState::Running, NodeState::Unhealthy, NodeState::Decommissioning]
        .map(Into::into)
        .into();
    let pages = visitor.pages(ListNodesRequest { states, stale: true, ..Default::default() });
    let write = |page: ListNodesResponse| -> Vec<_> {
        page.nodes.iter().map(|node| live_node(node).to_string()).collect()
    };
    // Hadoop gives the list as one string, which therefore cannot be streamed.
    let live = format!("[{}]", pages.map_ok(write).try_concat().await?.join(","));
    let (name, kind) = (name_of("RMNMInfo"), format!("{PACKAGE}.RMNMInfo"));
    Ok(json!({ "name": name, "modelerType": kind, "LiveNodeManagers": live }))
}

fn live_node(node: &NodeReport) -> Value {
    let view = NodeView::new(node);
    json!({
        "HostName": node.addresses.id.host,
        "Rack": node.rack,
        "State": node.state().word(),
        "NodeId": node.addresses.id,
        "NodeHTTPAddress": node.addresses.http,
        "LastHealthUpdate": view.last_health_update_ms,
        "HealthReport": node.health_report,
        "NodeManagerVersion": node.version,
        "NumContainers": node.containers,
        "UsedMemoryMB": node.allocated.memory_mb,
        "AvailableMemoryMB": view.available.memory_mb,
    })
}
