//! Reading a caller's record.

use crate::v1::{AuthMethod, Caller};

impl Caller {
    /// Whether the name carries its rights.
    pub fn is_proven(&self) -> bool {
        // A method that this version does not know proves nothing.
        let method = AuthMethod::try_from(self.method).unwrap_or(AuthMethod::Claimed);
        !matches!(method, AuthMethod::Claimed | AuthMethod::Anonymous)
    }

    /// The Kerberos principal if there is one, and otherwise the short name.
    pub fn full_name(&self) -> &str {
        if self.full_name.is_empty() { &self.name } else { &self.full_name }
    }
}
