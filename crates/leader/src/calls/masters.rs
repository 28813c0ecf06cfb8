//! An ApplicationMaster's calls, at the leader.

use std::sync::Arc;

use triply_model::{AttemptId, CallError, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{Allocate, Register};
use triply_proto::v1::{AllocateRequest, AllocateResponse, Completion, RegisterMasterRequest};
use triply_state::{Container, Event, NodeNumber, Rejection, Session};

use super::handle::Calls;
use crate::host::Host;
use crate::view::View;

/// The answer to `allocate`, before its tokens are signed and its nodes described.
pub struct Delivery {
    /// The state that it was read from.
    pub view: Arc<View>,
    pub response: AllocateResponse,
    pub granted: Vec<Arc<Container>>,
    pub updated_nodes: Vec<NodeNumber>,
}

/// What an `allocate` needs from the log.
enum Write {
    /// An idle heartbeat writes nothing.
    Nothing,
    /// It only acknowledges events. The answer need not wait, since a later call repeats this.
    Acknowledgement,
    /// It carries asks, releases or a blacklist, so the answer waits until they are applied.
    Body,
}

impl<H: Host> Calls<H> {
    pub async fn register(
        &self,
        attempt: AttemptId,
        request: RegisterMasterRequest,
    ) -> Result<(), CallError> {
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
            let (_, session) = view.conversation(attempt, request.cursor)?;
            let has_mail = session.mailbox.end() > request.cursor;
            Ok((write_for(request, session), has_mail, view.version))
        };
        let command =
            || Kind::Allocate(Allocate { attempt: attempt.into(), request: request.into() });
        let (write, has_mail, mut version) = self.read_or_refuse(review).await?;
        match write {
            Write::Nothing => {}
            Write::Acknowledgement => self.host.post(command()).await?,
            Write::Body => version = self.host.propose(command()).await?.version,
        }

        let is_quiet = !has_mail && !matches!(write, Write::Body);
        let recent =
            is_quiet.then(|| self.planner.recent_headroom(&self.host, attempt.application));
        let headroom = if let Some(recent) = recent.flatten() {
            Some(recent)
        } else if request.asks.iter().any(|ask| ask.count > 0) {
            self.planner.await_plan(&self.host, attempt.application, version).await
        } else {
            self.planner.headroom(&self.host, attempt.application, version).await
        };
        self.read_or_refuse(|view| {
            deliver(view, attempt, request.cursor, max_events, headroom.as_ref())
        })
        .await
    }
}

fn write_for(request: &AllocateRequest, session: &Session) -> Write {
    let AllocateRequest { asks, releases, blacklist_additions, blacklist_removals, .. } = request;
    // Logged even if it changes nothing: its sequence number shuts out an earlier call that is late.
    if asks.len() + releases.len() + blacklist_additions.len() + blacklist_removals.len() > 0 {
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
    cursor: u64,
    max_events: usize,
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
    let (mut granted, mut updated_nodes) = (Vec::new(), Vec::new());
    for event in session.mailbox.beyond(cursor).take(max_events) {
        response.cursor += 1;
        match event {
            Event::Granted(container, _) => granted.push(container.clone()),
            Event::Completed(id, exit) => {
                response.completed.push(Completion { id: id.into(), exit: exit.into() })
            }
            Event::NodeUpdated(number) => updated_nodes.push(*number),
        }
    }
    Ok(Delivery { view, response, granted, updated_nodes })
}
