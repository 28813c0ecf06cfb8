//! A cluster of real processes on loopback, for `dev` and `demo`.

mod children;
mod layout;
mod options;
mod ports;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Serialize;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;
use triply_client::rpc::RpcClient;
use triply_config::queues::QueueFile;
use triply_consensus::{Admin, AdminError};
use triply_net::local::processes;
use triply_net::tls::{Role, Tls};
use triply_proto::v1::{
    ApplyQueuesRequest, ApplySettingsRequest, GetSettingsRequest, ListNodesRequest, NodeReport,
};
use triply_rm::config::ClusterSettings;

use self::children::Children;
use self::layout::Planned;
pub use self::options::Options;
use self::ports::Ports;
use crate::{output, pages, site};

const MANIFEST: &str = "cluster.json";
const START_TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(5);

#[derive(Serialize)]
pub struct Daemon {
    pub id: String,
    pub pid: i32,
    pub config: PathBuf,
    pub data_dir: PathBuf,
    pub log: PathBuf,
    pub api: String,
    pub http: String,
}

/// Serializes as `cluster.json`. Dropping it ends every process that it started, and theirs.
#[derive(Serialize)]
pub struct LocalCluster {
    pub replicas: Vec<Daemon>,
    pub nodes: Vec<Daemon>,
    // Dropped in this order: the processes go before their ports and their folder.
    #[serde(skip)]
    children: Children,
    #[serde(skip)]
    _ports: Ports,
    #[serde(skip)]
    folder: Folder,
}

impl LocalCluster {
    /// Returns once there is a leader, and it has heard from every node.
    pub async fn start(options: &Options) -> anyhow::Result<Self> {
        let queues = options.queues.as_deref().map(triply_config::queues::read).transpose()?;
        let folder = Folder::open(options.dir.as_deref())?;
        let mut ports = Ports::open(&folder.path)?;
        let planned = layout::write(&folder.path, options, &mut ports)?;
        let children = Children::new()?;
        let mut cluster =
            Self { replicas: Vec::new(), nodes: Vec::new(), children, _ports: ports, folder };

        let (admin, api) = cluster.connect()?;
        planned.into_iter().try_for_each(|daemon| cluster.launch(daemon))?;
        cluster.supervise("the replicas to elect a leader", bootstrap(&admin)).await?;
        let settings = triply_rm::Config::load(&cluster.replicas[0].config)?.cluster;
        cluster.supervise("the settings to apply", apply_settings(&api, &settings)).await?;
        if let Some(QueueFile { config, warnings, .. }) = queues {
            warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
            let request = ApplyQueuesRequest { config, ..Default::default() };
            api.call(request).await.context("cannot apply --queues")?;
        }
        cluster.supervise("the nodes to register", cluster.until_ready(&api)).await?;

        let draft = cluster.folder.path.join(".cluster.json");
        site::write(&draft, &(serde_json::to_string_pretty(&cluster)? + "\n"))?;
        fs::rename(draft, cluster.folder.path.join(MANIFEST))?;
        Ok(cluster)
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.replicas.iter().chain(&self.nodes)
    }

    pub fn client_config(&self) -> PathBuf {
        self.folder.path.join(site::CLIENT_CONFIG)
    }

    pub fn hadoop_conf(&self) -> PathBuf {
        self.folder.path.join(site::HADOOP_CONF)
    }

    /// Waits out an election if there is one.
    pub async fn leader(&self) -> anyhow::Result<String> {
        let (_, members) = self.connect()?.0.bootstrap().await?;
        Ok(members.leader().context("there is no leader")?.name.clone())
    }

    /// Sends SIGKILL.
    pub fn kill(&self, id: &str) -> anyhow::Result<()> {
        let daemon = self.daemons().find(|daemon| daemon.id == id);
        let pid = daemon.with_context(|| format!("there is no daemon {id}"))?.pid;
        kill(Pid::from_raw(pid), Signal::SIGKILL).with_context(|| format!("cannot kill {id}"))
    }

    fn connect(&self) -> anyhow::Result<(Admin, RpcClient)> {
        let config = triply_client::Config::load(self.client_config())?;
        let tls = Tls::load(&config.tls)?;
        Ok((Admin::new(tls.clone(), &config.replicas), RpcClient::new(&config.replicas, tls)?))
    }

    fn launch(&mut self, planned: Planned) -> anyhow::Result<()> {
        let Planned { id, role, config, data_dir, api, http } = planned;
        let log = config.with_extension("log");
        let pid = self.children.start(role, &config, &log)?.as_raw();
        let list = if role == Role::Replica { &mut self.replicas } else { &mut self.nodes };
        list.push(Daemon { id, pid, config, data_dir, log, api, http });
        Ok(())
    }

    async fn until_ready(&self, api: &RpcClient) -> anyhow::Result<()> {
        for daemon in self.daemons() {
            while TcpStream::connect(&daemon.http).await.is_err() {
                sleep(POLL).await;
            }
        }
        loop {
            // A reused folder lists its nodes before they are back.
            let listed = pages::all_nodes(api, ListNodesRequest::default()).await?;
            let heard = |node: &Daemon| {
                let is_it = |report: &&NodeReport| report.addresses.api == node.api;
                listed.iter().find(is_it).is_some_and(|report| report.last_heard_ms.is_some())
            };
            if self.nodes.iter().all(heard) {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// Runs a step of the start, giving up as soon as a daemon exits.
    async fn supervise(
        &self,
        what: &str,
        step: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        tokio::select! {
            result = step => result,
            dead = self.first_exit() => {
                let log = fs::read_to_string(&dead.log).unwrap_or_default();
                let cause = log.rsplit_once("error: ").map_or(&*log, |(_, cause)| cause);
                bail!("{} did not start: {}", dead.id, cause.trim_end())
            }
            () = sleep(START_TIMEOUT) => {
                bail!("waited {START_TIMEOUT:?} for {what}; with --dir D, the logs stay in D/*/*.log")
            }
        }
    }

    async fn first_exit(&self) -> &Daemon {
        loop {
            sleep(POLL).await;
            if let Some(dead) = self.daemons().find(|d| !processes::is_alive(Pid::from_raw(d.pid)))
            {
                return dead;
            }
        }
    }
}

/// A folder that is used again holds the settings of its last run.
async fn apply_settings(api: &RpcClient, settings: &ClusterSettings) -> anyhow::Result<()> {
    let settings = settings.into();
    let request = ApplySettingsRequest { settings, expected_revision: None };
    while api.call(GetSettingsRequest {}).await?.settings != request.settings {
        match api.call(request.clone()).await {
            // A folder of an earlier version has yet to reach this one's feature level.
            Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                sleep(Duration::from_millis(100)).await;
            }
            answer => _ = answer?,
        }
    }
    Ok(())
}

async fn bootstrap(admin: &Admin) -> anyhow::Result<()> {
    loop {
        match admin.bootstrap().await {
            Err(AdminError::Unavailable(_)) => sleep(POLL).await,
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

/// The cluster's folder, locked against a second `dev`. It holds `cluster.json` only while the
/// cluster runs, so a script can wait for that file.
struct Folder {
    path: PathBuf,
    _lock: File,
    _temporary: Option<TempDir>,
}

impl Folder {
    fn open(chosen: Option<&Path>) -> anyhow::Result<Self> {
        let (path, temporary) = match chosen {
            Some(path) => (std::path::absolute(path)?, None),
            None => {
                let made = TempDir::with_prefix("triply-").context("cannot make a folder")?;
                (made.path().to_owned(), Some(made))
            }
        };
        let lock = fs::create_dir_all(&path)
            .and_then(|()| File::open(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        lock.try_lock().map_err(|_| anyhow!("another `triply dev` is using {}", path.display()))?;
        let folder = Self { path, _lock: lock, _temporary: temporary };
        folder.remove_manifest();
        Ok(folder)
    }

    fn remove_manifest(&self) {
        // Usually there is none.
        let _ = fs::remove_file(self.path.join(MANIFEST));
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.remove_manifest();
    }
}
