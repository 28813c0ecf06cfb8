//! One container's life, from its admission or adoption until its processes and files are gone.
//! Hadoop does this in `ContainerImpl`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;
use triply_proto::exit_status::{ABORTED, DISKS_FAILED, EXCEEDED_PHYSICAL_MEMORY, INVALID};
use triply_proto::v1::{ContainerId, Exit};
use triply_text::Memory;

use crate::access::explain_closed_folder;
use crate::account::Account;
use crate::cache::Entry;
use crate::disks::{NoDisk, application_folder, remove_tree};
use crate::launch::Workspace;
use crate::ledger::Order;
use crate::localize::Localizer;
use crate::logs::LogFolder;
use crate::node::Node;
use crate::process::{LaunchSpec, Outcome, RunState, Supervisor, kill_leftovers};

const STDERR_BYTES: u64 = 2048;

struct Lifecycle {
    node: Arc<Node>,
    id: ContainerId,
    user: String,
    memory: Memory,
    stop: CancellationToken,
    /// Its entries in the cache, with their names.
    cached: Vec<(String, Arc<Entry>)>,
}

/// Starts the task that launches a live container of the ledger, or adopts it, and awaits its end.
pub fn spawn(node: &Arc<Node>, id: ContainerId, adopted: Option<Supervisor>) {
    let known = node.read(|ledger| {
        let container = ledger.container(id)?;
        let application = ledger.application(id.application())?;
        Some((application.user.clone(), Memory(container.size.memory_mb), container.cached.clone()))
    });
    let Some((user, memory, cached)) = known else {
        tracing::error!("{id} cannot run, as the ledger lacks it or its application");
        return;
    };
    let cached = cached.into_iter().map(|name| (name.clone(), node.cache.hold(&name))).collect();
    let stop = node.tasks.lock().entry(id).or_default().stop.clone();
    node.spawn(Lifecycle { node: node.clone(), id, user, memory, stop, cached }.run(adopted));
}

impl Lifecycle {
    async fn run(self, adopted: Option<Supervisor>) {
        let Self { ref node, id, .. } = self;
        let exit = match self.exit(adopted).await {
            Ok(exit) => exit,
            Err(error) => self.launch_failure(&error).await,
        };
        tracing::info!("{id} ended with status {}", exit.status);
        node.metrics.count_exit(&exit);
        node.update(|ledger| ledger.finish(id, exit));
        node.tasks.lock().remove(&id);

        // Until the exit is in the record, the supervisor's outcome file is the only copy of it.
        node.saved().await;
        let mut folders = vec![self.run_folder()];
        for dir in node.local_disks.all() {
            let application = application_folder(dir, &self.user, id.application());
            folders.push(application.join(id.to_string()));
        }
        node.blocking(move |_| folders.iter().for_each(|folder| remove_tree(folder))).await;
    }

    async fn exit(&self, adopted: Option<Supervisor>) -> Result<Exit> {
        let mut state = self.await_supervisor(adopted).await;
        if let (RunState::NeverStarted, Some(order)) = (&state, self.order()) {
            // The record must have it first, or a restart could launch it a second time.
            let ready = async { tokio::join!(self.prepare(order), self.node.saved()).0 };
            if let Some(spec) = self.stop.run_until_cancelled(ready).await {
                let supervisor = self.launch(spec?).await?;
                state = self.await_supervisor(Some(supervisor)).await;
            }
        }
        let id = self.id;
        let stop = self.node.read(|ledger| ledger.container(id)?.stop.clone());
        match state {
            RunState::Ended(outcome) => self.exit_of(outcome, stop).await,
            // The node makes that folder before it starts a supervisor.
            RunState::NeverStarted if stop.is_none() && !self.run_folder().exists() => {
                let diagnostics = format!(
                    "How the container ended is unknown, because {:?} was removed on {}.",
                    self.run_folder(),
                    self.node.id
                );
                Ok(Exit::new(DISKS_FAILED, diagnostics))
            }
            RunState::NeverStarted => stop.context("its supervisor ended before it began"),
            RunState::Lost => {
                self.node.blocking(move |node| kill_leftovers(id, node.cgroups.as_ref())).await;
                let lost =
                    || Exit::new(INVALID, "Its supervisor was killed, so the node ended it.");
                Ok(stop.unwrap_or_else(lost))
            }
        }
    }

    /// `stop` is the exit that came with an order to stop the container, if there was one.
    async fn exit_of(&self, outcome: Outcome, stop: Option<Exit>) -> Result<Exit> {
        if let Some(cause) = outcome.launch_error {
            bail!(cause);
        }
        if outcome.out_of_memory {
            let used = outcome.peak_memory_mb.map_or(self.memory, Memory);
            return Ok(over_memory(used, self.memory));
        }
        if let Some(stop) = stop.filter(|_| outcome.stopped) {
            return Ok(stop);
        }
        let node = &self.node.id;
        if outcome.node_out_of_memory {
            let diagnostics = format!(
                "The container was killed because {node} ran out of memory, although it kept within \
                 its {} MiB. An administrator should lower that node's `resources.memory`.",
                self.memory.0
            );
            return Ok(Exit::new(ABORTED, diagnostics));
        }
        let mut exit = self.exit_with_code(outcome.code).await;
        if let Some(cause) = outcome.output_error {
            let loss = format!("Some of the container's output was lost on {node}: {cause}.");
            if exit.status == 0 {
                return Ok(Exit::new(DISKS_FAILED, loss));
            }
            exit.diagnostics = format!("{loss} {}", exit.diagnostics);
        }
        Ok(exit)
    }

    async fn launch_failure(&self, error: &anyhow::Error) -> Exit {
        let status = if error.is::<NoDisk>() { DISKS_FAILED } else { INVALID };
        let mut diagnostics =
            format!("The container could not start on {}: {error:#}", self.node.id);
        // The cause may come from a helper process, and so only as text.
        if diagnostics.contains(Errno::EACCES.desc()) {
            let user = self.user.clone();
            let explain = move |node: &Node| explain_closed_folder(&node.config, &user);
            if let Some(explanation) = self.node.blocking(explain).await {
                diagnostics = format!("{diagnostics}. {explanation}");
            }
        }
        Exit::new(status, diagnostics)
    }

    fn order(&self) -> Option<Order> {
        self.node.read(|ledger| ledger.container(self.id)?.order.clone())
    }

    async fn prepare(&self, order: Order) -> Result<LaunchSpec> {
        let (id, user) = (self.id, self.user.clone());
        let make = move |node: &Node| {
            let account = Account::for_user(&user, &node.config.containers)?;
            Workspace::make(node, id, user, account)
        };
        let workspace = self.node.blocking(make).await?;
        let localizer =
            Localizer { node: &self.node, user: &self.user, account: &workspace.account };
        let links = localizer.localize(&order.launch, &self.cached).await?;
        workspace.into_spec(&self.node, &order, links)
    }

    async fn launch(&self, spec: LaunchSpec) -> Result<Supervisor> {
        let supervisor = Supervisor::spawn(self.run_folder(), &spec).await?;
        tracing::info!("started {} for {:?}", self.id, self.user);
        self.node.metrics.launched.inc();
        self.node.update(|ledger| ledger.launched(self.id));
        Ok(supervisor)
    }

    /// Waits for the supervisor, if there is one, and passes on an order to stop.
    async fn await_supervisor(&self, supervisor: Option<Supervisor>) -> RunState {
        if let Some(mut supervisor) = supervisor {
            self.node.tasks.lock().entry(self.id).or_default().supervisor = Some(supervisor.pid);
            if self.stop.run_until_cancelled(supervisor.ended()).await.is_none() {
                supervisor.ask_to_stop();
                supervisor.ended().await;
            }
        }
        RunState::read(&self.run_folder())
    }

    /// The command ended by itself. A failure comes with the end of its standard error.
    async fn exit_with_code(&self, code: i32) -> Exit {
        if code == 0 {
            return Exit::default();
        }
        let mut diagnostics = match Signal::try_from(code - 128) {
            Ok(signal) => format!("The container exited with code {code} ({signal})."),
            Err(_) => format!("The container exited with code {code}."),
        };
        let id = self.id;
        let read =
            move |node: &Node| LogFolder::find(&node.log_disks, id)?.end_of_stderr(STDERR_BYTES);
        if let Some((name, end)) = self.node.blocking(read).await {
            diagnostics = format!("{diagnostics} The end of {name}:\n{end}");
        }
        Exit::new(code, diagnostics)
    }

    fn run_folder(&self) -> PathBuf {
        self.node.config.run_dir().join(self.id.to_string())
    }
}

pub fn over_memory(used: Memory, limit: Memory) -> Exit {
    let diagnostics = format!(
        "The container was killed for exceeding its physical memory: {} MiB used of {} MiB. Ask for a larger one.",
        used.0, limit.0
    );
    Exit::new(EXCEEDED_PHYSICAL_MEMORY, diagnostics)
}
