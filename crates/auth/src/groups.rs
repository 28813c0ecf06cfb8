//! A user's groups, for ACLs and placement rules. Hadoop's `Groups` keeps the same kind of cache.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Group, User, getgrouplist};
use parking_lot::Mutex;
use triply_model::CallError;

/// As in Hadoop. The system's answer may come from a directory server.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// A directory that is down often says that the user does not exist, so that is not kept for long.
const UNKNOWN_USER_FRESH_FOR: Duration = Duration::from_secs(5);
const CACHED_USERS: usize = 10_000;

pub struct Groups {
    configured: BTreeMap<String, Vec<String>>,
    cached: Mutex<HashMap<String, Cached>>,
    revision: Box<dyn Fn() -> u64 + Send + Sync>,
}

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
        Self { configured, cached: Mutex::default(), revision: Box::new(revision) }
    }

    pub async fn of(&self, user: &str) -> Result<Vec<String>, CallError> {
        if let Some(groups) = self.configured.get(user) {
            return Ok(groups.clone());
        }
        let revision = (self.revision)();
        if let Some(groups) = self.fresh(user, revision, Instant::now()) {
            return Ok(groups);
        }
        let name = user.to_owned();
        let found = tokio::task::spawn_blocking(move || look_up(&name)).await;
        self.record(user, found.unwrap_or_else(|cause| Err(cause.into())), revision, Instant::now())
    }

    fn fresh(&self, user: &str, revision: u64, now: Instant) -> Option<Vec<String>> {
        let cached = self.cached.lock();
        let is_fresh = |each: &&Cached| now < each.fresh_until && each.revision == revision;
        cached.get(user).filter(is_fresh).map(|each| each.groups.clone())
    }

    /// A failure is never cached. The last groups that were found, if any, stand in meanwhile.
    fn record(
        &self,
        user: &str,
        found: io::Result<Vec<String>>,
        revision: u64,
        now: Instant,
    ) -> Result<Vec<String>, CallError> {
        let mut cached = self.cached.lock();
        let groups = match found {
            Ok(groups) => groups,
            Err(cause) => {
                let problem = format!("cannot look up the groups of {user}: {cause}");
                tracing::warn!("{problem}");
                let last = cached.get(user).filter(|last| !last.groups.is_empty());
                return last.map(|last| last.groups.clone()).ok_or(CallError::unavailable(problem));
            }
        };
        if cached.len() >= CACHED_USERS {
            cached.clear();
        }
        let fresh_until = now + if groups.is_empty() { UNKNOWN_USER_FRESH_FOR } else { FRESH_FOR };
        cached.insert(user.to_owned(), Cached { groups: groups.clone(), fresh_until, revision });
        Ok(groups)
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
fn absent_is_none<T>(found: nix::Result<Option<T>>) -> nix::Result<Option<T>> {
    match found {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        found => found,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_is_not_taken_for_having_no_groups() {
        let (groups, now) = (Groups::new(BTreeMap::new(), || 1), Instant::now());
        let (staff, outage) = (vec!["staff".to_owned()], || Err(Errno::EIO.into()));
        assert!(groups.record("ada", outage(), 1, now).is_err());
        assert_eq!(groups.fresh("ada", 1, now), None);

        groups.record("ada", Ok(staff.clone()), 1, now).unwrap();
        assert_eq!(groups.fresh("ada", 1, now), Some(staff.clone()));
        assert_eq!(groups.fresh("ada", 2, now), None, "the settings have changed");
        let later = now + FRESH_FOR;
        assert_eq!(groups.record("ada", outage(), 1, later).unwrap(), staff);
        assert_eq!(groups.fresh("ada", 1, later), None, "the next call should look again");
    }

    #[test]
    fn the_system_knows_root_and_no_stranger() {
        assert_eq!(look_up("root").unwrap()[0], "root");
        assert!(look_up("nobody of this name").unwrap().is_empty());
    }
}
