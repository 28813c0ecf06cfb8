//! Writes seeded commands, most of them plausible and some of them nonsense.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use triply_model::{ApplicationId, AttemptId, Exit, Reason, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_state::Cluster;
use triply_state::queues::WHOLE;

use crate::world::{self, node_id, spec, user};

/// The command numbered `step` in a run that goes to feature level `level`.
pub fn next_command(rng: &mut StdRng, cluster: &Cluster, step: u32, level: u32) -> Command {
    Command::from(Author { rng, cluster, step, level }.command())
}

/// The wall clock, which may jump either way.
pub fn time_ms(rng: &mut StdRng, step: u32) -> u64 {
    match rng.random_ratio(1, 12) {
        true => *[0, 1, 1 << 50].choose(rng).unwrap(),
        false => u64::from(step) * 10,
    }
}

fn attributes(name: &str, value: u32) -> Attributes {
    Attributes { values: [(name.to_owned(), value.to_string())].into() }
}

struct Author<'a> {
    rng: &'a mut StdRng,
    cluster: &'a Cluster,
    step: u32,
    level: u32,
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
            size = size.with_named([("gpu", self.amount(1))]);
        }
        size
    }

    fn label(&mut self) -> Option<String> {
        self.rarely().then(|| ["", "fast", "no/such"].choose(self.rng).unwrap().to_string())
    }

    fn queue(&mut self) -> String {
        ["", "default", "small", "root.small", "closed", "absent"]
            .choose(self.rng)
            .unwrap()
            .to_string()
    }

    fn attempt(&mut self) -> AttemptId {
        let chosen = match self.rarely() {
            true => self.cluster.applications().choose(self.rng),
            false => self.cluster.live_applications().choose(self.rng),
        };
        let attempt = chosen.map(|application| application.attempt.id).unwrap_or_default();
        AttemptId { number: attempt.number.saturating_sub(self.rarely().into()), ..attempt }
    }

    fn containers(&mut self, most: usize) -> Vec<triply_proto::store::ContainerId> {
        let count = self.rng.random_range(0..=most);
        self.cluster.containers().map(|container| container.id.into()).sample(self.rng, count)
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
            name: ["nightly", "ad hoc", "ad hoc"].choose(self.rng).unwrap().to_string(),
            queue: self.queue(),
            tags: vec!["Tag".into()],
            max_attempts: self.rng.random_range(0..6),
            failure_window_ms: *[0, 0, 1, 500].choose(self.rng).unwrap(),
            gang: self.rarely().then(|| Gang { count: 2, size: self.size().into() }),
            master_size: self.size().into(),
            unmanaged: self.rarely(),
            keep_containers: self.rng.random(),
            partition: self.label(),
            lifetime_ms: self.rarely().then_some(u64::MAX),
            fail_if_refused: self.level >= 2 && self.rarely(),
            ..Submission::default()
        };
        let id = ApplicationId { cluster_timestamp, sequence: last + u32::from(!self.rarely()) };
        Kind::Submit(Box::new(Submit {
            tokens: None,
            caller: user("owner"),
            request: world::submission(id, submission),
        }))
    }

    fn allocate(&mut self) -> Kind {
        let attempt = self.attempt();
        let end = self.cluster.session(attempt).map_or(0, |(_, session)| session.mailbox.end());
        let ask = Ask {
            size: self.size().into(),
            count: self.amount(3) as u32,
            location: ["*", "*", "", "host1", "/rack"].choose(self.rng).unwrap().to_string(),
            partition: self.label(),
            gang: self.rarely(),
            strict: self.rng.random_ratio(1, 4),
            request_id: self.rarely().into(),
            placement: self.is_new().then(|| self.placement()),
            ..Ask::default()
        };
        let request = AllocateRequest {
            cursor: self.amount(end),
            sequence: self.sequence(),
            asks: vec![ask],
            releases: if self.rarely() { self.containers(1) } else { Vec::new() },
            blacklist_additions: self.rarely().then(|| "host2".into()).into_iter().collect(),
            blacklist_removals: self.rarely().then(|| "host2".into()).into_iter().collect(),
            resizes: self.is_new().then(|| self.resize(attempt)).into_iter().flatten().collect(),
        };
        Kind::Allocate(Allocate { attempt: attempt.into(), request })
    }

    /// Whether to use something that came with feature level 2.
    fn is_new(&mut self) -> bool {
        self.level >= 2 && self.rng.random_ratio(1, 3)
    }

    fn placement(&mut self) -> PlacementSpec {
        let namespace =
            ["", "all", "not-self", "app-tag/tag", "nonsense"].choose(self.rng).unwrap();
        let cardinality = Cardinality {
            tags: vec!["a".into()],
            namespace: (*namespace).into(),
            by_rack: self.rarely(),
            min: self.rarely().into(),
            max: Some(self.rng.random_range(0..4)),
        };
        let constraint = Constraint { cardinalities: vec![cardinality], ..Constraint::default() };
        PlacementSpec { tags: vec!["b".into(), "a".into(), "a".into()], constraint }
    }

    fn resize(&mut self, attempt: AttemptId) -> Option<Resize> {
        let container = self.cluster.containers_of(attempt.application).choose(self.rng)?;
        let version = container.version() + u32::from(self.rarely());
        Some(Resize { id: container.id.into(), version, size: self.size().into() })
    }

    fn labels(&mut self) -> Kind {
        let node = node_id(self.rng.random_range(1..=4)).into();
        Kind::ChangeLabels(ChangeLabelsRequest {
            add: [("fast".into(), self.rarely())].into(),
            remove: self.rarely().then(|| "fast".into()).into_iter().collect(),
            nodes: vec![NodeLabel {
                node,
                label: ["", "fast"].choose(self.rng).unwrap().to_string(),
            }],
            known_nodes_only: self.rarely(),
        })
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
        let mut plan = Plan {
            grants: vec![PlannedGrant { attempt: attempt.into(), demand, nodes }],
            ..Plan::default()
        };
        if self.rarely() {
            (plan.warnings, plan.reprieves, plan.kills) =
                (self.containers(3), self.containers(1), self.containers(1));
        }
        if self.is_new() && self.rarely() {
            let demand = plan.grants[0].demand.clone().unwrap_or_default();
            plan.rejections.push(PlannedRejection { attempt: attempt.into(), demand });
        }
        Kind::Plan(plan)
    }

    fn news(&mut self) -> Kind {
        let number = self.rng.random_range(1..=3);
        let mut spec = NodeSpec { capacity: Resources::new(6 * 1024, 6).into(), ..spec() };
        spec.capacity.named.extend((number > 0).then(|| ("gpu".into(), number.into())));
        spec.record_id += u64::from(self.step / 200);
        spec.log_archive = (number > 1).then(|| "file:///logs".into());
        if self.is_new() && self.rarely() {
            spec.rack = "/other".into();
        }
        let is_new = self.is_new();
        let resized = self.cluster.containers().filter(|each| is_new && each.version() > 0);
        let confirmed =
            resized.map(|each| ConfirmedSize { id: each.id.into(), version: each.version() });
        let confirmed_sizes = confirmed.collect();
        let upload =
            LogUpload { application: self.attempt().application.into(), succeeded: !self.rarely() };
        let exit = Exit::new(*[0, 1, -100].choose(self.rng).unwrap(), Reason::NONE);
        Kind::NodeNews(NodeNews {
            node: node_id(number).into(),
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
                .map(|id| FinishedContainer { id, exit: exit.clone().into() })
                .collect(),
            log_uploads: self.rarely().then_some(upload).into_iter().collect(),
            confirmed_sizes,
            attributes: is_new.then(|| attributes("nm.yarn.io/odd", self.step % 2)),
            ..NodeNews::default()
        })
    }

    fn queues(&mut self) -> Kind {
        let queue = |path: &str, percent: u64| {
            let mut spec = QueueSpec { path: path.into(), ..QueueSpec::default() };
            spec.settings.share.guaranteed.ppm = Some(WHOLE * percent / 100);
            spec
        };
        let mut default = queue("root.default", 40);
        let maximum = &mut default.settings.share.maximum.absolute;
        maximum.insert(Resources::MEMORY.into(), self.rng.random_range(4..20) * 1024);
        maximum.insert(Resources::VCORES.into(), self.rng.random_range(4..20));
        let mut small = queue("root.small", 20);
        small.settings.labels = Some(LabelAccess::default());
        small.settings.max_allocation.insert(Resources::MEMORY.into(), 1024);
        let mut closed = queue("root.closed", 20);
        closed.settings.stopped = !self.rarely();
        let users =
            QueueSpec { template: Some(QueueSettings::default()), ..queue("root.users", 20) };
        let root = QueueSpec { path: "root".into(), ..QueueSpec::default() };
        let rule = PlacementRule {
            applications: vec!["nightly".into()],
            queue: "root.users.%user".into(),
            create: true,
            ..PlacementRule::default()
        };
        let config = QueueConfig {
            queues: vec![root, default, small, closed, users],
            count_vcores: self.rng.random(),
            rules: vec![rule],
            ..QueueConfig::default()
        };
        let expected_revision = self.rarely().then(|| self.rng.random_range(1..5));
        let dry_run = self.step > 10 && self.rarely();
        Kind::ApplyQueues(ApplyQueuesRequest { config, expected_revision, dry_run })
    }

    fn settings(&mut self) -> Settings {
        Settings {
            minimum_allocation: Resources::new(*[0, 512, 1024].choose(self.rng).unwrap(), 1).into(),
            maximum_allocation: self.rarely().then(|| Resources::new(1024, 2).into()),
            finished_applications: self.rng.random_range(1..5),
            ..world::settings()
        }
    }

    fn disruption(&mut self) -> Kind {
        let attempt = self.attempt();
        let (id, caller) =
            (attempt.application, user(if self.rarely() { "stranger" } else { "owner" }));
        let newest = self.cluster.keys().newest().id;
        match self.rng.random_range(0..17) {
            0 => Kind::Kill(Kill {
                caller,
                request: KillApplicationRequest {
                    id: id.into(),
                    reason: "é".repeat(self.amount(3).min(2100) as usize),
                },
            }),
            1 | 2 => Kind::Finish(Finish {
                attempt: attempt.into(),
                request: FinishMasterRequest::default(),
            }),
            3 | 13 | 14 => {
                let request = UpdateApplicationRequest {
                    id: id.into(),
                    queue: (!self.rarely()).then(|| self.queue()),
                    priority: Some(self.rng.random()),
                };
                Kind::Update(Update { caller, request })
            }
            4 => Kind::UpdateNode(UpdateNodeRequest {
                id: node_id(self.rng.random_range(1..=4)).into(),
                mode: Some(*[0, 0, 0, 1, 2, 99].choose(self.rng).unwrap()),
                partition: self.label().or(Some(String::new())),
                // Never less than it has, which would leave it over-committed.
                capacity: self
                    .rarely()
                    .then(|| Resources::new(8 * 1024, 8).with_named([("gpu", 4)]).into()),
            }),
            5 => world::expire(What::Node(self.rng.random_range(0..4))),
            6 => world::expire(What::Master(attempt.into())),
            7 => world::expire(What::Grant(self.containers(1).pop().unwrap_or_default())),
            8 => world::expire(What::Lifetime(id.into())),
            9 => Kind::IntroduceKey(IntroduceKey { after: newest, secret: "next".into() }),
            10 if self.rarely() => world::begin(self.step.into()),
            11 => self.queues(),
            12 => Kind::Configure(self.settings()),
            _ => Kind::ActivateKey(ActivateKey { id: newest }),
        }
    }

    fn administration(&mut self) -> Kind {
        match self.rng.random_range(0..12) {
            0 => {
                let expected_revision = self.rarely().then_some(1);
                Kind::ApplySettings(ApplySettings {
                    settings: self.settings(),
                    expected_revision,
                    even_if_same: false,
                })
            }
            1 => {
                let excluded =
                    self.rng.random_bool(0.3).then(|| "HOST2".into()).into_iter().collect();
                let lists = StoredHostLists { excluded, included: Vec::new() };
                let resolved = vec![ResolvedNode { node: 1, addresses: vec!["192.0.2.1".into()] }];
                let default = DrainTimeout { ms: self.rng.random_bool(0.7).then_some(20) };
                let timeouts = DrainTimeouts { default, ..DrainTimeouts::default() };
                let graceful = self.rng.random();
                Kind::SetHostLists(SetHostLists { lists, graceful, resolved, timeouts })
            }
            6 => world::expire(What::Drain(self.rng.random_range(1..=3))),
            7 => Kind::FailAttempt(FailAttempt {
                caller: user("owner"),
                attempt: self.attempt().into(),
            }),
            8 => Kind::SetDeadline(SetDeadline {
                caller: user("owner"),
                id: self.attempt().application.into(),
                deadline_ms: self.amount(50_000),
            }),
            9 => Kind::SetTrackingUrl(SetTrackingUrl {
                attempt: self.attempt().into(),
                url: format!("host1:{}", self.step),
            }),
            10 | 11 => Kind::Signal(SignalContainer {
                caller: user("owner"),
                id: self.containers(1).pop().unwrap_or_default(),
                signal: self.rng.random_range(0..3),
            }),
            2 => Kind::ForgetNodes(ForgetNodes { nodes: (0..5).collect() }),
            _ => {
                let sick = self.cluster.nodes().find(|node| node.unhealthy.is_some());
                world::expire(What::UnhealthyNode(sick.map_or(1, |node| node.number.0)))
            }
        }
    }

    fn command(&mut self) -> Kind {
        match self.rng.random_range(0..20) {
            _ if self.step == 2 => world::begin(0),
            _ if self.step == 3 => self.queues(),
            _ if self.step == 40 => {
                Kind::RaiseFeatureLevel(RaiseFeatureLevel { level: self.level })
            }
            0 => Kind::NewApplication(NewApplicationRequest {}),
            1 => self.submit(),
            2 | 3 => Kind::Register(Register {
                attempt: self.attempt().into(),
                request: RegisterMasterRequest::default(),
            }),
            4..=7 => self.allocate(),
            8..=13 => self.plan(),
            14..=17 => self.news(),
            19 if self.is_new() => match self.rarely() {
                false => self.labels(),
                true => Kind::ChangeAttributes(ChangeAttributesRequest {
                    operation: self.rng.random_range(0..4),
                    hosts: [("host1".into(), attributes("rm.yarn.io/step", self.step))].into(),
                    known_nodes_only: self.rarely(),
                }),
            },
            18 if self.level >= 2 && self.rng.random() => self.administration(),
            _ => self.disruption(),
        }
    }
}
