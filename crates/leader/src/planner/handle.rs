//! Asking the planner for what only the scheduler knows. No caller waits for it without a limit.

use std::sync::Arc;
use std::time::Duration;

use async_channel::{Receiver, Sender, bounded, unbounded};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use futures::channel::oneshot;
use triply_model::time::SteadyTime;
use triply_model::{ApplicationId, Resources};
use triply_proto::store::Allocate;
use triply_scheduler::Scheduler;
use triply_state::Cluster;

use super::forecast::EarlyAsk;
use crate::host::{Host, timeout};
use crate::view::Version;

/// The longest that a call with new asks waits for their plan.
const PLAN_TIMEOUT: Duration = Duration::from_millis(250);
/// After this, a call stops waiting for the planner to commit its asks.
const EARLY_ASK_TIMEOUT: Duration = Duration::from_millis(100);
/// After this, a master gets the headroom that was last worked out for it.
const HEADROOM_TIMEOUT: Duration = Duration::from_millis(100);
/// For this long, a headroom will do for a call that changes nothing and is told nothing.
const HEADROOM_REUSED_MS: u64 = 100;
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUED_REQUESTS: usize = 1 << 16;
/// Early asks bypass the users' shares of the proposer's backlog, so few may be queued.
const QUEUED_EARLY_ASKS: usize = 16;
const QUEUED_REPORTS: usize = 256;

/// The latest headroom of each application that has asked.
pub(super) type Headrooms = DashMap<ApplicationId, Headroom, RandomState>;

pub(super) struct Headroom {
    pub resources: Resources,
    /// The view that it was worked out for, and when.
    pub version: Version,
    pub at: SteadyTime,
}

pub(super) struct HeadroomRequest {
    pub application: ApplicationId,
    /// The reply waits until a plan that has seen this version has been applied, or is lost.
    pub after_plan_for: Option<Version>,
    pub reply: oneshot::Sender<Resources>,
}

pub(super) type Report = Box<dyn FnOnce(&Scheduler, &Cluster) + Send>;

pub(crate) struct PlannerHandle {
    requests: Sender<HeadroomRequest>,
    asks: Sender<EarlyAsk>,
    reports: Sender<Report>,
    headrooms: Arc<Headrooms>,
}

/// The planner's end.
pub(crate) struct Inbox {
    pub(super) requests: Receiver<HeadroomRequest>,
    pub(super) asks: Receiver<EarlyAsk>,
    pub(super) reports: Receiver<Report>,
    pub(super) headrooms: Arc<Headrooms>,
}

pub(crate) fn channel() -> (PlannerHandle, Inbox) {
    // A bounded channel would take all its memory at once, so `request` bounds the first.
    let (requests, asks, reports) =
        (unbounded(), bounded(QUEUED_EARLY_ASKS), bounded(QUEUED_REPORTS));
    let headrooms = Arc::<Headrooms>::default();
    let inbox = Inbox {
        requests: requests.1,
        asks: asks.1,
        reports: reports.1,
        headrooms: headrooms.clone(),
    };
    (PlannerHandle { requests: requests.0, asks: asks.0, reports: reports.0, headrooms }, inbox)
}

impl PlannerHandle {
    /// Commits the asks together with their plan, and returns the headroom that it leaves. After
    /// `None`, they may or may not commit.
    pub async fn commit_with_plan(&self, host: &impl Host, command: Allocate) -> Option<Resources> {
        let (reply, replied) = oneshot::channel();
        self.asks.try_send(EarlyAsk { command, reply }).ok()?;
        timeout(host, EARLY_ASK_TIMEOUT, replied).await?.ok()
    }

    /// The application's headroom, if that was worked out a moment ago.
    pub fn recent_headroom(&self, host: &impl Host, id: ApplicationId) -> Option<Resources> {
        let now = host.now().steady;
        self.published(id, |known| now.ms_since(known.at) < HEADROOM_REUSED_MS)
    }

    /// The application's headroom, in a view no older than `version`. If the planner is late, it is
    /// the last that was worked out, if any.
    pub async fn headroom(
        &self,
        host: &impl Host,
        id: ApplicationId,
        version: Version,
    ) -> Option<Resources> {
        match self.published(id, |known| known.version >= version) {
            Some(headroom) => Some(headroom),
            None => self.request(host, id, None, HEADROOM_TIMEOUT).await,
        }
    }

    /// Waits for the first plan that has seen `version`, and returns the headroom that it leaves.
    pub async fn await_plan(
        &self,
        host: &impl Host,
        id: ApplicationId,
        version: Version,
    ) -> Option<Resources> {
        self.request(host, id, Some(version), PLAN_TIMEOUT).await
    }

    /// Runs `read` between two plans, on a view no older than the present one. `None` if the
    /// planner does not get to it in time.
    pub async fn report<T: Send + 'static>(
        &self,
        host: &impl Host,
        read: impl FnOnce(&Scheduler, &Cluster) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        let report: Report = Box::new(move |scheduler, cluster| {
            if !reply.is_canceled() {
                _ = reply.send(read(scheduler, cluster));
            }
        });
        let exchange = async {
            self.reports.send(report).await.ok()?;
            replied.await.ok()
        };
        timeout(host, REPORT_TIMEOUT, exchange).await.flatten()
    }

    async fn request(
        &self,
        host: &impl Host,
        application: ApplicationId,
        after_plan_for: Option<Version>,
        limit: Duration,
    ) -> Option<Resources> {
        let (reply, replied) = oneshot::channel();
        let answer = async {
            if self.requests.len() >= QUEUED_REQUESTS {
                return None;
            }
            self.requests.try_send(HeadroomRequest { application, after_plan_for, reply }).ok()?;
            timeout(host, limit, replied).await?.ok()
        };
        answer.await.or_else(|| self.published(application, |_| true))
    }

    fn published(
        &self,
        id: ApplicationId,
        will_do: impl Fn(&Headroom) -> bool,
    ) -> Option<Resources> {
        self.headrooms.get(&id).filter(|known| will_do(known)).map(|known| known.resources.clone())
    }
}
