//! A queue's full name.

use std::borrow::Borrow;
use std::fmt;
use std::iter::successors;
use std::sync::Arc;

const MAX_PATH_BYTES: usize = 512;
const MAX_DEPTH: usize = 16;

/// What a placement rule's queue may have between dots.
pub(super) const VARIABLES: [&str; 5] =
    ["%user", "%primary_group", "%secondary_group", "%application", "%specified"];

/// Such as `root.etl.nightly`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueuePath(Arc<str>);

impl QueuePath {
    pub const ROOT: &str = "root";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part after the last dot.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('.').map_or(&self.0, |(_, name)| name)
    }

    pub fn parent(&self) -> Option<&str> {
        parent_of(&self.0)
    }
}

pub(super) fn parent_of(path: &str) -> Option<&str> {
    path.rsplit_once('.').map(|(parent, _)| parent)
}

/// The queue itself, then each ancestor up to the root.
pub(crate) fn lineage(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |path| parent_of(path))
}

/// What is wrong with a path, if anything.
pub fn path_fault(path: &str) -> Option<&'static str> {
    if path.len() > MAX_PATH_BYTES || path.split('.').count() > MAX_DEPTH {
        Some("a path has at most 16 levels and 512 bytes")
    } else if path.split('.').any(str::is_empty) {
        Some("a part between dots is empty")
    } else if path.chars().any(char::is_control) || path.split('.').any(|p| p != p.trim()) {
        Some("a name has a control character, or a space at one end")
    } else {
        None
    }
}

impl From<&str> for QueuePath {
    fn from(path: &str) -> Self {
        Self(path.into())
    }
}

impl Borrow<str> for QueuePath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for QueuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
