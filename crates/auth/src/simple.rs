//! Hadoop's simple authentication, in which a caller only states its name.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderMap, header};
use nix::unistd::{Uid, User};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use triply_model::CallError;
use triply_net::blocking::spawn_in_turn;
use triply_net::listener::Peer;
use triply_net::shares::Shares;
use triply_proto::v1::{AuthMethod, Role};

use crate::groups::absent_is_none;
use crate::{Principal, socket_owner};

/// The account that runs the containers of unproven names, unless another is set.
pub const SHARED_ACCOUNT: &str = "triply-shared";
/// It fetches public files for every user, and stands for any account of another user namespace.
const NOBODY: Uid = Uid::from_raw(65534);
/// A request with one of these was sent on someone else's behalf, so its socket is not theirs.
const RELAY_HEADERS: [&str; 4] = ["via", "forwarded", "x-forwarded-for", "x-real-ip"];
/// So many pairs of an unproven name and its host are logged, each once.
const LOGGED_CALLERS: usize = 1000;
const LOOKUPS_PER_ACCOUNT: usize = 4;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// What becomes of a name that comes with no proof.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnprovenNames {
    /// It has that user's rights, as in Hadoop.
    Believe,
    /// It picks no account, administers nothing, and is kept from what proven users own.
    #[default]
    Isolate,
    Refuse,
}

/// Decides what a stated name is worth. Whether its host may call at all is checked before.
pub struct SimpleAuthenticator {
    level: UnprovenNames,
    /// Many users' containers run under it, so owning a socket as it proves nobody's name.
    shared_account: String,
    /// The name by which the daemon is known.
    host: String,
    unproven: AtomicU64,
    logged: Mutex<HashSet<(String, IpAddr)>>,
    /// By user id.
    lookups: Shares<u32>,
}

struct Account {
    name: String,
    is_the_daemons: bool,
}

impl SimpleAuthenticator {
    pub fn new(level: UnprovenNames, shared_account: String, host: String) -> Self {
        Self {
            level,
            shared_account,
            host,
            unproven: AtomicU64::new(0),
            logged: Mutex::default(),
            lookups: Shares::new(LOOKUPS_PER_ACCOUNT),
        }
    }

    /// How many connections and HTTP requests have stated a name without proof.
    pub fn unproven_callers(&self) -> u64 {
        self.unproven.load(Ordering::Relaxed)
    }

    /// The caller of a Hadoop IPC connection.
    pub async fn connection(&self, name: &str, peer: Peer) -> Result<Principal, CallError> {
        self.judge(Some(name), self.local_account(peer).await?, peer.ip())
    }

    /// The caller of an HTTP request, who may have no name.
    pub async fn request(
        &self,
        name: Option<&str>,
        headers: &HeaderMap,
        peer: Peer,
    ) -> Result<Principal, CallError> {
        let is_relayed = RELAY_HEADERS.iter().any(|header| headers.contains_key(*header));
        let is_direct = !is_relayed && self.is_meant_for_this_host(headers);
        let account = if is_direct { self.local_account(peer).await? } else { None };
        self.judge(name, account, peer.ip())
    }

    /// Any site can point its own name at loopback, and then read through a local user's browser.
    fn is_meant_for_this_host(&self, headers: &HeaderMap) -> bool {
        let Some(named) = headers.get(header::HOST) else { return true };
        Authority::try_from(named.as_bytes()).is_ok_and(|named| {
            let host = named.host().trim_matches(['[', ']']);
            host.parse::<IpAddr>().is_ok()
                || ["localhost", &self.host].iter().any(|own| own.eq_ignore_ascii_case(host))
        })
    }

    /// The account of one of Hadoop's own NodeManagers, which can prove nothing without Kerberos.
    pub fn stock_account(&self, name: &str, peer: IpAddr) -> Result<Principal, CallError> {
        if self.level == UnprovenNames::Refuse {
            return Err(CallError::denied(
                "`unproven_names` is \"refuse\" here, so Hadoop's NodeManager needs Kerberos",
            ));
        }
        Principal::user(name, AuthMethod::Believed, peer)
    }

    /// Refuses a caller with no name, if only proven ones are served.
    pub fn check_named(&self, caller: &Principal) -> Result<(), CallError> {
        if self.level == UnprovenNames::Refuse && caller.method() == AuthMethod::Anonymous {
            return Err(CallError::unauthenticated(
                "only proven callers are served here; send the token from `triply login --print` as `X-Hadoop-Delegation-Token`",
            ));
        }
        Ok(())
    }

    fn judge(
        &self,
        name: Option<&str>,
        account: Option<Account>,
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        if let Some(account) = account.filter(|own| name.is_none_or(|name| name == own.name)) {
            let mut owner = Principal::user(&account.name, AuthMethod::SocketOwner, peer)?;
            // It can read the daemon's key anyway.
            if account.is_the_daemons {
                owner.0.set_role(Role::Admin);
            }
            return Ok(owner);
        }
        let Some(name) = name else { return Ok(Principal::anonymous(peer)) };
        let claimed = Principal::user(name, AuthMethod::Claimed, peer)?;
        self.count(name, peer);
        match self.level {
            UnprovenNames::Believe => Principal::user(name, AuthMethod::Believed, peer),
            UnprovenNames::Isolate => Ok(claimed),
            UnprovenNames::Refuse => Err(CallError::denied(format!(
                "nothing proves the name {name}, and only proven callers are served here; run `triply login`"
            ))),
        }
    }

    fn count(&self, name: &str, peer: IpAddr) {
        self.unproven.fetch_add(1, Ordering::Relaxed);
        let mut logged = self.logged.lock();
        if logged.len() < LOGGED_CALLERS && logged.insert((name.to_owned(), peer)) {
            tracing::info!(user = ?name, host = %peer, "a caller gave a name without proof");
        }
    }

    async fn local_account(&self, peer: Peer) -> Result<Option<Account>, CallError> {
        let owner = spawn_blocking(move || socket_owner::look_up(peer)).await;
        let owner = owner.unwrap_or_else(|cause| Err(cause.into())).inspect_err(|cause| {
            tracing::warn!("cannot ask the kernel who owns a local connection: {cause}");
        });
        let Some(uid) = owner.ok().flatten().filter(|uid| *uid != NOBODY) else { return Ok(None) };
        let name = self.name_of(uid).await.map_err(|cause| {
            CallError::unavailable(format!("cannot look up the account {uid}: {cause}"))
        })?;
        let account = |name| Account { name, is_the_daemons: uid == Uid::effective() };
        Ok(name.filter(|name| *name != self.shared_account).map(account))
    }

    /// The answer may come from a directory server, which may hang.
    async fn name_of(&self, uid: Uid) -> io::Result<Option<String>> {
        let lookup = async {
            let turn = self.lookups.take(&uid.as_raw(), 1).await;
            let found = spawn_in_turn(turn, move || absent_is_none(User::from_uid(uid)));
            Ok(found.await??.map(|user| user.name))
        };
        timeout(LOOKUP_TIMEOUT, lookup).await?
    }
}
