//! Removing old applications from the archive.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::job::Work;
use crate::clock::{CautiousClock, Reading};
use crate::node::Node;

const LONGEST_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// Every node offers to sweep, and the archive lets about one do so in each interval.
pub async fn sweep_regularly(node: Arc<Node>) {
    let logs = &node.config.logs;
    let (Some(archive), Some(retain)) = (&logs.archive, logs.retain_archived) else { return };
    let interval = (retain / 10).clamp(Duration::from_secs(1), LONGEST_INTERVAL);
    let retain_ms = retain.as_millis().try_into().unwrap_or(u64::MAX);
    // By the time that a step is believed, every log from before it is due to go anyway.
    let mut clock = CautiousClock::new(retain, Reading::now());
    loop {
        sleep(interval.mul_f64(rand::random_range(0.0..2.0))).await;
        let now_ms = clock.now_ms(Reading::now());
        let sweep = Work::Sweep { interval_ms: interval.as_millis() as u64, retain_ms, now_ms };
        if let Err(error) = sweep.delegate(&node, LONGEST_INTERVAL).await {
            tracing::warn!("cannot remove old logs from {archive}: {error:#}");
        }
    }
}
