//! A container's life after its grant: started, told to stop, and freed.

use triply_proto::exit_status::{ABORTED, PREEMPTED};
use triply_proto::limits::{self, REMARK_BYTES};
use triply_proto::v1::{
    ApplicationId, AttemptState, Completion, ContainerId, Exit, LogAggregation,
};

use super::Step;
use crate::application::accrued;
use crate::{Change, Container, Ended, Event, Node};

const ENDED_CONTAINERS_KEPT: usize = 16;

impl Step<'_> {
    pub(super) fn mark_started(&mut self, id: ContainerId) {
        let edited = self.cluster.edit_container(id, |container| container.started = true);
        let Some((application, node)) = edited else { return };
        if node.spec.log_archive.is_some() {
            application.nodes.set_logs(node.number, LogAggregation::NotStart);
        }
        let attempt = &mut application.attempt;
        if attempt.state == AttemptState::Allocated && attempt.master == Some((id, node.number)) {
            attempt.state = AttemptState::Launched;
            self.changes.push(Change::Application(application.id));
        }
    }

    pub(super) fn expire_grant(&mut self, id: ContainerId) {
        if self.cluster.container(id).is_some_and(|container| !container.started) {
            self.stop_container(
                id,
                &Exit::new(ABORTED, "Expired: it was granted, but never launched."),
            );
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
        if !started && self.cluster.node(node).is_some_and(Node::is_stock) {
            return self.free(id, exit.clone());
        }
        self.cluster
            .edit_container(id, |container| container.stopping = Some(Box::new(exit.clone())));
        self.changes.push(Change::Orders(node));
    }

    /// Returns the container's resources, and tells whoever waits for it.
    pub(super) fn free(&mut self, id: ContainerId, mut exit: Exit) {
        let Some((container, application)) = self.cluster.take_container(id) else { return };
        limits::cut(&mut exit.diagnostics, REMARK_BYTES);
        application.accrued = accrued(
            application.accrued,
            &(&application.allocated() + &container.size),
            self.now_ms,
        );
        application.preempted =
            application.preempted.saturating_add((exit.status == PREEMPTED).into());
        if application.ended.len() == ENDED_CONTAINERS_KEPT {
            application.ended.pop_front();
        }
        let finished_ms = self.now_ms;
        application.ended.push_back(Ended {
            container: container.clone(),
            exit: exit.clone(),
            finished_ms,
        });
        let inherited = application.submission.keep_containers && container.started;
        let known_to_master = id.attempt == application.attempt.id || inherited;
        let (was_master, was_last) = (container.master, application.containers.is_empty());

        self.changes.push(Change::Freed(container));
        if was_master {
            self.master_exited(id.attempt, &exit);
        } else if let Some(session) = application.session.as_mut().filter(|_| known_to_master) {
            session.mailbox.post(Event::Completed(Completion { id, exit }));
            self.changes.push(Change::Mail(id.application()));
        }
        if was_last {
            self.retire_if_done(id.application());
        }
    }
}
