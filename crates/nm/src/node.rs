//! What the node's tasks share, and the one way in which they change it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use triply_auth::Groups;
use triply_auth::kerberos::Kerberos;
use triply_net::blocking;
use triply_net::tls::{Https, Tls};
use triply_proto::v1::{ContainerId, NodeId, Resources, Usage};

use crate::access_rules::Kerberized;
use crate::auxiliary::AuxServices;
use crate::cache::Cache;
use crate::config::Config;
use crate::data_folder::DataFolder;
use crate::devices::{Discovery, GPU};
use crate::disks::Disks;
use crate::enforcement::Enforcement;
use crate::ledger::Ledger;
use crate::meter::Meter;
use crate::metrics::Metrics;
use crate::process::Cgroup;
use crate::script::Variables;
use crate::trust::Trust;

pub struct Node {
    pub config: Config,
    pub id: NodeId,
    pub tls: Tls,
    pub https: Option<Https>,
    pub trust: Trust,
    pub kerberized: Option<Arc<Kerberized>>,
    pub groups: Arc<Groups>,
    /// By its settings. [`Node::capacity`] has the GPUs that it finds too.
    pub offered: Resources,
    pub started_ms: u64,
    pub data_folder: DataFolder,
    pub local_disks: Disks,
    pub log_disks: Disks,
    pub cache: Cache,
    /// Absent where the node must watch memory itself.
    pub cgroups: Option<Cgroup>,
    pub enforcement: Enforcement,
    pub inherited: Variables,
    /// A `triply` that containers can run.
    pub binary: String,
    pub services: AuxServices,
    pub metrics: Metrics,
    pub meter: Meter,
    /// See [`Node::ip`].
    pub ip: OnceCell<IpAddr>,
    /// Its receivers hear of each change to the ledger, the node's health or its GPUs.
    pub state: watch::Sender<State>,
    pub tasks: Mutex<BTreeMap<ContainerId, Task>>,
    /// The ledger's version on disk.
    pub saved: watch::Sender<u64>,
    pub halt: CancellationToken,
}

#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    /// Why the node should get no work.
    pub unhealthy: Option<String>,
    pub faults: Faults,
    pub health_checked_ms: u64,
    pub discovery: Discovery,
}

/// The latest results of those health checks that keep none of their own.
#[derive(Default)]
pub struct Faults {
    pub hung_disk: Option<String>,
    pub binary: Option<String>,
    pub script: Option<String>,
}

/// What is known only in memory about a container that has not ended.
#[derive(Default)]
pub struct Task {
    pub stop: CancellationToken,
    /// Says that its master has changed its entry in the ledger.
    pub news: watch::Sender<()>,
    pub supervisor: Option<Pid>,
    pub used: Usage,
}

impl State {
    /// How many GPUs the node offers, unless it has never looked for any. A restart changes nothing
    /// until there is news, as a new capacity would void one that an administrator has set.
    pub fn gpus(&self) -> Option<u64> {
        match &self.discovery {
            Discovery::Pending => self.ledger.membership().gpus,
            Discovery::Found(pool) => Some(pool.len() as u64),
            Discovery::Failed(_) => Some(0),
        }
    }
}

impl Node {
    /// All that it offers at the moment.
    pub fn capacity(&self) -> Resources {
        let mut capacity = self.offered.clone();
        if self.enforcement.gpu_program.is_some()
            && let Some(count) = self.state.borrow().gpus()
        {
            capacity.set(GPU, count);
        }
        capacity
    }

    pub fn kerberos(&self) -> Option<&Kerberos> {
        self.kerberized.as_ref().map(|it| &it.kerberos)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.state.borrow().ledger)
    }

    /// Changes the ledger. Before telling anyone of the change, wait for [`Node::saved`].
    pub fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|State { ledger, .. }| {
            let before = ledger.version();
            result = Some(change(ledger));
            for stopping in ledger.live().filter(|container| container.stop.is_some()) {
                self.tasks.lock().entry(stopping.id).or_default().stop.cancel();
            }
            ledger.version() != before
        });
        result.expect("the change has been made")
    }

    pub async fn until(&self, condition: impl Fn(&Ledger) -> bool) {
        self.state.subscribe().wait_for(|state| condition(&state.ledger)).await.ok();
    }

    /// Waits until the ledger, as it is now, would outlast the process.
    pub async fn saved(&self) {
        let version = self.read(Ledger::version);
        self.saved.subscribe().wait_for(|saved| *saved >= version).await.ok();
    }

    /// Runs `work` until it is done or the node halts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.halt.clone().run_until_cancelled_owned(work));
    }

    /// Does `work`, which may wait for a disk, off the threads that serve calls.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let node = self.clone();
        blocking::join(spawn_blocking(move || work(&node))).await
    }

    /// The replicas as last heard of. Never empty.
    pub fn replicas(&self) -> Vec<String> {
        let learnt = self.read(|ledger| ledger.membership().replicas.clone());
        if learnt.is_empty() { self.config.replicas.clone() } else { learnt }
    }

    /// Tells a container's task to look at the ledger. Tasks do not all watch the ledger itself, as
    /// each would then wake for every other's changes.
    pub fn wake(&self, id: ContainerId) {
        if let Some(task) = self.tasks.lock().get(&id) {
            task.news.send_replace(());
        }
    }

    /// The address of the node's host, which is also that of its containers. Like Java, it prefers IPv4.
    pub async fn ip(&self) -> Option<IpAddr> {
        let look_up = || async {
            let found = tokio::net::lookup_host(self.id.to_string()).await.map_err(drop)?;
            found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6).ok_or(())
        };
        self.ip.get_or_try_init(look_up).await.ok().copied()
    }

    pub fn address(&self, port: u16) -> String {
        format!("{}:{port}", self.id.host)
    }
}
