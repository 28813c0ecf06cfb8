//! A client's calls about applications, their attempts and their containers.

use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{self, ApplicationsRequestScope, YarnApplicationState};
use triply_hadoop::records::unsigned;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{self, ApplicationId, ApplicationState};

use super::{Answer, Session, exception, reports};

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
        let launch = std::mem::take(&mut context.am_container_spec).into();
        let id = context.application_id.into();
        self.ask_about_application(v1::SubmitApplicationRequest {
            id,
            submission: submission(context),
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
        let am_rm_token = found.master_token.map(Into::into);
        let application_report = yarn::ApplicationReport {
            am_rm_token,
            ..reports::application(found.application, self.http)
        };
        Ok(yarn::GetApplicationReportResponse { application_report })
    }

    pub(super) async fn applications(
        &self,
        request: yarn::GetApplicationsRequest,
    ) -> Answer<yarn::GetApplicationsResponse> {
        let Some(filter) = filter(request, &self.caller.name) else {
            return Ok(Default::default());
        };
        let found = self.ask(filter).await?.applications.into_iter();
        Ok(yarn::GetApplicationsResponse {
            applications: found.map(|found| reports::application(found, self.http)).collect(),
        })
    }

    pub(super) async fn attempt(
        &self,
        request: yarn::GetApplicationAttemptReportRequest,
    ) -> Answer<yarn::GetApplicationAttemptReportResponse> {
        let id = v1::AttemptId::from(request.application_attempt_id);
        let found = self
            .find(id.application, false)
            .await?
            .attempts
            .into_iter()
            .find(|attempt| attempt.id == id);
        let found = found.ok_or_else(|| {
            Exception::new(Exception::ATTEMPT_NOT_FOUND, format!("there is no record of {id}"))
        })?;
        Ok(yarn::GetApplicationAttemptReportResponse {
            application_attempt_report: reports::attempt(found, self.http),
        })
    }

    pub(super) async fn attempts(
        &self,
        request: yarn::GetApplicationAttemptsRequest,
    ) -> Answer<yarn::GetApplicationAttemptsResponse> {
        let attempts = self.find(request.application_id.into(), false).await?.attempts.into_iter();
        let application_attempts =
            attempts.map(|attempt| reports::attempt(attempt, self.http)).collect();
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
        let found = page.containers.into_iter().find(|container| container.id == id);
        let found = found.ok_or_else(|| {
            Exception::new(Exception::CONTAINER_NOT_FOUND, format!("there is no record of {id}"))
        })?;
        let container_report = reports::container(&found, &page.application.user);
        Ok(yarn::GetContainerReportResponse { container_report })
    }

    pub(super) async fn containers(
        &self,
        request: yarn::GetContainersRequest,
    ) -> Answer<yarn::GetContainersResponse> {
        let attempt = v1::AttemptId::from(request.application_attempt_id);
        let found = self.find(attempt.application, true).await?;
        let own = found.containers.into_iter().filter(|container| container.id.attempt == attempt);
        let containers =
            own.map(|container| reports::container(&container, &found.application.user)).collect();
        Ok(yarn::GetContainersResponse { containers })
    }

    async fn find(&self, id: ApplicationId, detailed: bool) -> Answer<v1::GetApplicationResponse> {
        self.ask_about_application(v1::GetApplicationRequest { id, detailed, ..Default::default() })
            .await
    }

    async fn ask_about_application<R: crate::Call>(&self, request: R) -> Answer<R::Response> {
        self.service.call(&self.caller, request).await.map_err(client_exception)
    }
}

/// What Hadoop's `ClientRMService` would throw.
fn client_exception(error: CallError) -> Exception {
    match error.kind {
        // A bare AccessControlException is an IOException, on which older clients fail over.
        ErrorKind::Denied => {
            Exception::yarn(format!("{}: {}", Exception::ACCESS_CONTROL, error.message))
        }
        _ => exception(error),
    }
}

fn submission(context: yarn::ApplicationSubmissionContext) -> v1::Submission {
    // MapReduce gives its master's size as an ask, which takes precedence over the plain field.
    let ask =
        context.am_container_resource_request.into_iter().find(|ask| ask.resource_name == "*");
    let size = ask.as_ref().map(|ask| &ask.capability).or(context.resource.as_ref());
    v1::Submission {
        name: context.application_name,
        kind: context.application_type,
        queue: context.queue,
        priority: context.priority.map(|priority| priority.priority),
        tags: context.application_tags,
        unmanaged: context.unmanaged_am,
        gang: None,
        master_size: size.map(Into::into).unwrap_or_default(),
        partition: context.node_label_expression,
        master_partition: ask.and_then(|ask| ask.node_label_expression),
        max_attempts: unsigned(context.max_app_attempts),
        failure_window_ms: unsigned(context.attempt_failures_validity_interval),
        keep_containers: context.keep_containers_across_application_attempts,
        lifetime_ms: (context.application_timeouts.first())
            .map(|lifetime| unsigned::<u64>(lifetime.timeout).saturating_mul(1000))
            .filter(|lifetime_ms| *lifetime_ms > 0),
    }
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
