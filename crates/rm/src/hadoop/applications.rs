//! A client's calls about applications, their attempts and their containers.

use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{self, ApplicationsRequestScope, YarnApplicationState};
use triply_hadoop::records::{Units, unsigned};
use triply_model::ErrorKind;
use triply_proto::v1::{self, ApplicationId, ApplicationState, ContainerState};

use super::{Answer, Session, client_exception, reports};

impl Session<'_> {
    pub(super) async fn new_application(&self) -> Answer<yarn::GetNewApplicationResponse> {
        let new = self.ask(v1::NewApplicationRequest {}).await?;
        Ok(yarn::GetNewApplicationResponse {
            application_id: new.id.into(),
            maximum_capability: (&new.maximum_allocation).into(),
        })
    }

    pub(super) async fn submit(&self, request: yarn::SubmitApplicationRequest) -> Answer<()> {
        let mut context = request.application_submission_context;
        check(&context)?;
        let mut launch = v1::Launch::from(std::mem::take(&mut context.am_container_spec));
        // Hadoop takes a master without a command, and runs an empty script for it.
        if !context.unmanaged_am && launch.commands.iter().all(|part| part.trim().is_empty()) {
            launch.commands = vec![":".into()];
        }
        let id = context.application_id.into();
        self.ask_about_application(v1::SubmitApplicationRequest {
            id,
            submission: submission(context, &self.units())?,
            launch,
        })
        .await
        .map(drop)
    }

    pub(super) async fn kill(
        &self,
        request: yarn::KillApplicationRequest,
    ) -> Answer<yarn::KillApplicationResponse> {
        let id = request.application_id.into();
        self.ask_about_application(v1::KillApplicationRequest { id, reason: request.diagnostics })
            .await?;
        Ok(yarn::KillApplicationResponse { is_kill_completed: true })
    }

    pub(super) async fn fail_attempt(
        &self,
        request: yarn::FailApplicationAttemptRequest,
    ) -> Answer<()> {
        let id = request.application_attempt_id.into();
        self.ask_about_application(v1::FailAttemptRequest { id }).await.map(drop)
    }

    pub(super) async fn signal(&self, request: yarn::SignalContainerRequest) -> Answer<()> {
        let (id, signal) =
            (request.container_id.into(), v1::Signal::from(request.command()).into());
        self.ask_about_application(v1::SignalContainerRequest { id, signal }).await.map(drop)
    }

    pub(super) async fn change_queue(
        &self,
        request: yarn::MoveApplicationAcrossQueuesRequest,
    ) -> Answer<()> {
        let (id, queue) = (request.application_id.into(), Some(request.target_queue));
        self.ask_about_application(v1::UpdateApplicationRequest { id, queue, priority: None })
            .await
            .map(drop)
    }

    pub(super) async fn change_priority(
        &self,
        request: yarn::UpdateApplicationPriorityRequest,
    ) -> Answer<yarn::UpdateApplicationPriorityResponse> {
        let (id, priority) =
            (request.application_id.into(), Some(request.application_priority.priority));
        let update = v1::UpdateApplicationRequest { id, queue: None, priority };
        match self.service.call(&self.caller, update).await {
            // As in Hadoop, an application that has ended keeps its priority, without an error.
            Err(error) if error.kind != ErrorKind::ApplicationOver => {
                return Err(client_exception(error));
            }
            _ => {}
        }
        // The cluster may have lowered it.
        let application_priority = self.find(id, false).await?.application.priority.into();
        Ok(yarn::UpdateApplicationPriorityResponse { application_priority })
    }

    pub(super) async fn application(
        &self,
        request: yarn::GetApplicationReportRequest,
    ) -> Answer<yarn::GetApplicationReportResponse> {
        let found = self.find(request.application_id.into(), false).await?;
        let awaits_master = found.application.state() == ApplicationState::Accepted;
        let am_rm_token = found.master_token.filter(|_| awaits_master).map(Into::into);
        let application_report =
            yarn::ApplicationReport { am_rm_token, ..self.report(found.application) };
        Ok(yarn::GetApplicationReportResponse { application_report })
    }

    pub(super) async fn applications(
        &self,
        request: yarn::GetApplicationsRequest,
    ) -> Answer<yarn::GetApplicationsResponse> {
        let only_viewable = request.scope() == ApplicationsRequestScope::Viewable;
        let Some(filter) = filter(request, &self.caller.name) else {
            return Ok(Default::default());
        };
        let found = self.ask(filter).await?.applications.into_iter();
        let found = found.filter(|report| !(only_viewable && report.restricted));
        Ok(yarn::GetApplicationsResponse {
            applications: found.map(|found| self.report(found)).collect(),
        })
    }

    fn report(&self, ours: v1::ApplicationReport) -> yarn::ApplicationReport {
        let client_to_am_token = self.client_token(&ours);
        yarn::ApplicationReport { client_to_am_token, ..reports::application(ours, self.http) }
    }

    pub(super) async fn attempt(
        &self,
        request: yarn::GetApplicationAttemptReportRequest,
    ) -> Answer<yarn::GetApplicationAttemptReportResponse> {
        let id = v1::AttemptId::from(request.application_attempt_id);
        let found = self.find(id.application, false).await?;
        Ok(yarn::GetApplicationAttemptReportResponse {
            application_attempt_report: reports::attempt(
                attempt_of(&found, id)?,
                &found.application,
                self.http,
            ),
        })
    }

    pub(super) async fn attempts(
        &self,
        request: yarn::GetApplicationAttemptsRequest,
    ) -> Answer<yarn::GetApplicationAttemptsResponse> {
        let found = self.find(request.application_id.into(), false).await?;
        require_view(&found.application)?;
        let application_attempts = found
            .attempts
            .iter()
            .map(|attempt| reports::attempt(attempt, &found.application, self.http))
            .collect();
        Ok(yarn::GetApplicationAttemptsResponse { application_attempts })
    }

    pub(super) async fn container(
        &self,
        request: yarn::GetContainerReportRequest,
    ) -> Answer<yarn::GetContainerReportResponse> {
        let id = v1::ContainerId::from(request.container_id);
        // A page of one, which begins at that container.
        let page = v1::GetApplicationRequest {
            id: id.application(),
            detailed: true,
            page_size: 1,
            page_token: id.to_string(),
            ..Default::default()
        };
        let page = self.ask_about_application(page).await?;
        let found = page.containers.iter().find(|container| container.id == id);
        if found.is_none() {
            attempt_of(&page, id.attempt)?;
        }
        let found = found.ok_or_else(|| {
            Exception::new(Exception::CONTAINER_NOT_FOUND, format!("{id} doesn't exist in RM"))
        })?;
        let container_report = reports::container(found, &page.application.user);
        Ok(yarn::GetContainerReportResponse { container_report })
    }

    pub(super) async fn containers(
        &self,
        request: yarn::GetContainersRequest,
    ) -> Answer<yarn::GetContainersResponse> {
        let attempt = v1::AttemptId::from(request.application_attempt_id);
        let found = self.find(attempt.application, true).await?;
        let is_over = attempt_of(&found, attempt)?.finished_ms.is_some();
        // The present attempt also holds what it has inherited.
        let own = found
            .containers
            .iter()
            .filter(|container| !is_over && container.state() <= ContainerState::Running);
        let containers =
            own.map(|container| reports::container(container, &found.application.user)).collect();
        Ok(yarn::GetContainersResponse { containers })
    }

    pub(super) async fn find(
        &self,
        id: ApplicationId,
        detailed: bool,
    ) -> Answer<v1::GetApplicationResponse> {
        self.ask_about_application(v1::GetApplicationRequest { id, detailed, ..Default::default() })
            .await
    }

    async fn ask_about_application<R: crate::Call>(&self, request: R) -> Answer<R::Response> {
        self.service.call(&self.caller, request).await.map_err(client_exception)
    }
}

/// Refuses what Hadoop's `RMAppManager` does, where the conversion would lose sight of it.
fn check(context: &yarn::ApplicationSubmissionContext) -> Answer<()> {
    if let Some(lifetime) = context.application_timeouts.iter().find(|each| each.timeout <= 0) {
        let message = format!("Invalid application timeout of {} s", lifetime.timeout);
        return Err(Exception::yarn(message));
    }
    if context.unmanaged_am {
        return Ok(());
    }
    let invalid = |problem: &str| {
        let message = format!("Invalid resource request for the ApplicationMaster: {problem}");
        Err(Exception::new(Exception::INVALID_RESOURCE_REQUEST, message))
    };
    let asks = &context.am_container_resource_request;
    let anywhere: Vec<_> = asks.iter().filter(|ask| ask.resource_name == "*").collect();
    let size = match (&anywhere[..], &context.resource) {
        ([ask], _) => &ask.capability,
        ([], Some(size)) if asks.is_empty() => size,
        ([], None) if asks.is_empty() => return invalid("no resources requested"),
        _ => return invalid("exactly one of its asks must be for `*`"),
    };
    let named = size.resource_value_map.iter().map(|named| named.value);
    if named.chain([size.memory, size.virtual_cores.into()]).any(|amount| amount < 0) {
        return invalid("an amount is negative");
    }
    Ok(())
}

/// Hadoop tells a caller who may not view an application nothing of its attempts and containers.
fn require_view(report: &v1::ApplicationReport) -> Answer<()> {
    if report.restricted {
        let message = format!("This user does not have privilege to see {}", report.id);
        return Err(Exception::yarn(message));
    }
    Ok(())
}

fn attempt_of(found: &v1::GetApplicationResponse, id: v1::AttemptId) -> Answer<&v1::AttemptReport> {
    require_view(&found.application)?;
    found.attempts.iter().find(|attempt| attempt.id == id).ok_or_else(|| {
        Exception::new(Exception::ATTEMPT_NOT_FOUND, format!("{id} doesn't exist in RM"))
    })
}

fn submission(
    context: yarn::ApplicationSubmissionContext,
    units: &Units,
) -> Answer<v1::Submission> {
    let keep_tokens = !context.cancel_tokens_when_complete();
    let asks = context.am_container_resource_request;
    let places = asks.iter().filter(|ask| ask.resource_name != "*" || !ask.relax_locality);
    let master_locations =
        places.map(|ask| (ask.resource_name.clone(), !ask.relax_locality)).collect();
    // MapReduce gives its master's size as an ask, which takes precedence over the plain field.
    let ask = asks.into_iter().find(|ask| ask.resource_name == "*");
    let size = ask.as_ref().map(|ask| &ask.capability).or(context.resource.as_ref());
    Ok(v1::Submission {
        keep_tokens,
        log_patterns: context.log_aggregation_context.map(Into::into),
        name: context.application_name,
        kind: context.application_type,
        queue: context.queue,
        priority: context.priority.map(|priority| priority.priority),
        tags: context.application_tags,
        unmanaged: context.unmanaged_am,
        gang: None,
        fail_if_refused: true,
        master_size: size.map(|size| size.counted_in(units)).transpose()?.unwrap_or_default(),
        master_locations,
        partition: context.node_label_expression,
        master_partition: ask.and_then(|ask| ask.node_label_expression),
        max_attempts: unsigned(context.max_app_attempts),
        failure_window_ms: unsigned(context.attempt_failures_validity_interval),
        keep_containers: context.keep_containers_across_application_attempts,
        lifetime_ms: (context.application_timeouts.first())
            .map(|lifetime| unsigned::<u64>(lifetime.timeout).saturating_mul(1000)),
    })
}

/// `None` if nothing can match, which an empty list of states would not say.
fn filter(
    request: yarn::GetApplicationsRequest,
    caller: &str,
) -> Option<v1::ListApplicationsRequest> {
    let states: Vec<_> = request.application_states().filter_map(state).map(Into::into).collect();
    if states.is_empty() && !request.application_states.is_empty() {
        return None;
    }
    let users = match request.scope() {
        ApplicationsRequestScope::All | ApplicationsRequestScope::Viewable => request.users,
        ApplicationsRequestScope::Own if request.users.is_empty() => vec![caller.to_owned()],
        ApplicationsRequestScope::Own => {
            vec![request.users.into_iter().find(|user| user == caller)?]
        }
    };
    Some(v1::ListApplicationsRequest {
        states,
        users,
        queues: request.queues,
        kinds: request.application_types,
        tags: request.application_tags,
        name: request.name,
        submitted: time_range(request.start_begin, request.start_end),
        finished: time_range(request.finish_begin, request.finish_end),
        limit: request.limit.map(|limit| limit.clamp(0, u32::MAX.into()) as u32),
        ..Default::default()
    })
}

fn state(theirs: YarnApplicationState) -> Option<ApplicationState> {
    match theirs {
        YarnApplicationState::New
        | YarnApplicationState::NewSaving
        | YarnApplicationState::Submitted => None,
        YarnApplicationState::Accepted => Some(ApplicationState::Accepted),
        YarnApplicationState::Running => Some(ApplicationState::Running),
        YarnApplicationState::Finished => Some(ApplicationState::Finished),
        YarnApplicationState::Failed => Some(ApplicationState::Failed),
        YarnApplicationState::Killed => Some(ApplicationState::Killed),
    }
}

/// Hadoop's client may spell "any time" as the widest range, which must match what has not ended.
fn time_range(begin: Option<i64>, end: Option<i64>) -> Option<v1::TimeRange> {
    let (begin, end) = (begin.unwrap_or(0), end.unwrap_or(i64::MAX));
    (begin > 0 || end < i64::MAX)
        .then(|| v1::TimeRange { begin_ms: unsigned(begin), end_ms: unsigned(end) })
}
