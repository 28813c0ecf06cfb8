//! Many timers that are reset far more often than they run out.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

/// A timer that ran out does so again after this, in case its command was lost.
const AGAIN_MS: u64 = 1000;

/// Resets are noted elsewhere, and looked up only when a timer seems to be due.
pub(crate) struct Timers<K> {
    timers: HashMap<K, Timer>,
    queue: BTreeSet<(u64, K)>,
}

struct Timer {
    started_ms: u64,
    limit_ms: u64,
    /// Its place in the queue.
    check_at_ms: u64,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { timers: HashMap::default(), queue: BTreeSet::new() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.queue.iter().map(|(_, key)| *key)
    }

    pub fn is_running(&self, key: K) -> bool {
        self.timers.contains_key(&key)
    }

    /// Starts a timer, changes the limit of one that runs or, without a limit, stops it.
    pub fn set(&mut self, key: K, limit_ms: Option<u64>, now_ms: u64) {
        if self.timers.get(&key).map(|timer| timer.limit_ms) == limit_ms {
            return;
        }
        let running = self.timers.remove(&key);
        if let Some(timer) = &running {
            self.queue.remove(&(timer.check_at_ms, key));
        }
        if let Some(limit_ms) = limit_ms {
            let started_ms = running.map_or(now_ms, |timer| timer.started_ms);
            let check_at_ms = started_ms.saturating_add(limit_ms);
            self.timers.insert(key, Timer { started_ms, limit_ms, check_at_ms });
            self.queue.insert((check_at_ms, key));
        }
    }

    /// The timer that has been due for longest. `reset_ms` says when one was last reset, if ever.
    pub fn next_due(&mut self, now_ms: u64, reset_ms: impl Fn(K) -> Option<u64>) -> Option<K> {
        while let Some(&(check_at_ms, key)) = self.queue.first()
            && check_at_ms <= now_ms
        {
            self.queue.pop_first();
            let Some(timer) = self.timers.get_mut(&key) else { continue };
            let since_ms = timer.started_ms.max(reset_ms(key).unwrap_or(0));
            let due_ms = since_ms.saturating_add(timer.limit_ms);
            let is_due = due_ms <= now_ms;
            timer.check_at_ms = if is_due { now_ms + AGAIN_MS } else { due_ms };
            self.queue.insert((timer.check_at_ms, key));
            if is_due {
                return Some(key);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started() -> Timers<char> {
        let mut timers = Timers::default();
        timers.set('a', Some(100), 0);
        timers.set('b', Some(100), 0);
        timers
    }

    #[test]
    fn only_the_silent_one_runs_out() {
        let (mut timers, heard) = (started(), |key| (key == 'a').then_some(60));
        let due = [99, 100, 100, 160, 160].map(|now_ms| timers.next_due(now_ms, heard));
        assert_eq!(due, [None, Some('b'), None, Some('a'), None]);
    }

    #[test]
    fn a_timer_runs_out_again_until_it_is_stopped() {
        let mut timers = started();
        timers.set('a', Some(10), 5);
        timers.set('b', None, 5);
        let due = [10, 10, 10 + AGAIN_MS, 10 + AGAIN_MS].map(|at| timers.next_due(at, |_| None));
        assert_eq!(due, [Some('a'), None, Some('a'), None]);
    }
}
