//! Lets the next entry tell a follower of the last commit.
//!
//! openraft sends each follower an empty append after each commit. That doubles the messages, and
//! has the followers apply the entry just while the leader is answering its caller.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::internal::AppendRequest;

/// How long an empty append is held back. The timer rounds it up, to about 2 ms.
const WAIT: Duration = Duration::from_millis(1);

/// Drops an empty append if another request follows soon, since that tells all that it would.
pub(super) fn merge(
    requests: impl Stream<Item = AppendRequest> + Send + Unpin + 'static,
) -> BoxStream<'static, AppendRequest> {
    let merged = stream::unfold(requests.fuse(), |mut requests| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + WAIT;
        while request.entries.is_empty()
            && let Ok(Some(later)) = timeout_at(deadline, requests.next()).await
        {
            request = later;
        }
        Some((request, requests))
    });
    merged.boxed()
}

#[tokio::test]
async fn only_an_empty_append_that_another_follows_is_dropped() {
    let append = |entries| AppendRequest {
        entries: vec![Default::default(); entries],
        ..Default::default()
    };
    let requests = stream::iter([0, 1, 0, 0, 2, 3, 0].map(append)).chain(stream::pending());
    let sent: Vec<_> = merge(requests).take(4).map(|request| request.entries.len()).collect().await;
    assert_eq!(sent, [1, 2, 3, 0]);
}
