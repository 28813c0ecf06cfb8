//! Submitting an application, and killing it.

use std::mem;
use std::sync::Arc;

use prost::Message;
use triply_model::limits::{LAUNCH_BYTES, REMARK_BYTES};
use triply_model::{ApplicationId, Reason, Resources};
use triply_proto::store::{
    Accrued, ApplicationState, AttemptState, Caller, FinalStatus, KillApplicationRequest, Launch,
    Submission, Submit, SubmitApplicationRequest,
};

use super::Step;
use crate::queues::Placement;
use crate::{Application, Attempt, Cluster, Demand, QueuePath, Rejection, Session};

/// The name, tags, ACLs and the like, which the history keeps.
const DESCRIPTION_BYTES: usize = 32 << 10;
/// How much is kept of the name of a queue that refused an application.
const REFUSED_QUEUE_CHARS: usize = 512;

impl Cluster {
    /// Refuses a request that is wrong whatever the state, so that it need not reach the log.
    pub fn check_submission(request: &SubmitApplicationRequest) -> Result<(), Rejection> {
        let SubmitApplicationRequest { submission, launch, .. } = request;
        Rejection::unless_within(
            "in bytes, the launch context",
            launch.encoded_len(),
            LAUNCH_BYTES,
            "put large files where the nodes can fetch them",
        )?;
        Rejection::unless_within(
            "in bytes, the application's name, tags and ACLs together",
            submission.encoded_len()
                + launch.view_acl.encoded_len()
                + launch.modify_acl.encoded_len(),
            DESCRIPTION_BYTES,
            "shorten them",
        )?;
        if !submission.unmanaged && launch.commands.iter().all(|part| part.trim().is_empty()) {
            let problem = "the submission has no command that starts its ApplicationMaster";
            return Err(Rejection::Malformed(problem.to_owned()));
        }
        Ok(())
    }

    fn check_room_for(&self, caller: &Caller, launch: &Launch) -> Result<(), Rejection> {
        let user = self.proof_of(caller).tenant(&caller.name);
        let limit = self.settings.max_live_applications as usize;
        let applications = self.admitted.applications(user, self.live.len(), limit);
        for taken in [applications, self.admitted.launches(user, launch.encoded_len())] {
            taken.check_limit()?;
            if self.is_at_level(2) {
                taken.check_share()?;
            }
        }
        Ok(())
    }

    pub(super) fn modifiable(
        &self,
        caller: &Caller,
        action: &'static str,
        id: ApplicationId,
    ) -> Result<&Application, Rejection> {
        let application = self.application(id).ok_or(Rejection::UnknownApplication(id))?;
        if self.may_modify(caller, application) {
            Ok(application)
        } else {
            Err(denied(caller, action, application))
        }
    }
}

impl Step<'_> {
    pub(super) fn issue_id(&mut self) -> Result<ApplicationId, Rejection> {
        let limit = i32::MAX as usize;
        if self.cluster.last_application as usize >= limit {
            return Err(Rejection::Full { what: "application ids", limit });
        }
        self.cluster.last_application += 1;
        let (cluster_timestamp, sequence) = (self.cluster.timestamp, self.cluster.last_application);
        let user = self.cluster.is_at_level(2).then_some(self.actor_proof.tenant(&self.actor));
        self.cluster.unused_ids.insert(sequence, user);
        Ok(ApplicationId { cluster_timestamp, sequence })
    }

    pub(super) fn submit(&mut self, submit: Submit) -> Result<(), Rejection> {
        let Submit { ref caller, request, tokens } = submit;
        let (cluster, id) = (&*self.cluster, ApplicationId::from(request.id));
        match cluster.application(id) {
            Some(repeated) if cluster.is_submitter(caller, repeated) => return Ok(()),
            Some(other) => return Err(denied(caller, "submit", other)),
            None => {}
        }

        // The job's own token would be dated after the revocation, and so outlive it.
        let is_revoked = |issued_ms| cluster.is_revoked(&caller.name, issued_ms);
        if caller.issued_ms.is_some_and(is_revoked) {
            return Err(Rejection::Revoked(caller.name.clone()));
        }
        if !cluster.is_unused(id) {
            return Err(Rejection::UnissuedId(id));
        }
        Cluster::check_submission(&request)?;
        let SubmitApplicationRequest { mut submission, mut launch, .. } = request;
        cluster.check_room_for(caller, &launch)?;
        let fails_if_refused = mem::take(&mut submission.fail_if_refused) && cluster.is_at_level(2);
        let (placement, refusal) = place(cluster, caller, &submission, fails_if_refused)?;
        settle_sizes(cluster, &mut submission, &placement.queue, &placement.partition)?;
        // As in YARN: clients look tags up in lower case.
        // Unicode's tables differ between toolchains, so from level 2 the leader does what needs them.
        let lower =
            if cluster.is_at_level(2) { str::to_ascii_lowercase } else { str::to_lowercase };
        submission.tags.iter_mut().for_each(|tag| *tag = lower(tag));

        launch.detach();
        let mut application = Application {
            id,
            user: caller.name.clone(),
            proof: cluster.proof_of(caller),
            parent: caller.job.filter(|_| cluster.is_at_level(2)).map(Into::into),
            attempt: Attempt::new(id.attempt(1), submission.unmanaged, self.now_ms),
            master_partition: submission
                .master_partition
                .as_deref()
                .unwrap_or(&placement.partition)
                .into(),
            master_size: (&submission.master_size).into(),
            master_demand: Demand::of_master(&submission),
            submission: Arc::new(submission),
            launch: Arc::new(launch),
            queue: placement.queue,
            priority: placement.priority,
            partition: placement.partition.as_str().into(),
            submitted_ms: self.now_ms,
            submitted: self.clock,
            submitted_from: caller.address.clone(),
            deadline_ms: placement.lifetime_ms.map(|ms| self.now_ms.saturating_add(ms)),
            earlier_attempts: Default::default(),
            failures_ms: Vec::new(),
            short_attempts: 0,
            reported_lost: Default::default(),
            session: Some(Session::default()),
            outcome: None,
            accrued: Accrued::default(),
            preempted: 0,
            totals: None,
            nodes: Default::default(),
            ended: Default::default(),
            held: Default::default(),
            containers: Default::default(),
            warned: Default::default(),
        };
        if cluster.is_at_level(2) {
            application.nodes.track_starts([]);
        }
        self.cluster.applications.insert(id, Arc::new(application));
        self.cluster.unused_ids.remove(id.sequence);
        self.cluster.enlist(id);
        tokens.into_iter().for_each(|tokens| self.cluster.held_tokens.hold(tokens));
        self.edit(id);
        self.record_submission(id);
        if let Some(reason) = refusal {
            self.fail_unattempted(id, reason);
        }
        Ok(())
    }

    /// Fails an application that its queue has refused.
    fn fail_unattempted(&mut self, id: ApplicationId, reason: Reason) {
        if let Some(application) = self.edit(id) {
            application.attempt.id = id.attempt(0);
        }
        self.decide(id, ApplicationState::Failed, FinalStatus::Failed, reason);
        self.close(id, AttemptState::Failed, Reason::NONE);
    }

    pub(super) fn kill(
        &mut self,
        caller: &Caller,
        request: &KillApplicationRequest,
    ) -> Result<(), Rejection> {
        let id = request.id.into();
        self.cluster.modifiable(caller, "kill", id)?;
        let (user, comment) = (caller.name.clone(), request.reason.trim().to_owned());
        let reason = self.cluster.storable(Reason::Killed { user, comment }, REMARK_BYTES);
        self.kill_application(id, reason);
        Ok(())
    }

    pub(super) fn expire_lifetime(&mut self, id: ApplicationId) {
        let Some(application) = self.cluster.application(id) else { return };
        // The lifetime may have been lengthened since the leader's timer ran out.
        if self.cluster.is_at_level(2) && application.expires() > Some(self.clock) {
            return;
        }
        if let (Some(deadline_ms), None) = (application.deadline_ms, &application.outcome) {
            let seconds = deadline_ms.saturating_sub(application.submitted_ms) / 1000;
            self.kill_application(id, Reason::LifetimeOver { seconds });
        }
    }
}

/// Where the application goes and, if it is only to be recorded there as failed, why.
fn place(
    cluster: &Cluster,
    caller: &Caller,
    submission: &Submission,
    fails_if_refused: bool,
) -> Result<(Placement, Option<Reason>), Rejection> {
    let rejection = match cluster.queues.place(caller, submission, cluster.feature_level) {
        Ok(placement) => return Ok((placement, None)),
        Err(rejection) => rejection,
    };
    let Some((queue, why)) = rejection.refusal().filter(|_| fails_if_refused) else {
        return Err(rejection.into());
    };
    let queue: String = queue.chars().take(REFUSED_QUEUE_CHARS).collect();
    let placement = Placement {
        queue: queue.as_str().into(),
        priority: cluster.queues.clamp_priority(submission.priority.unwrap_or(0)),
        lifetime_ms: submission.lifetime_ms,
        partition: String::new(),
    };
    Ok((placement, Some(Reason::Refused { queue, why })))
}

fn settle_sizes(
    cluster: &Cluster,
    submission: &mut Submission,
    queue: &QueuePath,
    partition: &str,
) -> Result<(), Rejection> {
    cluster.check_label_exists(partition, queue)?;
    if !submission.unmanaged {
        let partition = submission.master_partition.as_deref().unwrap_or(partition);
        cluster.check_label_exists(partition, queue)?;
        let asked = Resources::from(&submission.master_size);
        submission.master_size = cluster.admissible(&asked, queue, partition)?.into();
    }
    if let Some(gang) = &mut submission.gang {
        cluster.check_gang(gang.count)?;
        gang.size = cluster.admissible(&Resources::from(&gang.size), queue, partition)?.into();
    }
    Ok(())
}

fn denied(caller: &Caller, action: &'static str, application: &Application) -> Rejection {
    let (id, owner) = (application.id, application.user.clone());
    let user = match caller.job {
        Some(job) => format!("the token of {job}"),
        None => caller.name_in_refusal(),
    };
    Rejection::Denied { user, action, id, owner }
}
