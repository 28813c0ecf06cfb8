//! Injects each round of faults, sees that they take effect, undoes them, and waits for service.

use std::thread::sleep;

use anyhow::{Context, ensure};
use rand::prelude::*;
use triply_testkit::Network;

use super::schedule::Round;
use super::{Fault, Layer, partition};
use crate::bed::{Bed, REAL_NODES};
use crate::history::{Fact, History};
use crate::workload::Workload;

/// Longer than a node's expiry, and shorter than a container token's lifetime.
const CLOCK_JUMP_SECONDS: std::ops::Range<i64> = 70..300;

pub struct Nemesis<'a> {
    pub bed: &'a mut Bed,
    pub workload: &'a Workload,
    pub history: &'a History,
}

enum Repair {
    Nothing,
    Start(Vec<usize>),
    Thaw(Vec<usize>),
    Reconnect,
    ResetClock(usize),
    FreeDisk(usize),
    /// Start it, and replace it if it refuses its files.
    Revive(usize),
    Replace(usize),
    Readmit(usize),
}

/// What a fault was done to, in words, and how to undo it.
type Injected = (String, Repair);

impl Nemesis<'_> {
    pub fn play(&mut self, round: &Round) -> anyhow::Result<()> {
        let mut rng = SmallRng::seed_from_u64(round.seed);
        let leader = self.leader()?;
        let mut repairs = Vec::new();
        for &fault in &round.faults {
            self.bed.check_for_crashes()?;
            let injected = self.inject(fault, leader, &mut rng);
            let (target, repair) = injected.with_context(|| format!("while injecting {fault}"))?;
            self.history.record(Fact::Injected { fault: fault.to_string(), target });
            repairs.push(repair);
        }
        sleep(round.duration);
        repairs.into_iter().rev().try_for_each(|repair| self.repair(repair))?;
        self.history.record(Fact::Healed);
        self.await_service(0..self.bed.replicas())?;
        self.history.record(Fact::Resumed);
        Ok(())
    }

    /// Upgrades the old daemons one at a time, and waits for the feature level to rise.
    pub fn upgrade(&mut self) -> anyhow::Result<()> {
        while self.bed.upgrade_next()? {
            self.await_service(0..self.bed.replicas())?;
        }
        self.bed.wait_until("the feature level to rise", |_| Ok(self.workload.has_new_features()))
    }

    pub fn await_service(&mut self, replicas: impl Iterator<Item = usize>) -> anyhow::Result<()> {
        let mut waiting: Vec<_> = replicas.collect();
        let waited = self.bed.wait_until("service", |_| {
            waiting = self.workload.not_serving(&waiting);
            Ok(waiting.is_empty())
        });
        waited.with_context(|| format!("no service from {}", self.names(&waiting)))
    }

    fn leader(&mut self) -> anyhow::Result<usize> {
        let mut leader = None;
        self.bed.wait_until("a leader", |_| {
            leader = self.workload.leader();
            Ok(leader.is_some())
        })?;
        leader.context("there is no leader")
    }

    fn inject(
        &mut self,
        fault: Fault,
        leader: usize,
        rng: &mut SmallRng,
    ) -> anyhow::Result<Injected> {
        let mut shuffled = Vec::from_iter(0..self.bed.replicas());
        shuffled.shuffle(rng);
        let leader_or_any = if rng.random() { leader } else { shuffled[0] };
        match fault.layer() {
            Layer::Bystander => self.harass(fault, leader, rng),
            Layer::Maintenance => self.maintain(fault, leader_or_any, rng),
            Layer::Network => self.cut(fault, leader, rng),
            Layer::Process => {
                let victims = match fault {
                    Fault::KillLeader | Fault::FreezeLeader | Fault::PowerCutLeader => vec![leader],
                    Fault::KillMinority | Fault::FreezeMinority => {
                        shuffled[..shuffled.len() / 2].into()
                    }
                    _ => shuffled,
                };
                self.halt(fault, victims)
            }
        }
    }

    fn harass(
        &mut self,
        fault: Fault,
        leader: usize,
        rng: &mut SmallRng,
    ) -> anyhow::Result<Injected> {
        match fault {
            Fault::KillNode => {
                self.halt(fault, vec![self.bed.replicas() + rng.random_range(0..REAL_NODES)])
            }
            Fault::RestartSimulatedNode => {
                Ok((format!("node {}", self.workload.restart_node(rng)), Repair::Nothing))
            }
            Fault::KillMaster => {
                let mut killed = None;
                self.bed.wait_until("a master to kill", |_| {
                    killed = self.workload.kill_master();
                    Ok(killed.is_some())
                })?;
                Ok((killed.unwrap_or_default().to_string(), Repair::Nothing))
            }
            _ => {
                let seconds =
                    rng.random_range(CLOCK_JUMP_SECONDS) * if rng.random() { 1 } else { -1 };
                self.bed.clocks[leader].set_offset(seconds)?;
                self.bed.wait_until("the clock to be read", |bed| {
                    Ok(bed.clocks[leader].readings()? > 0)
                })?;
                Ok((format!("{} by {seconds:+} s", self.name(leader)), Repair::ResetClock(leader)))
            }
        }
    }

    fn halt(&mut self, fault: Fault, victims: Vec<usize>) -> anyhow::Result<Injected> {
        let names = self.names(&victims);
        // All stop before any is killed, so that they end as nearly as possible at one instant.
        victims.iter().try_for_each(|victim| self.bed.daemons[*victim].freeze())?;
        if matches!(fault, Fault::FreezeLeader | Fault::FreezeMinority | Fault::FreezeAll) {
            return Ok((names, Repair::Thaw(victims)));
        }
        victims.iter().try_for_each(|victim| self.bed.daemons[*victim].kill())?;
        if matches!(fault, Fault::PowerCutLeader | Fault::PowerCutAll) {
            victims.iter().try_for_each(|victim| self.bed.disks[*victim].cut_power())?;
        }
        Ok((names, Repair::Start(victims)))
    }

    fn cut(&mut self, fault: Fault, leader: usize, rng: &mut SmallRng) -> anyhow::Result<Injected> {
        let cut = partition::plan(fault, self.bed, leader, rng);
        network(self.bed)?.cut(&cut.links, cut.percent)?;
        self.bed.wait_until("a packet to be dropped", |bed| Ok(network(bed)?.dropped()? > 0))?;
        Ok((cut.description, Repair::Reconnect))
    }

    fn maintain(
        &mut self,
        fault: Fault,
        victim: usize,
        rng: &mut SmallRng,
    ) -> anyhow::Result<Injected> {
        let name = self.name(victim);
        match fault {
            Fault::Transfer => {
                let next = (self.leader()? + 1) % self.bed.replicas();
                let next = self.name(next);
                self.bed.raft(&["transfer", &next])?;
                Ok((format!("to {next}"), Repair::Nothing))
            }
            Fault::RemoveAndAdd => {
                self.bed.daemons[victim].may_exit = true;
                self.bed.raft(&["remove", &name])?;
                Ok((name, Repair::Readmit(victim)))
            }
            Fault::FullDisk => {
                self.bed.daemons[victim].may_exit = true;
                self.bed.disks[victim].fill()?;
                self.bed.wait_until("the full disk to matter", |bed| {
                    exits_with(bed, victim, "disk is full")
                })?;
                Ok((name, Repair::FreeDisk(victim)))
            }
            Fault::WipeFolder => {
                self.bed.daemons[victim].kill()?;
                self.bed.disks[victim].wipe()?;
                Ok((name, Repair::Replace(victim)))
            }
            _ => {
                self.bed.daemons[victim].kill()?;
                let spoiled = self.bed.disks[victim].spoil(fault == Fault::TruncateFile, rng)?;
                Ok((format!("{name} {spoiled}"), Repair::Revive(victim)))
            }
        }
    }

    fn repair(&mut self, repair: Repair) -> anyhow::Result<()> {
        match repair {
            Repair::Nothing => Ok(()),
            Repair::Start(victims) => victims.into_iter().try_for_each(|victim| self.start(victim)),
            Repair::Thaw(victims) => {
                victims.into_iter().try_for_each(|victim| self.bed.daemons[victim].thaw())
            }
            Repair::Reconnect => Ok(network(self.bed)?.heal()?),
            Repair::ResetClock(victim) => Ok(self.bed.clocks[victim].set_offset(0)?),
            Repair::FreeDisk(victim) => {
                self.bed.disks[victim].free().and_then(|()| self.start(victim))
            }
            Repair::Revive(victim) => self.revive(victim),
            Repair::Replace(victim) => {
                self.start(victim)?;
                self.bed.raft(&["replace", &self.name(victim)])
            }
            Repair::Readmit(victim) => {
                self.bed.daemons[victim].kill()?;
                self.bed.disks[victim].wipe()?;
                self.start(victim)?;
                self.bed.raft(&["add", self.workload.address_of(victim)])?;
                self.bed.raft(&["promote", &self.name(victim)])
            }
        }
    }

    fn revive(&mut self, victim: usize) -> anyhow::Result<()> {
        // Damage to the very end of a log looks like a torn write, so a replica may start without
        // its last entries. That is safe only once the others have a leader.
        self.await_service((0..self.bed.replicas()).filter(|replica| *replica != victim))?;
        self.start(victim)?;
        self.bed.daemons[victim].may_exit = true;
        let mut refused = false;
        self.bed.wait_until("the damaged replica to serve or to exit", |bed| {
            refused = exits_with(bed, victim, "triply raft replace")?;
            Ok(refused || self.workload.not_serving(&[victim]).is_empty())
        })?;
        self.bed.daemons[victim].may_exit = false;
        if refused {
            self.bed.disks[victim].wipe()?;
            self.repair(Repair::Replace(victim))?;
        }
        Ok(())
    }

    fn start(&mut self, daemon: usize) -> anyhow::Result<()> {
        self.bed.daemons[daemon].may_exit = false;
        self.bed.daemons[daemon].start()
    }

    fn name(&self, daemon: usize) -> String {
        self.bed.daemons[daemon].name.clone()
    }

    fn names(&self, daemons: &[usize]) -> String {
        Vec::from_iter(daemons.iter().map(|daemon| self.name(*daemon))).join(" ")
    }
}

fn network(bed: &Bed) -> anyhow::Result<&Network> {
    bed.network.as_ref().context("the hosts have no namespaces")
}

/// Whether the daemon has exited. If so, it must have said `explanation`.
fn exits_with(bed: &mut Bed, daemon: usize, explanation: &str) -> anyhow::Result<bool> {
    let Some(last_words) = bed.daemons[daemon].last_words()? else { return Ok(false) };
    ensure!(last_words.contains(explanation), "expected {explanation:?}, but {last_words}");
    Ok(true)
}
