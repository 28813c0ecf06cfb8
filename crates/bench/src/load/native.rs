//! The load over gRPC and TLS, with the failover of Triply's own nodes and masters.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::resource::{Resource, getrlimit};
use triply_client::rpc::RpcClient;
use triply_model::limits;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls};
use triply_proto::v1::*;
use triply_testkit::Cluster;

use super::{CALL_TIMEOUT, Delivery, MasterLink, NodeLink, Pace, SLOTS, Wire, container_size};

/// Masters share these, to stay within the limit on open files.
const MASTER_CONNECTIONS: usize = 100;
/// A node has a connection and a standby, and after a failover it may have one to each replica.
const FILES_PER_NODE: usize = 3;
const OTHER_FILES: usize = 1000;

pub struct NativeWire {
    replicas: Vec<String>,
    as_node: Tls,
    as_user: Tls,
    for_masters: Vec<OnceLock<RpcClient>>,
    /// Nodes take these in turn, and so share them only if they must.
    for_nodes: Vec<OnceLock<RpcClient>>,
    nodes: AtomicUsize,
    pub pace: Pace,
}

pub struct Node {
    replicas: RpcClient,
    request: HeartbeatRequest,
    /// Those that have run here, each with the number of its containers that still do.
    applications: BTreeMap<ApplicationId, u64>,
    pace: Pace,
}

pub struct Master {
    replicas: RpcClient,
    token: Token,
    cursor: u64,
    sequence: u32,
}

impl NativeWire {
    pub fn to(cluster: &Cluster) -> anyhow::Result<Self> {
        let config = triply_client::Config::load(cluster.client_config())?;
        let authority = Authority::load(&cluster.dir().join("authority"))?;
        let issued =
            authority.issue(&Identity::new("simulated", Role::Node), &[], DEFAULT_VALIDITY)?;
        Ok(Self {
            as_node: Tls::load(&issued.write(&cluster.scratch("simulated"), "node")?)?,
            as_user: Tls::load(&config.tls)?,
            replicas: config.replicas,
            for_masters: vec![OnceLock::new(); MASTER_CONNECTIONS],
            for_nodes: vec![OnceLock::new(); Self::node_clients()?],
            nodes: AtomicUsize::new(0),
            pace: Pace::Real,
        })
    }

    /// How many nodes can have connections of their own, within the limit on open files.
    pub fn node_clients() -> anyhow::Result<usize> {
        let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok((files.min(1 << 18) as usize).saturating_sub(OTHER_FILES).max(FILES_PER_NODE)
            / FILES_PER_NODE)
    }

    /// One connection, over which any number of nodes may call.
    pub fn for_many_nodes(&self) -> anyhow::Result<RpcClient> {
        Ok(RpcClient::new(&self.replicas, self.as_node.clone())?)
    }
}

impl Wire for NativeWire {
    type Node = Node;
    type Master = Master;

    const HOLDS: bool = true;

    fn pace(&self) -> Pace {
        self.pace
    }

    async fn node(&self, id: NodeId) -> anyhow::Result<Node> {
        let spec = NodeSpec {
            api_address: format!("{}:{}", id.host, id.port),
            http_address: format!("{}:{}", id.host, id.port),
            rack: format!("/rack{}", id.port / 40),
            capacity: container_size().times(SLOTS),
            version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let request = HeartbeatRequest {
            node: id,
            spec: Some(spec),
            incarnation: 1,
            trust_version: Some(0),
            takes_updates: true,
            machine_used: Some(usage_of(1)),
            enforcement: Some(Enforcement::default()),
            ..Default::default()
        };
        let fresh = RpcClient::for_heartbeats(&self.replicas, self.as_node.clone())?;
        let place = self.nodes.fetch_add(1, Ordering::Relaxed) % self.for_nodes.len();
        let replicas = self.for_nodes[place].get_or_init(|| fresh).with_timeout(CALL_TIMEOUT);
        let standby = replicas.servers().clone();
        tokio::spawn(async move { standby.keep_standby_warm().await });
        let mut node = Node { replicas, request, applications: BTreeMap::new(), pace: self.pace };
        node.beat(&[], &[], false).await?;
        Ok(node)
    }

    async fn master(&self, index: usize, queue: String) -> anyhow::Result<Master> {
        let fresh =
            RpcClient::new(&self.replicas, self.as_user.clone())?.with_timeout(CALL_TIMEOUT);
        let replicas = self.for_masters[index % MASTER_CONNECTIONS].get_or_init(|| fresh).clone();
        let id = replicas.call(NewApplicationRequest {}).await?.id;
        let submission = Submission {
            name: format!("load {index}"),
            queue,
            unmanaged: true,
            ..Default::default()
        };
        replicas
            .call(SubmitApplicationRequest { id, submission, launch: Launch::default() })
            .await?;
        let token = replicas
            .call(GetApplicationRequest { id, ..Default::default() })
            .await?
            .master_token
            .unwrap_or_default();
        replicas.call_as(&token, RegisterMasterRequest::default()).await?;
        Ok(Master { replicas, token, cursor: 0, sequence: 0 })
    }
}

impl NodeLink for Node {
    async fn beat(
        &mut self,
        running: &[ContainerId],
        finished: &[ContainerId],
        idle: bool,
    ) -> anyhow::Result<()> {
        self.request.sequence += 1;
        self.applications.values_mut().for_each(|count| *count = 0);
        for (containers, each) in [(running, 1), (finished, 0)] {
            for id in containers {
                *self.applications.entry(id.application()).or_default() += each;
            }
        }
        let described = |(&id, &count)| NodeApplication { id, used: usage_of(count) };
        let request = HeartbeatRequest {
            applications: self.applications.iter().map(described).collect(),
            used: usage_of(running.len() as u64),
            running: running.to_vec(),
            finished: finished
                .iter()
                .map(|id| FinishedContainer { id: *id, exit: Exit::default() })
                .collect(),
            wait_ms: if idle { self.pace.idle_wait_ms() } else { 0 },
            ..self.request.clone()
        };
        let answer = self.replicas.call(request).await?;
        if let Some(StopOrder { id, exit, .. }) = answer.stops.first() {
            anyhow::bail!("the healthy {id} was stopped: {}", exit.diagnostics);
        }
        answer.finished_applications.iter().for_each(|id| _ = self.applications.remove(id));
        self.request.key_id = answer.keys.last().map(|key| key.id).or(self.request.key_id);
        Ok(())
    }
}

impl MasterLink for Master {
    async fn allocate(&mut self, wanted: Option<u32>) -> anyhow::Result<Delivery> {
        self.sequence += 1;
        let asks = wanted
            .map(|count| Ask { size: container_size(), count, ..Default::default() })
            .into_iter()
            .collect();
        let request = AllocateRequest {
            cursor: self.cursor,
            sequence: self.sequence,
            asks,
            wait_ms: limits::WAIT_MS,
            ..Default::default()
        };
        let answer = self.replicas.call_as(&self.token, request).await?;
        self.cursor = answer.cursor;
        let granted = answer.granted.into_iter().map(|grant| (grant.id, grant.node.id)).collect();
        Ok(Delivery { granted, completed: answer.completed.len() })
    }
}

/// What this many containers use.
fn usage_of(containers: u64) -> Usage {
    let (memory_mb, millicores) = (700 * containers, 500 * containers);
    Usage { memory_mb, millicores, virtual_memory_mb: 2 * memory_mb }
}
