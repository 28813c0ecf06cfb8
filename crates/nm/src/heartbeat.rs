//! The node's one call to the ResourceManager: all that it holds, for all that follows from that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use triply_failover::{Failover, idle_heartbeat_wait_ms};
use triply_hadoop::tokens::{Claims, ContainerClaims};
use triply_proto::exit_status::{ABORTED, INVALID};
use triply_proto::limits::SEQUENCE_MODULUS;
use triply_proto::v1::{Exit, HeartbeatRequest, HeartbeatResponse, LaunchOrder, NodeSpec, Usage};

use crate::ledger::Order;
use crate::node::{Node, State};
use crate::upkeep;

/// Short, so that a report does not grow stale while no replica answers.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_MS: std::ops::Range<u64> = 200..1000;
const STANDBY_INTERVAL: Duration = Duration::from_secs(30);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Heartbeat {
    node: Arc<Node>,
    replicas: Failover,
    sequence: u32,
    /// Whether the last call was answered; unknown at first.
    in_touch: Option<bool>,
}

impl Heartbeat {
    pub fn new(node: Arc<Node>) -> anyhow::Result<Self> {
        let addresses = [node.replicas(), node.config.replicas.clone()].concat();
        let replicas =
            Failover::for_heartbeats(&addresses, node.tls.clone())?.with_patience(PATIENCE);
        Ok(Self { node, replicas, sequence: 0, in_touch: None })
    }

    pub async fn run(&mut self) {
        let replicas = self.replicas.clone();
        let standby = async {
            loop {
                sleep(STANDBY_INTERVAL.mul_f64(rand::random())).await;
                replicas.warm_standby().await;
            }
        };
        tokio::join!(standby, self.beat());
    }

    /// A held call is abandoned for news, but the call that carries the news is not held and not
    /// abandoned. So news gathers into batches, and no stream of it can keep orders from arriving.
    async fn beat(&mut self) {
        let node = self.node.clone();
        let mut told = None;
        loop {
            let news = summary(&node.state.borrow());
            let is_news = told.as_ref() != Some(&news);
            let call = self.call(news.clone(), if is_news { 0 } else { idle_heartbeat_wait_ms() });
            let mut state = node.state.subscribe();
            let more_news = async { state.wait_for(|state| summary(state) != news).await.is_ok() };
            let answer = tokio::select! {
                biased;
                answer = call => answer,
                _ = more_news, if !is_news => continue,
            };
            told = answer.is_ok().then_some(news);
            self.note(&answer);
            match answer {
                Ok(HeartbeatResponse { register_above: Some(incarnation), .. }) => {
                    node.update(|ledger| ledger.rise_above(incarnation));
                    pause().await;
                }
                Ok(answer) => node.obey(answer),
                Err(_) => pause().await,
            }
        }
    }

    /// Ends the containers, and tells the cluster if it can.
    pub async fn leave(&mut self) {
        let exit = Exit::new(ABORTED, format!("The node {} was shut down.", self.node.id));
        self.node.update(|ledger| ledger.leave(&exit));
        self.node.until(|ledger| ledger.live().next().is_none()).await;
        let farewell = summary(&self.node.state.borrow());
        timeout(FAREWELL_TIMEOUT, self.call(farewell, 0)).await.ok();
    }

    async fn call(
        &mut self,
        mut request: HeartbeatRequest,
        wait_ms: u32,
    ) -> Result<HeartbeatResponse, Status> {
        self.sequence = (self.sequence + 1) % SEQUENCE_MODULUS;
        (request.sequence, request.wait_ms) = (self.sequence, wait_ms);
        request.spec = Some(self.node.spec());
        self.node.add_usage(&mut request);
        // "Never started" is true only once a restart would refuse the container too.
        self.node.saved().await;
        self.replicas.call(request).await
    }

    fn note(&mut self, answer: &Result<HeartbeatResponse, Status>) {
        match answer {
            _ if self.in_touch.replace(answer.is_ok()) == Some(answer.is_ok()) => {}
            Ok(_) => tracing::info!("in touch with the ResourceManager"),
            Err(status) => tracing::warn!(
                "containers run on without the ResourceManager: {}",
                status.message()
            ),
        }
    }
}

async fn pause() {
    sleep(Duration::from_millis(rand::random_range(RETRY_MS))).await;
}

/// The part of a heartbeat in which a change is news.
fn summary(state: &State) -> HeartbeatRequest {
    HeartbeatRequest { unhealthy: state.unhealthy.clone(), ..state.ledger.report() }
}

impl Node {
    /// The replicas as last heard of. Never empty.
    pub(crate) fn replicas(&self) -> Vec<String> {
        let learnt = self.read(|ledger| ledger.membership().replicas.clone());
        if learnt.is_empty() { self.config.replicas.clone() } else { learnt }
    }

    fn spec(&self) -> NodeSpec {
        let config = &self.config;
        NodeSpec {
            api_address: self.address(config.listen.api_port),
            http_address: self.address(config.listen.http_port),
            rack: config.rack.clone().unwrap_or_else(|| "/default-rack".into()),
            capacity: self.offered.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            record_id: self.read(|ledger| ledger.membership().record_id),
            partition: config.partition.clone().unwrap_or_default(),
            log_archive: config.logs.archive.clone(),
        }
    }

    fn add_usage(&self, request: &mut HeartbeatRequest) {
        for (id, task) in self.tasks.lock().iter() {
            let application =
                request.applications.iter_mut().find(|known| known.id == id.application());
            for total in
                application.map(|known| &mut known.used).into_iter().chain([&mut request.used])
            {
                let Usage { memory_mb, millicores } = task.used;
                total.memory_mb += memory_mb;
                total.millicores += millicores;
            }
        }
    }

    fn obey(self: &Arc<Self>, answer: HeartbeatResponse) {
        self.update(|ledger| {
            ledger.learn(&answer);
            answer.acknowledged.iter().for_each(|id| ledger.acknowledge(*id));
            answer.acknowledged_uploads.iter().for_each(|id| ledger.acknowledge_upload(*id));
            for stop in &answer.stops {
                ledger.stop(stop.id, stop.exit.clone(), stop.refuse_until_ms);
            }
        });
        for id in answer.finished_applications {
            if self.update(|ledger| ledger.finish_application(id)) {
                self.spawn(upkeep::retire(self.clone(), id));
            }
        }
        answer.launches.into_iter().for_each(|order| self.launch_master(order));
    }

    /// A master that cannot start is reported as finished, or the order would be repeated for ever.
    fn launch_master(self: &Arc<Self>, order: LaunchOrder) {
        let LaunchOrder { container_token, launch, master_token } = order;
        // The order comes from a replica, so its token needs no more proof.
        let Ok((claims, _)) = ContainerClaims::read(&container_token.identifier) else {
            return tracing::error!("an order to launch a master has an unreadable token");
        };
        if let Err(refusal) =
            self.admit(&claims, Order { launch, master_token: Some(master_token) })
        {
            let is_at_fault =
                matches!(refusal.code(), Code::InvalidArgument | Code::Unauthenticated);
            let exit = Exit::new(if is_at_fault { INVALID } else { ABORTED }, refusal.message());
            self.update(|ledger| ledger.stop(claims.id, exit, claims.expires_ms));
        }
    }
}
