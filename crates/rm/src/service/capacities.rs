//! What applications' reports need from the planner, kept for a moment.
//!
//! Clients poll those reports, and the planner's time must not grow with their number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use triply_model::{ApplicationId, Resources};

const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Capacities {
    /// Each queue's guaranteed or fair share of the cluster, in millionths.
    pub shares: BTreeMap<String, u64>,
    pub reserved: BTreeMap<ApplicationId, Resources>,
}

/// When the planner was last asked, and its last answer.
#[derive(Default)]
pub(super) struct RecentCapacities(Mutex<(Option<Instant>, Arc<Capacities>)>);

impl RecentCapacities {
    /// One caller at a time asks the planner. The others take the last answer meanwhile.
    pub async fn get<F>(&self, ask_planner: impl FnOnce() -> F) -> Arc<Capacities>
    where
        F: Future<Output = Option<Capacities>>,
    {
        {
            let (asked, capacities) = &mut *self.0.lock();
            if asked.is_some_and(|asked| asked.elapsed() < KEPT_FOR) {
                return capacities.clone();
            }
            *asked = Some(Instant::now());
        }
        let fresh = ask_planner().await;
        let (_, capacities) = &mut *self.0.lock();
        if let Some(fresh) = fresh {
            *capacities = Arc::new(fresh);
        }
        capacities.clone()
    }
}
