//! What the leader last heard from each node and master. It changes too often to replicate.

use std::mem::take;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use triply_model::time::WallTime;
use triply_model::{ApplicationId, AttemptId};
use triply_proto::store::{HeardNode, NodeUtilization, Utilization, UtilizationRequest};
use triply_proto::v1::{HeartbeatRequest, NodeApplication, Usage};
use triply_state::{Cluster, NodeNumber};

use crate::clock::LONGEST_STEP_MS;

/// Calls write here, and the monitor reads. `apply` does neither.
#[derive(Default)]
pub(crate) struct Liveness {
    /// The monitor's stopwatch, at its last tick.
    ticked_ms: AtomicU64,
    nodes: DashMap<NodeNumber, NodeReading, RandomState>,
    masters: DashMap<AttemptId, MasterReading, RandomState>,
}

struct NodeReading {
    /// By the monitor's stopwatch.
    heard_ms: u64,
    heard_at: WallTime,
    /// Without its applications.
    heard: HeardNode,
    applications: Box<[ApplicationReading]>,
}

/// What one application uses on one node. There may be millions of these, so they are kept small.
struct ApplicationReading {
    id: ApplicationId,
    memory_mb: u32,
    virtual_memory_mb: u32,
    millicores: u32,
}

struct MasterReading {
    /// By the monitor's stopwatch.
    heard_ms: u64,
    progress: f32,
}

/// What the leader keeps of a heartbeat.
pub(crate) fn heard_in(request: &HeartbeatRequest, NodeNumber(number): NodeNumber) -> HeardNode {
    let HeartbeatRequest { used, machine_used, spark_shuffle_port, .. } = *request;
    let busy = request.applications.iter().filter(|each| each.used != Usage::default());
    let (applications, enforcement) = (busy.copied().collect(), request.enforcement.clone());
    HeardNode { number, used, machine_used, spark_shuffle_port, enforcement, applications }
}

impl From<&NodeApplication> for ApplicationReading {
    fn from(NodeApplication { id, used }: &NodeApplication) -> Self {
        let [memory_mb, virtual_memory_mb, millicores] =
            [used.memory_mb, used.virtual_memory_mb, used.millicores]
                .map(|amount| amount.try_into().unwrap_or(u32::MAX));
        Self { id: id.into(), memory_mb, virtual_memory_mb, millicores }
    }
}

impl Liveness {
    pub fn hear_node(&self, mut heard: HeardNode, heard_at: WallTime) {
        let (number, heard_ms) = (NodeNumber(heard.number), self.now_ms());
        let applications = take(&mut heard.applications).iter().map(Into::into).collect();
        self.nodes.insert(number, NodeReading { heard_ms, heard_at, heard, applications });
    }

    pub fn hear_master(&self, cluster: &Cluster, attempt: AttemptId, progress: f32) {
        // A master that has unregistered gets one more period in which to exit, and no more.
        if cluster.session(attempt).is_ok_and(|(application, _)| application.outcome.is_none()) {
            let progress = if progress.is_nan() { 0.0 } else { progress.clamp(0.0, 1.0) };
            self.masters.insert(attempt, MasterReading { heard_ms: self.now_ms(), progress });
        }
    }

    pub fn node_heard_ms(&self, number: NodeNumber) -> Option<u64> {
        self.nodes.get(&number).map(|reading| reading.heard_ms)
    }

    pub fn master_heard_ms(&self, attempt: AttemptId) -> Option<u64> {
        self.masters.get(&attempt).map(|reading| reading.heard_ms)
    }

    pub fn note_tick(&self, stopwatch_ms: u64) {
        self.ticked_ms.store(stopwatch_ms, Relaxed);
    }

    /// Forgets the nodes and masters that the state no longer has.
    pub fn sweep(&self, cluster: &Cluster) {
        self.nodes.retain(|number, _| cluster.node(*number).is_some());
        self.masters.retain(|attempt, _| cluster.session(*attempt).is_ok());
    }

    pub fn clear(&self) {
        self.nodes.clear();
        self.masters.clear();
    }

    pub fn utilization(&self, cluster: &Cluster, request: &UtilizationRequest) -> Utilization {
        let progress = |id: ApplicationId| {
            let attempt = cluster.application(id)?.attempt.id;
            self.masters.get(&attempt).map(|reading| reading.progress)
        };
        let node = |number: &u32| {
            let reading = self.nodes.get(&NodeNumber(*number))?;
            Some(NodeUtilization {
                last_heard_ms: Some(reading.heard_at.0),
                used: Some(reading.heard.used),
                machine_used: reading.heard.machine_used,
                spark_shuffle_port: reading.heard.spark_shuffle_port,
                enforcement: reading.heard.enforcement.clone(),
            })
        };
        Utilization {
            progress: request
                .progress_of
                .iter()
                .map(|id| progress(id.into()).unwrap_or(0.0))
                .collect(),
            usage: request.usage_of.map(|id| self.usage(cluster, id.into())).unwrap_or_default(),
            nodes: request.nodes.iter().map(|number| node(number).unwrap_or_default()).collect(),
        }
    }

    /// The most that the stopwatch can read before its next tick, so that nothing expires early.
    fn now_ms(&self) -> u64 {
        self.ticked_ms.load(Relaxed) + LONGEST_STEP_MS
    }

    fn usage(&self, cluster: &Cluster, id: ApplicationId) -> Usage {
        let mut total = Usage::default();
        let nodes = cluster.application(id).into_iter().flat_map(|each| each.nodes.numbers());
        for node in nodes.filter_map(|number| self.nodes.get(&number)) {
            for reading in node.applications.iter().filter(|reading| reading.id == id) {
                total.memory_mb += u64::from(reading.memory_mb);
                total.virtual_memory_mb += u64::from(reading.virtual_memory_mb);
                total.millicores += u64::from(reading.millicores);
            }
        }
        total
    }
}
