//! Uploads while an application runs, which keep its logs from filling the node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use triply_hadoop::logs::{LogFilter, PatternError};
use triply_proto::v1::ApplicationId;

use super::job::{Retention, Task, Work, filter_of, max_upload_bytes, time_to_upload};
use super::slots::Slots;
use super::survey::{MAX_PIECES, Plan, Survey};
use crate::clock::now_ms;
use crate::disks::remove_tree;
use crate::ledger::{Application, Ledger, Stage};
use crate::logs::LogFolder;
use crate::node::Node;

/// Apart from the uploads at the end, as a container that is short of room cannot wait for those.
static ROLLS: LazyLock<Slots> = LazyLock::new(|| Slots::new(8));
/// The applications that have a roll under way.
static ROLLING: LazyLock<watch::Sender<BTreeSet<ApplicationId>>> = LazyLock::new(Default::default);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An application's patterns, which may take seconds to compile.
type Compiled = Arc<OnceLock<Result<LogFilter, PatternError>>>;

/// An application's place in [`ROLLING`].
struct Turn(ApplicationId);

impl Turn {
    fn take(id: ApplicationId) -> Option<Self> {
        ROLLING.send_if_modified(|rolling| rolling.insert(id)).then(|| Self(id))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        ROLLING.send_if_modified(|rolling| rolling.remove(&self.0));
    }
}

/// Waits for the last roll of an application that is no longer running.
pub async fn ended(id: ApplicationId) {
    ROLLING.subscribe().wait_for(|rolling| !rolling.contains(&id)).await.ok();
}

pub async fn roll_regularly(node: Arc<Node>) {
    if node.config.logs.archive.is_none() {
        return;
    }
    let interval = node.config.logs.roll_interval;
    let mut known = BTreeMap::new();
    loop {
        sleep(interval.min(node.config.disks.check_interval).min(LONGEST_PAUSE)).await;
        let running: BTreeSet<_> = node.read(|ledger| {
            let running = ledger.applications().filter(|it| it.stage() == Stage::Running);
            running.map(|application| application.id).collect()
        });
        known.retain(|id, _| running.contains(id));
        for turn in running.into_iter().filter_map(Turn::take) {
            let (last_due, compiled) =
                known.entry(turn.0).or_insert_with(|| (Instant::now(), Compiled::default()));
            let is_due = last_due.elapsed() >= interval;
            if is_due {
                *last_due = Instant::now();
            }
            node.spawn(roll(node.clone(), turn, compiled.clone(), is_due));
        }
    }
}

/// Goes on until nothing more is due, or the application is over.
async fn roll(node: Arc<Node>, turn: Turn, compiled: Compiled, is_due: bool) {
    let id = turn.0;
    loop {
        match roll_once(&node, id, compiled.clone(), is_due).await {
            Ok(MAX_PIECES) => {}
            Ok(_) => return,
            Err(error) => {
                tracing::warn!("cannot move logs of the running {id} to the archive: {error:#}");
                tokio::select! {
                    () = sleep(LONGEST_PAUSE.min(node.config.logs.roll_interval)) => {}
                    () = node.until(|ledger| running(ledger, id).is_none()) => return,
                }
            }
        }
    }
}

/// Returns how many pieces it has moved.
async fn roll_once(
    node: &Arc<Node>,
    id: ApplicationId,
    compiled: Compiled,
    is_due: bool,
) -> Result<usize> {
    let Some(application) = node.read(|ledger| running(ledger, id).cloned()) else { return Ok(0) };
    let user = application.tenant();
    let survey = move |node: &Node| survey(node, &application, &compiled, is_due);
    let (Plan { pieces, spent }, retention) = node.blocking(survey).await?;
    if !spent.is_empty() {
        // The record comes first, or a restart would find folders missing.
        node.update(|ledger| ledger.forget_log_folders(id, spent.len() as u64));
        node.saved().await;
        node.blocking(move |_| spent.iter().for_each(|folder| remove_tree(folder))).await;
    }
    let count = pieces.len();
    if count == 0 {
        return Ok(0);
    }

    let _slot = tokio::select! {
        slot = ROLLS.take(&user) => slot,
        () = node.until(|ledger| running(ledger, id).is_none()) => return Ok(0),
    };
    // Readers look in the archive only up to the stamp, so it is saved before anything leaves.
    let stamp = node.update(|ledger| ledger.change_archiving(id, |it| it.begin_roll(now_ms())));
    node.saved().await;
    let bytes = pieces.iter().map(|it| it.range.end - it.range.start).fold(0, u64::saturating_add);
    let work = node.read(|ledger| {
        let task = Task::Roll { stamp: stamp?, pieces, retention };
        Some(Work::for_application(node, running(ledger, id)?, task))
    });
    let Some(work) = work else { return Ok(0) };
    work.delegate(node, time_to_upload(bytes)).await?;
    node.metrics.log_rolls.inc();
    Ok(count)
}

/// This blocks.
fn survey(
    node: &Node,
    application: &Application,
    compiled: &Compiled,
    is_due: bool,
) -> Result<(Plan, Retention)> {
    // A later container's token may bring the patterns.
    let filter = match application.archiving.patterns {
        Some(_) => compiled.get_or_init(|| filter_of(application)),
        None => &filter_of(application),
    };
    let filter = filter.as_ref().map_err(|fault| anyhow!("{fault}"))?;
    // Found first, so that a container which starts meanwhile is not taken for a finished one.
    let all = is_due.then(|| LogFolder::find_all(&node.log_disks, application.id));
    let live: BTreeSet<_> = node.read(|ledger| ledger.live().map(|it| it.id).collect());
    // Finished ones wait for the next roll that is due, and there may be thousands of them.
    let folders = all.unwrap_or_else(|| {
        let own = live.iter().filter(|id| id.application() == application.id);
        own.filter_map(|&id| Some((id, LogFolder::find(&node.log_disks, id)?))).collect()
    });
    let survey = Survey {
        limits: &node.config.logs,
        filter,
        max_bytes: max_upload_bytes(node),
        live,
        is_due,
        has_rolled: application.archiving.last_roll.is_some(),
        now_ms: now_ms(),
    };
    Ok((survey.plan(folders), Retention::of(node, filter)))
}

fn running(ledger: &Ledger, id: ApplicationId) -> Option<&Application> {
    ledger.application(id).filter(|application| application.stage() == Stage::Running)
}
