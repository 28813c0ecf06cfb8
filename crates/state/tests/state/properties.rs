//! Seeded runs of commands, most of them plausible and some of them nonsense.

use prost::Message;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_proto::v1::*;
use triply_state::{Change, Cluster};

use crate::world::{self, node_id, spec, user};

const SEEDS: u64 = 40;
const STEPS: u32 = 500;

struct Author<'a> {
    rng: &'a mut StdRng,
    cluster: &'a Cluster,
    step: u32,
}

impl Author<'_> {
    fn rarely(&mut self) -> bool {
        self.rng.random_ratio(1, 12)
    }

    fn amount(&mut self, usual: u64) -> u64 {
        if self.rarely() { *[0, 1, u64::MAX].choose(self.rng).unwrap() } else { usual }
    }

    fn size(&mut self) -> Resources {
        let gib = self.rng.random_range(1..=2);
        let mut size = Resources::new(self.amount(gib * 1024), self.amount(1));
        if self.rarely() {
            size.named.insert("gpu".into(), self.amount(1));
        }
        size
    }

    fn label(&mut self) -> Option<String> {
        self.rarely().then(|| ["", "fast", "no/such"].choose(self.rng).unwrap().to_string())
    }

    fn attempt(&mut self) -> AttemptId {
        let chosen = match self.rarely() {
            true => self.cluster.applications().choose(self.rng),
            false => self.cluster.live_applications().choose(self.rng),
        };
        let attempt = chosen.map(|application| application.attempt.id).unwrap_or_default();
        AttemptId { number: attempt.number.saturating_sub(self.rarely().into()), ..attempt }
    }

    fn containers(&mut self, most: usize) -> Vec<ContainerId> {
        let count = self.rng.random_range(0..=most);
        self.cluster.containers().map(|container| container.id).sample(self.rng, count)
    }

    fn sequence(&mut self) -> u32 {
        if self.rarely() { self.rng.random_range(0..=self.step) } else { self.step }
    }

    fn submit(&mut self) -> Kind {
        let newest = self.cluster.applications().next_back().map(|application| application.id);
        let cluster_timestamp = self.cluster.timestamp();
        let last = newest
            .filter(|id| id.cluster_timestamp == cluster_timestamp)
            .map_or(0, |id| id.sequence);
        let submission = Submission {
            master_size: self.size(),
            unmanaged: self.rarely(),
            keep_containers: self.rng.random(),
            partition: self.label(),
            lifetime_ms: self.rarely().then_some(u64::MAX),
            ..Submission::default()
        };
        let id = ApplicationId { cluster_timestamp, sequence: last + u32::from(!self.rarely()) };
        Kind::Submit(Submit { caller: user("owner"), request: world::submission(id, submission) })
    }

    fn allocate(&mut self) -> Kind {
        let attempt = self.attempt();
        let end = self.cluster.session(attempt).map_or(0, |(_, session)| session.mailbox.end());
        let ask = Ask {
            size: self.size(),
            count: self.amount(3) as u32,
            location: ["*", "*", "", "host1", "/rack"].choose(self.rng).unwrap().to_string(),
            partition: self.label(),
            gang: self.rarely(),
            ..Ask::default()
        };
        let request = AllocateRequest {
            cursor: self.amount(end),
            sequence: self.sequence(),
            asks: vec![ask],
            releases: if self.rarely() { self.containers(1) } else { Vec::new() },
            blacklist_additions: self.rarely().then(|| "host2".into()).into_iter().collect(),
            ..AllocateRequest::default()
        };
        Kind::Allocate(Allocate { attempt, request })
    }

    fn plan(&mut self) -> Kind {
        let attempt = self.attempt();
        let demands = self
            .cluster
            .session(attempt)
            .into_iter()
            .flat_map(|(_, session)| session.demands.keys());
        let demand = demands.choose(self.rng).cloned();
        let nodes =
            (0..self.rng.random_range(1..=3)).map(|_| self.rng.random_range(1..=4)).collect();
        let mut plan =
            Plan { grants: vec![PlannedGrant { attempt, demand, nodes }], ..Plan::default() };
        if self.rarely() {
            (plan.warnings, plan.reprieves, plan.kills) =
                (self.containers(3), self.containers(1), self.containers(1));
        }
        Kind::Plan(plan)
    }

    fn news(&mut self) -> Kind {
        let number = self.rng.random_range(1..=3);
        let mut spec = NodeSpec { capacity: Resources::new(6 * 1024, 6), ..spec() };
        spec.capacity.set("gpu", number.into());
        spec.record_id += u64::from(self.step / 200);
        let exit = Exit::new(*[0, 1, -100].choose(self.rng).unwrap(), "");
        Kind::NodeNews(NodeNews {
            node: node_id(number),
            spec: (!self.rarely()).then_some(spec),
            // The first node is a stock one.
            incarnation: (number - 1).into(),
            sequence: self.sequence(),
            unhealthy: self.rarely().then(|| "disks".into()),
            has_orphans: self.rarely(),
            leaving: self.rarely() && self.rarely(),
            started: self.containers(6),
            finished: self
                .containers(2)
                .into_iter()
                .map(|id| FinishedContainer { id, exit: exit.clone() })
                .collect(),
            ..NodeNews::default()
        })
    }

    fn queues(&mut self) -> Kind {
        let mut config = self.cluster.queues().config().clone();
        config.count_vcores = self.rng.random();
        let maximum = &mut config.queues[1].settings.share.maximum;
        maximum.absolute.insert(Resources::MEMORY.into(), self.rng.random_range(4..20) * 1024);
        maximum.absolute.insert(Resources::VCORES.into(), self.rng.random_range(4..20));
        Kind::ApplyQueues(ApplyQueuesRequest { config, ..ApplyQueuesRequest::default() })
    }

    fn disruption(&mut self) -> Kind {
        let attempt = self.attempt();
        let (id, caller) =
            (attempt.application, user(if self.rarely() { "stranger" } else { "owner" }));
        let newest = self.cluster.keys().newest().id;
        match self.rng.random_range(0..13) {
            0 => Kind::Kill(Kill {
                caller,
                request: KillApplicationRequest { id, reason: "é".repeat(9000) },
            }),
            1 | 2 => Kind::Finish(Finish { attempt, request: FinishMasterRequest::default() }),
            3 => {
                let request = UpdateApplicationRequest {
                    id,
                    queue: self.label(),
                    priority: Some(self.rng.random()),
                };
                Kind::Update(Update { caller, request })
            }
            4 => Kind::UpdateNode(UpdateNodeRequest {
                id: node_id(self.rng.random_range(1..=4)),
                mode: Some(*[0, 0, 0, 1, 2, 99].choose(self.rng).unwrap()),
                partition: self.label().or(Some(String::new())),
                capacity: None,
            }),
            5 => world::expire(What::Node(self.rng.random_range(0..4))),
            6 => world::expire(What::Master(attempt)),
            7 => world::expire(What::Grant(self.containers(1).pop().unwrap_or_default())),
            8 => world::expire(What::Lifetime(id)),
            9 => Kind::IntroduceKey(IntroduceKey { after: newest, secret: "next".into() }),
            10 if self.rarely() => world::begin(self.step.into()),
            11 => self.queues(),
            _ => Kind::ActivateKey(ActivateKey { id: newest }),
        }
    }

    fn command(&mut self) -> Kind {
        match self.rng.random_range(0..20) {
            _ if self.step == 2 => world::begin(0),
            0 => Kind::NewApplication(NewApplicationRequest {}),
            1 => self.submit(),
            2 | 3 => Kind::Register(Register {
                attempt: self.attempt(),
                request: RegisterMasterRequest::default(),
            }),
            4..=7 => self.allocate(),
            8..=13 => self.plan(),
            14..=17 => self.news(),
            _ => self.disruption(),
        }
    }
}

fn next_entry(rng: &mut StdRng, cluster: &Cluster, step: u32) -> Entry {
    let mut author = Author { rng, cluster, step };
    // The wall clock may jump either way.
    let time_ms = author.amount(u64::from(step) * 10).min(1 << 50);
    Entry { time_ms, commands: vec![Command { kind: Some(author.command()) }] }
}

#[test]
fn any_commands_keep_the_accounting_right_and_a_rejection_changes_nothing() {
    let (mut granted, mut rejected) = (0, 0);
    for seed in 0..SEEDS {
        let (mut rng, mut cluster) = (StdRng::seed_from_u64(seed), Cluster::default());
        for step in 0..STEPS {
            let (entry, before) = (next_entry(&mut rng, &cluster, step), cluster.clone());
            let place = || format!("seed {seed}, step {step}: {entry:?}");
            let applied = cluster.apply(entry.clone()).unwrap();
            if applied.results[0].is_err() {
                assert!(cluster == before && applied.changes.is_empty(), "{}", place());
                rejected += 1;
                continue;
            }
            assert_eq!(cluster.audit(), Ok(()), "{}", place());
            let counts_vcores = cluster.queues().counts_vcores();
            assert!(
                cluster.nodes().all(|node| node.allocated.fits_in(node.capacity(), counts_vcores)),
                "{}",
                place()
            );
            granted += applied
                .changes
                .iter()
                .filter(|change| matches!(change, Change::Granted(_)))
                .count();
        }
    }
    assert!(granted > 500 && rejected > 500, "too tame: {granted} grants, {rejected} rejections");
}

#[test]
fn a_snapshot_and_the_rest_of_the_log_equal_the_whole_log() {
    for seed in 0..SEEDS {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut whole, mut resumed) = (Cluster::default(), Cluster::default());
        for step in 0..STEPS {
            if rng.random_ratio(1, 100) {
                resumed = Cluster::decode(&whole.encode()).unwrap();
            }
            let entry = next_entry(&mut rng, &whole, step);
            let from_disk = Entry::decode(&entry.encode_to_vec()[..]).unwrap();
            let (expected, actual) =
                (whole.apply(entry).unwrap(), resumed.apply(from_disk).unwrap());
            assert_eq!(
                (expected.results, expected.changes),
                (actual.results, actual.changes),
                "seed {seed}, step {step}"
            );
        }
        assert!(whole == resumed && whole.encode() == resumed.encode(), "seed {seed}");
    }
}

/// Replicas of two releases share a log during an upgrade, so at one feature level they must agree.
/// After a change to `Author` or to `rand`, take the new digest from the last release's `apply`.
#[test]
fn apply_does_what_it_did_when_feature_level_1_was_released() {
    let mut digest = crc32fast::Hasher::new();
    for seed in 0..SEEDS {
        let (mut rng, mut cluster) = (StdRng::seed_from_u64(seed), Cluster::default());
        for step in 0..STEPS {
            let applied = cluster.apply(next_entry(&mut rng, &cluster, step)).unwrap();
            digest.update(&[applied.results[0].is_ok().into()]);
            digest.update(&cluster.encode());
        }
    }
    assert_eq!(digest.finalize(), 1_520_637_370);
}
