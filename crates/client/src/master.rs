//! The ApplicationMaster's side.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;
use std::{env, fmt, fs};

use crate::rpc::RpcClient;
use prost::Message;
use tonic::{Code, Status};
use triply_proto::Method;
use triply_proto::v1::{
    AllocateResponse, FinishMasterRequest, MasterEndpoint, NodeAddresses, RegisterMasterRequest,
    StartContainerRequest, StopContainerRequest, Token,
};

use crate::allocator::Allocator;
use crate::{
    Config, Container, ContainerId, Demand, Error, ErrorKind, Event, FinalStatus, Launch, NodeId,
    Resources,
};

const TOKEN_FILE: &str = "TRIPLY_MASTER_TOKEN_FILE";
const REVOCATIONS_FILE: &str = "TRIPLY_REVOCATIONS_FILE";
/// Containers keep running while no replica answers, so their master has no reason to give up.
const REPLICA_TIMEOUT: Duration = Duration::MAX;
/// Long enough for a node to restart.
const NODE_TIMEOUT: Duration = Duration::from_secs(30);

/// A master that has yet to introduce itself to the cluster.
#[derive(Debug)]
#[must_use]
pub struct Registration {
    replicas: RpcClient,
    token: Token,
    endpoint: MasterEndpoint,
}

impl Registration {
    pub(crate) fn new(replicas: &RpcClient, token: Token) -> Self {
        let replicas = replicas.with_timeout(REPLICA_TIMEOUT);
        Self { replicas, token, endpoint: MasterEndpoint::default() }
    }

    /// For a master that a node has started: reads the files that `TRIPLY_CONFIG` and
    /// `TRIPLY_MASTER_TOKEN_FILE` name.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn from_env() -> Result<Self, Error> {
        let path = env::var_os(TOKEN_FILE).ok_or_else(|| {
            Error::config(format!("{TOKEN_FILE} is not set: no Triply node started this master"))
        })?;
        let registration = Self::from_files(&Config::from_env()?, path)?;
        // To ask the replicas instead would show the token to one that is revoked.
        if let Some(path) = env::var_os(REVOCATIONS_FILE) {
            registration.replicas.begin_with_revocations(read_message(path.as_ref())?);
        }
        Ok(registration)
    }

    /// As [`Registration::from_env`], for a process that has been handed a master's token file.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn from_files(config: &Config, token_file: impl AsRef<Path>) -> Result<Self, Error> {
        let token = read_message(token_file.as_ref())?;
        Ok(Self::new(&config.connect()?, token))
    }

    /// The application's own web page, which the console links to.
    pub fn tracking_url(mut self, url: impl Into<String>) -> Self {
        self.endpoint.tracking_url = url.into();
        self
    }

    /// Makes the application `Running`.
    pub async fn register(self) -> Result<Master, Error> {
        let Self { replicas, token, endpoint } = self;
        let request = RegisterMasterRequest { endpoint, ..Default::default() };
        let response = replicas.call_as(&token, request).await.map_err(Error::from_status)?;
        Ok(Master {
            replicas,
            token,
            maximum_allocation: response.maximum_allocation,
            progress: 0.0,
            allocator: Allocator::default(),
            call: None,
            inherited: response.inherited.into_iter().map(Container::inherited).collect(),
            node_tokens: response.node_tokens.into_iter().map(|it| (it.node, it.token)).collect(),
            nodes: BTreeMap::new(),
        })
    }
}

fn read_message<M: Message + Default>(path: &Path) -> Result<M, Error> {
    fs::read(path)
        .and_then(|bytes| Ok(M::decode(&*bytes)?))
        .map_err(|cause| Error::config(format!("cannot read {}: {cause}", path.display())))
}

/// One attempt's session with the cluster.
///
/// Asks, releases, the blacklist and progress are noted at once, and travel while [`Master::next_event`] is being
/// awaited. That is also the heartbeat: a master that stays away from it for the cluster's expiry
/// time (60 s by default) loses its attempt. Calls to the replicas wait out any outage.
pub struct Master {
    replicas: RpcClient,
    token: Token,
    maximum_allocation: Resources,
    progress: f32,
    allocator: Allocator,
    /// The call in flight. It is kept when `next_event` is cancelled, so that a busy `select!`
    /// does not start it again and again.
    call: Option<AllocateCall>,
    inherited: Vec<Container>,
    node_tokens: BTreeMap<NodeId, Token>,
    /// By address.
    nodes: BTreeMap<String, RpcClient>,
}

type AllocateCall = Pin<Box<dyn Future<Output = Result<AllocateResponse, Status>> + Send>>;

impl Master {
    /// The largest container that this application could ask for when it registered.
    pub fn maximum_allocation(&self) -> &Resources {
        &self.maximum_allocation
    }

    /// The containers of earlier attempts that were running when this master registered, if the
    /// application [keeps them](crate::Application::keep_containers). They can be stopped and released
    /// like its own.
    pub fn inherited(&self) -> &[Container] {
        &self.inherited
    }

    /// Asks for `count` more containers. Exactly that many are granted, as room allows.
    pub fn ask(&mut self, demand: &Demand, count: u32) {
        self.allocator.ask(demand, count);
    }

    /// Cancels what is left of a demand. No further container is granted for it.
    pub fn withdraw(&mut self, demand: &Demand) {
        self.allocator.withdraw(demand);
    }

    /// Takes no more containers on this host, or in this rack (`/rack1`), for the rest of the attempt.
    /// One that was granted before the cluster heard of this may still arrive.
    pub fn blacklist(&mut self, location: impl Into<String>) {
        self.allocator.set_blacklisted(location.into(), true);
    }

    /// Undoes [`Master::blacklist`].
    pub fn unblacklist(&mut self, location: impl Into<String>) {
        self.allocator.set_blacklisted(location.into(), false);
    }

    /// Gives a container back, whether or not it was started. Its completion follows.
    pub fn release(&mut self, id: ContainerId) {
        self.allocator.release(id);
    }

    /// From 0 to 1.
    pub fn set_progress(&mut self, progress: f32) {
        self.progress = progress;
    }

    /// Waits for news. It is safe to cancel: no event is lost and no ask is doubled.
    ///
    /// # Errors
    /// [`ErrorKind::Rejected`] means that an ask was impossible; the demands that travelled with it
    /// are withdrawn, and the session goes on. After [`ErrorKind::NotFound`] the attempt is over,
    /// and the master should exit.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.allocator.next_event() {
                return Ok(event);
            }
            if self.allocator.has_changes_to_send() {
                self.call = None;
            }
            let call = self.call.get_or_insert_with(|| {
                let (replicas, token) = (self.replicas.clone(), self.token.clone());
                let request = self.allocator.request(self.progress);
                Box::pin(async move { replicas.call_as(&token, request).await })
            });
            let answer = call.await;
            self.call = None;
            self.take(answer)?;
        }
    }

    fn take(&mut self, answer: Result<AllocateResponse, Status>) -> Result<(), Error> {
        let mut response = answer.map_err(|status| {
            if matches!(status.code(), Code::InvalidArgument | Code::PermissionDenied) {
                self.allocator.refused();
            }
            Error::from_status(status)
        })?;
        if let Some(token) = response.master_token.take() {
            self.token = token;
        }
        self.node_tokens.extend(response.node_tokens.drain(..).map(|new| (new.node, new.token)));
        self.allocator.answered(response);
        Ok(())
    }

    /// Starts a process in a granted container, once, however often the node has to be asked.
    ///
    /// The future does not borrow the master, so it can run beside [`Master::next_event`]. If it
    /// fails, [release](Master::release) the container.
    pub fn start(
        &mut self,
        container: &Container,
        launch: Launch,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let grant = container.grant();
        let container_token = grant.token.clone();
        self.call_node(&grant.node, StartContainerRequest { container_token, launch: launch.0 })
    }

    /// Tells a container's node to end its processes. Its completion follows, with status -105.
    pub fn stop(
        &mut self,
        container: &Container,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.call_node(&container.grant().node, StopContainerRequest { id: container.id() })
    }

    /// Ends the application. Containers that still run are stopped when the master exits.
    pub async fn finish(
        self,
        status: FinalStatus,
        diagnostics: impl Into<String>,
    ) -> Result<(), Error> {
        let request = FinishMasterRequest {
            final_status: status.on_the_wire().into(),
            diagnostics: diagnostics.into(),
            tracking_url: String::new(),
        };
        self.replicas.call_as(&self.token, request).await.map(drop).map_err(Error::from_status)
    }

    fn call_node<R: Method>(
        &mut self,
        node: &NodeAddresses,
        request: R,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<R> {
        let access = self.access_to(node);
        let (replicas, own_token) = (self.replicas.clone(), self.token.clone());
        async move {
            let (node, token) = access?;
            replicas.refresh_revocations(Some(&own_token)).await;
            node.call_as(&token, request).await.map(drop).map_err(Error::from_status)
        }
    }

    fn access_to(&mut self, node: &NodeAddresses) -> Result<(RpcClient, Token), Error> {
        let rejected = |why: &str| Error::new(ErrorKind::Rejected, format!("{} {why}", node.id));
        if node.api.is_empty() {
            return Err(rejected("is a stock NodeManager, which only Hadoop's clients can call"));
        }
        let token = self.node_tokens.get(&node.id);
        let token = token.ok_or_else(|| rejected("holds no container of this master"))?;
        if !self.nodes.contains_key(&node.api) {
            let link = RpcClient::node(&node.api, self.replicas.tls().clone())
                .map_err(|cause| rejected(&format!("cannot be called: {cause}")))?;
            self.nodes.insert(node.api.clone(), link.with_timeout(NODE_TIMEOUT));
        }
        Ok((self.nodes[&node.api].clone(), token.clone()))
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Master").field("allocator", &self.allocator).finish_non_exhaustive()
    }
}
