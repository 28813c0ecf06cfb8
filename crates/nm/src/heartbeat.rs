//! The node's one call to the ResourceManager. It reports all that the node holds, and the answer
//! gives the orders that follow from that. Hadoop's counterpart is `NodeStatusUpdaterImpl`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use triply_client::rpc::{RpcClient, idle_heartbeat_wait_ms};
use triply_hadoop::tokens::{Claims, ContainerClaims};
use triply_proto::exit_status::{ABORTED, INVALID};
use triply_proto::limits::SEQUENCE_MODULUS;
use triply_proto::v1::{
    Attributes, ContainerId, Exit, HeartbeatRequest, HeartbeatResponse, LaunchOrder, NodeSpec,
    SignalOrder, Token, Usage,
};

use crate::ledger::Order;
use crate::node::{Node, State};
use crate::upkeep;

/// Short, so that a report does not grow stale while no replica answers.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_MS: std::ops::Range<u64> = 200..1000;
const LAST_CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the node asks about no more grants, once the leader has called one dead.
const GRANT_CHECK_PAUSE: Duration = Duration::from_secs(5);

pub struct Heartbeat {
    node: Arc<Node>,
    replicas: RpcClient,
    sequence: u32,
    /// Whether the last call was answered; unknown at first.
    was_answered: Option<bool>,
}

impl Heartbeat {
    pub fn new(node: Arc<Node>) -> anyhow::Result<Self> {
        let addresses = [node.replicas(), node.config.replicas.clone()].concat();
        let replicas =
            RpcClient::for_heartbeats(&addresses, node.tls.clone())?.with_timeout(CALL_TIMEOUT);
        Ok(Self { node, replicas, sequence: 0, was_answered: None })
    }

    pub async fn run(&mut self) {
        let replicas = self.replicas.clone();
        tokio::join!(replicas.servers().keep_standby_warm(), self.beat());
    }

    /// A report that has not changed is a long poll, which is abandoned as soon as it does change.
    /// A changed report is answered at once and never abandoned. So changes gather into batches, and
    /// a stream of them cannot keep orders from arriving.
    async fn beat(&mut self) {
        let node = self.node.clone();
        let mut last_answered = None;
        loop {
            let report = summary(&node.state.borrow());
            let is_long_poll = last_answered.as_ref() == Some(&report);
            let wait_ms = if is_long_poll { idle_heartbeat_wait_ms() } else { 0 };
            let gpus = node.state.borrow().gpus();
            let call = self.call(report.clone(), wait_ms);
            let mut state = node.state.subscribe();
            let has_changed = |state: &State| summary(state) != report || state.gpus() != gpus;
            let change = async { state.wait_for(has_changed).await.is_ok() };
            let answer = tokio::select! {
                biased;
                answer = call => answer,
                _ = change, if is_long_poll => continue,
            };
            last_answered = answer.as_ref().ok().map(|answer| unacknowledged(&report, answer));
            self.log_change_of_contact(&answer);
            match answer {
                Ok(HeartbeatResponse { register_above: Some(incarnation), .. }) => {
                    node.update(|ledger| ledger.rise_above(incarnation));
                    pause().await;
                }
                Ok(mut answer) => {
                    if let Some(lists) = answer.trust.take() {
                        node.blocking(move |node| node.trust.replace(lists)).await;
                    }
                    node.take_system_tokens(&report, &answer);
                    node.obey(answer, &report.running);
                }
                Err(_) => pause().await,
            }
        }
    }

    /// Ends the containers, and tells the cluster if it can.
    pub async fn leave(&mut self) {
        let exit = Exit::new(ABORTED, format!("The node {} was shut down.", self.node.id));
        self.node.update(|ledger| ledger.leave(&exit));
        self.node.until(|ledger| ledger.live().next().is_none()).await;
        let last_report = summary(&self.node.state.borrow());
        timeout(LAST_CALL_TIMEOUT, self.call(last_report, 0)).await.ok();
    }

    async fn call(
        &mut self,
        mut request: HeartbeatRequest,
        wait_ms: u32,
    ) -> Result<HeartbeatResponse, Status> {
        self.sequence = (self.sequence + 1) % SEQUENCE_MODULUS;
        (request.sequence, request.wait_ms) = (self.sequence, wait_ms);
        request.spec = Some(self.node.spec());
        request.trust_version = Some(self.node.trust.version());
        request.attributes = self.node.attributes();
        self.node.add_usage(&mut request);
        self.node.list_system_tokens(&mut request);
        request.machine_used = self.node.meter.read();
        request.enforcement =
            Some(self.node.enforcement.report(&self.node.state.borrow().discovery));
        let spark = &self.node.config.spark_shuffle;
        request.spark_shuffle_port = spark.port.filter(|_| spark.enabled).map(u32::from);
        // A container may be reported as never started only once the record would refuse it too.
        self.node.saved().await;
        self.replicas.call(request).await
    }

    fn log_change_of_contact(&mut self, answer: &Result<HeartbeatResponse, Status>) {
        if self.was_answered == Some(answer.is_ok()) {
            return;
        }
        self.was_answered = Some(answer.is_ok());
        match answer {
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

/// The node drops from its report the exits that `answer` acknowledges, and that is no news.
fn unacknowledged(report: &HeartbeatRequest, answer: &HeartbeatResponse) -> HeartbeatRequest {
    let acknowledged: BTreeSet<_> = answer.acknowledged.iter().collect();
    let mut rest = report.clone();
    rest.finished.retain(|finished| !acknowledged.contains(&finished.id));
    rest
}

/// The part of a heartbeat whose changes are reported at once.
fn summary(state: &State) -> HeartbeatRequest {
    HeartbeatRequest { unhealthy: state.unhealthy.clone(), ..state.ledger.report() }
}

fn add_to(total: &mut Usage, more: &Usage) {
    total.memory_mb += more.memory_mb;
    total.millicores += more.millicores;
    total.virtual_memory_mb += more.virtual_memory_mb;
}

impl Node {
    fn attributes(&self) -> Option<Attributes> {
        let own = &self.config.attributes;
        let named = own.iter().map(|(name, value)| (format!("nm.yarn.io/{name}"), value.clone()));
        (!own.is_empty()).then(|| Attributes { values: named.collect() })
    }

    fn spec(&self) -> NodeSpec {
        let config = &self.config;
        NodeSpec {
            api_address: self.address(config.listen.api_port),
            http_address: self.address(config.listen.http_port),
            rack: config.rack.clone().unwrap_or_else(|| "/default-rack".into()),
            capacity: self.capacity(),
            version: env!("CARGO_PKG_VERSION").into(),
            record_id: self.read(|ledger| ledger.membership().record_id),
            partition: config.partition.clone().unwrap_or_default(),
            log_archive: config.logs.archive.clone(),
        }
    }

    fn add_usage(&self, request: &mut HeartbeatRequest) {
        for (id, task) in self.tasks.lock().iter() {
            add_to(&mut request.used, &task.used);
            let mut applications = request.applications.iter_mut();
            if let Some(application) = applications.find(|known| known.id == id.application()) {
                add_to(&mut application.used, &task.used);
            }
        }
    }

    /// `running` is what the call had reported.
    fn obey(self: &Arc<Self>, answer: HeartbeatResponse, running: &[ContainerId]) {
        let checks_paused = self.update(|ledger| {
            ledger.learn(&answer);
            answer.acknowledged.iter().for_each(|id| ledger.acknowledge(*id));
            answer.acknowledged_uploads.iter().for_each(|id| ledger.acknowledge_upload(*id));
            for stop in &answer.stops {
                ledger.stop(stop.id, stop.exit.clone(), stop.refuse_until_ms);
            }
            ledger.confirm_grants(running)
        });
        if checks_paused {
            let node = self.clone();
            self.spawn(async move {
                sleep(GRANT_CHECK_PAUSE).await;
                node.update(|ledger| ledger.resume_grant_checks());
            });
        }
        for id in answer.finished_applications {
            if self.update(|ledger| ledger.finish_application(id)) {
                self.spawn(upkeep::retire(self.clone(), id));
            }
        }
        answer.updates.iter().for_each(|token| self.take_update(token));
        answer.launches.into_iter().for_each(|order| self.launch_master(order));
        self.take_signals(answer.signals);
    }

    fn take_update(&self, token: &Token) {
        let Ok((claims, _)) = ContainerClaims::read(&token.identifier) else {
            return tracing::error!("an order to resize a container has an unreadable token");
        };
        // The master may have brought the same token, or the container may have ended.
        self.resize(&claims).ok();
    }

    fn take_signals(self: &Arc<Self>, mut orders: Vec<SignalOrder>) {
        orders.retain(|order| self.update(|ledger| ledger.take_signal(order.number)));
        if orders.is_empty() {
            return;
        }
        let node = self.clone();
        self.spawn(async move {
            for order in orders {
                node.signal(order.id, order.signal()).await;
            }
        });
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
            // Only a faulty launch is held against the application.
            let status = if refusal.code() == Code::InvalidArgument { INVALID } else { ABORTED };
            let exit = Exit::new(status, refusal.message());
            self.update(|ledger| ledger.stop(claims.id, exit, claims.expires_ms));
        }
    }
}
