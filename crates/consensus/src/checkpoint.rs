//! When to take a snapshot, and how much log to keep.
//!
//! The leader puts checkpoints in the log, and each replica takes its snapshots at them. That
//! gives every member a digest at the same index, at no cost beyond the snapshot's own.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::error::Unavailable;
use crate::local::LocalReplica;
use crate::proposal::Proposer;
use crate::types::Command;

/// A quiet cluster's digests are compared this often, unless it is altogether idle.
const AT_LEAST_EVERY: Duration = Duration::from_secs(600);

const POLL: Duration = Duration::from_millis(20);
/// The next snapshot waits for them all.
const MOST_PURGE_STEPS: u64 = 32;

/// Commits a checkpoint, and returns its index.
pub(crate) async fn propose(proposer: &Proposer) -> Result<u64, Unavailable> {
    let (index, _) = proposer.propose(|| Command::Checkpoint).await?;
    Ok(index)
}

/// Waits for a snapshot at or after the checkpoint at `index`.
pub(crate) async fn until_snapshot_covers(local: &LocalReplica, index: u64) {
    while snapshot_index(local) < Some(index) {
        sleep(POLL).await;
    }
}

fn snapshot_index(local: &LocalReplica) -> Option<u64> {
    local.folder.snapshot.summary().map(|snapshot| snapshot.index)
}

/// Never returns. On a follower its proposals fail, and it tries again after the next entry.
pub(crate) async fn propose_when_due(local: &LocalReplica, proposer: &Proposer) {
    let mut progress = local.progress.clone();
    let (mut checkpoint, mut since) = (None, Instant::now());
    while progress.changed().await.is_ok() {
        let now = *progress.borrow_and_update();
        if now.checkpoint != checkpoint {
            (checkpoint, since) = (now.checkpoint, Instant::now());
        }
        let state_bytes = local.folder.snapshot.summary().map_or(0, |last| last.size_bytes);
        let due = local.tuning.wants_snapshot(now.entries, now.bytes, state_bytes)
            || now.rekeyed_at > now.checkpoint
            || (now.entries > 0 && since.elapsed() >= AT_LEAST_EVERY);
        if due && let Ok(index) = propose(proposer).await {
            until_snapshot_covers(local, index).await;
        }
    }
    // The machine has stopped. The leadership tracker ends once Raft's metrics say why.
    std::future::pending().await
}

/// Builds a snapshot at each checkpoint, then purges the log up to the snapshot before it, so that
/// a follower that is only a little behind needs no snapshot. Entries from before a change of key
/// are not kept even for that. Never returns.
pub(crate) async fn compact(local: &LocalReplica) {
    let mut progress = local.progress.clone();
    loop {
        let previous = snapshot_index(local);
        if progress.wait_for(|at| at.checkpoint > snapshot_index(local)).await.is_err() {
            return std::future::pending().await;
        }
        // openraft ignores the request while it is busy with another.
        while snapshot_index(local) == previous {
            _ = local.raft.trigger().snapshot().await;
            sleep(POLL).await;
        }
        // openraft purges no further than the snapshot that it knows, and hears of this one only
        // when the last one's file has been released.
        let latest = snapshot_index(local);
        while local.metrics().snapshot.map(|id| id.index) < latest {
            sleep(POLL).await;
        }
        let rekeyed_at = progress.borrow().rekeyed_at.filter(|index| Some(*index) <= latest);
        if let Some(last_unwanted) = previous.max(rekeyed_at) {
            purge_through(local, last_unwanted).await;
        }
    }
}

/// Purges in steps, because the log syncs nothing while it deletes files.
async fn purge_through(local: &LocalReplica, last: u64) {
    let wal = &local.folder.wal;
    let (first, steps) = (wal.indexes().start, wal.file_count().min(MOST_PURGE_STEPS));
    for step in 1..steps {
        let index = last - last.saturating_sub(first) * (steps - step) / steps;
        _ = local.raft.trigger().purge_log(index).await;
        sleep(POLL).await;
    }
    _ = local.raft.trigger().purge_log(last).await;
}
