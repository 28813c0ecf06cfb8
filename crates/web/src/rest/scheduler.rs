//! The queue tree, in the shape that the Hadoop scheduler of the same policy gives it.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::get;
use serde_json::{Value, json};
use triply_hadoop::rest::{Document, Failure, Format, Params, aside};
use triply_hadoop::view::{ClusterView, QueueTree, QueueView, Ratio};
use triply_model::CallError;
use triply_proto::v1::{
    GetClusterRequest, GetClusterResponse, GetQueuesRequest, QueueReport, SchedulingPolicy,
};

use super::capacity::CapacityShapes;
use super::shapes::{Reply, Shapes, list};
use crate::context::{Routes, with};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/scheduler", get(scheduler))
        .route("/scheduler-overview", get(overview))
        .route("/queues/{path}/access", get(access))
}

async fn scheduler(visitor: Visitor, format: Format) -> Result<Response, Failure> {
    let answer = visitor.call(GetQueuesRequest::default()).await?;
    let cluster = visitor.call(GetClusterRequest { stale: true }).await?;
    let shapes = Shapes::new(&visitor);
    // Thousands of queues take a while to write.
    let write = aside(move || {
        let tree = QueueTree::new(&answer);
        let info = tree.root().map(|root| match answer.config.policy() {
            SchedulingPolicy::Capacity => {
                let root = CapacityShapes::new(&tree, &cluster, &shapes).queue(root);
                with(json!({ "type": "capacityScheduler" }), root)
            }
            SchedulingPolicy::Fair => {
                json!({ "type": "fairScheduler", "rootQueue": fair(&tree, &cluster, &shapes, root) })
            }
            SchedulingPolicy::Fifo => fifo(&cluster, root),
        });
        Document::named("scheduler", json!({ "schedulerInfo": info })).into_answer(format)
    });
    Ok(write.await?)
}

async fn overview(visitor: Visitor) -> Reply {
    let config = visitor.call(GetQueuesRequest::default()).await?.config;
    let (cluster, shapes) =
        (visitor.call(GetClusterRequest { stale: true }).await?, Shapes::new(&visitor));
    let kind = |(name, _)| match shapes.unit_of(name) {
        "" => name.to_owned(),
        unit => format!("{name} (unit={unit})"),
    };
    let overview = json!({
        "schedulerType": match config.policy() {
            SchedulingPolicy::Capacity => "Capacity Scheduler",
            SchedulingPolicy::Fair => "Fair Scheduler",
            SchedulingPolicy::Fifo => "Fifo Scheduler",
        },
        "schedulingResourceType": cluster.capacity.iter().map(kind).collect::<Vec<_>>().join(","),
        "minimumAllocation": shapes.resources(&cluster.minimum_allocation),
        "maximumAllocation": shapes.resources(&cluster.maximum_allocation),
        "applicationPriority": config.max_priority.unwrap_or(i32::MAX),
    });
    Ok(Document::named("scheduler", overview))
}

async fn access(visitor: Visitor, Path(queue): Path<String>, params: Params) -> Reply {
    let user =
        params.get("user").ok_or_else(|| CallError::invalid("name a `user` to ask about"))?;
    let rights = visitor.web.service.queue_access_of(&visitor.caller, &queue, user).await?;
    let kind = params.get("queue-acl-type").unwrap_or("SUBMIT_APPLICATIONS");
    let allowed = match kind {
        "SUBMIT_APPLICATIONS" => rights.submit || rights.administer,
        "ADMINISTER_QUEUE" => rights.administer,
        _ => {
            let choices = "`queue-acl-type` is SUBMIT_APPLICATIONS or ADMINISTER_QUEUE";
            return Err(CallError::invalid(choices).into());
        }
    };
    let diagnostics =
        if allowed { String::new() } else { format!("{user} lacks {kind} in {}", rights.path) };
    Ok(Document::bare(
        "rmQueueAclInfo",
        json!({ "allowed": allowed, "user": user, "diagnostics": diagnostics }),
    ))
}

fn fair(
    tree: &QueueTree,
    cluster: &GetClusterResponse,
    shapes: &Shapes,
    queue: &QueueReport,
) -> Value {
    let view = tree.view(queue);
    let shape = json!({
        "queueName": queue.path,
        "schedulingPolicy": QueueView::policy_word(queue),
        "maxApps": view.max_running,
        "minResources": shapes.resources(view.minimum),
        "maxResources": shapes.resources(&queue.maximum),
        "usedResources": shapes.resources(&queue.allocated),
        "amUsedResources": shapes.resources(&queue.masters),
        "amMaxResources": shapes.resources(queue.master_limit.as_ref().unwrap_or(&queue.maximum)),
        "demandResources": shapes.resources(&(&queue.allocated + &queue.pending)),
        "steadyFairResources": shapes.resources(&view.steady_share),
        "fairResources": shapes.resources(&queue.fair_share),
        "clusterResources": shapes.resources(&cluster.capacity),
        "reservedResources": shapes.resources(&queue.reserved),
        "maxContainerAllocation": shapes.resources(&QueueView::largest_container(queue, cluster)),
        "pendingContainers": queue.pending_containers,
        "allocatedContainers": queue.containers,
        "reservedContainers": queue.reserved_containers,
        "preemptable": queue.preemptable,
    });
    if !queue.leaf {
        let children = list(tree.children(queue), |child| fair(tree, cluster, shapes, child));
        return with(shape, json!({ "childQueues": { "queue": children } }));
    }
    let of_leaf = json!({
        "type": "fairSchedulerLeafQueueInfo",
        "numActiveApps": view.running_applications,
        "numPendingApps": queue.accepted_applications,
    });
    with(shape, of_leaf)
}

fn fifo(cluster: &GetClusterResponse, root: &QueueReport) -> Value {
    json!({
        "type": "fifoScheduler",
        "capacity": 1.0,
        "usedCapacity": Ratio::from_ppm(root.allocated_ppm).value(),
        "qstate": "RUNNING",
        "minQueueMemoryCapacity": cluster.minimum_allocation.memory_mb,
        "maxQueueMemoryCapacity": cluster.maximum_allocation.memory_mb,
        "numNodes": cluster.nodes.running,
        "usedNodeCapacity": cluster.allocated.memory_mb,
        "availNodeCapacity": ClusterView::new(cluster).available.memory_mb,
        "totalNodeCapacity": cluster.capacity.memory_mb,
        "numContainers": cluster.containers,
    })
}
