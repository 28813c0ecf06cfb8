//! How a client or a master learns which daemons have been revoked, so that it calls none of them.
//!
//! A revoked replica would not say so itself, so all are asked, and a majority decides.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use triply_net::failover::Failover;
use triply_proto::Method;
use triply_proto::v1::{ListRevocationsRequest, Revocations, Token};

use crate::request::request_as;

/// The list is asked for again this often, while calls are being made.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// Reached only if no majority answers alike.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps the revocations of a connection's [`Tls`](triply_net::tls::Tls) up to date.
#[derive(Clone, Default)]
pub(crate) struct RevocationWatch {
    /// Set once there is a list.
    asked_at: Arc<OnceCell<Mutex<Instant>>>,
}

impl RevocationWatch {
    /// Takes a first list from elsewhere.
    pub fn begin_with(&self, replicas: &Failover, list: Revocations) {
        replicas.tls().set_revoked(list.revoked_ms);
        _ = self.asked_at.set(Instant::now().into());
    }

    /// Waits for the first list. Later ones arrive in the background.
    pub async fn refresh(&self, replicas: &Failover, token: Option<&Token>) {
        let first = || async {
            // Boxed, so that other calls do not each keep the room for it.
            Box::pin(learn(replicas.clone(), token.cloned())).await;
            Instant::now().into()
        };
        let mut asked_at = self.asked_at.get_or_init(first).await.lock();
        if asked_at.elapsed() >= FRESH_FOR {
            *asked_at = Instant::now();
            tokio::spawn(learn(replicas.clone(), token.cloned()));
        }
    }
}

async fn learn(replicas: Failover, token: Option<Token>) {
    let mut held = Revocations { revoked_ms: replicas.tls().revoked() };
    let question = ListRevocationsRequest { stale: true, held_sum: Some(held.sum()) };
    let ask = |(_, channel)| {
        timeout(ANSWER_TIMEOUT, Method::send(channel, request_as(token.as_ref(), question)))
    };
    let mut pending: FuturesUnordered<_> = replicas.channels().into_iter().map(ask).collect();
    let (majority, mut answers) = (pending.len() / 2 + 1, Vec::new());
    while let Some(answer) = pending.next().await {
        let Ok(Ok(answer)) = answer else { continue };
        if answers.iter().filter(|earlier| **earlier == answer).count() + 1 >= majority {
            answers = vec![answer];
            break;
        }
        answers.push(answer);
    }
    // Without a majority, the word of any one replica counts.
    for (name, revoked_ms) in answers.into_iter().flat_map(|answer| answer.revoked_ms) {
        let known_ms = held.revoked_ms.entry(name).or_default();
        *known_ms = revoked_ms.max(*known_ms);
    }
    replicas.tls().set_revoked(held.revoked_ms);
}
