//! The load over gRPC and TLS, with the failover of Triply's own nodes and masters.

use std::sync::OnceLock;

use triply_client::rpc::{RpcClient, idle_heartbeat_wait_ms};
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls};
use triply_proto::v1::*;
use triply_testkit::Cluster;

use super::{CALL_TIMEOUT, Delivery, MasterLink, NodeLink, SLOTS, Wire, container_size};

/// The longest that a replica allows.
const MASTER_WAIT_MS: u32 = 10_000;
/// Each node has its own connection. Masters share these, to stay within the limit on open files.
const MASTER_CONNECTIONS: usize = 100;

pub struct NativeWire {
    replicas: Vec<String>,
    as_node: Tls,
    as_user: Tls,
    shared: Vec<OnceLock<RpcClient>>,
}

pub struct Node {
    replicas: RpcClient,
    request: HeartbeatRequest,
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
            shared: vec![OnceLock::new(); MASTER_CONNECTIONS],
        })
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

    async fn node(&self, id: NodeId) -> anyhow::Result<Node> {
        let spec = NodeSpec {
            rack: format!("/rack{}", id.port / 40),
            capacity: container_size().times(SLOTS),
            ..Default::default()
        };
        let request =
            HeartbeatRequest { node: id, spec: Some(spec), incarnation: 1, ..Default::default() };
        let replicas = RpcClient::for_heartbeats(&self.replicas, self.as_node.clone())?;
        let mut node = Node { replicas: replicas.with_timeout(CALL_TIMEOUT), request };
        node.beat(&[], &[], false).await?;
        Ok(node)
    }

    async fn master(&self, index: usize, queue: String) -> anyhow::Result<Master> {
        let fresh =
            RpcClient::new(&self.replicas, self.as_user.clone())?.with_timeout(CALL_TIMEOUT);
        let replicas = self.shared[index % MASTER_CONNECTIONS].get_or_init(|| fresh).clone();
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
        let request = HeartbeatRequest {
            running: running.to_vec(),
            finished: finished
                .iter()
                .map(|id| FinishedContainer { id: *id, exit: Exit::default() })
                .collect(),
            wait_ms: if idle { idle_heartbeat_wait_ms() } else { 0 },
            ..self.request.clone()
        };
        let answer = self.replicas.call(request).await?;
        if let Some(StopOrder { id, exit, .. }) = answer.stops.first() {
            anyhow::bail!("the healthy {id} was stopped: {}", exit.diagnostics);
        }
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
            wait_ms: MASTER_WAIT_MS,
            ..Default::default()
        };
        let answer = self.replicas.call_as(&self.token, request).await?;
        self.cursor = answer.cursor;
        let granted = answer.granted.into_iter().map(|grant| (grant.id, grant.node.id)).collect();
        Ok(Delivery { granted, completed: answer.completed.len() })
    }
}
