//! Keeps the rules ready for use, since compiling them looks hosts up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use triply_model::CallError;
use triply_proto::v1::AccessRules;

use super::compiled::Rules;
use super::hosts::Addresses;

/// Hosts move, and one that is unknown may be so only for a while.
const ADDRESSES_FRESH_FOR: Duration = Duration::from_secs(300);

pub struct RulesCache {
    default_realm: String,
    latest: Arc<Mutex<Option<Compiled>>>,
    compiling: tokio::sync::Mutex<()>,
}

struct Compiled {
    revision: u64,
    rules: Arc<Rules>,
    fresh_until: Instant,
}

impl RulesCache {
    pub fn new(default_realm: &str) -> Self {
        let (latest, compiling) = Default::default();
        Self { default_realm: default_realm.to_owned(), latest, compiling }
    }

    /// The rules of this `revision` of the settings, which `source` gives if they are not at hand.
    pub async fn get(
        &self,
        revision: u64,
        source: impl Fn() -> AccessRules,
    ) -> Result<Arc<Rules>, CallError> {
        if let Some(rules) = self.at_hand(revision, &source) {
            return Ok(rules);
        }
        let _turn = self.compiling.lock().await;
        if let Some(rules) = self.at_hand(revision, &source) {
            return Ok(rules);
        }
        let (source, realm) = (source(), self.default_realm.clone());
        let compiled =
            spawn_blocking(move || Rules::compile(&source, &realm, Addresses::default())).await;
        let compiled = compiled.map_err(|failure| CallError::internal(failure.to_string()))?;
        let rules = Arc::new(compiled.map_err(CallError::internal)?);
        let fresh_until = Instant::now() + ADDRESSES_FRESH_FOR;
        *self.latest.lock() = Some(Compiled { revision, rules: rules.clone(), fresh_until });
        Ok(rules)
    }

    /// Old addresses are looked up again in the background, so that no call waits for that.
    fn at_hand(&self, revision: u64, source: &impl Fn() -> AccessRules) -> Option<Arc<Rules>> {
        let mut latest = self.latest.lock();
        let compiled = latest.as_mut().filter(|compiled| compiled.revision == revision)?;
        if compiled.fresh_until <= Instant::now() {
            compiled.fresh_until = Instant::now() + ADDRESSES_FRESH_FOR;
            let (source, realm, slot) = (source(), self.default_realm.clone(), self.latest.clone());
            let addresses = compiled.rules.addresses.clone();
            spawn_blocking(move || {
                let Ok(rules) = Rules::compile(&source, &realm, addresses) else { return };
                if let Some(old) = slot.lock().as_mut().filter(|old| old.revision == revision) {
                    old.rules = Arc::new(rules);
                }
            });
        }
        Some(compiled.rules.clone())
    }
}
