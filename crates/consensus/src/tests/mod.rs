//! Whole replicas in one process, with real folders, sockets and TLS.

mod administration;
mod disasters;
mod keys;
mod replication;

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Server;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Tls};

use crate::local::LocalReplica;
use crate::{Admin, Fatal, Image, Keyring, Machine, Options, Replica, Role, Tuning, Unreadable};

const TIMEOUT: Duration = Duration::from_secs(90);

/// A set of words, so that a repeated write is harmless.
#[derive(Clone, Default)]
pub(crate) struct AtLevel<const LEVEL: u32>(Arc<Mutex<BTreeSet<Bytes>>>);

pub(crate) type Words = AtLevel<2>;

impl<const LEVEL: u32> Machine for AtLevel<LEVEL> {
    type Output = usize;
    type Image = BTreeSet<Bytes>;
    const FEATURE_LEVEL: u32 = LEVEL;

    fn level_in_use(&self) -> u32 {
        if self.0.lock().contains(&b"raise"[..]) { 2 } else { 1 }
    }

    fn apply(&mut self, _index: u64, word: Bytes) -> Result<usize, Unreadable> {
        if word == "gibberish" {
            return Err(Unreadable::format("not a word"));
        }
        let mut words = self.0.lock();
        words.insert(word);
        Ok(words.len())
    }

    fn image(&self) -> Self::Image {
        self.0.lock().clone()
    }

    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable> {
        let words = image.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        *self.0.lock() = words.map(|word| image.slice_ref(word)).collect();
        Ok(())
    }
}

impl Image for BTreeSet<Bytes> {
    fn encode(&self) -> Vec<u8> {
        Vec::from_iter(self.iter().map(|word| &word[..])).join(&b' ')
    }
}

struct Running {
    replica: Replica<Words>,
    words: Words,
    _api: DropGuard,
}

struct Cluster {
    running: BTreeMap<String, Running>,
    /// Each replica has a loopback address to itself, so nothing takes its ports while it is down.
    subnet: [u8; 2],
    /// The replicas that now listen at a second address.
    moved: BTreeSet<String>,
    tuning: Tuning,
    keyring: Keyring,
    authority: Authority,
    dir: TempDir,
}

impl Cluster {
    /// Snapshots come often, and elections only after a real silence.
    fn tuning() -> Tuning {
        Tuning { election_timeout: Duration::from_secs(1), snapshot_entries: 20, ..<_>::default() }
    }

    fn empty(tuning: Tuning) -> Self {
        let dir = TempDir::new().unwrap();
        let authority = Authority::create(&dir.path().join("ca")).unwrap();
        let subnet = [rand::random_range(1..255), rand::random()];
        let (running, moved, keyring) = Default::default();
        Self { running, subnet, moved, tuning, keyring, authority, dir }
    }

    async fn of_three(tuning: Tuning) -> Self {
        let mut cluster = Self::empty(tuning);
        for name in ["rm1", "rm2", "rm3"] {
            cluster.start(name).await.unwrap();
        }
        cluster.admin().bootstrap().await.unwrap();
        cluster
    }

    fn address(&self, name: &str, port: u16) -> String {
        let host =
            name[2..].parse::<u8>().unwrap() + if self.moved.contains(name) { 100 } else { 0 };
        format!("127.{}.{}.{host}:{port}", self.subnet[0], self.subnet[1])
    }

    fn api_address(&self, name: &str) -> String {
        self.address(name, 7401)
    }

    fn data_dir(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn tls(&self, name: &str, role: triply_net::tls::Role) -> Tls {
        let issued = self.authority.issue(&Identity::new(name, role), &[], DEFAULT_VALIDITY);
        let folder = tempfile::tempdir_in(&self.dir).unwrap().keep();
        Tls::load(&issued.unwrap().write(&folder, name).unwrap()).unwrap()
    }

    fn admin(&self) -> Admin {
        self.client(triply_net::tls::Role::Admin)
    }

    fn client(&self, role: triply_net::tls::Role) -> Admin {
        let addresses: Vec<_> = self.running.keys().map(|name| self.api_address(name)).collect();
        Admin::new(self.tls("tester", role), &addresses)
    }

    async fn open<M: Machine + Clone>(&self, name: &str, machine: &M) -> Result<Replica<M>, Fatal> {
        self.open_at(name, self.data_dir(name), machine).await
    }

    async fn open_at<M: Machine + Clone>(
        &self,
        name: &str,
        data_dir: PathBuf,
        machine: &M,
    ) -> Result<Replica<M>, Fatal> {
        let (tls, peer_address) =
            (self.tls(name, triply_net::tls::Role::Replica), self.address(name, 7400));
        // A predecessor lets go of its port and folder in the background.
        let listener = eventually(async || TcpListener::bind(&peer_address).ok()).await;
        let options = Options {
            name: name.into(),
            data_dir,
            listener,
            peer_address,
            api_address: self.api_address(name),
            tls,
            keyring: self.keyring.clone(),
            tuning: self.tuning.clone(),
        };
        Replica::open(options, machine.clone()).await
    }

    async fn start(&mut self, name: &str) -> Result<(), Fatal> {
        let words = Words::default();
        let replica = self.open(name, &words).await?;
        let (tls, api_address) =
            (self.tls(name, triply_net::tls::Role::Replica), self.api_address(name));
        let listener = eventually(async || tokio::net::TcpListener::bind(&api_address).await.ok());
        let (incoming, service) = (tls.incoming(listener.await), replica.admin_service());
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        tokio::spawn(Server::builder().serve_with_incoming_shutdown(service, incoming, stopped));
        self.running.insert(name.into(), Running { replica, words, _api: stop.drop_guard() });
        Ok(())
    }

    /// Stops a replica without a handover, and waits until its folder is free.
    async fn kill(&mut self, name: &str) {
        self.running.remove(name).unwrap();
        let folder = std::fs::File::open(self.data_dir(name)).unwrap();
        eventually(async || folder.try_lock().ok()).await;
    }

    async fn wipe(&mut self, name: &str) {
        self.kill(name).await;
        std::fs::remove_dir_all(self.data_dir(name)).unwrap();
    }

    fn replica(&self, name: &str) -> &Replica<Words> {
        &self.running[name].replica
    }

    fn local(&self, name: &str) -> &LocalReplica {
        &self.replica(name).runtime.local
    }

    async fn leader(&self) -> String {
        let leads = |name: &&String| self.replica(name).is_active();
        eventually(async || self.running.keys().find(leads).cloned()).await
    }

    async fn follower(&self) -> String {
        let role = |name: &str| self.replica(name).leadership().borrow().role.clone();
        let follows = |name: &&String| matches!(role(name), Role::Following(_));
        eventually(async || self.running.keys().find(follows).cloned()).await
    }

    async fn write(&self, word: impl Into<Bytes>) {
        let word = word.into();
        eventually(async || self.replica(&self.leader().await).propose(|| word.clone()).await.ok())
            .await;
    }

    async fn write_many(&self, prefix: &str, count: usize) {
        for number in 0..count {
            self.write(format!("{prefix}{number}")).await;
        }
    }

    /// How many words a replica holds after a read barrier.
    async fn count(&self, name: &str) -> usize {
        eventually(async || self.replica(name).read_barrier().await.ok()).await;
        self.running[name].words.0.lock().len()
    }

    async fn halted(&self, name: &str) -> Fatal {
        timeout(TIMEOUT, self.replica(name).halted()).await.expect("the replica carries on")
    }
}

async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(TIMEOUT, wait).await.expect("the condition never came to hold")
}

#[track_caller]
fn assert_says(error: impl ToString, words: &str) {
    let error = error.to_string();
    assert!(error.contains(words), "expected {words:?} in: {error}");
}
