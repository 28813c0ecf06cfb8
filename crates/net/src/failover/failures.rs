//! What the failed tries of one call add up to: go on, pause, or give up.

use std::collections::BTreeMap;
use std::error::Error;
use std::iter;
use std::time::Duration;

use tonic::{Code, Status};

use crate::tls::{Distrust, TlsError};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Whether another try may go better. Either way, the call may have taken effect.
pub fn is_retryable(status: &Status) -> bool {
    // Only a status made on this side, from a broken connection, has a source.
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded)
}

pub(super) struct Failures {
    tries: usize,
    latest: BTreeMap<String, Option<Status>>,
}

impl Failures {
    pub fn new(addresses: impl Iterator<Item = String>) -> Self {
        Self { tries: 0, latest: addresses.map(|address| (address, None)).collect() }
    }

    /// Says how long to pause before the next try, unless trying is pointless.
    pub fn note(&mut self, address: &str, status: Status) -> Result<Duration, Status> {
        self.tries += 1;
        self.latest.insert(address.to_owned(), Some(status));
        if let Some(cause) = self.distrust() {
            return Err(Status::unauthenticated(cause.to_string()));
        }
        if !self.tries.is_multiple_of(self.latest.len()) {
            return Ok(Duration::ZERO);
        }
        let earlier_rounds = (self.tries / self.latest.len() - 1).min(16);
        let pause = (FIRST_PAUSE * (1 << earlier_rounds)).min(LONGEST_PAUSE);
        // Jitter keeps a cluster's nodes from all coming back at once.
        Ok(pause.mul_f64(rand::random_range(0.5..=1.0)))
    }

    /// One replica with a bad certificate is merely down. A majority means the wrong cluster.
    /// A revoked server is of this cluster, and is down until it has a new certificate.
    fn distrust(&self) -> Option<&TlsError> {
        let statuses = self.latest.values().flatten();
        let causes = statuses.filter_map(|status| TlsError::distrust_behind(status));
        causes
            .filter(|it| {
                !matches!(it, TlsError::PeerCertificate { cause: Distrust::Revoked(_), .. })
            })
            .nth(self.latest.len() / 2)
    }

    /// A line for each server.
    pub fn describe(&self) -> String {
        let line = |(address, status): (_, &Option<Status>)| {
            format!("\n  {address}: {}", status.as_ref().map_or("silent".into(), root_cause))
        };
        self.latest.iter().map(line).collect()
    }
}

fn root_cause(status: &Status) -> String {
    let causes = iter::successors(status.source(), |&cause| cause.source());
    match causes.last() {
        Some(cause) => match cause.downcast_ref() {
            Some(TlsError::Unreachable { cause, .. }) => cause.to_string(),
            _ => cause.to_string(),
        },
        None => status.message().to_owned(),
    }
}
