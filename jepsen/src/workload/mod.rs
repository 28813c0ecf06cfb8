//! Everything that uses the cluster while the faults are injected, through its public API.

mod carriers;
mod clients;
mod closing;
mod jobs;
mod link;
mod slots;
mod survey;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rand::prelude::*;
use tokio::runtime::{self, Runtime};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Code;
use tonic::transport::Channel;
use triply_client::Config;
use triply_client::rpc::RpcClient;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls};
use triply_proto::v1::{
    ApplicationId, ApplicationReport, AttemptId, ChangeLabelsRequest, GetApplicationRequest,
    GetClusterRequest,
};
use triply_testkit::WAIT_TIMEOUT;

use self::link::Link;
use self::survey::Survey;
use crate::actors::Actors;
use crate::bed::Site;
use crate::history::History;

const CONTENDERS: usize = 4;
const SLOT_WRITERS: usize = 2;
const SIMULATED_NODES: usize = 3;
const SIMULATED_APPLICATIONS: usize = 3;

pub struct Workload {
    runtime: Runtime,
    shared: Arc<Shared>,
    addresses: Vec<String>,
    /// The tasks that end by themselves once the run is closing.
    clients: TaskTracker,
    /// For each replica, to see whether it serves.
    probes: Mutex<Vec<[Link; 2]>>,
}

struct Shared {
    history: History,
    seed: u64,
    /// A channel to each replica, with an administrator's certificate, a node's, and none.
    admin: Vec<Channel>,
    node: Vec<Channel>,
    anonymous: Vec<Channel>,
    /// For calls that are not themselves under test.
    retrying: RpcClient,
    survey: Survey,
    actors: Mutex<Actors>,
    newest_probe: Mutex<ApplicationId>,
    counter: AtomicU32,
    closing: CancellationToken,
}

impl Workload {
    pub fn connect(site: &Site, seed: u64, history: &History) -> anyhow::Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _inside = runtime.enter();
        let config = Config::load(site.client_config())?;
        let admin = Tls::load(&config.tls)?;
        let authority = Authority::load(&site.dir.join("authority"))?;
        let node =
            authority.issue(&Identity::new("localhost", Role::Node), &[], DEFAULT_VALIDITY)?;
        let node = Tls::load(&node.write(&site.dir, "simulated")?)?;
        let channels = |tls: &Tls| -> Result<Vec<_>, _> {
            config.replicas.iter().map(|address| tls.channel(address, Role::Replica)).collect()
        };
        let admin_channels = channels(&admin)?;
        let mut actors = Actors::new(seed, history.clone(), [false; SIMULATED_NODES]);
        actors.uses_new_features = false;
        let shared = Shared {
            history: history.clone(),
            seed,
            survey: Survey::new(&admin_channels, history.clone()),
            admin: admin_channels,
            node: channels(&node)?,
            anonymous: channels(&Tls::anonymous(&admin.ca_pem())?)?,
            retrying: RpcClient::new(&config.replicas, admin)?.with_timeout(WAIT_TIMEOUT),
            actors: Mutex::new(actors),
            newest_probe: Mutex::default(),
            counter: AtomicU32::new(1_000_000),
            closing: CancellationToken::new(),
        };
        let pair = |_| [(); 2].map(|()| shared.link(&shared.admin));
        let probes = Mutex::new(config.replicas.iter().map(pair).collect());
        Ok(Self {
            runtime,
            shared: shared.into(),
            addresses: config.replicas,
            clients: TaskTracker::new(),
            probes,
        })
    }

    pub fn has_nodes(&self, real_nodes: usize) -> bool {
        let cluster =
            self.runtime.block_on(self.shared.retrying.call(GetClusterRequest::default()));
        cluster.is_ok_and(|cluster| cluster.nodes.running as usize == real_nodes + SIMULATED_NODES)
    }

    pub fn start_nodes(&self) {
        let (shared, watcher) = (&self.shared, self.shared.clone());
        self.runtime.spawn(async move { watcher.survey.keep_watch().await });
        for number in 0..SIMULATED_NODES {
            self.runtime.spawn(carriers::node(shared.clone(), shared.link(&shared.node), number));
        }
    }

    pub fn start_clients(&self, site: &Site) {
        let (shared, _inside) = (&self.shared, self.runtime.enter());
        for _ in 0..CONTENDERS {
            self.clients.spawn(clients::contend(shared.clone(), shared.link(&shared.admin)));
        }
        for _ in 0..SIMULATED_APPLICATIONS {
            self.clients.spawn(clients::supply_work(shared.clone(), shared.link(&shared.admin)));
        }
        self.clients.spawn(jobs::run(shared.clone(), site.clone()));
    }

    /// Whether the cluster takes a change that the latest release would not.
    pub fn has_new_features(&self) -> bool {
        self.runtime.block_on(self.shared.retrying.call(ChangeLabelsRequest::default())).is_ok()
    }

    /// Until now, the workload has kept to what the latest release can do.
    pub fn use_new_features(&self) {
        let (shared, _inside) = (&self.shared, self.runtime.enter());
        shared.actors.lock().uses_new_features = true;
        for _ in 0..SLOT_WRITERS {
            self.clients.spawn(slots::rewrite(shared.clone(), shared.link(&shared.admin)));
        }
        self.clients.spawn(clients::send_signals(shared.clone(), shared.link(&shared.admin)));
    }

    pub fn address_of(&self, replica: usize) -> &str {
        &self.addresses[replica]
    }

    pub fn leader(&self) -> Option<usize> {
        self.runtime.block_on(self.shared.survey.leader())
    }

    /// Those that fail to take a write, or a read that needs them to have caught up.
    pub fn not_serving(&self, replicas: &[usize]) -> Vec<usize> {
        let mut probes = self.probes.lock();
        let chosen =
            probes.iter_mut().enumerate().filter(|(replica, _)| replicas.contains(replica));
        let tries = chosen.map(async |(replica, [writer, reader])| {
            (writer.replica, reader.replica) = (replica, replica);
            let (id, queues) = tokio::join!(writer.new_id(), reader.read_queues());
            id.and(queues).is_none().then_some(replica)
        });
        self.runtime.block_on(join_all(tries)).into_iter().flatten().collect()
    }

    pub fn kill_master(&self) -> Option<AttemptId> {
        let mut actors = self.shared.actors.lock();
        actors.condemn_master().inspect(|attempt| actors.end_master(*attempt, 137))
    }

    pub fn restart_node(&self, rng: &mut impl Rng) -> usize {
        let node = rng.random_range(0..SIMULATED_NODES);
        self.shared.actors.lock().restart_node(node);
        node
    }
}

impl Shared {
    fn link(&self, channels: &[Channel]) -> Link {
        Link::new(channels, &self.history, self.seed ^ u64::from(self.unique_value()))
    }

    fn uses_new_features(&self) -> bool {
        self.actors.lock().uses_new_features
    }

    fn unique_value(&self) -> u32 {
        self.counter.fetch_add(1, Ordering::Relaxed)
    }

    /// The application's last report, unless the cluster has lost it.
    async fn await_end(&self, id: ApplicationId) -> Option<ApplicationReport> {
        loop {
            match self.retrying.call(GetApplicationRequest { id, ..Default::default() }).await {
                Ok(response) if response.application.state().is_final() => {
                    return Some(response.application);
                }
                Err(status) if status.code() == Code::NotFound => return None,
                _ => sleep(Duration::from_millis(300)).await,
            }
        }
    }
}
