//! Who an access control list admits, as in Hadoop's `AccessControlList`.

/// A list, whether it came in a call or from the state.
pub trait AccessList {
    fn admits_everyone(&self) -> bool;

    fn users(&self) -> &[String];

    fn groups(&self) -> &[String];

    fn admits(&self, user: &str, groups: &[String]) -> bool {
        self.admits_everyone()
            || self.users().iter().any(|listed| listed == user)
            || self.groups().iter().any(|listed| groups.contains(listed))
    }
}
