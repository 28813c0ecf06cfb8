//! Ends a stream of appends that its follower has stopped answering.
//!
//! A follower whose disk hangs still answers heartbeats and keep-alive probes. While its stream is
//! open, openraft purges nothing that it lacks, and so the leader's log would fill the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::time::timeout;
use tonic::Status;

/// The requests of one stream that have been sent, and not answered yet.
#[derive(Default)]
pub(super) struct Unanswered(Arc<AtomicU64>);

impl Unanswered {
    pub fn count<S: Stream>(&self, requests: S) -> impl Stream<Item = S::Item> + use<S> {
        let unanswered = self.0.clone();
        requests.inspect(move |_| _ = unanswered.fetch_add(1, Ordering::Relaxed))
    }

    /// Fails once an answer has been due for `limit`, or at most twice that. An idle stream lasts.
    pub fn limit<T>(
        self,
        answers: impl Stream<Item = Result<T, Status>> + Unpin,
        limit: Duration,
    ) -> impl Stream<Item = Result<T, Status>> {
        stream::try_unfold((answers, self.0), move |(mut answers, unanswered)| async move {
            loop {
                let is_due = unanswered.load(Ordering::Relaxed) > 0;
                if let Ok(answer) = timeout(limit, answers.next()).await {
                    unanswered.fetch_sub(1, Ordering::Relaxed);
                    return Ok(answer.transpose()?.map(|answer| (answer, (answers, unanswered))));
                } else if is_due {
                    let problem = format!("no append was answered in {limit:?}; its disk may hang");
                    return Err(Status::deadline_exceeded(problem));
                }
            }
        })
    }
}

#[tokio::test]
async fn an_idle_stream_outlasts_the_limit() {
    let unanswered = Unanswered::default();
    let answers = unanswered.count(stream::iter([Ok(())])).chain(stream::pending());
    let mut answers = Box::pin(unanswered.limit(answers, Duration::from_millis(1)));
    answers.next().await.unwrap().unwrap();
    assert!(timeout(Duration::from_millis(50), answers.next()).await.is_err());
}
