//! What the node holds, and the rules for changing it. No clock, disk or process is touched here.

mod archiving;
mod entries;
mod holdings;
mod phase;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use triply_hadoop::tokens::ContainerClaims;
use triply_proto::exit_status::APPLICATION_OVER;
use triply_proto::limits::{REMARK_BYTES, cut};
use triply_proto::v1::{
    ApplicationId, ContainerId, ContainerVersion, Exit, FinishedContainer, HeartbeatRequest,
    HeartbeatResponse, LogUpload, NodeApplication, NodeId, Resources,
};

use self::archiving::Archiving;
pub use self::entries::{
    AddedResource, Application, Container, Device, Membership, Order, Runs, Stage, cache_owner,
};
pub use self::holdings::{ANY_AMOUNT, DISK_SPACE};
pub use self::phase::Phase;
pub use self::runs::Rerun;
use crate::record::{Changes, Entries};

/// How long a container is remembered once the ResourceManager has acknowledged its end.
const RETAIN_CONTAINERS_MS: u64 = 10 * 60 * 1000;
const MEMBERSHIP_KEY: &str = "membership";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it was stopped before it started: {0}")]
    Stopped(String),
    #[error("its token may have expired, and the ResourceManager has not confirmed the grant")]
    Unconfirmed,
    #[error("its application is over")]
    ApplicationOver,
    #[error("the node is shutting down")]
    Leaving,
    #[error("it needs {wanted}, but the node has {free} free")]
    Full { wanted: Resources, free: Resources },
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    New,
    Repeat,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Membership,
    Application(ApplicationId),
    Container(ContainerId),
}

/// A grant about which the node is asking the ResourceManager.
#[derive(Default)]
struct GrantCheck {
    /// The starts that wait for the answer.
    callers: usize,
    confirmed: bool,
}

#[derive(Default)]
pub struct Ledger {
    membership: Membership,
    applications: BTreeMap<ApplicationId, Application>,
    containers: BTreeMap<ContainerId, Container>,
    /// Invariant: the applications and containers whose end has yet to be acknowledged. A busy node
    /// remembers thousands of others, which no change or heartbeat should have to visit.
    unsettled: BTreeSet<Key>,
    grant_checks: BTreeMap<ContainerId, GrantCheck>,
    /// While this is set, unconfirmed grants are left out of heartbeats.
    grant_checks_paused: bool,
    /// Applications whose old files are being removed, each with the number of removals.
    removals: BTreeMap<ApplicationId, usize>,
    leaving: bool,
    /// The number of the last signal from the ResourceManager. Those are for one incarnation.
    last_signal: u64,
    unsaved: BTreeSet<Key>,
    /// Counts changes, so that a caller can wait until its own is on disk.
    version: u64,
}

impl Ledger {
    pub fn load(entries: &Entries) -> Result<Self, prost::DecodeError> {
        let mut ledger = Self::default();
        for (key, value) in entries {
            if key == MEMBERSHIP_KEY {
                ledger.membership = Membership::decode(&**value)?;
            } else if let Ok(id) = key.parse() {
                ledger.applications.insert(id, Application::decode(&**value)?);
                ledger.index(Key::Application(id));
            } else if let Ok(id) = key.parse() {
                ledger.containers.insert(id, Container::decode(&**value)?);
                ledger.index(Key::Container(id));
            }
        }
        Ok(ledger)
    }

    /// Begins an incarnation. If the record is from another boot or another node, its containers are
    /// gone: the node takes `spare_record_id`, and keeps only what it needs to serve logs.
    pub fn begin(&mut self, node: NodeId, boot_id: String, spare_record_id: u64, now_ms: u64) {
        let Membership { incarnation, replicas, gpus, .. } = self.membership.clone();
        if (&self.membership.node, &self.membership.boot_id) != (&node, &boot_id) {
            self.membership = Membership {
                node,
                boot_id,
                record_id: spare_record_id,
                replicas,
                gpus,
                ..Membership::default()
            };
            for id in std::mem::take(&mut self.containers).into_keys() {
                self.touch(Key::Container(id));
            }
            for (id, application) in &mut self.applications {
                application.retired_uptime_ms = None;
                // The lost containers' files stay.
                application.left_disk_mb = ANY_AMOUNT;
                self.unsaved.insert(Key::Application(*id));
            }
        }
        self.rise_above(incarnation.max(now_ms.saturating_sub(1)));
    }

    pub fn rise_above(&mut self, incarnation: u64) {
        self.membership.incarnation =
            self.membership.incarnation.max(incarnation).saturating_add(1);
        self.touch(Key::Membership);
    }

    /// Takes in what a heartbeat's answer says of the cluster.
    pub fn learn(&mut self, answer: &HeartbeatResponse) {
        let known = &self.membership;
        // Another cluster may have given the same ids to other keys.
        let keep_keys =
            answer.keys.is_empty() && answer.cluster_timestamp == known.cluster_timestamp;
        let learnt = Membership {
            keys: if keep_keys { &known.keys } else { &answer.keys }.clone(),
            replicas: if answer.replicas.is_empty() { &known.replicas } else { &answer.replicas }
                .clone(),
            cluster_timestamp: answer.cluster_timestamp,
            capacity: answer.capacity.clone(),
            counts_vcores: answer.counts_vcores,
            administrators: answer.administrators.clone(),
            ..known.clone()
        };
        if learnt != *known {
            self.membership = learnt;
            self.touch(Key::Membership);
        }
    }

    pub fn admit(
        &mut self,
        claims: &ContainerClaims,
        order: Order,
        cached: Vec<String>,
        now_ms: u64,
    ) -> Result<Admission, Refusal> {
        let ContainerClaims { id, expires_ms, ref size, .. } = *claims;
        if let Some(known) = self.containers.get(&id) {
            return match &known.exit {
                Some(exit) if !known.admitted => Err(Refusal::Stopped(exit.diagnostics.clone())),
                _ => Ok(Admission::Repeat),
            };
        }
        // A master's order has just come from the ResourceManager, and needs no confirmation.
        if order.master_token.is_none() && self.needs_confirmation(claims, now_ms) {
            return Err(Refusal::Unconfirmed);
        }
        self.check_admissible(claims)?;
        let application =
            self.applications.entry(id.application()).or_insert_with(|| Application {
                id: id.application(),
                user: claims.user.clone(),
                proof: claims.proof as u32,
                view_acl: order.launch.view_acl.clone(),
                ..Application::default()
            });
        if application.stage() != Stage::Running {
            application.set_stage(Stage::Running);
            application.upload = None;
            application.retired_uptime_ms = None;
        }
        application
            .archiving
            .note_launch(claims.log_patterns.as_deref(), &order.launch.credentials);
        application.service_data.extend(order.launch.service_data.clone());
        let (size, order) = (size.clone(), Some(order));
        let container = Container {
            id,
            admitted: true,
            size,
            order,
            cached,
            expires_ms,
            version: claims.version,
            ..Container::default()
        };
        self.containers.insert(id, container);
        self.touch(Key::Application(id.application()));
        self.touch(Key::Container(id));
        Ok(Admission::New)
    }

    fn check_admissible(&self, claims: &ContainerClaims) -> Result<(), Refusal> {
        let free = &self.capacity() - &self.allocated();
        let is_over = self.application(claims.id.application()).is_some_and(|application| {
            application.stage() != Stage::Running
                && application.finished_by == claims.cluster_timestamp
        });
        if self.leaving {
            Err(Refusal::Leaving)
        } else if is_over {
            Err(Refusal::ApplicationOver)
        } else if !claims.size.fits_in(&free, self.membership.counts_vcores) {
            Err(Refusal::Full { wanted: claims.size.clone(), free })
        } else {
            Ok(())
        }
    }

    /// Whether the token looks expired, or could be that of a container which has been forgotten.
    ///
    /// The node's clock or the leader's may have stepped, so neither is a reason to refuse. The node
    /// reports the container as running instead, and the ResourceManager answers with an order to
    /// stop it unless the grant still stands.
    pub fn needs_confirmation(&self, claims: &ContainerClaims, now_ms: u64) -> bool {
        let is_in_doubt =
            claims.expires_ms < now_ms || claims.expires_ms <= self.membership.forgotten_expiry_ms;
        let is_confirmed = self.grant_checks.get(&claims.id).is_some_and(|check| check.confirmed);
        is_in_doubt && !is_confirmed && !self.containers.contains_key(&claims.id)
    }

    /// Reports the container as running until [`Ledger::end_grant_check`].
    pub fn begin_grant_check(&mut self, id: ContainerId) {
        self.grant_checks.entry(id).or_default().callers += 1;
        self.version += 1;
    }

    pub fn end_grant_check(&mut self, id: ContainerId) {
        if let Entry::Occupied(mut check) = self.grant_checks.entry(id) {
            check.get_mut().callers -= 1;
            if check.get().callers == 0 {
                check.remove();
                self.version += 1;
            }
        }
    }

    /// A heartbeat that listed these as running has been answered, and its stops are recorded.
    ///
    /// Returns true if that pauses further checks, until [`Ledger::resume_grant_checks`]. The leader
    /// takes a dead grant for an orphan, and places nothing on the node until the next heartbeat. So
    /// without a pause, a master with many dead tokens could keep other users off the node.
    pub fn confirm_grants(&mut self, running: &[ContainerId]) -> bool {
        for id in running {
            if let Some(check) = self.grant_checks.get_mut(id).filter(|check| !check.confirmed) {
                check.confirmed = true;
                self.version += 1;
            }
        }
        let was_dead = |id: &ContainerId| self.container(*id).is_some_and(|known| !known.admitted);
        let pauses = !self.grant_checks_paused && running.iter().any(was_dead);
        self.grant_checks_paused |= pauses;
        pauses
    }

    /// The next heartbeat asks about all the grants that have waited.
    pub fn resume_grant_checks(&mut self) {
        self.grant_checks_paused = false;
        self.version += 1;
    }

    /// A supervisor has the container's order.
    pub fn launched(&mut self, id: ContainerId) {
        let Some(container) = self.container(id).filter(|known| known.order.is_some()) else {
            return;
        };
        if container.runs.earlier == 0 {
            self.change_application(id.application(), |application| application.launched += 1);
        }
        self.change_container(id, |container| container.order = None);
    }

    /// Changes a container that has not ended, by the rules in `runs`. Gives nothing for any other.
    pub fn change_live<T>(
        &mut self,
        id: ContainerId,
        change: impl FnOnce(&mut Container) -> T,
    ) -> Option<T> {
        let changed =
            self.containers.get_mut(&id).filter(|known| known.exit.is_none()).map(change)?;
        self.touch(Key::Container(id));
        Some(changed)
    }

    /// Whether the signal with this number is new.
    pub fn take_signal(&mut self, number: u64) -> bool {
        let is_new = number > self.last_signal;
        self.last_signal = self.last_signal.max(number);
        is_new
    }

    /// The first reason stands. A container that never started is finished at once, and refused
    /// from then on.
    pub fn stop(&mut self, id: ContainerId, exit: Exit, refuse_until_ms: u64) {
        let exit = shortened(exit);
        let never_started = || Container { id, exit: Some(exit.clone()), ..Container::default() };
        self.containers.entry(id).or_insert_with(never_started);
        self.change_container(id, |container| {
            container.expires_ms = container.expires_ms.max(refuse_until_ms);
            // Whoever orders this has not heard of its end, so it must be reported again.
            container.acknowledged = false;
            container.acknowledged_uptime_ms = None;
            if container.exit.is_none() {
                container.stop.get_or_insert(exit);
            }
        });
    }

    /// Stops a container for a reason of the node's own, unless it has ended meanwhile.
    pub fn stop_if_live(&mut self, id: ContainerId, exit: Exit) {
        if self.container(id).is_some_and(|container| container.exit.is_none()) {
            self.stop(id, exit, 0);
        }
    }

    /// The container's processes are gone.
    pub fn finish(&mut self, id: ContainerId, mut exit: Exit) {
        self.release_holdings(id, &exit);
        self.change_container(id, |container| {
            exit.diagnostics.insert_str(0, &std::mem::take(&mut container.notes));
            (container.runs, container.added) = (Runs::default(), BTreeMap::new());
            (container.order, container.stop, container.cached) = (None, None, Vec::new());
            container.exit = Some(shortened(exit));
        });
    }

    pub fn acknowledge(&mut self, id: ContainerId) {
        self.change_container(id, |container| container.acknowledged = container.exit.is_some());
    }

    /// Stops the application's containers. Returns false if it was not running.
    pub fn finish_application(&mut self, id: ApplicationId) -> bool {
        let was_running = self.application(id).is_some_and(|known| known.stage() == Stage::Running);
        if was_running {
            let cluster_timestamp = self.membership.cluster_timestamp;
            self.change_application(id, |application| {
                application.set_stage(Stage::Finishing);
                application.finished_by = cluster_timestamp;
            });
            let exit = Exit::new(APPLICATION_OVER, "Its application is over.");
            self.stop_all(|container| container.application() == id, &exit);
        }
        was_running
    }

    /// Says whether the application's folders may be removed. If so, none of its containers may be
    /// launched until [`Ledger::end_removal`].
    pub fn begin_removal(&mut self, id: ApplicationId) -> bool {
        let is_running = self.application(id).is_some_and(|known| known.stage() == Stage::Running);
        if !is_running {
            *self.removals.entry(id).or_default() += 1;
        }
        !is_running
    }

    pub fn end_removal(&mut self, id: ApplicationId) {
        if let Entry::Occupied(mut removals) = self.removals.entry(id) {
            *removals.get_mut() -= 1;
            if *removals.get() == 0 {
                removals.remove();
                self.version += 1;
            }
        }
    }

    pub fn is_being_removed(&self, id: ApplicationId) -> bool {
        self.removals.contains_key(&id)
    }

    pub fn retire(&mut self, id: ApplicationId, upload: Option<bool>, now_ms: u64) {
        self.change_application(id, |application| {
            application.set_stage(Stage::Retired);
            application.service_data.clear();
            application.archiving.forget_tokens();
            (application.upload, application.retired_ms) = (upload, now_ms);
        });
    }

    pub fn change_archiving<T>(
        &mut self,
        id: ApplicationId,
        change: impl FnOnce(&mut Archiving) -> T,
    ) -> Option<T> {
        let mut result = None;
        self.change_application(id, |it| result = Some(change(&mut it.archiving)));
        result
    }

    /// These many of its log folders are about to be removed on purpose.
    pub fn forget_log_folders(&mut self, id: ApplicationId, count: u64) {
        self.change_application(id, |it| it.launched = it.launched.saturating_sub(count));
    }

    pub fn acknowledge_upload(&mut self, id: ApplicationId) {
        self.change_application(id, |application| application.upload = None);
    }

    /// Stops every container, and admits no more.
    pub fn leave(&mut self, exit: &Exit) {
        self.leaving = true;
        self.stop_all(|_| true, exit);
    }

    pub fn stop_all(&mut self, chosen: impl Fn(ContainerId) -> bool, exit: &Exit) {
        let running = self.live().filter(|container| container.stop.is_none());
        let ids: Vec<_> = running.map(|container| container.id).filter(|id| chosen(*id)).collect();
        for id in ids {
            self.stop(id, exit.clone(), 0);
        }
    }

    /// Forgets old containers, and applications whose logs are due to go, which it returns.
    pub fn forget(&mut self, retain_logs_ms: u64, uptime_ms: u64) -> Vec<ApplicationId> {
        self.forget_containers(uptime_ms);
        self.forget_applications(retain_logs_ms, uptime_ms)
    }

    fn forget_containers(&mut self, uptime_ms: u64) {
        let acknowledged = self.containers().filter(|container| container.acknowledged);
        let acknowledged: Vec<_> =
            acknowledged.map(|it| (it.id, it.acknowledged_uptime_ms, it.expires_ms)).collect();
        for (id, since_ms, expires_ms) in acknowledged {
            let Some(since_ms) = since_ms else {
                self.change_container(id, |it| it.acknowledged_uptime_ms = Some(uptime_ms));
                continue;
            };
            if uptime_ms.saturating_sub(since_ms) >= RETAIN_CONTAINERS_MS {
                self.containers.remove(&id);
                let latest_ms = &mut self.membership.forgotten_expiry_ms;
                *latest_ms = expires_ms.max(*latest_ms);
                self.touch(Key::Container(id));
                self.touch(Key::Membership);
            }
        }
    }

    fn forget_applications(&mut self, retain_ms: u64, uptime_ms: u64) -> Vec<ApplicationId> {
        let retired = self.applications().filter(|known| known.stage() == Stage::Retired);
        let retired: Vec<_> =
            retired.map(|it| (it.id, it.retired_uptime_ms, it.upload.is_none())).collect();
        let mut forgotten = Vec::new();
        for (id, since_ms, is_acknowledged) in retired {
            let Some(since_ms) = since_ms else {
                self.change_application(id, |it| it.retired_uptime_ms = Some(uptime_ms));
                continue;
            };
            if is_acknowledged && uptime_ms.saturating_sub(since_ms) >= retain_ms {
                self.applications.remove(&id);
                self.touch(Key::Application(id));
                forgotten.push(id);
            }
        }
        forgotten
    }

    /// The part of a heartbeat that says what the node holds.
    pub fn report(&self) -> HeartbeatRequest {
        let mut report = HeartbeatRequest {
            node: self.membership.node.clone(),
            incarnation: self.membership.incarnation,
            key_id: self.membership.keys.last().map(|key| key.id),
            leaving: self.leaving && self.live().next().is_none(),
            takes_updates: true,
            last_signal: self.last_signal,
            ..HeartbeatRequest::default()
        };
        for Container { id, stop, exit, .. } in self.unsettled_containers() {
            match (stop, exit) {
                (None, None) => report.running.push(*id),
                (Some(_), None) => report.stopping.push(*id),
                (_, Some(exit)) => {
                    report.finished.push(FinishedContainer { id: *id, exit: exit.clone() })
                }
            }
        }
        for &Container { id, version, .. } in self.live().filter(|live| live.version > 0) {
            report.resized.push(ContainerVersion { id, version });
        }
        for (id, check) in &self.grant_checks {
            if !self.containers.contains_key(id) && (check.confirmed || !self.grant_checks_paused) {
                report.running.push(*id);
            }
        }
        for application in self.unsettled_applications() {
            let id = application.id;
            if application.stage() == Stage::Running {
                report.applications.push(NodeApplication { id, ..NodeApplication::default() });
            }
            report.log_uploads.extend(
                application.upload.map(|succeeded| LogUpload { application: id, succeeded }),
            );
        }
        report
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.applications.get(&id)
    }

    pub fn applications(&self) -> impl Iterator<Item = &Application> {
        self.applications.values()
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.containers.get(&id)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.values()
    }

    /// The containers that may have processes.
    pub fn live(&self) -> impl Iterator<Item = &Container> {
        self.unsettled_containers().filter(|container| container.exit.is_none())
    }

    fn unsettled_containers(&self) -> impl Iterator<Item = &Container> {
        self.unsettled.iter().filter_map(|key| match key {
            Key::Container(id) => self.container(*id),
            _ => None,
        })
    }

    /// Those that are not retired, or whose upload the ResourceManager has yet to acknowledge.
    pub fn unsettled_applications(&self) -> impl Iterator<Item = &Application> {
        self.unsettled.iter().filter_map(|key| match key {
            Key::Application(id) => self.application(*id),
            _ => None,
        })
    }

    pub fn allocated(&self) -> Resources {
        self.live().map(|container| &container.size).sum()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// What must be written for the record to reach [`Ledger::version`].
    pub fn take_changes(&mut self) -> Changes {
        let change = |key| match key {
            Key::Membership => (MEMBERSHIP_KEY.to_owned(), Some(self.membership.encode_to_vec())),
            Key::Application(id) => {
                (id.to_string(), self.applications.get(&id).map(Message::encode_to_vec))
            }
            Key::Container(id) => {
                (id.to_string(), self.containers.get(&id).map(Message::encode_to_vec))
            }
        };
        std::mem::take(&mut self.unsaved).into_iter().map(change).collect()
    }

    fn touch(&mut self, key: Key) {
        self.unsaved.insert(key);
        self.version += 1;
        self.index(key);
    }

    fn index(&mut self, key: Key) {
        let is_unsettled = match key {
            Key::Membership => false,
            Key::Application(id) => (self.application(id))
                .is_some_and(|it| it.stage() != Stage::Retired || it.upload.is_some()),
            Key::Container(id) => self.container(id).is_some_and(|it| !it.acknowledged),
        };
        if is_unsettled {
            self.unsettled.insert(key);
        } else {
            self.unsettled.remove(&key);
        }
    }

    fn change_container(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        if self.containers.get_mut(&id).map(change).is_some() {
            self.touch(Key::Container(id));
        }
    }

    fn change_application(&mut self, id: ApplicationId, change: impl FnOnce(&mut Application)) {
        if self.applications.get_mut(&id).map(change).is_some() {
            self.touch(Key::Application(id));
        }
    }
}

fn shortened(mut exit: Exit) -> Exit {
    cut(&mut exit.diagnostics, REMARK_BYTES);
    exit
}
