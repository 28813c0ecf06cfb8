//! An ApplicationMaster's calls, at the leader.

use std::sync::Arc;

use triply_model::{AttemptId, CallError, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{Allocate, Register};
use triply_proto::v1::{
    AllocateRequest, AllocateResponse, Completion, RefusedResize, RegisterMasterRequest, Resize,
    ResizeRefusal,
};
use triply_state::{
    Application, Cluster, Container, Event, NodeNumber, Rejection, ResizeVerdict, Session,
};

use super::handle::Calls;
use crate::host::Host;
use crate::view::View;

/// Limits on a call that the planner applies ahead of the log, which must be quick.
const EARLY_ASKS: usize = 64;
const EARLY_UNACKNOWLEDGED_EVENTS: usize = 4096;

/// The answer to `allocate`, before its tokens are signed and its nodes described.
pub struct Delivery {
    /// The state that it was read from.
    pub view: Arc<View>,
    pub response: AllocateResponse,
    pub granted: Vec<Arc<Container>>,
    pub resized: Vec<Arc<Container>>,
    pub updated_nodes: Vec<NodeNumber>,
}

/// Which events one answer holds.
#[derive(Clone, Copy)]
struct Window {
    cursor: u64,
    max_events: usize,
    /// It ends before any later event that tells of growth.
    no_growth_after: Option<u64>,
}

/// What an `allocate` needs from the log.
enum Write {
    /// An idle heartbeat writes nothing.
    Nothing,
    /// It only acknowledges events. The answer need not wait, since a later call repeats this.
    Acknowledgement,
    /// It carries asks, releases, resizes or a blacklist, so the answer waits until they are applied.
    Body,
    /// A body of only a few asks, which can share one commit with their grants.
    FewAsks,
}

impl<H: Host> Calls<H> {
    pub async fn register(
        &self,
        attempt: AttemptId,
        request: RegisterMasterRequest,
    ) -> Result<(), CallError> {
        if !request.placements.is_empty() {
            self.read_or_refuse(|view| view.require_level(2, "a placement constraint")).await?;
        }
        // Before it is applied, since registering shortens the time for which it may be silent.
        self.liveness.hear_master(&self.view(), attempt, 0.0);
        self.host
            .propose(Kind::Register(Register { attempt: attempt.into(), request: request.into() }))
            .await
            .map(drop)
    }

    /// Delivers at most `max_events`. The rest follow in the next answer.
    pub async fn allocate(
        &self,
        attempt: AttemptId,
        request: &AllocateRequest,
        max_events: usize,
    ) -> Result<Delivery, CallError> {
        let review = |view: Arc<View>| {
            self.liveness.hear_master(&view, attempt, request.progress);
            let (application, session) = view.conversation(attempt, request.cursor)?;
            if !request.resizes.is_empty() || request.asks.iter().any(|ask| ask.placement.is_some())
            {
                view.require_level(2, "a placement constraint or a resize")?;
            }
            let refused = refused_resizes(&view, application, session, request);
            Ok((write_for(request, session), session.mailbox.end(), refused, view.version))
        };
        let command = || Allocate { attempt: attempt.into(), request: request.into() };
        let (write, last_event, refused, mut version) = self.read_or_refuse(review).await?;
        let mut headroom = match write {
            Write::FewAsks => {
                triply_state::limits::check(&Kind::Allocate(command()))?;
                self.planner.commit_with_plan(&self.host, command()).await
            }
            Write::Nothing | Write::Acknowledgement if last_event <= request.cursor => {
                self.planner.recent_headroom(&self.host, attempt.application)
            }
            _ => None,
        };
        match write {
            Write::Nothing => {}
            Write::Acknowledgement => self.host.post(Kind::Allocate(command())).await?,
            Write::FewAsks if headroom.is_some() => {}
            // If the planner commits the asks after all, their sequence number shows them to be a repeat.
            Write::FewAsks | Write::Body => {
                version = self.host.propose(Kind::Allocate(command())).await?.version
            }
        }
        if headroom.is_none() {
            headroom = match wants_more(request) {
                true => self.planner.await_plan(&self.host, attempt.application, version).await,
                false => self.planner.headroom(&self.host, attempt.application, version).await,
            };
        }
        // As in Hadoop, a master hears of growth only after the call in which it asked for it.
        let no_growth_after = (!request.resizes.is_empty()).then_some(last_event);
        let window = Window { cursor: request.cursor, max_events, no_growth_after };
        let mut delivery =
            self.read_or_refuse(|view| deliver(view, attempt, window, headroom.as_ref())).await?;
        delivery.response.refused_resizes = refused;
        Ok(delivery)
    }
}

fn refused_resizes(
    cluster: &Cluster,
    application: &Application,
    session: &Session,
    request: &AllocateRequest,
) -> Vec<RefusedResize> {
    let resizes: Vec<_> = request.resizes.iter().map(Into::into).collect();
    let verdicts = cluster.judge_resizes(application, session, request.cursor, &resizes);
    let refusal = |(index, (verdict, resize)): (u32, (ResizeVerdict, &Resize))| {
        let reason = match verdict {
            ResizeVerdict::Accepted(_) | ResizeVerdict::Repeat => return None,
            ResizeVerdict::UnknownContainer => ResizeRefusal::UnknownContainer,
            ResizeVerdict::WrongVersion => ResizeRefusal::WrongVersion,
            ResizeVerdict::Outstanding => ResizeRefusal::Outstanding,
            ResizeVerdict::OutOfRange => ResizeRefusal::OutOfRange,
        };
        let version = cluster.container(resize.id.into()).map(Container::version);
        Some(RefusedResize { index, reason: reason.into(), version })
    };
    (0..).zip(verdicts.into_iter().zip(&request.resizes)).filter_map(refusal).collect()
}

fn wants_more(request: &AllocateRequest) -> bool {
    request.asks.iter().any(|ask| ask.count > 0)
}

fn write_for(request: &AllocateRequest, session: &Session) -> Write {
    let AllocateRequest { asks, releases, blacklist_additions, blacklist_removals, .. } = request;
    let listed = blacklist_additions.len() + blacklist_removals.len();
    let others = releases.len() + listed + request.resizes.len();
    let is_quick =
        asks.len() <= EARLY_ASKS && session.mailbox.unacknowledged() <= EARLY_UNACKNOWLEDGED_EVENTS;
    if others == 0 && is_quick && wants_more(request) {
        Write::FewAsks
    } else if asks.len() + others > 0 {
        // Logged even if it changes nothing: its sequence number shuts out an earlier call that is late.
        Write::Body
    } else if request.cursor > session.mailbox.acknowledged() {
        Write::Acknowledgement
    } else {
        Write::Nothing
    }
}

fn deliver(
    view: Arc<View>,
    attempt: AttemptId,
    Window { cursor, max_events, no_growth_after }: Window,
    headroom: Option<&Resources>,
) -> Result<Delivery, Rejection> {
    let (application, session) = view.session(attempt)?;
    // If the planner has not said, too much is the safer error: told that there is no room,
    // MapReduce gives up its reducers.
    let at_most = || &view.partition_total(&application.partition) - &application.allocated();
    let mut response = AllocateResponse {
        cursor: cursor.max(session.mailbox.acknowledged()),
        preemption_warnings: application.warned.iter().map(Into::into).collect(),
        headroom: headroom.map_or_else(|| at_most().into(), Into::into),
        cluster_nodes: view.usable_nodes(),
        priority: application.priority,
        ..AllocateResponse::default()
    };
    let (mut granted, mut resized, mut updated_nodes) = (Vec::new(), Vec::new(), Vec::new());
    for event in session.mailbox.beyond(cursor).take(max_events) {
        if let Event::Resized(container) = event
            && container.resized().is_some_and(|resized| resized.grew)
            && no_growth_after.is_some_and(|last| response.cursor >= last)
        {
            break;
        }
        response.cursor += 1;
        match event {
            Event::Granted(container, _) => granted.push(container.clone()),
            Event::Completed(id, exit) => {
                response.completed.push(Completion { id: id.into(), exit: exit.into() })
            }
            Event::NodeUpdated(number) => updated_nodes.push(*number),
            Event::Resized(container) => resized.push(container.clone()),
            Event::Rejected(ask) => response.rejected.push(ask.as_ref().into()),
            Event::AddedAt(_) => {}
        }
    }
    Ok(Delivery { view, response, granted, resized, updated_nodes })
}
