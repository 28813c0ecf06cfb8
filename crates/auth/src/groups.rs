//! A user's groups, for ACLs and placement rules. Hadoop's `Groups` keeps the same kind of cache.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Group, User, getgrouplist};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use triply_model::CallError;
use triply_net::blocking::spawn_in_turn;
use triply_net::shares::Shares;
use triply_proto::v1::Caller;

/// As in Hadoop. The system's answer may come from a directory server.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// A directory that is down often says that the user does not exist, so that is not kept for long.
const UNKNOWN_USER_FRESH_FOR: Duration = Duration::from_secs(5);
const CACHED_USERS: usize = 10_000;
/// A caller waits this long. The lookup goes on, and its answer serves the next call.
const FIRST_LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);
/// The same, when the last answer can stand in.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a stale answer stands in for a lookup that is slow. The user may have left a group since.
const STANDS_IN_FOR: Duration = Duration::from_secs(1800);
/// Each takes a thread for as long as the directory hangs.
const LOOKUPS_AT_ONCE: usize = 32;
const LOOKUPS_FOR_ONE_TENANT: usize = 8;

pub struct Groups {
    configured: BTreeMap<String, Vec<String>>,
    cache: Arc<Cache>,
    revision: Box<dyn Fn() -> u64 + Send + Sync>,
    /// A tenant has one lookup at a time of each user.
    turns: Shares<(String, String)>,
    threads: Arc<Semaphore>,
    /// Each tenant's part of the threads, since one may ask about many names.
    parts: Shares<String>,
}

#[derive(Default)]
struct Cache(Mutex<HashMap<String, Cached>>);

struct Cached {
    groups: Vec<String>,
    fresh_until: Instant,
    revision: u64,
}

impl Groups {
    /// `revision` gives that of the cluster's settings. What was looked up under another is stale,
    /// which is how one refresh reaches every daemon.
    pub fn new(
        configured: BTreeMap<String, Vec<String>>,
        revision: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self {
            configured,
            cache: Arc::default(),
            revision: Box::new(revision),
            turns: Shares::new(1),
            threads: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)),
            parts: Shares::new(LOOKUPS_FOR_ONE_TENANT),
        }
    }

    pub async fn of(&self, caller: &Caller) -> Result<Vec<String>, CallError> {
        self.of_user(&caller.name, caller.tenant()).await
    }

    /// `tenant` is the one who asks.
    pub async fn of_user(&self, user: &str, tenant: &str) -> Result<Vec<String>, CallError> {
        match self.configured.get(user) {
            Some(groups) => Ok(groups.clone()),
            None => self.cached_or(user, tenant, look_up).await,
        }
    }

    async fn cached_or(
        &self,
        user: &str,
        tenant: &str,
        look_up: impl FnOnce(&str) -> io::Result<Vec<String>> + Send + 'static,
    ) -> Result<Vec<String>, CallError> {
        let revision = (self.revision)();
        let fresh = || self.cache.fresh(user, revision, Instant::now());
        if let Some(groups) = fresh() {
            return Ok(groups);
        }
        let lookup = async {
            let turn = self.turns.take(&(tenant.to_owned(), user.to_owned()), 1).await;
            if let Some(groups) = fresh() {
                return Ok(groups);
            }
            let part = self.parts.take(tenant, 1).await;
            let thread = self.threads.clone().acquire_owned().await;
            let (cache, user) = (self.cache.clone(), user.to_owned());
            let find = move || {
                look_up(&user).inspect(|found| cache.store(&user, found, revision, Instant::now()))
            };
            spawn_in_turn((turn, part, thread), find).await?
        };
        let recent = self.cache.recent(user, revision, Instant::now());
        let limit = if recent.is_some() { LOOKUP_TIMEOUT } else { FIRST_LOOKUP_TIMEOUT };
        // A failure is never cached. The last groups that were found, if any, stand in meanwhile.
        let (cause, stand_in): (io::Error, _) = match timeout(limit, lookup).await {
            Ok(Ok(groups)) => return Ok(groups),
            Ok(Err(cause)) => (cause, self.cache.last(user)),
            Err(late) => (late.into(), recent),
        };
        let problem = format!("cannot look up the groups of {user}: {cause}");
        tracing::warn!("{problem}");
        stand_in.ok_or(CallError::unavailable(problem))
    }
}

impl Cache {
    fn fresh(&self, user: &str, revision: u64, now: Instant) -> Option<Vec<String>> {
        let cached = self.0.lock();
        let is_fresh = |each: &&Cached| now < each.fresh_until && each.revision == revision;
        cached.get(user).filter(is_fresh).map(|each| each.groups.clone())
    }

    fn recent(&self, user: &str, revision: u64, now: Instant) -> Option<Vec<String>> {
        let then = now.checked_sub(STANDS_IN_FOR)?;
        self.fresh(user, revision, then).filter(|groups| !groups.is_empty())
    }

    fn last(&self, user: &str) -> Option<Vec<String>> {
        self.0.lock().get(user).map(|last| last.groups.clone()).filter(|last| !last.is_empty())
    }

    fn store(&self, user: &str, groups: &[String], revision: u64, now: Instant) {
        let mut cached = self.0.lock();
        if cached.len() >= CACHED_USERS {
            // Anyone can make up names, and those must not push out the real users.
            cached.retain(|_, each| !each.groups.is_empty());
            if cached.len() >= CACHED_USERS * 9 / 10 {
                cached.clear();
            }
        }
        let fresh_until = now + if groups.is_empty() { UNKNOWN_USER_FRESH_FOR } else { FRESH_FOR };
        cached.insert(user.to_owned(), Cached { groups: groups.to_vec(), fresh_until, revision });
    }
}

/// The primary group comes first. A user whom the system does not know has none.
fn look_up(user: &str) -> io::Result<Vec<String>> {
    let Some(account) = absent_is_none(User::from_name(user))? else { return Ok(Vec::new()) };
    let mut ids = getgrouplist(&CString::new(user)?, account.gid)?;
    ids.sort_by_key(|id| *id != account.gid);
    let mut names = Vec::new();
    for id in ids {
        names.extend(absent_is_none(Group::from_gid(id))?.map(|group| group.name));
    }
    Ok(names)
}

/// Some name services report a missing entry as an error (see getpwnam(3)).
pub(crate) fn absent_is_none<T>(found: nix::Result<Option<T>>) -> nix::Result<Option<T>> {
    match found {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        found => found,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::sync::mpsc;

    use tokio::sync::RwLock;

    use super::*;

    fn staff(_: &str) -> io::Result<Vec<String>> {
        Ok(vec!["staff".to_owned()])
    }

    fn outage(_: &str) -> io::Result<Vec<String>> {
        Err(Errno::EIO.into())
    }

    #[tokio::test]
    async fn a_failed_lookup_is_not_taken_for_having_no_groups() {
        static REVISION: AtomicU64 = AtomicU64::new(1);
        let groups = Groups::new(BTreeMap::new(), || REVISION.load(Ordering::Relaxed));
        let unknown = |_: &str| Ok(Vec::new());
        assert!(groups.cached_or("ada", "ada", outage).await.is_err());
        assert_eq!(groups.cached_or("ada", "ada", staff).await.unwrap(), ["staff"]);
        assert_eq!(
            groups.cached_or("ada", "ada", unknown).await.unwrap(),
            ["staff"],
            "it is fresh"
        );
        assert_eq!(groups.cache.fresh("ada", 1, Instant::now() + FRESH_FOR), None);

        REVISION.store(2, Ordering::Relaxed);
        assert_eq!(groups.cached_or("ada", "ada", outage).await.unwrap(), ["staff"]);
        assert!(groups.cached_or("ada", "ada", unknown).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_lookup_that_hangs_holds_up_nobody_and_serves_the_next_call() {
        let groups = Groups::new(BTreeMap::new(), || 1);
        let (answer, answered) = mpsc::channel::<()>();
        let hangs =
            move |user: &str| answered.recv().map_or_else(|_| staff(user), |()| outage(user));
        groups.cache.store("ada", &["earlier".to_owned()], 1, Instant::now() - FRESH_FOR);
        assert_eq!(groups.cached_or("ada", "ada", hangs).await.unwrap(), ["earlier"]);
        assert_eq!(groups.cached_or("bob", "bob", staff).await.unwrap(), ["staff"]);
        drop(answer);
        assert_eq!(groups.cached_or("ada", "ada", outage).await.unwrap(), ["staff"]);
    }

    #[tokio::test]
    async fn a_tenant_that_asks_about_many_names_leaves_threads_for_the_others() {
        let (groups, outage) =
            (Arc::new(Groups::new(BTreeMap::new(), || 1)), Arc::new(RwLock::new(())));
        let _lasts = outage.write().await;
        for number in 0..2 * LOOKUPS_AT_ONCE {
            let (groups, outage) = (groups.clone(), outage.clone());
            let hangs = move |user: &str| {
                drop(outage.blocking_read());
                staff(user)
            };
            tokio::spawn(async move { groups.cached_or(&number.to_string(), "", hangs).await });
        }
        while groups.threads.available_permits() > LOOKUPS_AT_ONCE - LOOKUPS_FOR_ONE_TENANT {
            tokio::task::yield_now().await;
        }
        assert_eq!(groups.cached_or("ada", "ada", staff).await.unwrap(), ["staff"]);
    }

    #[test]
    fn an_old_answer_does_not_stand_in_for_a_slow_lookup() {
        let (cache, now) = (Cache::default(), Instant::now());
        cache.store("ada", &["admins".to_owned()], 1, now);
        let stands_in = |revision, age| cache.recent("ada", revision, now + age).is_some();
        assert!(stands_in(1, STANDS_IN_FOR));
        assert!(!stands_in(1, FRESH_FOR + STANDS_IN_FOR) && !stands_in(2, FRESH_FOR));
    }

    #[test]
    fn names_that_nobody_has_push_out_no_user() {
        let (cache, now) = (Cache::default(), Instant::now());
        cache.store("ada", &["staff".to_owned()], 1, now);
        (0..2 * CACHED_USERS).for_each(|number| cache.store(&number.to_string(), &[], 1, now));
        assert!(cache.last("ada").is_some() && cache.0.lock().len() <= CACHED_USERS);
    }

    #[test]
    fn the_system_knows_root_and_no_stranger() {
        assert_eq!(look_up("root").unwrap()[0], "root");
        assert!(look_up("nobody of this name").unwrap().is_empty());
    }
}
