//! How a client or a master learns which daemons have been revoked, so that it calls none of them.
//!
//! A revoked replica would not say so itself, so all are asked, and a majority decides.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::transport::Channel;
use triply_net::failover::Failover;
use triply_proto::Method;
use triply_proto::v1::{ListRevocationsRequest, Revocations, Token};

use crate::request::request_as;

/// The list is asked for again this often, while calls are being made.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// No call is sent on an older list. A busy caller has a new one before then, and so never waits.
const USABLE_FOR: Duration = Duration::from_secs(15);
/// Reached only if no majority answers alike.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A replica that takes longer to catch up may have no leader, and is asked what it knows.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(1);

/// Keeps the revocations of a connection's [`Tls`](triply_net::tls::Tls) up to date.
#[derive(Clone, Default)]
pub(crate) struct RevocationWatch {
    /// By the wall clock, which alone runs on while the machine is suspended.
    asked_at: Arc<Mutex<Option<SystemTime>>>,
    asking: Arc<tokio::sync::Mutex<()>>,
}

impl RevocationWatch {
    /// Takes a first list from elsewhere.
    pub fn begin_with(&self, replicas: &Failover, list: Revocations) {
        replicas.tls().set_revoked(list.revoked_ms);
        *self.asked_at.lock() = Some(SystemTime::now());
    }

    /// Returns once the list is recent enough for a call.
    pub async fn refresh(&self, replicas: &Failover, token: Option<&Token>) {
        let age = self.age();
        if age < FRESH_FOR || (age < USABLE_FOR && self.asking.try_lock().is_err()) {
            return;
        }
        // A revoked replica is asked too. It could reuse a token, but not a certificate.
        let token = token.filter(|_| replicas.tls().identity().is_none());
        let renewal = tokio::spawn(self.clone().renew(replicas.clone(), token.cloned()));
        if age >= USABLE_FOR {
            _ = renewal.await;
        }
    }

    async fn renew(self, replicas: Failover, token: Option<Token>) {
        let _turn = self.asking.lock().await;
        let age = self.age();
        if age >= FRESH_FOR {
            let asked_at = SystemTime::now();
            learn(&replicas, token.as_ref(), age < USABLE_FOR).await;
            *self.asked_at.lock() = Some(asked_at);
        }
    }

    fn age(&self) -> Duration {
        self.asked_at.lock().and_then(|time| time.elapsed().ok()).unwrap_or(Duration::MAX)
    }
}

/// A `stale` list spares the leader, and suits a caller that will soon ask again. Without a barrier,
/// a replica that is behind may agree with the one that has just been revoked.
async fn learn(replicas: &Failover, token: Option<&Token>, stale: bool) {
    let mut held = Revocations { revoked_ms: replicas.tls().revoked() };
    let held_sum = Some(held.sum());
    let send = |channel: Channel, stale: bool| {
        Method::send(channel, request_as(token, ListRevocationsRequest { stale, held_sum }))
    };
    let ask = |(_, channel): (String, Channel)| {
        timeout(ANSWER_TIMEOUT, async move {
            if !stale
                && let Ok(Ok(list)) = timeout(BARRIER_TIMEOUT, send(channel.clone(), false)).await
            {
                return Ok(list);
            }
            send(channel, true).await
        })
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
