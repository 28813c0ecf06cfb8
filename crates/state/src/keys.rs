//! The keys that sign tokens.

use bytes::Bytes;
use triply_model::time::ClusterTime;
use triply_proto::store::{KeyRing, MasterKey};

/// Enough that a token outlives several rolls, however short their interval is made.
const RETIRED_KEYS: usize = 8;

/// A key is introduced, so that nodes learn it; then it signs; then it only verifies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys(pub(crate) KeyRing);

impl Keys {
    pub(crate) fn starting_with(key: MasterKey, now: ClusterTime) -> Self {
        Self(KeyRing { signing: key, changed_ms: now.0, ..KeyRing::default() })
    }

    pub fn signing(&self) -> &MasterKey {
        &self.0.signing
    }

    /// The key that has been introduced, but does not sign yet.
    pub fn next(&self) -> Option<&MasterKey> {
        self.0.next.as_ref()
    }

    pub fn newest(&self) -> &MasterKey {
        self.next().unwrap_or(self.signing())
    }

    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &MasterKey> {
        self.0.retired.iter().chain([self.signing()]).chain(self.next())
    }

    /// When a key was last introduced or activated.
    pub fn changed(&self) -> ClusterTime {
        ClusterTime(self.0.changed_ms)
    }

    pub(crate) fn introduce(&mut self, after: i32, secret: &[u8], now: ClusterTime) {
        if self.next().is_none() && self.signing().id == after {
            let secret = Bytes::copy_from_slice(secret);
            self.0.next = Some(MasterKey { id: after.wrapping_add(1), secret });
            self.0.changed_ms = now.0;
        }
    }

    pub(crate) fn activate(&mut self, id: i32, now: ClusterTime) {
        let ring = &mut self.0;
        if let Some(next) = ring.next.take_if(|next| next.id == id) {
            ring.retired.push(std::mem::replace(&mut ring.signing, next));
            ring.retired.drain(..ring.retired.len().saturating_sub(RETIRED_KEYS));
            ring.changed_ms = now.0;
        }
    }
}
