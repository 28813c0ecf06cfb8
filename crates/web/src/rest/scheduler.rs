//! The queue tree, in the shape that the Hadoop scheduler of the same policy gives it.

use std::collections::HashMap;

use axum::Json;
use axum::routing::get;
use serde_json::{Value, json};
use triply_proto::v1::{
    GetClusterRequest, GetClusterResponse, GetQueuesRequest, QueueOrdering, QueueReport,
    SchedulingPolicy,
};

use super::shapes::resources;
use crate::context::{Reply, Routes};
use crate::guard::Visitor;

pub(super) fn routes() -> Routes {
    Routes::new().route("/scheduler", get(scheduler))
}

struct Tree<'a> {
    queues: HashMap<&'a str, &'a QueueReport>,
    cluster: &'a GetClusterResponse,
}

async fn scheduler(visitor: Visitor) -> Reply {
    let answer = visitor.call(GetQueuesRequest::default()).await?;
    let cluster = &visitor.call(GetClusterRequest { stale: true }).await?;
    let tree = Tree {
        queues: answer.queues.iter().map(|queue| (queue.path.as_str(), queue)).collect(),
        cluster,
    };
    let info = tree.queues.get("root").map(|root| match answer.config.policy() {
        SchedulingPolicy::Capacity => {
            with(tree.capacity(root, root), json!({ "type": "capacityScheduler" }))
        }
        SchedulingPolicy::Fair => json!({ "type": "fairScheduler", "rootQueue": tree.fair(root) }),
        SchedulingPolicy::Fifo => tree.fifo(root),
    });
    Ok(Json(json!({ "scheduler": { "schedulerInfo": info } })))
}

impl Tree<'_> {
    fn children(&self, parent: &QueueReport, shape: impl Fn(&QueueReport) -> Value) -> Value {
        let children = parent.children.iter().filter_map(|path| self.queues.get(path.as_str()));
        json!({ "queue": children.map(|child| shape(child)).collect::<Value>() })
    }

    fn capacity(&self, queue: &QueueReport, parent: &QueueReport) -> Value {
        let shape = json!({
            "queueName": queue.path.rsplit('.').next(),
            "queuePath": queue.path,
            "state": queue.state().as_str_name().trim_start_matches("QUEUE_STATE_"),
            "capacity": percent(queue.capacity_ppm, 1_000_000),
            "usedCapacity": percent(queue.allocated_ppm, queue.guaranteed_ppm),
            "maxCapacity": percent(queue.maximum_ppm, parent.maximum_ppm),
            "absoluteCapacity": percent(queue.guaranteed_ppm, 1_000_000),
            "absoluteUsedCapacity": percent(queue.allocated_ppm, 1_000_000),
            "absoluteMaxCapacity": percent(queue.maximum_ppm, 1_000_000),
            "numApplications": queue.running_applications + queue.waiting_applications,
            "allocatedContainers": queue.containers,
            "resourcesUsed": resources(&queue.allocated),
            "minEffectiveCapacity": resources(&queue.guaranteed),
            "maxEffectiveCapacity": resources(&queue.maximum),
        });
        if !queue.leaf {
            return with(
                shape,
                json!({ "queues": self.children(queue, |child| self.capacity(child, queue)) }),
            );
        }
        let users = queue.users.iter().map(
            |user| json!({ "username": user.name, "resourcesUsed": resources(&user.allocated) }),
        );
        let of_leaf = json!({
            "type": "capacitySchedulerLeafQueueInfo",
            "numActiveApplications": queue.running_applications,
            "numPendingApplications": queue.waiting_applications,
            "numContainers": queue.containers,
            "maxApplications": java_limit(queue.max_applications),
            "users": { "user": users.collect::<Value>() },
            "usedAMResource": resources(&queue.masters),
            "AMResourceLimit": resources(queue.master_limit.as_ref().unwrap_or(&queue.maximum)),
            "preemptionDisabled": !queue.preemptable,
            "isAutoCreatedLeafQueue": queue.automatic,
        });
        with(shape, of_leaf)
    }

    fn fair(&self, queue: &QueueReport) -> Value {
        let policy = match queue.ordering() {
            QueueOrdering::Fifo => "FIFO",
            QueueOrdering::Drf => "DRF",
            QueueOrdering::Fair | QueueOrdering::Unspecified => "fair",
        };
        let steady = self
            .cluster
            .capacity
            .map(|total| (total as f64 * queue.guaranteed_ppm as f64 / 1e6) as u64);
        let shape = json!({
            "queueName": queue.path,
            "schedulingPolicy": policy,
            "maxApps": java_limit(queue.max_running),
            "minResources": resources(&queue.guaranteed),
            "maxResources": resources(&queue.maximum),
            "usedResources": resources(&queue.allocated),
            "amUsedResources": resources(&queue.masters),
            "demandResources": resources(&(&queue.allocated + &queue.pending)),
            "steadyFairResources": resources(&steady),
            "fairResources": resources(&queue.fair_share),
            "clusterResources": resources(&self.cluster.capacity),
            "reservedResources": resources(&queue.reserved),
            "allocatedContainers": queue.containers,
            "preemptable": queue.preemptable,
        });
        if !queue.leaf {
            return with(
                shape,
                json!({ "childQueues": self.children(queue, |child| self.fair(child)) }),
            );
        }
        let of_leaf = json!({
            "type": "fairSchedulerLeafQueueInfo",
            "numActiveApps": queue.running_applications,
            "numPendingApps": queue.waiting_applications,
        });
        with(shape, of_leaf)
    }

    fn fifo(&self, root: &QueueReport) -> Value {
        let GetClusterResponse { capacity, allocated, .. } = self.cluster;
        json!({
            "type": "fifoScheduler",
            "capacity": 1.0,
            "usedCapacity": root.allocated_ppm as f64 / 1e6,
            "qstate": "RUNNING",
            "minQueueMemoryCapacity": self.cluster.minimum_allocation.memory_mb,
            "maxQueueMemoryCapacity": self.cluster.maximum_allocation.memory_mb,
            "numNodes": self.cluster.nodes.running,
            "usedNodeCapacity": allocated.memory_mb,
            "availNodeCapacity": (capacity - allocated).memory_mb,
            "totalNodeCapacity": capacity.memory_mb,
            "numContainers": self.cluster.containers,
        })
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 * 100.0 / whole as f64 }
}

/// Hadoop writes "no limit" as the largest `int`.
fn java_limit(limit: Option<u32>) -> u32 {
    limit.unwrap_or(i32::MAX as u32)
}

fn with(mut shape: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut shape, more) {
        fields.extend(more);
    }
    shape
}
