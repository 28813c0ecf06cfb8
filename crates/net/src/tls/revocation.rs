//! The holders who are shut out, and the ending of connections that they have open.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::error::Distrust;
use super::holder::Holder;
use super::socket::Socket;
use crate::cutoff::Cutoff;

/// How long a connection that was revoked from the start stays open, so that its calls are told why
/// they fail. Its next one may show a new certificate.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Revocations {
    /// By name: what was issued at this time or earlier is revoked.
    revoked: RwLock<BTreeMap<String, u64>>,
    /// The open connections whose peers showed a certificate, by the address of their `Watch`.
    open: Mutex<HashMap<usize, Arc<Watch>>>,
}

pub(super) struct Watch {
    pub holder: Arc<Holder>,
    pub cutoff: Cutoff,
}

impl Revocations {
    pub fn covers(&self, name: &str, issued_ms: u64) -> bool {
        self.revoked.read().get(name).is_some_and(|revoked_ms| issued_ms <= *revoked_ms)
    }

    pub fn check(&self, holder: &Holder) -> Result<(), Distrust> {
        if self.covers(&holder.identity.name, holder.issued_ms()) {
            return Err(Distrust::Revoked(holder.identity.clone()));
        }
        Ok(())
    }

    pub fn all(&self) -> BTreeMap<String, u64> {
        self.revoked.read().clone()
    }

    pub fn replace(&self, revoked: BTreeMap<String, u64>) {
        *self.revoked.write() = revoked;
        for watch in self.open.lock().values() {
            if self.check(&watch.holder).is_err() {
                watch.cutoff.cut();
            }
        }
    }

    /// Arranges for `socket` to fail once `holder` is revoked. An error says that it is already.
    pub fn watch(self: &Arc<Self>, socket: &mut Socket, holder: Holder) -> Result<(), Distrust> {
        let watch = Arc::new(Watch { holder: Arc::new(holder), cutoff: Cutoff::default() });
        socket.watched = Some((self.clone(), watch.clone()));
        // In this order, a revocation either finds the connection, or is found by the check.
        self.open.lock().insert(Arc::as_ptr(&watch).addr(), watch.clone());
        self.check(&watch.holder).inspect_err(|_| {
            tokio::spawn(async move {
                tokio::time::sleep(TIME_TO_EXPLAIN).await;
                watch.cutoff.cut();
            });
        })
    }

    pub fn forget(&self, watch: &Arc<Watch>) {
        self.open.lock().remove(&Arc::as_ptr(watch).addr());
    }
}
