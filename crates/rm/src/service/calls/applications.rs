//! Calls that report on applications.

use std::collections::BTreeSet;
use std::iter;
use std::time::Duration;

use prost::Message;
use triply_leader::View;
use triply_model::access::Proof;
use triply_model::limits::{self, REMARK_BYTES};
use triply_model::{ApplicationId, CallError, ContainerId};
use triply_proto::store::{self, UtilizationRequest};
use triply_proto::v1::{
    ApplicationReport, Caller, GetApplicationRequest, GetApplicationResponse,
    ListApplicationsRequest, ListApplicationsResponse,
};
use triply_state::{Application, Cluster, Container, Rejection};

use crate::service::access::Access;
use crate::service::application_filter::Filter;
use crate::service::call::{Call, Place};
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::paging::{Paging, window};
use crate::service::turns::read_for;
use crate::service::wants::wants;
use crate::service::{reports, tokens};

/// Saying why an application waits takes the planner's time, and may visit every node.
const EXPLAINED_PER_LIST: usize = 200;
/// The planner makes a plan between one such batch and the next.
const EXPLAINED_AT_ONCE: usize = 10;
/// After this, a report goes out without its explanation.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// If the submissions in a whole list take more than this, long names are cut. Otherwise one user's
/// names could make the list too large for everybody whose client cannot ask for pages.
const UNCUT_SUBMISSIONS_BYTES: usize = 16 << 20;
const CUT_NAME_BYTES: usize = 512;
/// What a caller without proof sees of a proven user's application.
const HIDDEN_NAME: &str = "(hidden)";
const UNPROVEN_NOTE: &str = "Its user's name was not proven, so nodes that keep users apart run it \
    under their shared account. To use your own, run `triply login` before you submit.";

impl Call for GetApplicationRequest {
    const ACCESS: Access = Access::Person;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetApplicationResponse, CallError> {
        let (cluster, id, viewer) = (service.view(), self.id.into(), store::Caller::from(caller));
        let application = cluster.application(id).ok_or(Rejection::UnknownApplication(id))?;
        let mut response = GetApplicationResponse {
            application: report(&cluster, application, &viewer),
            ..GetApplicationResponse::default()
        };
        let may_view = cluster.may_view(&viewer, application);
        if may_view {
            response.submitted_from = application.submitted_from.clone();
            let attempts = application.earlier_attempts.iter().chain([&application.attempt]);
            let attempts = attempts.filter(|_| application.was_admitted());
            response.attempts =
                attempts.map(|attempt| reports::attempt(&cluster, attempt)).collect();
        }
        if may_view && response.application.pending_containers > 0 {
            service.explain(caller, vec![&mut response.application]).await;
        }
        service.add_usage_shares(caller, vec![&mut response.application]).await;
        if may_view && self.detailed {
            let (cluster, paging) =
                (cluster.clone(), Paging::new(self.page_size, &self.page_token)?);
            response = paging
                .run(caller, move |paging| {
                    add_details(&mut response, &cluster, paging).map(|()| response)
                })
                .await?;
        }
        if application.outcome.is_none() {
            if may_view && self.with_wants {
                let cluster = cluster.clone();
                response.wants =
                    read_for(caller, move || cluster.application(id).map(wants)).await?;
            }
            // One from before names were proven may run under its owner's account.
            let needs_proof = application.proof != Proof::Claimed && cluster.is_at_level(2);
            if application.submission.unmanaged
                && cluster.is_owner(&viewer, application)
                && (viewer.is_proven() || !needs_proof)
            {
                response.master_token =
                    Some(tokens::master_token(&cluster, application.attempt.id));
            }
            let usage_of = (may_view && self.detailed).then_some(self.id);
            let utilization = service
                .utilization(UtilizationRequest {
                    progress_of: vec![self.id],
                    usage_of,
                    nodes: Vec::new(),
                })
                .await;
            response.application.progress =
                utilization.progress.first().copied().unwrap_or_default();
            response.used = utilization.usage;
        }
        Ok(response)
    }
}

impl Call for ListApplicationsRequest {
    const ACCESS: Access = Access::Person;

    fn validate(&mut self) -> Result<(), CallError> {
        Filter::check(self)
    }

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ListApplicationsResponse, CallError> {
        let (request, view, viewer) = (self.clone(), service.view(), store::Caller::from(caller));
        let paging = Paging::new(self.page_size, &self.page_token)?;
        let (mut response, waiting) =
            paging.run(caller, move |paging| list(&view, &request, paging, &viewer)).await?;
        let reports = response.applications.iter_mut();
        service
            .explain(caller, reports.filter(|report| waiting.contains(&report.id.into())).collect())
            .await;
        service.add_usage_shares(caller, response.applications.iter_mut().collect()).await;
        let mut unfinished: Vec<_> =
            response.applications.iter_mut().filter(|report| !report.state().is_final()).collect();
        let progress_of = unfinished.iter().map(|report| report.id).collect();
        let utilization = service
            .utilization(UtilizationRequest { progress_of, ..UtilizationRequest::default() })
            .await;
        unfinished
            .iter_mut()
            .zip(utilization.progress)
            .for_each(|(report, progress)| report.progress = progress);
        Ok(response)
    }
}

impl Service {
    /// Says why each of these applications waits, or that the scheduler has not said.
    async fn explain(&self, caller: &Caller, mut reports: Vec<&mut ApplicationReport>) {
        let mut is_answering = true;
        for batch in reports.chunks_mut(EXPLAINED_AT_ONCE) {
            let ids: Vec<_> = batch.iter().map(|report| report.id).collect();
            let why = self.read_scheduler(caller, EXPLAIN_TIMEOUT, move |scheduler, cluster| {
                ids.into_iter().map(|id| scheduler.why(cluster, id.into())).collect::<Vec<_>>()
            });
            let reasons = if is_answering { why.await } else { None };
            is_answering = reasons.is_some();
            let silence = vec!["This replica's scheduler is not answering.".to_owned()];
            let reasons = reasons.unwrap_or_else(|| vec![silence; batch.len()]);
            for (report, waiting) in batch.iter_mut().zip(reasons) {
                (report.diagnostics, report.waiting) = (waiting.join("\n"), waiting);
            }
        }
    }
}

/// Also returns the applications whose wait should be explained.
fn list(
    view: &View,
    request: &ListApplicationsRequest,
    paging: &Paging<ApplicationId>,
    caller: &store::Caller,
) -> Result<(ListApplicationsResponse, BTreeSet<ApplicationId>), CallError> {
    let filter = Filter::new(view, request);
    let node = request.node.as_ref().map(|id| view.node_named(&id.into()));
    let is_listed = |each: &&Application| {
        if node.is_some_and(|node| node.is_none_or(|node| !node.applications.contains(each.id))) {
            return false;
        }
        // Otherwise a caller could learn a hidden name or tag by guessing.
        let asks_for_hidden =
            view.hides(caller, each) && (request.name.is_some() || !request.tags.is_empty());
        let name = if view.hides(caller, each) { HIDDEN_NAME } else { &each.submission.name };
        !asks_for_hidden && filter.matches(each, name)
    };
    let matching: Vec<_> = view.applications().rev().filter(is_listed).collect();
    let start = paging.start.map_or(0, |id| matching.partition_point(|each| each.id > id));
    let listed = window(&matching[start..], request.offset, request.limit);
    let submissions = listed.iter().map(|each| each.submission.encoded_len());
    let cuts_names = paging.is_whole() && submissions.sum::<usize>() > UNCUT_SUBMISSIONS_BYTES;
    let mut waiting = BTreeSet::new();
    let brief = |application: &Application| {
        let mut report = report(view, application, caller);
        if report.pending_containers > 0
            && waiting.len() < EXPLAINED_PER_LIST
            && view.may_view(caller, application)
        {
            waiting.insert(application.id);
        }
        // Ten thousand stack traces would not fit in one answer.
        limits::cut(&mut report.diagnostics, REMARK_BYTES / 4);
        limits::cut(&mut report.attempt.diagnostics, REMARK_BYTES / 16);
        if cuts_names {
            limits::cut(&mut report.name, CUT_NAME_BYTES);
            limits::cut(&mut report.kind, CUT_NAME_BYTES);
        }
        report
    };
    let page = paging.fill(listed.iter().map(|each| (each.id, *each)), brief)?;
    let response = ListApplicationsResponse {
        applications: page.reports,
        total: matching.len() as u32,
        next_page_token: page.next_token,
    };
    Ok((response, waiting))
}

fn report(view: &View, application: &Application, caller: &store::Caller) -> ApplicationReport {
    let mut report = reports::application(view, application, view.time(now()));
    if !view.may_view(caller, application) {
        // As in YARN, anyone may see that it exists, but not what it said or where it listens.
        report.restricted = true;
        report.diagnostics.clear();
        report.attempt.diagnostics.clear();
        report.attempt.endpoint = None;
    } else if report.unproven && !report.unmanaged {
        report.diagnostics = [&report.diagnostics, UNPROVEN_NOTE].join("\n").trim_start().into();
    }
    if view.hides(caller, application) {
        (report.name, report.tags) = (HIDDEN_NAME.to_owned(), Vec::new());
    }
    report
}

/// Adds the application's containers and, on the first page, its nodes.
fn add_details(
    response: &mut GetApplicationResponse,
    cluster: &Cluster,
    paging: &Paging<ContainerId>,
) -> Result<(), CallError> {
    let id = response.application.id.into();
    let application = cluster.application(id).ok_or(Rejection::UnknownApplication(id))?;
    let is_wanted = |id: ContainerId| paging.start.is_none_or(|start| id >= start);
    let ended = application.ended.iter().map(|ended| (&ended.container, Some(ended)));
    let mut ended: Vec<_> = ended.filter(|(each, _)| is_wanted(each.id)).collect();
    if !paging.is_whole() {
        ended.sort_by_key(|(container, _)| container.id);
    }
    let live = application.containers.iter().skip_while(|each| !is_wanted(each.id));
    let mut live = live.map(|container| (container, None)).peekable();
    let mut ended = ended.into_iter().peekable();
    // A page merges the two, as the live ones may be many and are in order already.
    let containers = iter::from_fn(|| {
        let is_earlier = |(next, _): &(&Container, _)| {
            paging.is_whole() || live.peek().is_none_or(|(live, _)| next.id < live.id)
        };
        ended.next_if(is_earlier).or_else(|| live.next())
    });
    let containers = containers.map(|each| (each.0.id, each));
    let page = paging.fill(containers, |(container, ended)| match ended {
        Some(ended) => reports::ended(cluster, ended),
        None => reports::container(cluster, container),
    })?;
    (response.containers, response.next_page_token) = (page.reports, page.next_token);

    if paging.start.is_none() {
        let nodes = application.nodes.numbers().filter_map(|number| cluster.node(number));
        let archives: BTreeSet<_> =
            nodes.clone().filter_map(|node| node.spec.log_archive.as_ref()).collect();
        response.nodes = nodes.map(reports::addresses).collect();
        let unstarted = application.nodes.unstarted().filter_map(|number| cluster.node(number));
        response.unstarted_nodes = unstarted.map(|node| (&node.id).into()).collect();
        response.log_archives = archives.into_iter().cloned().collect();
    }
    Ok(())
}
