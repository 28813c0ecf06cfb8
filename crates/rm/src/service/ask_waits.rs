//! Timing the wait from an ask to its grant, on the leader.
//!
//! An ask is only a count, so a grant is taken to serve the oldest part of that count. The work is
//! for each demand that an entry touches, and not for each container.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use triply_model::{ApplicationId, AttemptId, ContainerId};
use triply_proto::store::DemandKey;
use triply_state::{Change, Cluster};

use super::timings::{MASTER_WAIT, TASK_WAIT};

/// Past this many, a rise in a demand's count is added to the one before it.
const RISES_KEPT: usize = 64;

/// Asks that an earlier leader took are not here, and their grants are not timed.
#[derive(Default)]
pub(super) struct AskWaits(BTreeMap<ApplicationId, Asks>);

struct Asks {
    attempt: AttemptId,
    demands: BTreeMap<DemandKey, Backlog>,
}

/// When each part of a demand's count was asked for, oldest first.
#[derive(Default)]
struct Backlog(VecDeque<(Instant, u32)>);

impl AskWaits {
    /// `cluster` is the state after `changes`.
    pub fn follow(&mut self, cluster: &Cluster, changes: &[Change], now: Instant) {
        // Grants come first, since `ask` reads the counts after this entry's grants.
        let (mut granted, mut asked) = (0, BTreeSet::new());
        for change in changes {
            match change {
                Change::Granted(container) if container.master => {
                    time_master(cluster, container.id)
                }
                Change::Granted(_) => granted += 1,
                Change::Asked(id, key) => _ = asked.insert((*id, key)),
                Change::Served(id, key) => {
                    let untimed = self.serve(*id, key, std::mem::take(&mut granted), now);
                    if asked.contains(&(*id, key)) {
                        TASK_WAIT.observe(Duration::ZERO, untimed.into());
                    }
                }
                Change::Application(id) => self.forget_if_over(cluster, *id),
                _ => {}
            }
        }
        asked.into_iter().for_each(|(id, key)| self.ask(cluster, id, key, now));
    }

    fn ask(&mut self, cluster: &Cluster, id: ApplicationId, key: &DemandKey, now: Instant) {
        let Some(application) = cluster.application(id) else { return };
        let Some(session) = &application.session else { return };
        let attempt = application.attempt.id;
        let asks = self.0.entry(id).or_insert_with(|| Asks { attempt, demands: BTreeMap::new() });
        match session.demands.get(key).map_or(0, |demand| demand.count()) {
            0 => _ = asks.demands.remove(key),
            count => asks.demands.entry(key.clone()).or_default().set_count(count, now),
        }
    }

    /// Returns how many of `count` were for no earlier ask that is known here.
    fn serve(&mut self, id: ApplicationId, key: &DemandKey, count: u32, now: Instant) -> u32 {
        let Some(asks) = self.0.get_mut(&id) else { return count };
        let Some(backlog) = asks.demands.get_mut(key) else { return count };
        let mut untimed = count;
        backlog.serve(count, |asked, count| {
            TASK_WAIT.observe(now - asked, count.into());
            untimed -= count;
        });
        if backlog.0.is_empty() {
            asks.demands.remove(key);
        }
        untimed
    }

    fn forget_if_over(&mut self, cluster: &Cluster, id: ApplicationId) {
        if self.0.get(&id).is_some_and(|asks| cluster.session(asks.attempt).is_err()) {
            self.0.remove(&id);
        }
    }
}

fn time_master(cluster: &Cluster, id: ContainerId) {
    if let (Ok((application, _)), Some(container)) =
        (cluster.session(id.attempt), cluster.container(id))
    {
        let waited_ms = container.granted_ms.saturating_sub(application.attempt.started_ms);
        MASTER_WAIT.observe(Duration::from_millis(waited_ms), 1);
    }
}

impl Backlog {
    /// A lower count withdraws the newest part.
    fn set_count(&mut self, count: u32, now: Instant) {
        let mut rest = count;
        self.0.retain_mut(|(_, part)| {
            *part = rest.min(*part);
            rest -= *part;
            *part > 0
        });
        if rest > 0 && self.0.len() < RISES_KEPT {
            self.0.push_back((now, rest));
        } else if let Some((_, newest)) = self.0.back_mut() {
            *newest += rest;
        }
    }

    fn serve(&mut self, mut count: u32, mut observe: impl FnMut(Instant, u32)) {
        while count > 0
            && let Some((asked, part)) = self.0.front_mut()
        {
            let served = count.min(*part);
            observe(*asked, served);
            (count, *part) = (count - served, *part - served);
            if *part == 0 {
                self.0.pop_front();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_serve_the_oldest_part_of_a_count_and_a_withdrawal_takes_the_newest() {
        let start = Instant::now();
        let mut backlog = Backlog::default();
        for (second, count) in [(0, 2), (1, 5), (2, 9), (3, 4), (4, 6)] {
            backlog.set_count(count, start + Duration::from_secs(second));
        }
        let mut served = Vec::new();
        for count in [3, 10] {
            backlog.serve(count, |asked, count| served.push(((asked - start).as_secs(), count)));
        }
        assert_eq!(served, [(0, 2), (1, 1), (1, 1), (4, 2)]);
    }
}
