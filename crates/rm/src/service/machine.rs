//! The state as Raft drives it, and as calls read and wait on it.

use std::hash::Hash;
use std::mem;
use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tokio::sync::{Notify, watch};
use triply_consensus::Unreadable;
use triply_leader::{Duties, Now};
use triply_proto::store::Entry;
use triply_proto::v1::ApplicationId;
use triply_state::{Answer, Change, Cluster, NodeNumber, Rejection};

pub struct Machine(pub(super) Arc<Shared>);

pub struct Image(Cluster);

pub(super) struct Shared {
    core: Mutex<Core>,
    /// Rung when there may be something to plan.
    pub replan: Notify,
}

pub(super) struct Core {
    pub cluster: Cluster,
    pub duties: Duties,
    pub mail: Waiters<ApplicationId>,
    pub orders: Waiters<NodeNumber>,
    /// Calls that wait for the next plan to be carried out.
    pub next_plan: Waiters<()>,
}

/// Held calls, by what they wait for. Joining under the same lock as the read leaves no gap.
pub(super) struct Waiters<K>(HashMap<K, watch::Sender<()>>);

/// Resolves once its key is woken.
pub(super) struct Wakeup(watch::Receiver<()>);

impl Shared {
    pub fn new() -> Self {
        Self { core: Mutex::new(Core::new(Cluster::default())), replan: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// A copy that can be read at leisure.
    pub fn cluster(&self) -> Cluster {
        self.lock().cluster.clone()
    }
}

impl Core {
    fn new(cluster: Cluster) -> Self {
        let duties = Duties::new(&cluster, now());
        let (mail, orders, next_plan) = Default::default();
        Self { cluster, duties, mail, orders, next_plan }
    }

    pub fn wake_long_polls(&mut self) {
        (self.mail, self.orders) = Default::default();
    }
}

impl triply_consensus::Machine for Machine {
    type Output = Vec<Result<Answer, Rejection>>;
    type Image = Image;

    const FEATURE_LEVEL: u32 = triply_state::FEATURE_LEVEL;

    fn apply(&mut self, _index: u64, entry: Bytes) -> Result<Self::Output, Unreadable> {
        let entry = Entry::decode(entry).map_err(|cause| Unreadable(cause.to_string()))?;
        let core = &mut *self.0.lock();
        let applied = core.cluster.apply(entry).map_err(|cause| Unreadable(cause.to_string()))?;
        core.duties.observe(&core.cluster, &applied.changes, now());
        for change in &applied.changes {
            match change {
                Change::Mail(application) => core.mail.wake(application),
                Change::Orders(node) => core.orders.wake(node),
                _ => {}
            }
        }
        self.0.replan.notify_one();
        Ok(applied.results)
    }

    fn image(&self) -> Image {
        Image(self.0.cluster())
    }

    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable> {
        let cluster = Cluster::decode(&image).map_err(|cause| Unreadable(cause.to_string()))?;
        let restored = Core::new(cluster);
        // Dropped after the lock is released, which also wakes every held call.
        let _replaced = mem::replace(&mut *self.0.lock(), restored);
        Ok(())
    }
}

impl triply_consensus::Image for Image {
    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }
}

impl<K: Eq + Hash> Waiters<K> {
    pub fn join(&mut self, key: K) -> Wakeup {
        Wakeup(self.0.entry(key).or_default().subscribe())
    }

    fn wake(&mut self, key: &K) {
        self.0.remove(key);
    }
}

impl<K> Default for Waiters<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl Wakeup {
    pub async fn wait(mut self) {
        // Nothing is ever sent: the sender is dropped.
        _ = self.0.changed().await;
    }
}

pub(super) fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { steady_ms: START.elapsed().as_millis() as u64, wall_ms: wall.as_millis() as u64 }
}
