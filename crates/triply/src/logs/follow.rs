//! Following an application's logs to its end, giving each byte once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tonic::Status;
use triply_failover::{Failover, is_passing};
use triply_proto::v1::{ApplicationId, ApplicationReport, GetApplicationRequest, NodeAddresses};

use super::{Log, Offsets, Selection, Source, Viewer};

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long after the application's end its containers get to stop writing.
const LAST_WORDS: Duration = Duration::from_secs(20);
/// An unfinished line is held back, so that lines of different logs stay whole, up to this length.
const LONGEST_LINE: usize = 1 << 20;

struct Follower<'a, V> {
    cluster: Failover,
    id: ApplicationId,
    selection: &'a Selection,
    offsets: Mutex<Offsets>,
    viewer: Mutex<&'a mut V>,
    ended: watch::Sender<Option<Instant>>,
    began: Instant,
}

/// Shows what lies beyond `offsets`, through any outage of the replicas, and returns the last report.
pub async fn follow(
    cluster: &Failover,
    id: ApplicationId,
    selection: &Selection,
    offsets: Offsets,
    viewer: &mut impl Viewer,
) -> anyhow::Result<ApplicationReport> {
    let follower = Follower {
        cluster: cluster.with_patience(Duration::MAX),
        id,
        selection,
        offsets: Mutex::new(offsets),
        viewer: Mutex::new(viewer),
        ended: watch::Sender::new(None),
        began: Instant::now(),
    };
    let (found, new_nodes) = mpsc::channel(1);
    Ok(tokio::try_join!(follower.follow_reports(found), follower.follow_nodes(new_nodes))?.0)
}

impl<V: Viewer> Follower<'_, V> {
    async fn follow_reports(
        &self,
        found: mpsc::Sender<NodeAddresses>,
    ) -> anyhow::Result<ApplicationReport> {
        let mut known = BTreeSet::new();
        loop {
            let request =
                GetApplicationRequest { id: self.id, detailed: true, ..Default::default() };
            let answer = self.cluster.call(request).await?;
            self.viewer.lock().report(&answer.application);
            for node in answer.nodes.into_iter().filter(|node| known.insert(node.id.clone())) {
                found.send(node).await?;
            }
            if answer.application.state().is_final() {
                self.ended.send_replace(Some(Instant::now()));
                return Ok(answer.application);
            }
            sleep(self.pause()).await;
        }
    }

    /// Side by side, so that a dead node holds up no other.
    async fn follow_nodes(&self, mut new: mpsc::Receiver<NodeAddresses>) -> anyhow::Result<()> {
        let mut nodes = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(node) = new.recv() => nodes.push(self.follow_or_warn(node)),
                Some(result) = nodes.next() => result?,
                else => return Ok(()),
            }
        }
    }

    async fn follow_or_warn(&self, node: NodeAddresses) -> anyhow::Result<()> {
        if let Err(error) = self.follow_node(&node).await {
            let cause = error.downcast::<Status>()?;
            let warning =
                format!("warning: output on {} may be missing: {}", node.id, cause.message());
            self.viewer.lock().note(&warning);
        }
        Ok(())
    }

    async fn follow_node(&self, node: &NodeAddresses) -> anyhow::Result<()> {
        let source = Source::new(&self.cluster, node)?;
        let (mut ending, mut failed_before) = (self.ended.subscribe(), false);
        loop {
            let ended = *ending.borrow_and_update();
            let overdue = ended.is_some_and(|ended| ended.elapsed() > LAST_WORDS);
            match self.catch_up(&source, overdue).await {
                Ok(finished) if ended.is_some() && (finished || overdue) => return Ok(()),
                Ok(_) => failed_before = false,
                Err(error) if !error.downcast_ref().is_some_and(is_passing) => return Err(error),
                Err(error) if failed_before && self.ended.borrow().is_some() => return Err(error),
                // One timeout may be this process's own doing, if a slow reader held it up.
                Err(_) => failed_before = true,
            }
            let _ = timeout(self.pause(), ending.changed()).await;
        }
    }

    /// Says whether every log is finished.
    async fn catch_up(&self, source: &Source, last_time: bool) -> anyhow::Result<bool> {
        let logs = source.list(self.id, self.selection).await?;
        for log in &logs {
            self.show_news(source, log, log.finished || last_time).await?;
        }
        Ok(logs.iter().all(|log| log.finished))
    }

    async fn show_news(&self, source: &Source, log: &Log, to_the_end: bool) -> anyhow::Result<()> {
        loop {
            let offset = self.offsets.lock().get(&log.key()).copied().unwrap_or(0);
            let data = source.read(log, offset..log.size).await?;
            let is_last = offset + data.len() as u64 == log.size;
            let length = match data.iter().rposition(|&byte| byte == b'\n') {
                _ if is_last && to_the_end => data.len(),
                Some(newline) => newline + 1,
                None if is_last && data.len() < LONGEST_LINE => 0,
                None => data.len(),
            };
            if length > 0 {
                self.viewer.lock().output(log, &data[..length])?;
                self.offsets.lock().insert(log.key(), offset + length as u64);
            }
            if is_last || length == 0 {
                return Ok(());
            }
        }
    }

    /// A short job is noticed promptly, and a long one costs little.
    fn pause(&self) -> Duration {
        let since = self.ended.borrow().unwrap_or(self.began);
        (since.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }
}
