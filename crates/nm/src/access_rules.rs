//! The cluster's rules of access, as a node with Kerberos knows them.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Mutex;
use tonic::Code;
use triply_auth::kerberos::{Authenticated, Kerberos};
use triply_auth::rules::{Applicant, Rules, RulesCache, Service};
use triply_auth::{Groups, Principal};
use triply_client::rpc::RpcClient;
use triply_model::CallError;
use triply_proto::v1::{AccessRules, AttemptId, GetAccessRulesRequest, Role};

/// The node asks again only when a caller comes, so an idle one costs the replicas nothing.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// Short, since a caller waits for it, and the last rules can stand in.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than an election, since no rules can stand in yet.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Kerberized {
    pub kerberos: Kerberos,
    /// New at each start. A client whose cookie is refused shows its ticket again.
    pub cookie_key: Bytes,
    replicas: RpcClient,
    known: Mutex<Option<Known>>,
    /// Counts the changes of the settings that the node has seen.
    changes: Arc<AtomicU64>,
    compiled: RulesCache,
    pub groups: Arc<Groups>,
}

struct Known {
    revision: u64,
    rules: Arc<AccessRules>,
    asked: Instant,
}

impl Kerberized {
    pub fn new(kerberos: Kerberos, replicas: RpcClient) -> Self {
        let changes = Arc::<AtomicU64>::default();
        let seen = changes.clone();
        Self {
            cookie_key: Bytes::from_owner(rand::random::<[u8; 32]>()),
            replicas,
            known: Mutex::default(),
            compiled: RulesCache::new(kerberos.default_realm()),
            groups: Groups::new(Default::default(), move || seen.load(Ordering::Relaxed)).into(),
            changes,
            kerberos,
        }
    }

    /// The user that `client` is, or the one whom it may act as.
    pub async fn user_of(
        &self,
        client: &Authenticated,
        proxy_for: Option<&str>,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        self.rules().await?.user_of(client, proxy_for, peer, &self.groups).await
    }

    /// Checks a master's connection against `cluster.service_acls`.
    pub async fn admit_master(&self, attempt: AttemptId, peer: IpAddr) -> Result<(), CallError> {
        let (rules, name) = (self.rules().await?, attempt.to_string());
        let master = Applicant::named(&name, Role::Master);
        rules.admit_to(Service::Containers, master, peer, &self.groups).await
    }

    async fn rules(&self) -> Result<Arc<Rules>, CallError> {
        let mut known = self.known.lock().await;
        let present = match &*known {
            Some(last) if last.asked.elapsed() < FRESH_FOR => last,
            last => {
                let latest = self.ask(last.as_ref()).await?;
                known.insert(latest)
            }
        };
        let source = || AccessRules::clone(&present.rules);
        self.compiled.get(self.changes.load(Ordering::Relaxed), source).await
    }

    async fn ask(&self, last: Option<&Known>) -> Result<Known, CallError> {
        let request = GetAccessRulesRequest { known_revision: last.map(|last| last.revision) };
        let timeout = if last.is_some() { CALL_TIMEOUT } else { FIRST_CALL_TIMEOUT };
        let answer = self.replicas.with_timeout(timeout).call(request).await;
        let (revision, rules) = match (answer, last) {
            (Ok(answer), _) if answer.rules.is_some() => {
                self.changes.fetch_add(1, Ordering::Relaxed);
                (answer.revision, Arc::new(answer.rules.unwrap_or_default()))
            }
            (_, Some(last)) => (last.revision, last.rules.clone()),
            // A cluster with a replica that lacks this call can have no rules.
            (Err(status), None) if status.code() == Code::Unimplemented => Default::default(),
            (_, None) => {
                let reason = "this node cannot get the cluster's rules of access from a replica";
                return Err(CallError::unavailable(reason));
            }
        };
        Ok(Known { revision, rules, asked: Instant::now() })
    }
}
