//! A container's life after its grant: started, told to stop, and freed.

use std::sync::Arc;

use triply_model::exit_status::{ABORTED, PREEMPTED, is_failure};
use triply_model::{ApplicationId, Capabilities, ContainerId, Exit, Reason};
use triply_proto::store::AttemptState;

use super::Step;
use crate::demand::growth_key;
use crate::mailbox::SHORT_DIAGNOSTICS_BYTES;
use crate::reasons::cut_text;
use crate::{Change, Cluster, Container, Ended, Event, never};

const ENDED_CONTAINERS_KEPT: usize = 16;
/// Besides those. The first failures are the likeliest to show the cause.
const FAILED_CONTAINERS_KEPT: usize = 16;

impl Step<'_> {
    pub(super) fn mark_started(&mut self, id: ContainerId) {
        let edited = self.cluster.edit_container(id, |container| container.started = true);
        let Some((application, node)) = edited else {
            return never!("{id} is on its node, but not in its application");
        };
        application.nodes.mark_started(node.number, node.spec.log_archive.is_some());
        let attempt = &mut application.attempt;
        if attempt.state == AttemptState::Allocated && attempt.master == Some((id, node.number)) {
            attempt.state = AttemptState::Launched;
            application.note_launch(self.now_ms);
            self.changes.push(Change::Application(application.id));
        }
    }

    pub(super) fn expire_grant(&mut self, id: ContainerId) {
        if self.cluster.container(id).is_some_and(|container| !container.started) {
            self.stop_container(id, &Exit::new(ABORTED, Reason::GrantExpired));
        }
    }

    pub(super) fn stop_containers_of(
        &mut self,
        id: ApplicationId,
        exit: &Exit,
        chosen: impl Fn(&Container) -> bool,
    ) {
        let containers = self.cluster.containers_of(id).filter(|container| chosen(container));
        for container in containers.map(|container| container.id).collect::<Vec<_>>() {
            self.stop_container(container, exit);
        }
    }

    /// The container keeps its resources until its node confirms that it is gone.
    pub(super) fn stop_container(&mut self, id: ContainerId, exit: &Exit) {
        let running = self.cluster.container(id).filter(|container| container.stopping.is_none());
        let Some(&Container { node, started, .. }) = running else { return };
        // A stock node never confirms what it has not started. If the start comes late, it is an orphan.
        if !started
            && self.cluster.node(node).is_some_and(|node| !node.can(Capabilities::CONFIRMS_STOPS))
        {
            return self.free(id, exit.clone());
        }
        self.withdraw_growth(id);
        let exit = self.cluster.storable_exit(exit.clone());
        self.cluster.edit_container(id, |container| container.stopping = Some(Box::new(exit)));
        self.changes.push(Change::Orders(node));
    }

    /// Stops the container, and tells its master at once that it is lost, for its node may be too
    /// sick to confirm. It keeps its resources until the node does.
    pub(super) fn report_lost(&mut self, id: ContainerId, exit: &Exit) {
        self.stop_container(id, exit);
        // On a stock node, one that had not started has just been freed.
        let Some(container) = self.cluster.container(id).cloned() else { return };
        let Some(application) = self.edit(id.application()) else { return };
        if application.reported_lost.insert(id).is_none() {
            let exit = container.stopping.as_deref().unwrap_or(exit).clone();
            self.announce_end(&container, exit);
        }
    }

    /// Returns the container's resources, and tells whoever waits for it.
    pub(super) fn free(&mut self, id: ContainerId, exit: Exit) {
        self.free_as(id, exit, false);
    }

    /// The same. `has_just_started` stands for a `mark_started` that was left out.
    pub(super) fn free_as(&mut self, id: ContainerId, exit: Exit, has_just_started: bool) {
        let exit = self.cluster.storable_exit(exit);
        let failures_kept = if self.cluster.is_at_level(2) { FAILED_CONTAINERS_KEPT } else { 0 };
        // The end of a master may have freed its other containers before their turn came.
        let Some((container, application, node)) = self.cluster.take_container(id) else {
            return;
        };
        let started = container.started || has_just_started;
        if has_just_started {
            application.nodes.mark_started(node.number, node.spec.log_archive.is_some());
        }
        let held = &application.allocated() + &container.size;
        application.accrue_held(&held, self.clock);
        if exit.status == PREEMPTED {
            application.preempted = application.preempted.saturating_add(1);
            application.edit_totals(|totals| totals.count_preemption(&container, self.clock));
        }
        let oldest = application.ended.iter().take(failures_kept);
        let kept = oldest.take_while(|ended| is_failure(ended.exit.status)).count();
        if application.ended.len() == kept + ENDED_CONTAINERS_KEPT {
            application.ended.remove(kept);
        }
        let ended = Arc::new(Ended {
            container: Container { started, ..Container::clone(&container) },
            exit: exit.clone(),
            finished_ms: self.now_ms,
        });
        application.ended.push_back(ended.clone());
        let was_announced = application.reported_lost.remove(&id).is_some();
        let was_last = application.containers.is_empty();

        if application.session.as_ref().is_some_and(|session| session.demands.growing() > 0) {
            self.withdraw_growth_under(id.application(), growth_key(&container));
        }
        self.changes.push(Change::Freed(container.as_ref().into()));
        if !was_announced {
            self.announce_end(&ended.container, exit);
        }
        if was_last {
            self.retire_if_done(id.application());
        }
    }

    /// The end of a master's container ends its attempt. That of any other is news for the master.
    fn announce_end(&mut self, container: &Container, mut exit: Exit) {
        let id = container.id;
        if container.master {
            return self.master_exited(container, &exit);
        }
        let bounds_diagnostics = self.cluster.is_at_level(2);
        let Cluster { applications, loads, .. } = &mut *self.cluster;
        let Some(application) = applications.get_mut(id.application()).map(Arc::make_mut) else {
            return never!("{id} has no application");
        };
        let inherited = container.started && application.submission.keep_containers;
        if id.attempt != application.attempt.id && !inherited {
            return;
        }
        if bounds_diagnostics && !loads.has_room_for_long_diagnostics(application.tenant()) {
            cut_text(&mut exit.reason, SHORT_DIAGNOSTICS_BYTES);
        }
        let event = Event::Completed(id, exit);
        if application.edit_session(loads, |session| session.mailbox.post(event)).is_some() {
            self.changes.push(Change::Mail(application.id));
        }
    }
}
