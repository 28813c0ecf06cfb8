//! Which key the leader encrypts its entries with, and moving the cluster to a new one.

use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use triply_consensus::{Keyring, StateKey};
use triply_proto::store::Entry;

use crate::sealing;

#[derive(Clone)]
pub(super) struct Sealer {
    pub keyring: Keyring,
    /// Set while the first entry under a new key is on its way, so that none follows under the old.
    incoming: Arc<Mutex<Option<StateKey>>>,
}

impl Sealer {
    pub fn new(keyring: Keyring) -> Self {
        Self { keyring, incoming: Arc::default() }
    }

    /// The entry as it is stored. `has_history` says whether any entry precedes it.
    pub fn encode(&self, entry: &Entry, has_history: bool) -> Vec<u8> {
        let incoming = self.incoming.lock().clone();
        match (incoming, self.keyring.in_use()) {
            (Some(new), old) => {
                let replaces_key = has_history && old.is_none_or(|old| old.id() != new.id());
                sealing::seal_entry(entry, &new, replaces_key)
            }
            (None, Some(key)) => sealing::seal_entry(entry, &key, false),
            (None, None) => entry.encode_to_vec(),
        }
    }

    /// Encrypts with `key`, if there is one, while `commit` runs. Once an entry under it has been
    /// applied, it is the key in use.
    pub async fn introducing<T>(
        &self,
        key: Option<StateKey>,
        commit: impl Future<Output = T>,
    ) -> T {
        *self.incoming.lock() = key;
        let outcome = commit.await;
        *self.incoming.lock() = None;
        outcome
    }
}
