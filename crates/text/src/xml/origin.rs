//! Places in files, and errors that name one.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Where something is written. Shown as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub file: Arc<Path>,
    pub line: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum XmlError {
    #[error(transparent)]
    Unreadable(#[from] crate::file::ConfigError),
    #[error("{origin}: {reason}")]
    Invalid { origin: Origin, reason: String },
}

impl Origin {
    pub fn error(&self, reason: impl ToString) -> XmlError {
        XmlError::Invalid { origin: self.clone(), reason: reason.to_string() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}
