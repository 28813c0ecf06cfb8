//! Refusing a job that could never start, however long it waited.

use anyhow::bail;
use triply_client::rpc::RpcClient;
use triply_proto::v1::{
    GetClusterRequest, GetQueuesRequest, ListNodesRequest, NodeReport, Resources,
};

use super::spec::{Job, master_size};
use crate::pages;

impl Job {
    pub async fn check_fit(&self, cluster: &RpcClient) -> anyhow::Result<()> {
        let (nodes, limits, queues) = tokio::try_join!(
            pages::all_nodes(cluster, ListNodesRequest::default()),
            cluster.call(GetClusterRequest::default()),
            cluster.call(GetQueuesRequest::default()),
        )?;
        self.fits(&nodes, &limits.minimum_allocation, queues.config.count_vcores)
    }

    /// Gives the job the benefit of every doubt: nodes that are down may return, an empty cluster
    /// may gain some, and the master may land where it is least in the way.
    fn fits(&self, nodes: &[NodeReport], least: &Resources, vcores: bool) -> anyhow::Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let usable = |node: &&NodeReport| self.label.as_ref().is_none_or(|l| *l == node.partition);
        let capacities: Vec<_> = nodes.iter().filter(usable).map(|node| &node.capacity).collect();
        let Some(largest) = capacities.iter().max() else {
            let label = self.label.as_deref().unwrap_or_default();
            bail!("no node has the label {label:?}; `triply node labels` lists those in use");
        };
        let task = self.size.combine(least, u64::max);
        let master = master_size().combine(least, u64::max);
        let slots = |room: &Resources| {
            let counted = task.iter().filter(|(name, _)| vcores || *name != Resources::VCORES);
            counted.filter_map(|(name, each)| room.get(name).checked_div(each)).min().unwrap_or(1)
        };
        let all: u64 = capacities.iter().map(|room| slots(room)).fold(0, u64::saturating_add);
        if all == 0 {
            bail!("no node can hold a task of {task}: the largest has {largest}");
        }
        let displaced = capacities.iter().map(|room| slots(room) - slots(&(*room - &master))).min();
        match all - displaced.unwrap_or(0) {
            0 => bail!("no node can hold a task of {task} beside the job's master ({master})"),
            most if self.gang && most < self.tasks.into() => bail!(
                "a gang of {} can never start: beside the job's master, the nodes hold at most \
                 {most} tasks of {task}",
                self.tasks
            ),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(job: &Job, nodes: &[(u64, u64)], vcores: bool) -> String {
        let node = |&(memory_mb, vcores)| NodeReport {
            capacity: Resources::new(memory_mb, vcores),
            ..Default::default()
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        job.fits(&nodes, &Resources::new(128, 1), vcores)
            .map_or_else(|e| e.to_string(), |()| "fits".into())
    }

    fn job(memory_mb: u64, vcores: u64) -> Job {
        Job { tasks: 1, size: Resources::new(memory_mb, vcores), ..Job::default() }
    }

    #[test]
    fn one_node_must_have_enough_of_everything() {
        let nodes = [(8192, 2), (2048, 8)];
        assert!(verdict(&job(4096, 4), &nodes, true).contains("the largest has 8 GiB, 2 vcores"));
        assert_eq!(verdict(&job(4096, 4), &nodes, false), "fits");
        assert_eq!(verdict(&job(4096, 4), &[], true), "fits");
    }

    #[test]
    fn the_master_needs_room_too() {
        assert!(verdict(&job(2048, 1), &[(2048, 8)], true).contains("beside the job's master"));
        assert_eq!(verdict(&job(2048, 1), &[(2048, 8), (512, 1)], true), "fits");
    }

    #[test]
    fn a_gang_must_fit_all_at_once() {
        let gang = |tasks| Job { tasks, gang: true, ..job(1024, 1) };
        assert_eq!(verdict(&gang(3), &[(2048, 8); 2], true), "fits");
        assert!(verdict(&gang(4), &[(2048, 8); 2], true).contains("at most 3 tasks"));
    }
}
