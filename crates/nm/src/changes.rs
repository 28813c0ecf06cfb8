//! What may be done to a container that runs: resizing, signals, more resources, and other commands.
//!
//! Each change is recorded in the ledger, and the container's task then carries it out. The words
//! of the refusals are those that Hadoop's clients look for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{self, killpg};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;
use triply_hadoop::tokens::{ContainerClaims, NodeClaims};
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::{ContainerId, Launch, LocalResource, Signal, Token};

use crate::launch_check::{check_launch, check_links, check_size};
use crate::ledger::{AddedResource, Container, Order, Phase, Rerun};
use crate::localize::cache_names;
use crate::node::Node;
use crate::run_folder::RunFolder;
use crate::running::await_command;
use crate::service::{check_owner, not_handled};

const MAX_ADDED_RESOURCES: usize = 1000;
/// How long a signal waits for a supervisor that has only just started.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Localization {
    Pending,
    Completed,
    Failed(String),
}

/// A master's operation on a container that was seen to be running.
struct Operation<'a> {
    node: &'a Arc<Node>,
    id: ContainerId,
    name: &'static str,
    /// The run that was seen.
    earlier_runs: u64,
}

impl Node {
    pub async fn update_container(&self, master: &NodeClaims, token: &Token) -> Result<(), Status> {
        let claims: ContainerClaims = self.verify(token).await?;
        check_owner(master, "resize", claims.id)?;
        self.resize(&claims)?;
        self.saved().await;
        Ok(())
    }

    /// The ResourceManager has counted the new size, so there is room for it.
    pub fn resize(&self, claims: &ContainerClaims) -> Result<(), Status> {
        let &ContainerClaims { id, version, ref size, .. } = claims;
        self.update(|ledger| {
            let known = ledger.container(id).ok_or_else(|| not_handled(id))?;
            let problem = if known.exit.is_some() {
                "was recently stopped on node manager.".to_owned()
            } else if known.version >= version {
                format!("has update version [{}] >= requested version [{version}]", known.version)
            } else {
                ledger.change_live(id, |it| (it.version, it.size) = (version, size.clone()));
                return Ok(());
            };
            Err(Status::failed_precondition(format!("Container {id} {problem}")))
        })?;
        tracing::info!("{id} now has {size}");
        self.wake(id);
        Ok(())
    }

    /// As in YARN, a container that runs no command at the moment misses the signal.
    pub async fn signal(self: &Arc<Self>, id: ContainerId, signal: Signal) {
        let signal = match signal {
            Signal::ThreadDump => signal::SIGQUIT,
            Signal::Terminate => signal::SIGTERM,
            Signal::Kill => signal::SIGKILL,
        };
        let supervisor = self.tasks.lock().get(&id).and_then(|task| task.supervisor);
        let command = match supervisor {
            Some(supervisor) => {
                timeout(COMMAND_TIMEOUT, await_command(self, supervisor)).await.ok()
            }
            None => None,
        };
        let Some(command) = command else {
            return tracing::info!("{id} runs no command, and so gets no {signal}");
        };
        tracing::info!("sending {signal} to {id}");
        // The note comes first, as the signal may end the container.
        self.update(|ledger| {
            ledger.change_live(id, |it| it.note(format!("Sent signal {signal}.")))
        });
        killpg(command, signal).ok();
    }

    pub async fn localize(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
        resources: BTreeMap<String, LocalResource>,
    ) -> Result<(), Status> {
        let operation = Operation::begin(self, master, id, "LOCALIZE")?;
        let too_many = || {
            operation.invalid(format!(
                "at most {MAX_ADDED_RESOURCES} resources can be added to a container, \
                 described in {LAUNCH_BYTES} bytes"
            ))
        };
        if resources.len() > MAX_ADDED_RESOURCES {
            return Err(too_many());
        }
        // Outside the ledger's lock, since a launch may have a hundred thousand names.
        let launched = operation.present_order().await?.launch.resources;
        check_links(launched.keys().chain(resources.keys())).map_err(|it| operation.invalid(it))?;
        let add = |container: &mut Container| {
            let mut added = container.added.clone();
            for (name, resource) in resources {
                added.insert(name, AddedResource { resource, ..AddedResource::default() });
            }
            let bytes: usize =
                added.iter().map(|(name, it)| name.len() + it.resource.encoded_len()).sum();
            if added.len() > MAX_ADDED_RESOURCES || bytes > LAUNCH_BYTES {
                return Err(too_many());
            }
            check_links(added.keys()).map_err(|it| operation.invalid(it))?;
            container.added = added;
            Ok(())
        };
        operation.record(add).await
    }

    pub async fn localizations(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
    ) -> Result<BTreeMap<String, Localization>, Status> {
        let container = self.look_at(master, "get status for", id, Container::clone)?;
        let order = match container.order {
            None if container.exit.is_none() => self.kept_order(id).await,
            order => order,
        };
        let launch = order.unwrap_or_default().launch;
        let owner = self.read(|ledger| Some(ledger.application(id.application())?.cache_owner()));
        let cached = cache_names(&launch, id.application(), &owner.unwrap_or_default());
        let launched = launch.resources.into_keys().zip(cached).map(|(name, cached)| {
            let is_stored = self.cache.is_stored(&cached);
            (name, if is_stored { Localization::Completed } else { Localization::Pending })
        });
        let added = container.added.into_iter().map(|(name, added)| match added.failure {
            Some(cause) => (name, Localization::Failed(cause)),
            None if added.is_linked => (name, Localization::Completed),
            None => (name, Localization::Pending),
        });
        Ok(launched.chain(added).collect())
    }

    pub async fn restart(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
    ) -> Result<(), Status> {
        let operation = Operation::begin(self, master, id, "RE_INIT")?;
        operation.request(Rerun::Restart(operation.present_order().await?)).await
    }

    /// The container keeps the resources that `launch` does not replace, and its credentials unless
    /// `launch` has some.
    pub async fn reinitialize(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
        mut launch: Launch,
        auto_commit: bool,
    ) -> Result<(), Status> {
        let operation = Operation::begin(self, master, id, "RE_INIT")?;
        let present = operation.present_order().await?;
        for (name, resource) in &present.launch.resources {
            launch.resources.entry(name.clone()).or_insert_with(|| resource.clone());
        }
        if launch.credentials.is_empty() {
            launch.credentials = present.launch.credentials.clone();
        }
        let checked = check_size(&launch).and_then(|()| check_launch(self, &launch));
        checked.map_err(|fault| operation.invalid(fault))?;
        let order = Order { launch, ..present.clone() };
        let fallback = (!auto_commit).then(|| present.into());
        operation.request(Rerun::Reinitialize { order, fallback }).await
    }

    pub async fn roll_back(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
    ) -> Result<(), Status> {
        Operation::begin(self, master, id, "ROLLBACK")?.request(Rerun::Rollback).await
    }

    pub async fn commit(
        self: &Arc<Self>,
        master: &NodeClaims,
        id: ContainerId,
    ) -> Result<(), Status> {
        let commit = |container: &mut Container| match container.runs.fallback.take() {
            Some(_) => Ok(()),
            None => Err(Status::failed_precondition("Nothing to Commit !!")),
        };
        Operation::begin(self, master, id, "COMMIT")?.record(commit).await
    }

    async fn kept_order(self: &Arc<Self>, id: ContainerId) -> Option<Order> {
        self.blocking(move |node| RunFolder::of(&node.config, id).order()).await
    }
}

impl<'a> Operation<'a> {
    fn begin(
        node: &'a Arc<Node>,
        master: &NodeClaims,
        id: ContainerId,
        name: &'static str,
    ) -> Result<Self, Status> {
        check_owner(master, &format!("perform {name} on"), id)?;
        let known =
            node.read(|ledger| ledger.container(id).map(|it| (it.phase(), it.runs.earlier)));
        let (phase, earlier_runs) =
            known.ok_or_else(|| Status::not_found(format!("Specified {id} does not exist!")))?;
        let operation = Self { node, id, name, earlier_runs };
        if phase == Phase::Running { Ok(operation) } else { Err(operation.not_now(phase)) }
    }

    async fn present_order(&self) -> Result<Order, Status> {
        let cause =
            "The node lacks its launch, as when version 0.1 started it; replace the container.";
        let order = self.node.kept_order(self.id).await;
        order.ok_or_else(|| Status::failed_precondition(self.refusal(cause)))
    }

    async fn request(&self, rerun: Rerun) -> Result<(), Status> {
        let nothing = || Status::failed_precondition("Nothing to rollback to !!");
        self.record(|container| container.request(rerun).then_some(()).ok_or_else(nothing)).await
    }

    /// Makes the change, unless the container has moved on since the operation began.
    async fn record(
        &self,
        change: impl FnOnce(&mut Container) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let checked = |container: &mut Container| match container.phase() {
            Phase::Running if container.runs.earlier == self.earlier_runs => change(container),
            Phase::Running => Err(self.not_now(Phase::Relaunching)),
            phase => Err(self.not_now(phase)),
        };
        let changed = self.node.update(|ledger| ledger.change_live(self.id, checked));
        changed.unwrap_or_else(|| Err(self.not_now(Phase::Done)))?;
        self.node.wake(self.id);
        self.node.saved().await;
        Ok(())
    }

    fn not_now(&self, phase: Phase) -> Status {
        Status::failed_precondition(self.refusal(format!("Current state is [{}].", phase.word())))
    }

    fn invalid(&self, fault: impl Display) -> Status {
        Status::invalid_argument(self.refusal(format!("It is not valid: {fault}")))
    }

    fn refusal(&self, cause: impl Display) -> String {
        format!("Cannot perform {} on [{}]. {cause}", self.name, self.id)
    }
}
