//! What all calls share.

use std::sync::Arc;

use triply_model::CallError;
use triply_proto::store::{Utilization, UtilizationRequest};
use triply_scheduler::Scheduler;
use triply_state::{Cluster, Rejection};

use crate::host::Host;
use crate::liveness::Liveness;
use crate::monitor::Monitor;
use crate::planner::{self, Planner, PlannerHandle};
use crate::publisher::Subscriptions;
use crate::relay::Relay;
use crate::view::{View, Views};
use crate::waiters::{Notifier, Waiters};

/// One replica's means of answering calls. Any number of tasks may use it at once.
pub struct Calls<H> {
    pub(super) host: H,
    pub(super) views: Arc<Views>,
    pub(super) liveness: Arc<Liveness>,
    pub(super) waiters: Arc<Waiters>,
    pub(super) planner: PlannerHandle,
    pub(super) relay: Relay,
}

/// The host must run each of these for as long as it answers calls.
pub struct Tasks {
    pub planner: Planner,
    pub monitor: Monitor,
    pub notifier: Notifier,
}

impl<H: Host> Calls<H> {
    pub fn new(host: H, subscriptions: Subscriptions) -> (Self, Tasks) {
        let Subscriptions { views, planner: planner_feed, monitor, notifier } = subscriptions;
        let (liveness, waiters) = (Arc::<Liveness>::default(), Arc::new(Waiters::new()));
        let (planner, inbox) = planner::channel();
        let tasks = Tasks {
            planner: Planner::new(planner_feed, inbox),
            monitor: Monitor::new(monitor, views.clone(), liveness.clone()),
            notifier: Notifier { feed: notifier, waiters: waiters.clone() },
        };
        (Self { host, views, liveness, waiters, planner, relay: Relay::default() }, tasks)
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// This replica's own state, which may be behind the leader's.
    pub fn view(&self) -> Arc<View> {
        self.views.latest()
    }

    /// Progress, measured use and last-heard times. Only the leader has any.
    pub fn utilization(&self, request: &UtilizationRequest) -> Utilization {
        self.liveness.utilization(&self.view(), request)
    }

    /// Runs `read` on the planner's thread, between two plans, so it should be brief. `None` if the
    /// planner does not get to it in time.
    pub async fn read_scheduler<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler, &Cluster) -> T + Send + 'static,
    ) -> Option<T> {
        self.planner.report(&self.host, read).await
    }

    /// Reads the leader's state. That may be stale, so a refusal stands only if a read barrier
    /// confirms it.
    pub async fn read_or_refuse<T>(
        &self,
        read: impl Fn(Arc<View>) -> Result<T, Rejection>,
    ) -> Result<T, CallError> {
        if let Ok(accepted) = read(self.view()) {
            return Ok(accepted);
        }
        self.host.read_barrier().await?;
        read(self.view()).map_err(CallError::from)
    }
}
