//! Carrying out the changes that the ledger records for a container whose command is running.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nix::unistd::Pid;
use tokio::sync::watch;
use triply_proto::exit_status::ABORTED;
use triply_proto::limits::cut;
use triply_proto::v1::{ContainerId, Exit, Launch, LocalResource, Resources};
use triply_text::Memory;

use crate::container_files::ContainerFiles;
use crate::diagnostics::over_memory;
use crate::launch::limits;
use crate::ledger::Container;
use crate::node::Node;
use crate::process::{add_links, command_of};
use crate::run_folder::RunFolder;

const COMMAND_INTERVAL: Duration = Duration::from_millis(50);
const ADDED_FETCHES_AT_ONCE: usize = 4;
const FAILURE_BYTES: usize = 1 << 10;

pub struct Running<'a> {
    pub node: &'a Arc<Node>,
    pub id: ContainerId,
    pub files: &'a ContainerFiles,
    pub supervisor: Pid,
}

/// Waits until the supervisor has set the container up, and gives the process of its command.
pub async fn await_command(node: &Arc<Node>, supervisor: Pid) -> Pid {
    loop {
        if let Some(command) = node.blocking(move |_| command_of(supervisor)).await {
            return command;
        }
        tokio::time::sleep(COMMAND_INTERVAL).await;
    }
}

impl Running<'_> {
    /// Returns once the container's next run is ready, and the record says so.
    pub async fn follow_ledger(&self) {
        let has_changes = |it: &Container| {
            (it.version > 0 || !it.added.is_empty() || it.runs.next.is_some()).then_some(())
        };
        self.until(has_changes).await;
        // Boxed, so that the many containers which never change do not keep the room for this.
        Box::pin(async {
            await_command(self.node, self.supervisor).await;
            tokio::select! {
                () = self.follow_size() => {}
                () = self.follow_added() => {}
                () = self.prepare_next_run() => {}
            }
        })
        .await;
    }

    async fn follow_size(&self) {
        let mut enforced = 0;
        loop {
            let (version, size) = self
                .until(|it| (it.version > enforced).then(|| (it.version, it.size.clone())))
                .await;
            let id = self.id;
            if let Some(exit) = self.node.blocking(move |node| enforce(node, id, &size)).await {
                self.node.update(|ledger| ledger.stop_if_live(id, exit));
            }
            enforced = version;
        }
    }

    async fn follow_added(&self) {
        let mut news = self.news();
        let mut begun: Vec<String> = Vec::new();
        let mut fetches = FuturesUnordered::new();
        loop {
            while begun.len() < ADDED_FETCHES_AT_ONCE
                && let Some((name, resource)) = self.look(|container| next_added(container, &begun))
            {
                begun.push(name.clone());
                fetches.push(self.add(name, resource));
            }
            tokio::select! {
                Some(done) = fetches.next() => begun.retain(|name| *name != done),
                _ = news.changed() => {}
            }
        }
    }

    /// Records how it went, and gives the name back. A failure does not end the container.
    async fn add(&self, name: String, resource: LocalResource) -> String {
        let failure = self.fetch_and_link(&name, &resource).await.err().map(|error| {
            let mut cause = format!("{error:#}");
            cut(&mut cause, FAILURE_BYTES);
            cause
        });
        self.change(|container| {
            if let Some(cause) = &failure {
                container.note(format!("A resource could not be added: {cause}"));
            }
            // The master may have given the name to another resource meanwhile.
            if let Some(added) = container.added.get_mut(&name).filter(|it| it.resource == resource)
            {
                (added.is_linked, added.failure) = (failure.is_none(), failure);
            }
        });
        name
    }

    async fn fetch_and_link(&self, name: &str, resource: &LocalResource) -> Result<()> {
        let id = self.id;
        let order = self.node.blocking(move |node| RunFolder::of(&node.config, id).order()).await;
        let present = order.context("the node has lost the container's launch")?.launch;
        let launch = Launch { resources: [(name.to_owned(), resource.clone())].into(), ..present };
        let (workspace, links) = self.files.fetch(&launch).await?;
        add_links(&workspace.work_folder, &workspace.account, &links).await
    }

    /// As in YARN, the present run goes on if the next one's resources cannot be had.
    async fn prepare_next_run(&self) {
        loop {
            let next = self.until(|container| container.runs.next.clone()).await;
            let Err(error) = self.files.fetch(&next.order.launch).await else { break };
            self.change(|container| {
                container.runs.next = None;
                container.note(format!("Container aborting re-initialization: {error:#}"));
            });
        }
        self.change(|container| container.runs.next.iter_mut().for_each(|it| it.is_ready = true));
        // Or else the node's next process would take the end of this run for the container's.
        self.node.saved().await;
    }

    async fn until<T>(&self, look: impl Fn(&Container) -> Option<T>) -> T {
        let mut news = self.news();
        loop {
            if let Some(found) = self.look(&look) {
                return found;
            }
            news.changed().await.expect("the task's entry outlives its runs");
        }
    }

    fn news(&self) -> watch::Receiver<()> {
        self.node.tasks.lock().entry(self.id).or_default().news.subscribe()
    }

    fn look<T>(&self, look: impl FnOnce(&Container) -> Option<T>) -> Option<T> {
        self.node.read(|ledger| look(ledger.container(self.id)?))
    }

    fn change(&self, change: impl FnOnce(&mut Container)) {
        self.node.update(|ledger| ledger.change_live(self.id, change));
    }
}

fn next_added(container: &Container, begun: &[String]) -> Option<(String, LocalResource)> {
    let mut pending =
        container.added.iter().filter(|(_, it)| !it.is_linked && it.failure.is_none());
    let (name, added) = pending.find(|(name, _)| !begun.contains(name))?;
    Some((name.clone(), added.resource.clone()))
}

/// Gives the container's cgroup its new size, or else says why the container must end. Without a
/// cgroup, the monitor reads the size from the ledger. This blocks.
fn enforce(node: &Node, id: ContainerId, size: &Resources) -> Option<Exit> {
    let cgroup = node.cgroups.as_ref()?.of(id);
    let error = cgroup.limit(limits(node, size)).err()?;
    // Otherwise it never had one, or its run has just ended.
    let used_mb = cgroup.memory_mb()?;
    if used_mb >= size.memory_mb {
        return Some(over_memory(Memory(used_mb), Memory(size.memory_mb)));
    }
    Some(Exit::new(ABORTED, format!("The container could not be resized to {size}: {error:#}")))
}
