//! Calling the issuers of tokens. Each has queues of its own, so a slow one holds up no other.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use triply_net::shares::Shares;
use triply_proto::v1::Token;
use triply_storage::issuer::{Failure, Issuer};

/// Enough to pass over a silent NameNode.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const CALLS_FOR_UPKEEP: usize = 16;
const CALLS_FOR_SUBMISSIONS: usize = 32;
const CALLS_FOR_ONE_SUBMITTER: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Renew,
    Cancel,
    Issue,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Renew, Self::Cancel, Self::Issue];

    pub fn name(self) -> &'static str {
        match self {
            Self::Renew => "renew",
            Self::Cancel => "cancel",
            Self::Issue => "issue",
        }
    }
}

/// Why a call is made. Submissions never delay the upkeep of jobs that run.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Submission { tenant: &'a str },
    Upkeep,
}

/// By URL.
pub struct Issuers(BTreeMap<String, Queued>);

struct Queued {
    issuer: Issuer,
    upkeep: Semaphore,
    submissions: Semaphore,
    submitters: Shares<String>,
    /// By operation.
    failures: [AtomicU64; 3],
}

impl Issuers {
    pub fn new(issuers: Vec<Issuer>) -> Self {
        let queued = |issuer| Queued {
            issuer,
            upkeep: Semaphore::new(CALLS_FOR_UPKEEP),
            submissions: Semaphore::new(CALLS_FOR_SUBMISSIONS),
            submitters: Shares::new(CALLS_FOR_ONE_SUBMITTER),
            failures: Default::default(),
        };
        Self(issuers.into_iter().map(|issuer| (issuer.url().to_owned(), queued(issuer))).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Issuer> {
        self.0.values().map(|queued| &queued.issuer)
    }

    /// The configured issuer that the token names. The error says why that cannot be told for now.
    pub async fn find(&self, token: &Token) -> Result<Option<&Issuer>, String> {
        if let Some(named) = self.all().find(|issuer| issuer.is_named_by(token)) {
            return Ok(Some(named));
        }
        let mut lookups = FuturesUnordered::new();
        for issuer in self.all() {
            lookups.push(async move { (issuer, issuer.is_addressed_by(token).await) });
        }
        let mut answer = Ok(None);
        while let Some((issuer, is_addressed)) = lookups.next().await {
            match is_addressed {
                Ok(true) => return Ok(Some(issuer)),
                Ok(false) => {}
                Err(cause) => answer = Err(cause.to_string()),
            }
        }
        answer
    }

    pub async fn renew(&self, url: &str, token: &Token, why: Purpose<'_>) -> Result<u64, Failure> {
        let queued = self.get(url)?;
        queued.call(Operation::Renew, why, queued.issuer.renew(token)).await
    }

    pub async fn cancel(&self, url: &str, token: &Token) -> Result<(), Failure> {
        let queued = self.get(url)?;
        queued.call(Operation::Cancel, Purpose::Upkeep, queued.issuer.cancel(token)).await
    }

    pub async fn issue(&self, url: &str, user: &str, why: Purpose<'_>) -> Result<Token, Failure> {
        let queued = self.get(url)?;
        queued.call(Operation::Issue, why, queued.issuer.issue(user)).await
    }

    pub fn failures(&self, url: &str, operation: Operation) -> u64 {
        self.get(url).map_or(0, |it| it.failures[operation as usize].load(Ordering::Relaxed))
    }

    fn get(&self, url: &str) -> Result<&Queued, Failure> {
        let unknown = || Failure::Other("this replica's `[tokens]` does not lead to it".into());
        self.0.get(url).ok_or_else(unknown)
    }
}

impl Queued {
    async fn call<T>(
        &self,
        operation: Operation,
        why: Purpose<'_>,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let _turn = match why {
            Purpose::Submission { tenant } => {
                (Some(self.submitters.take(tenant, 1).await), self.submissions.acquire().await)
            }
            Purpose::Upkeep => (None, self.upkeep.acquire().await),
        };
        let silent = || Failure::Other(format!("it did not answer within {CALL_TIMEOUT:?}"));
        let answer = timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(silent()));
        if answer.is_err() {
            self.failures[operation as usize].fetch_add(1, Ordering::Relaxed);
        }
        answer
    }
}
