//! The queue tree, in the shape that the Hadoop scheduler of the same policy gives it.

use axum::Json;
use axum::routing::get;
use serde_json::{Value, json};
use triply_hadoop::view::{ClusterView, QueueTree, Ratio};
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
    queues: QueueTree<'a>,
    cluster: &'a GetClusterResponse,
}

async fn scheduler(visitor: Visitor) -> Reply {
    let answer = visitor.call(GetQueuesRequest::default()).await?;
    let cluster = &visitor.call(GetClusterRequest { stale: true }).await?;
    let tree = Tree { queues: QueueTree::new(&answer.queues), cluster };
    let info = tree.queues.get("root").map(|root| match answer.config.policy() {
        SchedulingPolicy::Capacity => {
            with(tree.capacity(root), json!({ "type": "capacityScheduler" }))
        }
        SchedulingPolicy::Fair => json!({ "type": "fairScheduler", "rootQueue": tree.fair(root) }),
        SchedulingPolicy::Fifo => tree.fifo(root),
    });
    Ok(Json(json!({ "scheduler": { "schedulerInfo": info } })))
}

impl Tree<'_> {
    fn children(&self, parent: &QueueReport, shape: impl Fn(&QueueReport) -> Value) -> Value {
        let children = self.queues.children(parent).into_iter();
        json!({ "queue": children.map(shape).collect::<Value>() })
    }

    fn capacity(&self, queue: &QueueReport) -> Value {
        let view = self.queues.view(queue);
        let shape = json!({
            "queueName": view.name,
            "queuePath": queue.path,
            "state": view.state_word(),
            "capacity": view.capacity.percent(),
            "usedCapacity": view.used_capacity.percent(),
            "maxCapacity": view.maximum_capacity.percent(),
            "absoluteCapacity": Ratio::from_ppm(queue.guaranteed_ppm).percent(),
            "absoluteUsedCapacity": Ratio::from_ppm(queue.allocated_ppm).percent(),
            "absoluteMaxCapacity": Ratio::from_ppm(queue.maximum_ppm).percent(),
            "numApplications": queue.running_applications + queue.waiting_applications,
            "allocatedContainers": queue.containers,
            "resourcesUsed": resources(&queue.allocated),
            "minEffectiveCapacity": resources(&queue.guaranteed),
            "maxEffectiveCapacity": resources(&queue.maximum),
        });
        if !queue.leaf {
            return with(
                shape,
                json!({ "queues": self.children(queue, |child| self.capacity(child)) }),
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
            "maxApplications": view.max_applications,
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
            "maxApps": self.queues.view(queue).max_running,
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
            "availNodeCapacity": ClusterView::new(self.cluster).available.memory_mb,
            "totalNodeCapacity": capacity.memory_mb,
            "numContainers": self.cluster.containers,
        })
    }
}

fn with(mut shape: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut shape, more) {
        fields.extend(more);
    }
    shape
}
