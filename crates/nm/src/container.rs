//! One container's life, from its admission or adoption until its processes and files are gone.
//! Hadoop does this in `ContainerImpl`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use triply_proto::exit_status::{ABORTED, DISKS_FAILED, INVALID};
use triply_proto::v1::{ContainerId, Exit, Usage};
use triply_text::Memory;

use crate::access::explain_closed_folder;
use crate::clock::uptime_ms;
use crate::container_files::ContainerFiles;
use crate::diagnostics::over_memory;
use crate::disks::{NoDisk, application_folder, remove_tree};
use crate::ledger::{Container, Order};
use crate::logs::LogFolder;
use crate::node::Node;
use crate::process::{LaunchSpec, Outcome, OutcomeFile, RunState, Supervisor, kill_leftovers};
use crate::run_folder::RunFolder;
use crate::running::Running;
use crate::{disk_space, gpus, stderr};

const ADOPTION_INTERVAL: Duration = Duration::from_millis(50);

struct Lifecycle {
    node: Arc<Node>,
    id: ContainerId,
    user: String,
    stop: CancellationToken,
    files: ContainerFiles,
}

/// Starts the task that launches a live container of the ledger, or adopts it, and awaits its end.
pub fn spawn(node: &Arc<Node>, id: ContainerId, adopted: Option<Supervisor>) {
    let known = node.read(|ledger| {
        Some((ledger.application(id.application())?.clone(), ledger.container(id)?.cached.clone()))
    });
    let Some((application, cached)) = known else {
        tracing::error!("{id} cannot run, as the ledger lacks it or its application");
        return;
    };
    let files = ContainerFiles::hold(node.clone(), id, &application, cached);
    let user = application.user;
    let stop = node.tasks.lock().entry(id).or_default().stop.clone();
    node.spawn(Lifecycle { node: node.clone(), id, user, stop, files }.run(adopted));
}

impl Lifecycle {
    async fn run(self, mut adopted: Option<Supervisor>) {
        let Self { ref node, id, .. } = self;
        let exit = loop {
            let exit = match self.run_once(adopted.take()).await {
                Ok(exit) => exit,
                Err(error) => self.launch_failure(&error).await,
            };
            if !self.runs_again(&exit).await {
                break exit;
            }
            tracing::info!("{id} runs again, after status {}", exit.status);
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

    async fn runs_again(&self, exit: &Exit) -> bool {
        let Self { ref node, id, .. } = *self;
        let ended = match exit.status {
            1.. => node.blocking(move |node| RunFolder::of(&node.config, id).order()).await,
            _ => None,
        };
        let now_ms = uptime_ms().unwrap_or_default();
        let decide = |container: &mut Container| container.run_again(exit, ended, now_ms);
        node.update(|ledger| ledger.change_live(id, decide)) == Some(true)
    }

    /// Follows the container's present run to its end, from wherever a restart left it.
    async fn run_once(&self, adopted: Option<Supervisor>) -> Result<Exit> {
        self.remove_old_outcome().await?;
        let mut state = match adopted {
            Some(supervisor) => self.adopt(supervisor).await,
            None => RunState::read(&self.run_folder()),
        };
        if let (RunState::NeverStarted, Some(order)) = (&state, self.look(|it| it.order.clone())) {
            let ready = async {
                gpus::assign(&self.node, self.id).await?;
                disk_space::make_way(&self.node, self.id).await;
                // A process takes as long to start as all the rest, so it starts meanwhile.
                let spawn = async { Supervisor::spawn(self.run_folder()) };
                // The record must have it first, or a restart could launch it a second time.
                let (spec, supervisor, ()) =
                    tokio::join!(self.prepare(&order), spawn, self.node.saved());
                anyhow::Ok((spec?, supervisor?))
            };
            if let Some(ready) = self.stop.run_until_cancelled(ready).await {
                let (spec, mut supervisor) = ready?;
                self.launch(&mut supervisor, order, spec).await?;
                state = self.await_supervisor(supervisor).await;
            }
        }
        let id = self.id;
        let stop = self.node.read(|ledger| ledger.container(id)?.stop.clone());
        match state {
            RunState::Ended(outcome) => self.exit_of(outcome, stop).await,
            // The node makes that folder before a supervisor gets its spec.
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
        let memory = Memory(self.look(|container| container.size.memory_mb));
        if outcome.out_of_memory {
            let used = outcome.peak_memory_mb.map_or(memory, Memory);
            return Ok(over_memory(used, memory));
        }
        let node = &self.node.id;
        if outcome.stopped {
            // Whatever code it then exits with, it has neither finished its work nor failed at it.
            let unordered =
                format!("The container was stopped on {node}, by a signal to its supervisor.");
            return Ok(stop.unwrap_or_else(|| Exit::new(ABORTED, unordered)));
        }
        if outcome.node_out_of_memory {
            let diagnostics = format!(
                "The container was killed because {node} ran out of memory, although it kept within \
                 its {} MiB. An administrator should lower that node's `resources.memory`.",
                memory.0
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
            let user = self.files.account_name.clone();
            let explain = move |node: &Node| explain_closed_folder(&node.config, &user);
            if let Some(explanation) = self.node.blocking(explain).await {
                diagnostics = format!("{diagnostics}. {explanation}");
            }
        }
        Exit::new(status, diagnostics)
    }

    fn look<T: Default>(&self, look: impl FnOnce(&Container) -> T) -> T {
        self.node.read(|ledger| ledger.container(self.id).map(look)).unwrap_or_default()
    }

    async fn remove_old_outcome(&self) -> Result<()> {
        if !self.look(|container| container.runs.has_old_outcome) {
            return Ok(());
        }
        // Until the record has the next run, that file is all that shows the last one to be over.
        self.node.saved().await;
        OutcomeFile::remove(&self.run_folder()).context("cannot remove its last run's outcome")?;
        self.node
            .update(|ledger| ledger.change_live(self.id, |it| it.runs.has_old_outcome = false));
        Ok(())
    }

    async fn prepare(&self, order: &Order) -> Result<LaunchSpec> {
        let not_before_ms = self.look(|container| container.runs.not_before_uptime_ms);
        if not_before_ms > 0 {
            sleep(Duration::from_millis(not_before_ms.saturating_sub(uptime_ms()?))).await;
        }
        if !order.launch.service_data.is_empty() {
            self.initialize_services().await?;
        }
        let (workspace, links) = self.files.fetch(&order.launch).await?;
        workspace.into_spec(&self.node, order, links)
    }

    async fn initialize_services(&self) -> Result<()> {
        let id = self.id.application();
        let initialize = move |node: &Node| {
            let application = node.read(|ledger| ledger.application(id).cloned());
            node.services.initialize(&node.config, &application.context("its application is over")?)
        };
        self.node.blocking(initialize).await
    }

    async fn launch(
        &self,
        supervisor: &mut Supervisor,
        order: Order,
        spec: LaunchSpec,
    ) -> Result<()> {
        let id = self.id;
        if spec.is_rerun {
            self.files.release_unused(&order.launch);
        }
        self.node.blocking(move |node| RunFolder::of(&node.config, id).keep(&order)).await?;
        supervisor.launch(&spec).await?;
        tracing::info!("started {id} for {:?}", self.user);
        self.node.metrics.launched.inc();
        Ok(())
    }

    /// The last process may have died before it had handed over the spec. Then the supervisor starts
    /// nothing, and the order is still needed.
    async fn adopt(&self, mut supervisor: Supervisor) -> RunState {
        while RunState::read(&self.run_folder()) == RunState::NeverStarted
            && self.look(|container| container.order.is_some())
        {
            if timeout(ADOPTION_INTERVAL, supervisor.ended()).await.is_ok() {
                return RunState::read(&self.run_folder());
            }
        }
        self.await_supervisor(supervisor).await
    }

    /// Stops the supervisor if the container must stop, or must make way for its next run.
    async fn await_supervisor(&self, mut supervisor: Supervisor) -> RunState {
        let Self { ref node, id, ref files, .. } = *self;
        node.tasks.lock().entry(id).or_default().supervisor = Some(supervisor.pid);
        node.update(|ledger| ledger.launched(id));
        let running = Running { node, id, files, supervisor: supervisor.pid };
        let must_stop = tokio::select! {
            () = supervisor.ended() => false,
            () = self.stop.cancelled() => true,
            () = running.follow_ledger() => true,
        };
        if must_stop {
            supervisor.ask_to_stop();
            supervisor.ended().await;
        }
        if let Some(task) = node.tasks.lock().get_mut(&id) {
            (task.supervisor, task.used) = (None, Usage::default());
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
        let read = move |node: &Node| {
            LogFolder::find(&node.log_disks, id)?.end_of_stderr(stderr::SEARCHED_BYTES)
        };
        if let Some((name, end)) = self.node.blocking(read).await {
            diagnostics = format!("{diagnostics} The end of {name}:\n{}", stderr::excerpt(&end));
        }
        Exit::new(code, diagnostics)
    }

    fn run_folder(&self) -> PathBuf {
        RunFolder::of(&self.node.config, self.id).0
    }
}
