//! The rounds of faults that a seed stands for. They depend on nothing that happens in the run.

use std::time::Duration;

use rand::prelude::*;

use super::Fault;

const MOST_AT_ONCE: usize = 3;

#[derive(Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<Fault>,
    pub duration: Duration,
    /// Chooses the victims and the details.
    pub seed: u64,
}

/// Deals faults from a shuffled deck, so that every kind comes up before any comes again.
pub struct Schedule {
    rng: SmallRng,
    kinds: Vec<Fault>,
    deck: Vec<Fault>,
}

impl Schedule {
    pub fn new(seed: u64, kinds: Vec<Fault>) -> Self {
        Self { rng: SmallRng::seed_from_u64(seed), kinds, deck: Vec::new() }
    }

    fn duration(&mut self) -> Duration {
        // Near the election timeout or, now and then, longer than a call waits for a leader.
        let long = self.rng.random_bool(0.02);
        Duration::from_millis(if long { 6000 } else { self.rng.random_range(100..1400) })
    }
}

impl Iterator for Schedule {
    type Item = Round;

    fn next(&mut self) -> Option<Round> {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.kinds);
            self.deck.shuffle(&mut self.rng);
        }
        let mut faults = vec![self.deck.pop()?];
        let wanted = if self.rng.random_bool(0.2) { 1 } else { MOST_AT_ONCE };
        while faults.len() < wanted {
            let fitting =
                self.kinds.iter().filter(|kind| faults.iter().all(|it| it.mixes_with(**kind)));
            let Some(&fault) = fitting.choose(&mut self.rng) else { break };
            faults.push(fault);
        }
        faults.sort();
        Some(Round { faults, duration: self.duration(), seed: self.rng.random() })
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn a_seed_gives_one_schedule_and_it_soon_holds_every_fault() {
        let all = Fault::value_variants();
        let rounds = |seed| Vec::from_iter(Schedule::new(seed, all.into()).take(all.len()));
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
        assert!(all.iter().all(|fault| rounds(1).iter().any(|round| round.faults.contains(fault))));
    }
}
