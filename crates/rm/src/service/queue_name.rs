//! Which queues a name in a query means.

use triply_state::Cluster;

/// A name means the queue that a submission would reach by it. If there is none, it means every
/// queue whose path ends in it, so that one that was made on demand or removed is still found.
pub(crate) enum QueueName {
    Path(String),
    Suffix(String),
}

impl QueueName {
    pub fn resolve(cluster: &Cluster, name: &str) -> Self {
        match cluster.queues().existing_path(name) {
            Some(path) => Self::Path(path),
            None => Self::Suffix(name.to_owned()),
        }
    }

    pub fn is_above(&self, path: &str) -> bool {
        let Self::Path(parent) = self else { return false };
        path.strip_prefix(parent).is_some_and(|below| below.starts_with('.'))
    }

    pub fn means(&self, path: &str) -> bool {
        match self {
            Self::Path(only) => path == only,
            Self::Suffix(suffix) => path
                .strip_suffix(suffix)
                .is_some_and(|above| above.is_empty() || above.ends_with('.')),
        }
    }
}
