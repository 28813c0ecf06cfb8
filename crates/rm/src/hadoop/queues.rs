//! A client's calls about queues.

use std::collections::BTreeMap;

use triply_hadoop::proto::yarn::{self, QueueAcl};
use triply_hadoop::records::{int, long};
use triply_hadoop::view::{QueueTree, QueueView, Ratio};
use triply_proto::v1::{self, Amount, QueueReport, QueueSettings, Resources, SchedulingPolicy};

use super::{Answer, Session};
use crate::service::QueueName;

const ROOT: &str = "root";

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
    preempts_within_leaves: bool,
    /// As they are written, for the queues that are declared.
    settings: BTreeMap<&'a str, &'a QueueSettings>,
}

impl<'a> Infos<'a> {
    fn new(answer: &'a v1::GetQueuesResponse) -> Self {
        let (declared, preemption) = (answer.config.queues.iter(), answer.config.preemption);
        Self {
            tree: QueueTree::new(&answer.queues),
            policy: answer.config.policy(),
            preempts_within_leaves: preemption.is_some_and(|all| all.within_leaves.is_some()),
            settings: declared.map(|spec| (spec.path.as_str(), &spec.settings)).collect(),
        }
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
            weight: queue.weight_ppm.map_or(-1.0, |weight| Ratio::from_ppm(weight).fraction()),
            queue_statistics: statistics(queue, &view),
            child_queues: children.into_iter().map(|child| self.info(child, depth - 1)).collect(),
            ..own
        }
    }

    /// As `CSQueueInfoProvider`.
    fn under_capacity(&self, queue: &QueueReport, view: &QueueView) -> yarn::QueueInfo {
        let labels = if queue.labels.all { vec!["*".into()] } else { queue.labels.names.clone() };
        let is_capacity = self.policy == SchedulingPolicy::Capacity;
        let partitions = [""].into_iter().chain(queue.by_label.keys().map(String::as_str));
        let configured = |label: &str| yarn::QueueConfigurationsMap {
            partition_name: label.to_owned(),
            queue_configurations: self.configurations(queue, label),
        };
        let preempts_within = self.preempts_within_leaves
            && queue.preemptable
            && queue.settings.preemptable_within != Some(false);
        yarn::QueueInfo {
            scheduler_type: is_capacity.then(|| "CapacityScheduler".into()),
            queue_name: view.name.into(),
            queue_path: Some(queue.path.clone()),
            capacity: view.capacity.fraction(),
            maximum_capacity: Some(view.maximum_capacity.fraction()),
            current_capacity: view.used_capacity.fraction(),
            max_parallel_apps: Some(view.max_running),
            accessible_node_labels: labels,
            default_node_label_expression: Some(queue.default_label.clone())
                .filter(|label| !label.is_empty()),
            intra_queue_preemption_disabled: Some(!preempts_within),
            queue_configurations_map: partitions.map(configured).collect(),
            ..Default::default()
        }
    }

    fn configurations(&self, queue: &QueueReport, label: &str) -> yarn::QueueConfigurations {
        // Its guarantee and its maximum, on the nodes with that label.
        let amounts = |path: &str| {
            let queue = self.tree.get(path)?;
            let labelled = queue.by_label.get(label).map(|own| (&own.guaranteed, &own.maximum));
            if label.is_empty() { Some((&queue.guaranteed, &queue.maximum)) } else { labelled }
        };
        let nothing = Resources::default();
        let parent = queue.path.rsplit_once('.').map_or(ROOT, |(parent, _)| parent);
        let [own, parent, root] = [queue.path.as_str(), parent, ROOT]
            .map(|path| amounts(path).unwrap_or((&nothing, &nothing)));
        let share = |part: &Resources, whole: &Resources| {
            Ratio::of(part.memory_mb, whole.memory_mb).fraction()
        };
        let settings = self.settings.get(queue.path.as_str());
        let written = settings.and_then(|settings| match label {
            "" => Some(&settings.share),
            _ => settings.label_shares.get(label),
        });
        let absolute = |amount: Option<&Amount>| {
            let mut size = Resources::default();
            let amounts = amount.into_iter().flat_map(|amount| &amount.absolute);
            amounts.for_each(|(name, amount)| size.set(name, *amount));
            (&size).into()
        };
        let master_share_ppm = settings.and_then(|settings| settings.master_share_ppm);
        let master_share_ppm = master_share_ppm.filter(|_| queue.leaf).unwrap_or(0);
        yarn::QueueConfigurations {
            capacity: share(own.0, parent.0),
            absolute_capacity: share(own.0, root.1),
            max_capacity: share(own.1, parent.1),
            absolute_max_capacity: share(own.1, root.1),
            max_am_percentage: Ratio::from_ppm(master_share_ppm).fraction(),
            effective_min_capacity: own.0.into(),
            effective_max_capacity: own.1.into(),
            configured_min_capacity: absolute(written.map(|share| &share.guaranteed)),
            configured_max_capacity: absolute(written.map(|share| &share.maximum)),
        }
    }

    /// As `FSQueue.getQueueInfo`.
    fn under_fair(&self, queue: &QueueReport, view: &QueueView) -> yarn::QueueInfo {
        let total = self.tree.get(ROOT).map(|root| root.maximum.clone()).unwrap_or_default();
        let steady = |amount| triply_state::queues::portion(amount, queue.guaranteed_ppm);
        let least =
            if queue.path == ROOT { Resources::default() } else { queue.guaranteed.clone() };
        yarn::QueueInfo {
            scheduler_type: Some("FairScheduler".into()),
            queue_name: queue.path.clone(),
            capacity: Ratio::of(queue.fair_share.memory_mb, total.memory_mb).fraction(),
            current_capacity: Ratio::of(queue.allocated.memory_mb, queue.fair_share.memory_mb)
                .fraction(),
            min_resource_memory: Some(long(least.memory_mb)),
            min_resource_vcore: Some(int(least.vcores)),
            max_resource_memory: Some(long(queue.maximum.memory_mb)),
            max_resource_vcore: Some(int(queue.maximum.vcores)),
            reserved_resource_memory: Some(long(queue.reserved.memory_mb)),
            reserved_resource_vcore: Some(int(queue.reserved.vcores)),
            steady_fair_share_memory: Some(long(steady(total.memory_mb))),
            steady_fair_share_vcore: Some(int(steady(total.vcores))),
            max_running_app: Some(view.max_running),
            ..Default::default()
        }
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
