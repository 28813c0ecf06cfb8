//! A small cluster, and short ways to send it commands.

use triply_model::{ApplicationId, AttemptId, ContainerId, Exit, NodeId, Reason, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::expire::What;
use triply_proto::store::*;
use triply_state::{Answer, Application, Cluster, Event, FEATURE_LEVEL, NodeNumber, Rejection};

pub const NODE: NodeNumber = NodeNumber(1);

pub struct World {
    pub cluster: Cluster,
    pub now_ms: u64,
    /// Every entry so far.
    pub log: Vec<Entry>,
    sequence: u32,
}

pub fn settings() -> Settings {
    Settings {
        default_attempts: 2,
        max_attempts: 4,
        max_live_applications: 6,
        finished_applications: 3,
        ..Settings::default()
    }
}

pub fn begin(raft_cluster_id: u64) -> Kind {
    let key = MasterKey { id: raft_cluster_id as i32, secret: "secret".into() };
    Kind::Begin(Box::new(Begin {
        raft_cluster_id,
        key,
        random: 41,
        settings: settings(),
        queues: None,
    }))
}

pub fn user(name: &str) -> Caller {
    Caller { name: name.to_owned(), ..Caller::default() }
}

pub fn gib(count: u64) -> Resources {
    Resources::new(count * 1024, 1)
}

pub fn node_id(number: u32) -> NodeId {
    NodeId { host: format!("host{number}"), port: 8041 }
}

pub fn spec() -> NodeSpec {
    NodeSpec {
        rack: "/rack".into(),
        capacity: Resources::new(20 * 1024, 20).into(),
        record_id: 1,
        ..NodeSpec::default()
    }
}

pub fn ask(count: u32) -> Ask {
    Ask { size: gib(1).into(), count, ..Ask::default() }
}

pub fn demand() -> DemandKey {
    DemandKey { size: gib(1).into(), ..DemandKey::default() }
}

pub fn submission(id: ApplicationId, submission: Submission) -> SubmitApplicationRequest {
    SubmitApplicationRequest {
        id: id.into(),
        submission,
        launch: Launch { commands: vec!["true".into()], ..Launch::default() },
    }
}

pub fn set_mode(number: u32, mode: NodeMode) -> Kind {
    let (id, mode) = (node_id(number), Some(mode.into()));
    Kind::UpdateNode(UpdateNodeRequest { id: id.into(), mode, ..UpdateNodeRequest::default() })
}

pub fn expire(what: What) -> Kind {
    Kind::Expire(Expire { what: Some(what) })
}

impl World {
    /// With one node of 20 GiB.
    pub fn new() -> Self {
        Self::at_level(FEATURE_LEVEL)
    }

    pub fn at_level(level: u32) -> Self {
        let mut world =
            Self { cluster: Cluster::default(), now_ms: 1000, log: Vec::new(), sequence: 0 };
        world.ok(begin(1));
        world.ok(Kind::RaiseFeatureLevel(RaiseFeatureLevel { level }));
        world.report(|_| {});
        world
    }

    pub fn apply(&mut self, kind: Kind) -> Result<Answer, Rejection> {
        self.apply_command(kind.into())
    }

    pub fn apply_command(&mut self, command: Command) -> Result<Answer, Rejection> {
        self.now_ms += 1;
        let entry = triply_state::entry(self.now_ms, vec![command]);
        self.log.push(entry.clone());
        let result = self.cluster.apply(entry).unwrap().results.remove(0);
        self.cluster.audit().unwrap();
        result
    }

    pub fn ok(&mut self, kind: Kind) -> Answer {
        self.apply(kind).unwrap()
    }

    pub fn next_sequence(&mut self) -> u32 {
        self.sequence += 1;
        self.sequence
    }

    pub fn report(&mut self, edit: impl FnOnce(&mut NodeNews)) {
        let (node, sequence) = (node_id(1), self.next_sequence());
        let mut news = NodeNews {
            node: node.into(),
            spec: Some(spec()),
            incarnation: 1,
            sequence,
            ..NodeNews::default()
        };
        edit(&mut news);
        self.ok(Kind::NodeNews(news));
    }

    pub fn exit(&mut self, id: ContainerId, status: i32) {
        self.report(|news| {
            news.finished.push(FinishedContainer {
                id: id.into(),
                exit: Exit::new(status, Reason::NONE).into(),
            })
        });
    }

    pub fn try_submit(
        &mut self,
        edit: impl FnOnce(&mut Submission),
    ) -> Result<ApplicationId, Rejection> {
        self.try_submit_as(user("owner"), edit)
    }

    pub fn try_submit_as(
        &mut self,
        caller: Caller,
        edit: impl FnOnce(&mut Submission),
    ) -> Result<ApplicationId, Rejection> {
        let Answer::Issued(id) = self.ok(Kind::NewApplication(NewApplicationRequest {})) else {
            panic!("no id")
        };
        let mut request =
            submission(id, Submission { master_size: gib(1).into(), ..Submission::default() });
        edit(&mut request.submission);
        self.apply(Kind::Submit(Box::new(Submit { tokens: None, caller, request }))).map(|_| id)
    }

    pub fn submit(&mut self) -> ApplicationId {
        self.try_submit(|_| {}).unwrap()
    }

    pub fn application(&self, id: ApplicationId) -> &Application {
        self.cluster.application(id).unwrap()
    }

    pub fn attempt(&self, id: ApplicationId) -> AttemptId {
        self.application(id).attempt.id
    }

    /// Returns the containers that `apply` really granted.
    pub fn grant(
        &mut self,
        id: ApplicationId,
        demand: Option<DemandKey>,
        count: usize,
    ) -> Vec<ContainerId> {
        let before = self.cluster.containers_of(id).count();
        let grant =
            PlannedGrant { attempt: self.attempt(id).into(), demand, nodes: vec![NODE.0; count] };
        self.ok(Kind::Plan(Plan { grants: vec![grant], ..Plan::default() }));
        self.cluster.containers_of(id).skip(before).map(|container| container.id).collect()
    }

    /// Takes the present attempt as far as RUNNING, and returns its master's container.
    pub fn start_master(&mut self, id: ApplicationId) -> ContainerId {
        let master = self.grant(id, None, 1)[0];
        self.report(|news| news.started.push(master.into()));
        self.register(id);
        master
    }

    pub fn register(&mut self, id: ApplicationId) {
        self.ok(Kind::Register(Register {
            attempt: self.attempt(id).into(),
            request: RegisterMasterRequest::default(),
        }));
    }

    pub fn running(&mut self) -> (ApplicationId, ContainerId) {
        let id = self.submit();
        (id, self.start_master(id))
    }

    pub fn allocate(
        &mut self,
        id: ApplicationId,
        edit: impl FnOnce(&mut AllocateRequest),
    ) -> Result<Answer, Rejection> {
        let mut request =
            AllocateRequest { sequence: self.next_sequence(), ..AllocateRequest::default() };
        edit(&mut request);
        self.apply(Kind::Allocate(Allocate { attempt: self.attempt(id).into(), request }))
    }

    /// Asks for one container, and returns it.
    pub fn task(&mut self, id: ApplicationId) -> ContainerId {
        let cursor = self.cluster.session(self.attempt(id)).unwrap().1.mailbox.end();
        self.allocate(id, |request| (request.cursor, request.asks) = (cursor, vec![ask(1)]))
            .unwrap();
        self.grant(id, Some(demand()), 1)[0]
    }

    pub fn move_to(&mut self, id: ApplicationId, queue: &str) -> Result<Answer, Rejection> {
        let request =
            UpdateApplicationRequest { id: id.into(), queue: Some(queue.into()), priority: None };
        self.apply(Kind::Update(Update { caller: user("owner"), request }))
    }

    pub fn kill(&mut self, id: ApplicationId, caller: Caller) -> Result<Answer, Rejection> {
        self.apply(Kind::Kill(Kill {
            caller,
            request: KillApplicationRequest { id: id.into(), reason: String::new() },
        }))
    }

    /// The completions that the master has yet to acknowledge, with their statuses.
    pub fn completions(&self, id: ApplicationId) -> Vec<(ContainerId, i32)> {
        let events = self.cluster.session(self.attempt(id)).unwrap().1.mailbox.beyond(0);
        let completion = |event: &Event| match event {
            Event::Completed(id, exit) => Some((*id, exit.status)),
            _ => None,
        };
        events.filter_map(completion).collect()
    }

    pub fn allocated_gib(&self) -> u64 {
        self.cluster.node(NODE).unwrap().allocated.memory_mb / 1024
    }
}
