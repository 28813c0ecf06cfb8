//! How attempts end, and applications with them.

use std::mem;
use std::sync::Arc;

use prost::Message;
use triply_model::exit_status::{ABORTED, APPLICATION_OVER};
use triply_model::limits::{DIAGNOSTICS_BYTES, REMARK_BYTES};
use triply_model::time::ClusterTime;
use triply_model::{ApplicationId, AttemptId, Exit, Reason};
use triply_proto::store::{ApplicationState, AttemptState, FinalStatus, Launch, NodeMode};

use super::Step;
use crate::{Application, Attempt, Change, Container, Event, Outcome, Session, always, never};

const EARLIER_ATTEMPTS_KEPT: usize = 16;
/// An attempt is short unless its master registered, and lived for this long.
const SHORT_ATTEMPT_MS: u64 = 10 * 60 * 1000;
/// So many short attempts in a row fail an application, whoever is to blame and whatever its
/// failure window. One attempt that is not short starts the count again, so a service that is now
/// and then preempted never gets here.
const SHORT_ATTEMPTS_ALLOWED: usize = 50;

/// What follows from the end of an attempt's master.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blame {
    /// It counts towards the limit of attempts.
    Application,
    Cluster,
}

impl Step<'_> {
    pub(super) fn master_exited(&mut self, master: &Container, exit: &Exit) {
        let blame = if exit.is_blameless() { Blame::Cluster } else { Blame::Application };
        let reason = Reason::MasterExited(Box::new(exit.clone()));
        let lived_ms = self.clock.ms_since(master.granted);
        self.lose_master(master.id.attempt, blame, lived_ms, reason);
    }

    pub(super) fn expire_master(&mut self, attempt: AttemptId) {
        let Ok((application, session)) = self.cluster.session(attempt) else { return };
        let settings = self.cluster.settings();
        let silent_ms =
            if session.stock { settings.stock_expiry_ms } else { settings.master_expiry_ms };
        let master = application.attempt.master.and_then(|(id, _)| self.cluster.container(id));
        let lived_ms = master.map_or(0, |master| self.clock.ms_since(master.granted + silent_ms));
        self.lose_master(attempt, Blame::Application, lived_ms, Reason::MasterExpired);
    }

    /// Gives up the present attempt and all its containers, through no fault of the application.
    pub(super) fn abandon_attempt(&mut self, id: ApplicationId, reason: Reason) {
        match self.cluster.application(id) {
            Some(application) if application.outcome.is_none() => {
                self.end_attempt(id, AttemptState::Failed, reason);
                self.start_next_attempt(id, false);
            }
            Some(application) if application.session.is_some() => {
                self.close(id, AttemptState::Finished, Reason::NONE);
            }
            _ => {}
        }
    }

    pub(super) fn kill_application(&mut self, id: ApplicationId, reason: Reason) {
        let Some(application) = self.cluster.application(id) else { return };
        if application.outcome.is_none() {
            self.decide(id, ApplicationState::Killed, FinalStatus::Killed, reason.clone());
            self.close(id, AttemptState::Killed, reason);
        } else if application.session.is_some() && self.cluster.is_at_level(2) {
            // Its master has unregistered, so the outcome stands, but its processes are ended.
            self.close(id, AttemptState::Finished, reason);
        }
    }

    /// Records how the application ended.
    pub(super) fn decide(
        &mut self,
        id: ApplicationId,
        state: ApplicationState,
        final_status: FinalStatus,
        reason: Reason,
    ) {
        let reason = self.cluster.storable(reason, DIAGNOSTICS_BYTES);
        let outcome = Outcome { state, final_status, reason, finished_ms: self.now_ms };
        let Some(application) = self.edit(id) else { return };
        always!(application.outcome.is_none(), "{id} ends twice");
        application.outcome = Some(outcome);
        let queue = application.was_admitted().then(|| application.queue.clone());
        self.cluster.count_end(queue.as_ref(), state);
        self.record_outcome(id);
    }

    /// Ends the last attempt of an application that has its outcome, and stops all that it runs.
    pub(super) fn close(&mut self, id: ApplicationId, state: AttemptState, reason: Reason) {
        self.end_attempt(id, state, reason);
        let Some(application) = self.cluster.application_mut(id) else {
            return never!("{id} is closed, but is not known");
        };
        let Launch { view_acl, modify_acl, .. } = &*application.launch;
        let acls = Launch {
            view_acl: view_acl.clone(),
            modify_acl: modify_acl.clone(),
            ..Launch::default()
        };
        let launch = mem::replace(&mut application.launch, Arc::new(acls));
        self.changes.extend(application.nodes.numbers().map(Change::Orders));
        let user = application.tenant().to_owned();
        self.cluster.admitted.remove(&user, launch.encoded_len());
        self.cluster.closed.insert(id);

        self.stop_containers_of(id, &Exit::new(APPLICATION_OVER, Reason::ApplicationOver), |_| {
            true
        });
        self.retire_if_done(id);
    }

    pub(super) fn retire_if_done(&mut self, id: ApplicationId) {
        let done = self.cluster.applications.get(id).filter(|application| application.is_retired());
        let Some(application) = done.cloned() else { return };
        // Freeing its last container may have retired it already.
        if self.cluster.live.remove(&id).is_none() {
            return;
        }
        self.cluster.closed.remove(&id);
        self.cluster.queues.leave(&application.queue, &application.user);
        self.cluster.forget_ends_if_gone(&application.queue);
        let mut draining = Vec::new();
        for number in application.nodes.numbers() {
            if let Some(node) = self.cluster.nodes.get_mut(number) {
                node.applications.remove(id);
                let was_the_last = node.mode == NodeMode::Drain && node.applications.is_empty();
                draining.extend(was_the_last.then_some(number));
            }
        }
        self.record_retirement(application, &draining);
        self.changes.push(Change::Application(id));
        self.cluster.history.push_back(id);
        self.trim_history();
    }

    pub(super) fn trim_history(&mut self) {
        let cluster = &mut *self.cluster;
        while cluster.history.len() > cluster.settings.finished_applications as usize
            && let Some(oldest) = cluster.history.pop_front()
        {
            cluster.applications.remove(oldest);
        }
    }

    pub(super) fn lose_master(
        &mut self,
        attempt: AttemptId,
        blame: Blame,
        lived_ms: u64,
        reason: Reason,
    ) {
        // The attempt may have ended first, and its master's container only now.
        let Ok((application, _)) = self.cluster.session(attempt) else { return };
        let id = attempt.application;
        if application.outcome.is_some() {
            return self.close(id, AttemptState::Finished, Reason::NONE);
        }
        let allowed = self.attempts_allowed(application);
        let keep_containers = application.submission.keep_containers;
        let was_short = application.attempt.endpoint.is_none() || lived_ms < SHORT_ATTEMPT_MS;
        let failures = self.count_failure(id, blame);
        let short_attempts = self.count_short_attempt(id, was_short);

        let last = Box::new(reason.clone());
        let verdict = if blame == Blame::Application && failures >= allowed {
            let (failures, allowed) = (failures as u32, allowed as u32);
            Reason::TooManyFailures { attempt, failures, allowed, last }
        } else if short_attempts >= SHORT_ATTEMPTS_ALLOWED.max(allowed) {
            let (count, minutes) = (short_attempts as u32, (SHORT_ATTEMPT_MS / 60_000) as u32);
            Reason::TooManyShortAttempts { attempt, count, minutes, last }
        } else {
            let unheard =
                if keep_containers { self.unheard_completions(attempt) } else { Vec::new() };
            self.end_attempt(id, AttemptState::Failed, reason);
            self.start_next_attempt(id, keep_containers);
            return unheard.into_iter().for_each(|completion| self.post(id, completion));
        };
        self.decide(id, ApplicationState::Failed, FinalStatus::Failed, verdict);
        self.close(id, AttemptState::Failed, reason);
    }

    /// As in Hadoop, a master that inherits containers also hears of those that ended unnoticed.
    fn unheard_completions(&self, attempt: AttemptId) -> Vec<Event> {
        let session = self.cluster.session(attempt).ok().filter(|_| self.cluster.is_at_level(2));
        let events = session.into_iter().flat_map(|(_, session)| session.mailbox.beyond(0));
        events.filter(|event| matches!(event, Event::Completed(..))).cloned().collect()
    }

    fn attempts_allowed(&self, application: &Application) -> usize {
        let settings = &self.cluster.settings;
        (match application.submission.max_attempts {
            // Nobody would start its next master.
            _ if application.submission.unmanaged => 1,
            0 => settings.default_attempts,
            asked => asked.min(settings.max_attempts),
        }) as usize
    }

    /// Returns how many failures now count against the application.
    fn count_failure(&mut self, id: ApplicationId, blame: Blame) -> usize {
        let now = self.clock;
        let Some(application) = self.edit(id) else { return 0 };
        if let window_ms @ 1.. = application.submission.failure_window_ms {
            application
                .failures_ms
                .retain(|failed_ms| now.ms_since(ClusterTime(*failed_ms)) < window_ms);
        }
        if blame == Blame::Application {
            application.failures_ms.push(now.0);
        }
        application.failures_ms.len()
    }

    /// Returns how many attempts in a row have now been short.
    fn count_short_attempt(&mut self, id: ApplicationId, was_short: bool) -> usize {
        if !self.cluster.is_at_level(2) {
            return 0;
        }
        let Some(application) = self.edit(id) else { return 0 };
        application.short_attempts = if was_short { application.short_attempts + 1 } else { 0 };
        application.short_attempts as usize
    }

    fn end_attempt(&mut self, id: ApplicationId, state: AttemptState, reason: Reason) {
        let (now_ms, clock) = (self.now_ms, self.clock);
        let reason = self.cluster.storable(reason, REMARK_BYTES);
        // Emptied first, so that it no longer counts against its user.
        let granted = self.cluster.edit_session(id, |session| mem::take(session).last_serial);
        let Some(application) = self.edit(id) else { return };
        application.edit_totals(|totals| totals.containers += granted.unwrap_or(0));
        always!(application.session.is_some(), "{} ends twice", application.attempt.id);
        application.session = None;
        let attempt = &mut application.attempt;
        attempt.state = state;
        attempt.finished_ms = Some(now_ms);
        attempt.finished = Some(clock);
        attempt.reason = reason;
        self.changes.push(Change::Mail(id));
        self.record_end_of_attempt(id);
    }

    fn start_next_attempt(&mut self, id: ApplicationId, keep_containers: bool) {
        let kept =
            |container: &Container| keep_containers && container.started && !container.master;
        self.stop_containers_of(id, &Exit::new(ABORTED, Reason::AttemptOver), |each| !kept(each));

        let now_ms = self.now_ms;
        let Some(application) = self.edit(id) else { return };
        let next = id.attempt(application.attempt.id.number.saturating_add(1));
        let next = Attempt::new(next, application.submission.unmanaged, now_ms);
        let earlier = Arc::make_mut(&mut application.earlier_attempts);
        earlier.push_back(mem::replace(&mut application.attempt, next));
        if earlier.len() > EARLIER_ATTEMPTS_KEPT {
            earlier.pop_front();
        }
        application.session = Some(Session::default());
    }
}
