//! The load over Hadoop's IPC, which Triply and Hadoop both take.

use std::time::{Duration, Instant};

use anyhow::Context;
use prost::Message;
use tokio::time::sleep;
use triply_hadoop::ipc::{Client, ConnectionError, Exception, Login, protocol};
use triply_hadoop::proto::yarn::{self, ContainerState, NodeAction};
use triply_hadoop::records::int;
use triply_proto::v1::{ContainerId, NodeId};

use super::{CALL_TIMEOUT, Delivery, MasterLink, NodeLink, SLOTS, Wire, container_size};

const USER: Login = Login::Simple { user: "load" };
const RETRY: Duration = Duration::from_millis(100);

/// One ResourceManager's addresses.
#[derive(Clone)]
pub struct Ports {
    pub clients: String,
    pub masters: String,
    pub nodes: String,
}

/// Hadoop's clients begin with the first of these, and so does the load.
pub struct HadoopWire(pub Vec<Ports>);

/// A connection that moves on to the next address when a call fails over.
struct Line {
    addresses: Vec<String>,
    protocol: &'static str,
    token: Option<(Vec<u8>, Vec<u8>)>,
    client: Option<Client>,
}

pub struct Node {
    line: Line,
    id: yarn::NodeId,
    response_id: i32,
    /// For container tokens, and for node tokens.
    keys: [Option<yarn::MasterKey>; 2],
}

pub struct Master {
    line: Line,
    response_id: i32,
}

impl HadoopWire {
    fn line(&self, protocol: &'static str, address: impl Fn(&Ports) -> &String) -> Line {
        Line {
            addresses: self.0.iter().map(address).cloned().collect(),
            protocol,
            token: None,
            client: None,
        }
    }

    /// Returns once one of them is active.
    pub async fn wait_for_service(&self) -> anyhow::Result<()> {
        self.line(protocol::CLIENT, |ports| &ports.clients).call("getClusterMetrics", &()).await
    }
}

impl Line {
    async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> anyhow::Result<R> {
        let began = Instant::now();
        loop {
            match self.try_once(method, request).await {
                Ok(response) => return Ok(response),
                Err(ConnectionError::Refused(exception))
                    if exception.class != Exception::STANDBY =>
                {
                    return Err(exception).context(method.to_owned());
                }
                Err(error) if began.elapsed() > CALL_TIMEOUT => {
                    return Err(error).context(method.to_owned());
                }
                Err(_) => self.addresses.rotate_left(1),
            }
            sleep(RETRY).await;
        }
    }

    async fn try_once<R: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<R, ConnectionError> {
        let login = self
            .token
            .as_ref()
            .map_or(USER, |(identifier, password)| Login::Token { identifier, password });
        let mut client = match self.client.take() {
            Some(client) => client,
            None => Client::connect(&self.addresses[0], self.protocol, login).await?,
        };
        let response = client.call(method, request).await?;
        self.client = Some(client);
        Ok(response)
    }
}

impl Wire for HadoopWire {
    type Node = Node;
    type Master = Master;

    const HOLDS: bool = false;

    async fn node(&self, id: NodeId) -> anyhow::Result<Node> {
        let mut node = Node {
            line: self.line(protocol::TRACKER, |ports| &ports.nodes),
            id: id.into(),
            response_id: 0,
            keys: [None, None],
        };
        node.register().await?;
        Ok(node)
    }

    async fn master(&self, index: usize, queue: String) -> anyhow::Result<Master> {
        let mut client = self.line(protocol::CLIENT, |ports| &ports.clients);
        let yarn::GetNewApplicationResponse { application_id, .. } =
            client.call("getNewApplication", &()).await?;
        let application_submission_context = yarn::ApplicationSubmissionContext {
            application_id,
            application_name: format!("load {index}"),
            queue,
            unmanaged_am: true,
            ..Default::default()
        };
        client
            .call::<()>(
                "submitApplication",
                &yarn::SubmitApplicationRequest { application_submission_context },
            )
            .await?;
        let token = loop {
            let request = yarn::GetApplicationReportRequest { application_id };
            let found: yarn::GetApplicationReportResponse =
                client.call("getApplicationReport", &request).await?;
            match found.application_report.am_rm_token {
                Some(token) => break token,
                None => sleep(RETRY).await,
            }
        };
        let mut line = self.line(protocol::MASTER, |ports| &ports.masters);
        line.token = Some((token.identifier.into(), token.password.into()));
        line.call::<()>(
            "registerApplicationMaster",
            &yarn::RegisterApplicationMasterRequest::default(),
        )
        .await?;
        Ok(Master { line, response_id: 0 })
    }
}

impl Node {
    fn status(&self, containers_statuses: Vec<yarn::ContainerStatus>) -> yarn::NodeStatus {
        yarn::NodeStatus {
            node_id: self.id.clone(),
            response_id: self.response_id,
            containers_statuses,
            node_health_status: Some(yarn::NodeHealthStatus {
                is_node_healthy: true,
                health_report: String::new(),
            }),
            ..Default::default()
        }
    }

    async fn register(&mut self) -> anyhow::Result<()> {
        self.response_id = 0;
        let request = yarn::RegisterNodeManagerRequest {
            node_id: self.id.clone(),
            resource: (&container_size().times(SLOTS)).into(),
            nm_version: triply_hadoop::VERSION.into(),
            node_status: self.status(Vec::new()),
            ..Default::default()
        };
        let answer: yarn::RegisterNodeManagerResponse =
            self.line.call("registerNodeManager", &request).await?;
        anyhow::ensure!(
            answer.node_action() == NodeAction::Normal,
            "a node was refused: {}",
            answer.diagnostics_message
        );
        self.keys = [answer.container_token_master_key, answer.nm_token_master_key];
        Ok(())
    }
}

impl NodeLink for Node {
    async fn beat(
        &mut self,
        running: &[ContainerId],
        finished: &[ContainerId],
        _: bool,
    ) -> anyhow::Result<()> {
        let status = |id: &ContainerId, state: ContainerState| yarn::ContainerStatus {
            container_id: (*id).into(),
            state: state.into(),
            diagnostics: String::new(),
            exit_status: 0,
            capability: Some((&container_size()).into()),
            ..Default::default()
        };
        let running = running.iter().map(|id| status(id, ContainerState::Running));
        let statuses =
            running.chain(finished.iter().map(|id| status(id, ContainerState::Complete))).collect();
        let [container_key, node_key] = self.keys.clone();
        let request = Heartbeat { node_status: self.status(statuses), container_key, node_key };
        let answer: yarn::NodeHeartbeatResponse = self.line.call("nodeHeartbeat", &request).await?;
        self.response_id = answer.response_id;
        if answer.node_action() == NodeAction::Resync {
            return self.register().await;
        }
        let newer = [answer.container_token_master_key, answer.nm_token_master_key];
        for (held, newer) in self.keys.iter_mut().zip(newer) {
            *held = newer.or(held.take());
        }
        Ok(())
    }
}

/// `NodeHeartbeatRequest` with the second key, which Hadoop needs and Triply does not read.
#[derive(Message)]
struct Heartbeat {
    #[prost(message, required, tag = 1)]
    node_status: yarn::NodeStatus,
    #[prost(message, optional, tag = 2)]
    container_key: Option<yarn::MasterKey>,
    #[prost(message, optional, tag = 3)]
    node_key: Option<yarn::MasterKey>,
}

impl MasterLink for Master {
    async fn allocate(&mut self, wanted: Option<u32>) -> anyhow::Result<Delivery> {
        let ask = |count: u32| yarn::ResourceRequest {
            resource_name: "*".into(),
            capability: (&container_size()).into(),
            num_containers: int(count),
            ..Default::default()
        };
        let request = yarn::AllocateRequest {
            ask: wanted.map(ask).into_iter().collect(),
            response_id: self.response_id,
            ..Default::default()
        };
        let answer: yarn::AllocateResponse = self.line.call("allocate", &request).await?;
        self.response_id = answer.response_id;
        let granted = answer
            .allocated_containers
            .into_iter()
            .map(|each| (each.id.into(), each.node_id.into()))
            .collect();
        Ok(Delivery { granted, completed: answer.completed_container_statuses.len() })
    }
}
