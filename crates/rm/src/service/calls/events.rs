//! Listing and following the cluster's events.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use triply_model::CallError;
use triply_model::limits::{PAGE_ITEMS, REMARK_BYTES, WAIT_MS};
use triply_proto::store;
use triply_proto::v1::{Caller, ClusterEvent, ListEventsRequest, ListEventsResponse};
use triply_state::Cluster;
use triply_state::history::KeptEvent;

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::event_words::{self, FAMILIES};
use crate::service::handle::Service;
use crate::service::paging::passes;
use crate::service::turns::scan;

/// A follower of a busy cluster gets its events in batches of this long.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

impl Call for ListEventsRequest {
    const ACCESS: Access = Access::Person;
    const NEEDS_GROUPS: bool = true;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    fn validate(&mut self) -> Result<(), CallError> {
        if prost::Message::encoded_len(self) > REMARK_BYTES {
            return Err(CallError::invalid(
                "the filters take over 4 KiB; use fewer or shorter ones",
            ));
        }
        self.search = self.search.trim().to_lowercase();
        for kind in &mut self.kinds {
            *kind = kind.trim().to_lowercase();
            if !FAMILIES.iter().any(|family| is_of_kind(kind, family)) {
                return Err(CallError::invalid(format!(
                    "{kind:?} is not a kind of event; each begins with one of {}",
                    FAMILIES.join(", ")
                )));
            }
        }
        Ok(())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ListEventsResponse, CallError> {
        let deadline = Instant::now() + Duration::from_millis(self.wait_ms.min(WAIT_MS).into());
        loop {
            let response = service.route(caller, self).await?;
            let has_news = !response.events.is_empty() || response.dropped_until_ms.is_some();
            if has_news || self.newest_first || self.before.is_some() {
                return Ok(response);
            }
            self.after = response.cursor;
            loop {
                if Instant::now() >= deadline {
                    return Ok(response);
                }
                sleep(FOLLOW_INTERVAL).await;
                if service.view().history().events.last_sequence() > self.after {
                    break;
                }
            }
        }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<ListEventsResponse, CallError> {
        let (request, view, viewer) = (self.clone(), service.view(), caller.clone());
        view.require_level(2, "listing events")?;
        scan(caller, move || list(&view, &request, &viewer)).await
    }
}

fn list(cluster: &Cluster, request: &ListEventsRequest, caller: &Caller) -> ListEventsResponse {
    let (log, viewer) = (&cluster.history().events, Viewer::new(cluster, caller));
    // A range that ends before it begins is empty.
    let end = request.before.map_or(Unbounded, |before| Excluded(before.max(request.after)));
    let range = log.range((Excluded(request.after), end));
    let mut range = range.filter_map(|event| matching(event, request, &viewer));
    let next = || if request.newest_first { range.next_back() } else { range.next() };
    let size = if request.page_size == 0 { PAGE_ITEMS } else { request.page_size.min(PAGE_ITEMS) };
    let mut events: Vec<_> = std::iter::from_fn(next).take(size as usize + 1).collect();
    let has_more = events.len() > size as usize;
    events.truncate(size as usize);

    let cursor = match events.last() {
        Some(last) if has_more => last.sequence,
        _ if request.newest_first => request.after,
        _ => request.before.map_or(log.last_sequence(), |before| before.saturating_sub(1)),
    };
    let dropped = log.newest_dropped().filter(|dropped| {
        dropped.sequence > request.after && dropped.time_ms >= request.since_ms.unwrap_or(0)
    });
    ListEventsResponse {
        events,
        cursor: cursor.max(request.after),
        has_more,
        dropped_until_ms: dropped.map(|dropped| dropped.time_ms),
    }
}

/// The cheapest filters come first: decoding costs more, and wording most.
fn matching(
    kept: &KeptEvent,
    request: &ListEventsRequest,
    viewer: &Viewer,
) -> Option<ClusterEvent> {
    let ListEventsRequest { user, node, kinds, search, .. } = request;
    let is_named = |id: &str| {
        id.eq_ignore_ascii_case(node)
            || id.rsplit_once(':').is_some_and(|(host, _)| host.eq_ignore_ascii_case(node))
    };
    let is_wanted = kept.time_ms >= request.since_ms.unwrap_or(0)
        && request.until_ms.is_none_or(|until_ms| kept.time_ms < until_ms)
        && request.application.is_none_or(|id| kept.application == Some(id.into()))
        && passes(kinds, |kind| is_of_kind(kept.kind, kind))
        && (node.is_empty() || kept.node().is_some_and(is_named))
        && (viewer.is_administrator || !is_of_kind(kept.kind, "security"));
    let stored = is_wanted.then(|| kept.decode()).filter(|event| viewer.may_see(event))?;

    let is_of_user = stored.actor == *user
        || stored.application.as_ref().is_some_and(|application| application.user == *user);
    if !(user.is_empty() || is_of_user) {
        return None;
    }
    event_words::report(stored).filter(|event| {
        search.is_empty()
            || [&event.subject, &event.text].iter().any(|text| text.to_lowercase().contains(search))
    })
}

/// Whether `kind` is `wanted`, or belongs to that family.
fn is_of_kind(kind: &str, wanted: &str) -> bool {
    kind.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

struct Viewer<'a> {
    cluster: &'a Cluster,
    caller: store::Caller,
    is_proven: bool,
    is_administrator: bool,
}

impl<'a> Viewer<'a> {
    fn new(cluster: &'a Cluster, caller: &Caller) -> Self {
        let (is_proven, caller) = (caller.is_proven(), store::Caller::from(caller));
        Self { cluster, is_proven, is_administrator: cluster.is_administrator(&caller), caller }
    }

    fn may_see(&self, event: &store::ClusterEvent) -> bool {
        let Self { cluster, caller, .. } = self;
        // The cluster's own events name its administrators.
        let Some(subject) = &event.application else { return self.is_proven };
        match cluster.application(subject.id.into()) {
            Some(application) => cluster.may_view(caller, application),
            None => cluster.may_view_forgotten(caller, subject),
        }
    }
}
