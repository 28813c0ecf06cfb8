//! Queues in the shape of the Capacity Scheduler's `CapacitySchedulerQueueInfo`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use triply_config::queues::{Properties, template_properties};
use triply_hadoop::records::{acl_text, long};
use triply_hadoop::view::{PartitionView, QueueTree, QueueView, Ratio};
use triply_proto::v1::{
    Acl, GetClusterResponse, QueueOrdering, QueueReport, QueueShare, QueueSpec, QueueUser,
    Resources,
};

use super::shapes::{Shapes, list};
use crate::context::with;

pub(super) struct CapacityShapes<'a> {
    tree: &'a QueueTree<'a>,
    cluster: &'a GetClusterResponse,
    shapes: &'a Shapes,
    /// As they are written, for the queues that are declared.
    specs: BTreeMap<&'a str, &'a QueueSpec>,
}

impl<'a> CapacityShapes<'a> {
    pub fn new(tree: &'a QueueTree, cluster: &'a GetClusterResponse, shapes: &'a Shapes) -> Self {
        let specs = tree.config.queues.iter().map(|spec| (spec.path.as_str(), spec)).collect();
        Self { tree, cluster, shapes, specs }
    }

    pub fn queue(&self, queue: &QueueReport) -> Value {
        let (view, partitions) = (self.tree.view(queue), self.tree.partitions(queue));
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
            "weight": view.weight,
            "normalizedWeight": normalized_weight(&queue.settings.share, view.capacity),
            "numApplications": queue.running_applications + queue.waiting_applications,
            "maxParallelApps": view.max_running,
            "allocatedContainers": queue.containers,
            "reservedContainers": queue.reserved_containers,
            "pendingContainers": queue.pending_containers,
            "resourcesUsed": self.shapes.resources(&queue.allocated),
            "minEffectiveCapacity": self.shapes.resources(&queue.guaranteed),
            "maxEffectiveCapacity": self.shapes.resources(&queue.maximum),
            "maximumAllocation": self.shapes.resources(&QueueView::largest_container(queue, self.cluster)),
            "nodeLabels": view.labels,
            "defaultNodeLabelExpression": (!queue.default_label.is_empty()).then_some(&queue.default_label),
            "capacities": { "queueCapacitiesByPartition": list(&partitions, |each| self.capacities(queue, each)) },
            "resources": { "resourceUsagesByPartition": list(&partitions, |each| self.usage(queue, each)) },
        });
        let own = if queue.leaf { self.leaf(queue, &view) } else { self.parent(queue) };
        with(with(shape, self.settings(queue)), own)
    }

    fn settings(&self, queue: &QueueReport) -> Value {
        let (spec, share) = (self.specs.get(queue.path.as_str()), &queue.settings.share);
        let template = spec.and_then(|spec| spec.template.as_ref());
        // Hadoop's newer kind of automatic queue is the one with weights.
        let [legacy, flexible] = [false, true].map(|wanted| {
            template
                .filter(|template| template.share.weight_ppm.is_some() == wanted)
                .map(template_properties)
        });
        let property = |(name, value): (&String, &String)| json!({ "name": name, "value": value });
        let properties =
            |all: &Option<Properties>| json!({ "property": list(all.iter().flatten(), property) });
        let acl = |kind: &str, acl: Option<&Acl>, usual: &str| json!({ "accessType": kind, "accessControlList": acl.map_or(usual.to_owned(), acl_text) });
        let submitters = if is_root(queue) { "*" } else { " " };
        let is_absolute = !share.guaranteed.absolute.is_empty();
        json!({
            "queuePriority": queue.settings.priority,
            "queueAcls": { "queueAcl": [
                acl("ADMINISTER_QUEUE", spec.and_then(|spec| spec.settings.administer.as_ref()), " "),
                acl("APPLICATION_MAX_PRIORITY", None, "*"),
                acl("SUBMIT_APP", spec.and_then(|spec| spec.settings.submit.as_ref()), submitters),
            ] },
            "isAbsoluteResource": is_absolute,
            "mode": if is_absolute { "absolute" } else if share.weight_ppm.is_some() { "weight" } else { "percentage" },
            "queueType": if queue.leaf { "leaf" } else { "parent" },
            "creationMethod": match (queue.automatic, share.weight_ppm) {
                (false, _) => "static",
                (true, None) if queue.leaf => "dynamicLegacy",
                (true, _) => "dynamicFlexible",
            },
            "autoCreationEligibility": if legacy.is_some() { "legacy" } else if flexible.is_some() { "flexible" } else { "off" },
            "autoCreateChildQueueEnabled": legacy.is_some(),
            "leafQueueTemplate": properties(&legacy),
            "autoQueueLeafTemplateProperties": properties(&flexible),
            "autoQueueTemplateProperties": {},
            "autoQueueParentTemplateProperties": {},
            "hideReservationQueues": false,
        })
    }

    fn parent(&self, queue: &QueueReport) -> Value {
        let children = self.tree.children(queue);
        let by_priority = children.iter().any(|child| child.settings.priority != 0);
        json!({
            "orderingPolicyInfo": if by_priority { "priority-utilization" } else { "utilization" },
            "queueCapacityVectorInfo": is_root(queue).then(|| self.vector(queue, &queue.settings.share)),
            "queues": { "queue": list(children, |child| self.queue(child)) },
        })
    }

    fn leaf(&self, queue: &QueueReport, view: &QueueView) -> Value {
        let settings = &queue.settings;
        let factor =
            |ppm: Option<u64>, usual: f64| ppm.map_or(usual, |ppm| Ratio::from_ppm(ppm).value());
        let seconds =
            |ms: Option<u64>| ms.filter(|ms| *ms > 0).map_or(-1, |ms| long(ms.div_ceil(1000)));
        let default_lifetime_ms =
            settings.default_lifetime_ms.filter(|ms| *ms > 0).or(settings.max_lifetime_ms);
        let master_limit = queue.master_limit.as_ref().unwrap_or(&queue.maximum);
        json!({
            "type": "capacitySchedulerLeafQueueInfo",
            "orderingPolicyInfo": if queue.ordering() == QueueOrdering::Fifo { "fifo" } else { "fair" },
            "numActiveApplications": queue.running_applications,
            "numPendingApplications": queue.waiting_applications,
            "numContainers": queue.containers,
            "maxApplications": view.max_applications,
            "maxApplicationsPerUser": settings.max_applications_per_user.map_or(view.max_applications.into(), i64::from),
            "userLimit": settings.minimum_user_limit_ppm.map_or(100.0, |ppm| Ratio::from_ppm(ppm).percent()),
            "userLimitFactor": factor(settings.user_limit_factor_ppm, -1.0),
            "users": { "user": list(&queue.users, |user| self.user(queue, user)) },
            "configuredMaxAMResourceLimit": factor(settings.master_share_ppm, 1.0),
            "usedAMResource": self.shapes.resources(&queue.masters),
            "AMResourceLimit": self.shapes.resources(master_limit),
            "userAMResourceLimit": self.shapes.resources(queue.user_master_limit.as_ref().unwrap_or(master_limit)),
            "preemptionDisabled": !queue.preemptable,
            "intraQueuePreemptionDisabled": !view.is_preemptable_within,
            "defaultPriority": settings.default_priority.unwrap_or(0),
            "isAutoCreatedLeafQueue": queue.automatic,
            "maxApplicationLifetime": seconds(settings.max_lifetime_ms),
            "defaultApplicationLifetime": seconds(default_lifetime_ms),
        })
    }

    /// A user's amounts are sums over the partitions, so they are shown as one's only if there is one.
    fn user(&self, queue: &QueueReport, user: &QueueUser) -> Value {
        let usage = json!({ "resourceUsagesByPartition": [{
            "partitionName": "",
            "used": self.shapes.resources(&user.allocated),
            "pending": self.shapes.resources(&user.pending),
            "amUsed": self.shapes.resources(&user.masters),
            "amLimit": self.shapes.resources(user.master_limit.as_ref().unwrap_or(&queue.maximum)),
        }] });
        json!({
            "username": user.name,
            "numActiveApplications": user.applications.saturating_sub(user.waiting_applications),
            "numPendingApplications": user.waiting_applications,
            "resourcesUsed": self.shapes.resources(&user.allocated),
            "AMResourceUsed": self.shapes.resources(&user.masters),
            "userResourceLimit": self.shapes.resources(user.limit.as_ref().unwrap_or(&queue.maximum)),
            "userWeight": Ratio::from_ppm(user.weight_ppm).value(),
            "isActive": user.active,
            "resources": queue.by_label.is_empty().then_some(usage),
        })
    }

    fn capacities(&self, queue: &QueueReport, partition: &PartitionView) -> Value {
        let weight = partition.share.weight_ppm.map(|ppm| Ratio::from_ppm(ppm).value());
        json!({
            "partitionName": partition.label,
            "capacity": partition.capacity.percent(),
            "usedCapacity": partition.used_capacity.percent(),
            "maxCapacity": partition.maximum_capacity.percent(),
            "absoluteCapacity": partition.absolute_capacity.percent(),
            "absoluteUsedCapacity": partition.absolute_used_capacity.percent(),
            "absoluteMaxCapacity": partition.absolute_maximum_capacity.percent(),
            "maxAMLimitPercentage": partition.master_share.percent(),
            "weight": weight.unwrap_or(-1.0),
            "normalizedWeight": normalized_weight(partition.share, partition.capacity),
            "queueCapacityVectorInfo": self.vector(queue, partition.share),
            "configuredMinResource": self.shapes.resources(&partition.configured_minimum),
            "configuredMaxResource": self.shapes.resources(&partition.configured_maximum),
            "effectiveMinResource": self.shapes.resources(&partition.amounts.guaranteed),
            "effectiveMaxResource": self.shapes.resources(&partition.amounts.maximum),
        })
    }

    /// Reservations and the limit on one user's masters are known only for the queue as a whole.
    fn usage(
        &self,
        queue: &QueueReport,
        PartitionView { label, amounts, .. }: &PartitionView,
    ) -> Value {
        let of_leaf = |amount: &Resources| queue.leaf.then(|| self.shapes.resources(amount));
        let master_limit = amounts.master_limit.as_ref().unwrap_or(&amounts.maximum);
        let user_limit = queue.user_master_limit.as_ref().unwrap_or(master_limit);
        json!({
            "partitionName": label,
            "used": self.shapes.resources(&amounts.allocated),
            "pending": self.shapes.resources(&amounts.pending),
            "reserved": label.is_empty().then(|| self.shapes.resources(&queue.reserved)),
            "amUsed": of_leaf(&amounts.masters),
            "amLimit": of_leaf(master_limit),
            "userAmLimit": of_leaf(user_limit).filter(|_| label.is_empty()),
        })
    }

    /// The share as it is configured, resource by resource: `25.0%`, `3.0w` or `8192.0`.
    fn vector(&self, queue: &QueueReport, share: &QueueShare) -> Value {
        let amount = &share.guaranteed;
        let value = |name: &str| {
            let ppm = amount.resource_ppm.get(name).copied().or(amount.ppm);
            match (amount.absolute.get(name), ppm, share.weight_ppm) {
                _ if is_root(queue) => "100.0%".to_owned(),
                (Some(count), ..) => format!("{count}.0"),
                (None, None, Some(weight)) => format!("{:?}w", Ratio::from_ppm(weight).value()),
                (None, ppm, _) => format!("{:?}%", Ratio::from_ppm(ppm.unwrap_or(0)).percent()),
            }
        };
        let values: Vec<_> =
            self.cluster.capacity.iter().map(|(name, _)| (name, value(name))).collect();
        let written: Vec<_> =
            values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let entry = |(name, value)| json!({ "resourceName": name, "resourceValue": value });
        json!({
            "configuredCapacityVector": format!("[{}]", written.join(",")),
            "capacityVectorEntries": list(values, entry),
        })
    }
}

fn is_root(queue: &QueueReport) -> bool {
    !queue.path.contains('.')
}

fn normalized_weight(share: &QueueShare, capacity: Ratio) -> f64 {
    share.weight_ppm.map_or(0.0, |_| capacity.value())
}
