//! A client's calls about queues.

use triply_hadoop::proto::yarn::{self, QueueAcl};
use triply_hadoop::records::{int, long};
use triply_hadoop::view::{PartitionView, QueueTree, QueueView, Ratio};
use triply_proto::v1::{self, QueueReport, SchedulingPolicy};

use super::{Answer, Session};
use crate::service::QueueName;

impl Session<'_> {
    /// As in Hadoop, an unknown or ambiguous name gets an empty answer.
    pub(super) async fn queue(
        &self,
        request: yarn::GetQueueInfoRequest,
    ) -> Answer<yarn::GetQueueInfoResponse> {
        let answer = self.ask(v1::GetQueuesRequest { stale: false }).await?;
        let name = self.service.inspect(|cluster| QueueName::resolve(cluster, &request.queue_name));
        let meant: Vec<_> = answer.queues.iter().filter(|queue| name.means(&queue.path)).collect();
        let [queue] = meant[..] else { return Ok(Default::default()) };
        let depth = match (request.include_child_queues, request.recursive) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => usize::MAX,
        };
        let mut info = Infos::new(&answer).info(queue, depth);
        if request.include_applications {
            let unfinished =
                [yarn::YarnApplicationState::Accepted, yarn::YarnApplicationState::Running];
            let below = yarn::GetApplicationsRequest {
                application_states: unfinished.map(Into::into).into(),
                queues: vec![queue.path.clone()],
                scope: yarn::ApplicationsRequestScope::Viewable.into(),
                ..Default::default()
            };
            info.applications = self.applications(below).await?.applications;
        }
        Ok(yarn::GetQueueInfoResponse { queue_info: Some(info) })
    }

    pub(super) async fn queue_acls(&self) -> Answer<yarn::GetQueueUserAclsInfoResponse> {
        let info = |queue: v1::QueueAccess| {
            let submit = queue.submit.then_some(QueueAcl::SubmitApplications);
            let administer = queue.administer.then_some(QueueAcl::AdministerQueue);
            let user_acls = submit.into_iter().chain(administer).map(Into::into).collect();
            yarn::QueueUserAclInfo { queue_name: queue.path, user_acls }
        };
        let queues = self.ask(v1::GetQueueAccessRequest {}).await?.queues;
        Ok(yarn::GetQueueUserAclsInfoResponse {
            queue_user_acls: queues.into_iter().map(info).collect(),
        })
    }
}

/// Makes the `QueueInfo` that the scheduler of the same name would.
struct Infos<'a> {
    tree: QueueTree<'a>,
    policy: SchedulingPolicy,
}

impl<'a> Infos<'a> {
    fn new(answer: &'a v1::GetQueuesResponse) -> Self {
        Self { tree: QueueTree::new(answer), policy: answer.config.policy() }
    }

    /// With `depth` levels of children.
    fn info(&self, queue: &QueueReport, depth: usize) -> yarn::QueueInfo {
        let view = self.tree.view(queue);
        let children = if depth == 0 { Vec::new() } else { self.tree.children(queue) };
        let own = match self.policy {
            SchedulingPolicy::Fair => self.under_fair(queue, &view),
            SchedulingPolicy::Capacity | SchedulingPolicy::Fifo => {
                self.under_capacity(queue, &view)
            }
        };
        yarn::QueueInfo {
            state: view.state.into(),
            preemption_disabled: !queue.preemptable,
            weight: view.weight as f32,
            queue_statistics: statistics(queue, &view),
            child_queues: children.into_iter().map(|child| self.info(child, depth - 1)).collect(),
            ..own
        }
    }

    /// As `CSQueueInfoProvider`.
    fn under_capacity(&self, queue: &QueueReport, view: &QueueView) -> yarn::QueueInfo {
        let is_capacity = self.policy == SchedulingPolicy::Capacity;
        let configured = |partition: PartitionView| yarn::QueueConfigurationsMap {
            partition_name: partition.label.to_owned(),
            queue_configurations: configurations(&partition),
        };
        yarn::QueueInfo {
            scheduler_type: is_capacity.then(|| "CapacityScheduler".into()),
            queue_name: view.name.into(),
            queue_path: Some(queue.path.clone()),
            capacity: view.capacity.fraction(),
            maximum_capacity: Some(view.maximum_capacity.fraction()),
            current_capacity: view.used_capacity.fraction(),
            max_parallel_apps: Some(view.max_running),
            accessible_node_labels: view.labels.clone(),
            default_node_label_expression: Some(queue.default_label.clone())
                .filter(|label| !label.is_empty()),
            intra_queue_preemption_disabled: Some(!view.is_preemptable_within),
            queue_configurations_map: self
                .tree
                .partitions(queue)
                .into_iter()
                .map(configured)
                .collect(),
            ..Default::default()
        }
    }

    /// As `FSQueue.getQueueInfo`.
    fn under_fair(&self, queue: &QueueReport, view: &QueueView) -> yarn::QueueInfo {
        let total_mb = self.tree.root().map_or(0, |root| root.maximum.memory_mb);
        yarn::QueueInfo {
            scheduler_type: Some("FairScheduler".into()),
            queue_name: queue.path.clone(),
            capacity: Ratio::of(queue.fair_share.memory_mb, total_mb).fraction(),
            current_capacity: Ratio::of(queue.allocated.memory_mb, queue.fair_share.memory_mb)
                .fraction(),
            min_resource_memory: Some(long(view.minimum.memory_mb)),
            min_resource_vcore: Some(int(view.minimum.vcores)),
            max_resource_memory: Some(long(queue.maximum.memory_mb)),
            max_resource_vcore: Some(int(queue.maximum.vcores)),
            reserved_resource_memory: Some(long(queue.reserved.memory_mb)),
            reserved_resource_vcore: Some(int(queue.reserved.vcores)),
            steady_fair_share_memory: Some(long(view.steady_share.memory_mb)),
            steady_fair_share_vcore: Some(int(view.steady_share.vcores)),
            max_running_app: Some(view.max_running),
            ..Default::default()
        }
    }
}

fn configurations(partition: &PartitionView) -> yarn::QueueConfigurations {
    yarn::QueueConfigurations {
        capacity: partition.capacity.fraction(),
        absolute_capacity: partition.absolute_capacity.fraction(),
        max_capacity: partition.maximum_capacity.fraction(),
        absolute_max_capacity: partition.absolute_maximum_capacity.fraction(),
        max_am_percentage: partition.master_share.fraction(),
        effective_min_capacity: (&partition.amounts.guaranteed).into(),
        effective_max_capacity: (&partition.amounts.maximum).into(),
        configured_min_capacity: (&partition.configured_minimum).into(),
        configured_max_capacity: (&partition.configured_maximum).into(),
    }
}

fn statistics(queue: &QueueReport, view: &QueueView) -> yarn::QueueStatistics {
    yarn::QueueStatistics {
        num_apps_submitted: long(view.submitted_applications),
        num_apps_running: long(view.running_applications),
        num_apps_pending: long(queue.accepted_applications),
        num_apps_completed: long(queue.finished_applications),
        num_apps_killed: long(queue.killed_applications),
        num_apps_failed: long(queue.failed_applications),
        num_active_users: queue.active_users.into(),
        available_memory_mb: long(view.available.memory_mb),
        allocated_memory_mb: long(queue.allocated.memory_mb),
        pending_memory_mb: long(queue.pending.memory_mb),
        reserved_memory_mb: long(queue.reserved.memory_mb),
        available_vcores: long(view.available.vcores),
        allocated_vcores: long(queue.allocated.vcores),
        pending_vcores: long(queue.pending.vcores),
        reserved_vcores: long(queue.reserved.vcores),
        allocated_containers: queue.containers.into(),
        pending_containers: long(queue.pending_containers),
        reserved_containers: long(queue.reserved_containers),
    }
}
