//! How the remaining values are written: states in YARN's words, and secrets not at all.

use std::fmt;

use triply_model::acl::AccessList;
use triply_model::exit_status;

use crate::store;
use crate::v1::{
    self, ApplicationState, AttemptState, ContainerState, Exit, FinalStatus, LogAggregation,
    MasterKey, NodeState, Token,
};

macro_rules! written_in_yarns_words {
    ($($state:ty: $prefix:literal,)*) => {$(
        impl $state {
            /// YARN's word for this, such as `RUNNING`.
            pub fn word(self) -> &'static str {
                &self.as_str_name()[$prefix.len()..]
            }

            /// Reads YARN's word, in any letter case.
            pub fn from_word(word: &str) -> Option<Self> {
                Self::from_str_name(&format!("{}{}", $prefix, word.trim().to_ascii_uppercase()))
            }
        }

        impl fmt::Display for $state {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }
    )*};
}

written_in_yarns_words! {
    ApplicationState: "APPLICATION_STATE_",
    AttemptState: "ATTEMPT_STATE_",
    ContainerState: "CONTAINER_STATE_",
    FinalStatus: "FINAL_STATUS_",
    LogAggregation: "LOG_AGGREGATION_",
    NodeState: "NODE_STATE_",
    store::ApplicationState: "APPLICATION_STATE_",
    store::AttemptState: "ATTEMPT_STATE_",
    store::FinalStatus: "FINAL_STATUS_",
}

impl ApplicationState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Accepted | Self::Running)
    }
}

impl Exit {
    pub fn new(status: i32, diagnostics: impl Into<String>) -> Self {
        Self { status, diagnostics: diagnostics.into() }
    }

    /// The cluster ended the container, so this is not held against the application.
    pub fn is_blameless(&self) -> bool {
        exit_status::is_blameless(self.status)
    }
}

macro_rules! access_lists {
    ($($acl:ty),*) => {$(
        impl AccessList for $acl {
            fn admits_everyone(&self) -> bool {
                self.everyone
            }

            fn users(&self) -> &[String] {
                &self.users
            }

            fn groups(&self) -> &[String] {
                &self.groups
            }
        }
    )*};
}

access_lists!(v1::Acl, store::Acl);

impl v1::Acl {
    pub fn admits(&self, caller: &v1::Caller) -> bool {
        AccessList::admits(self, &caller.name, &caller.groups)
    }
}

impl store::Acl {
    pub fn admits(&self, caller: &store::Caller) -> bool {
        AccessList::admits(self, &caller.name, &caller.groups)
    }
}

impl v1::Revocations {
    /// Every revocation changes it, so it tells whether two lists are the same.
    pub fn sum(&self) -> u64 {
        self.revoked_ms.values().copied().fold(0, u64::wrapping_add)
    }
}

impl fmt::Debug for store::MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterKey").field("id", &self.id).finish_non_exhaustive()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterKey").field("id", &self.id).finish_non_exhaustive()
    }
}
