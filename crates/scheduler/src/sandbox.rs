//! A real cluster state and scheduler with no daemons around them, for tests and benchmarks.

use triply_model::{ApplicationId, ContainerId, NodeId};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    Allocate, AllocateRequest, ApplyQueuesRequest, Begin, Caller, Command, CreateCluster,
    FinishedContainer, Launch, NewApplicationRequest, NodeNews, NodeSpec, QueueConfig, Register,
    Settings, Submission, Submit, SubmitApplicationRequest,
};
use triply_state::{Answer, Applied, Cluster, NodeProfile, Rejection};

use crate::Scheduler;

pub struct Sandbox {
    pub cluster: Cluster,
    pub scheduler: Scheduler,
    pub now_ms: u64,
    /// Numbers the calls of all nodes and masters.
    sequence: u32,
}

impl Default for Sandbox {
    fn default() -> Self {
        let cluster = Cluster::default();
        let mut sandbox =
            Self { scheduler: Scheduler::new(&cluster), cluster, now_ms: 1, sequence: 0 };
        let settings = Settings {
            default_attempts: 2,
            max_attempts: 10,
            max_live_applications: u32::MAX,
            finished_applications: 100,
            ..Settings::default()
        };
        let begin = Begin { settings, ..Begin::default() };
        let feature_level = triply_state::FEATURE_LEVEL;
        _ = sandbox.run(Kind::CreateCluster(Box::new(CreateCluster {
            begin,
            feature_level,
            ..Default::default()
        })));
        sandbox
    }
}

impl Sandbox {
    /// Applies commands as one entry, without telling the scheduler.
    pub fn apply(&mut self, commands: impl IntoIterator<Item = Kind>) -> Applied {
        let commands = commands.into_iter().map(Command::from).collect();
        self.cluster
            .apply(triply_state::entry(self.now_ms, commands))
            .expect("this build's own commands")
    }

    pub fn run(&mut self, command: Kind) -> Result<Answer, Rejection> {
        let Applied { mut results, changes, .. } = self.apply([command]);
        self.scheduler.observe(&self.cluster, &changes);
        results.remove(0)
    }

    pub fn configure(&mut self, config: QueueConfig) -> Result<(), Rejection> {
        self.run(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() })).map(drop)
    }

    /// Adds a node, or changes one.
    pub fn register(
        &mut self,
        host: &str,
        spec: NodeSpec,
        unhealthy: Option<String>,
    ) -> Result<(), Rejection> {
        let news = self.news_of(NodeId { host: host.into(), port: 1 });
        self.run(Kind::NodeNews(NodeNews { spec: Some(spec), unhealthy, ..news })).map(drop)
    }

    pub fn submit(
        &mut self,
        caller: Caller,
        submission: Submission,
    ) -> Result<ApplicationId, Rejection> {
        let Answer::Issued(id) = self.run(Kind::NewApplication(NewApplicationRequest {}))? else {
            unreachable!("a new application gets an id")
        };
        let launch = Launch { commands: vec!["true".into()], ..Launch::default() };
        let request = SubmitApplicationRequest { id: id.into(), submission, launch };
        self.run(Kind::Submit(Box::new(Submit { tokens: None, caller, request }))).map(|_| id)
    }

    /// Calls as the application's master, which registers first and has seen all its grants.
    pub fn allocate(
        &mut self,
        id: ApplicationId,
        request: AllocateRequest,
    ) -> Result<(), Rejection> {
        let app = self.cluster.application(id).ok_or(Rejection::UnknownApplication(id))?;
        let (attempt, cursor) =
            (app.attempt.id, self.cluster.session(app.attempt.id)?.1.mailbox.end());
        self.run(Kind::Register(Register { attempt: attempt.into(), ..Register::default() }))?;
        self.sequence += 1;
        let request = AllocateRequest { cursor, sequence: self.sequence, ..request };
        self.run(Kind::Allocate(Allocate { attempt: attempt.into(), request })).map(drop)
    }

    /// The report in which a container's node says that it has ended.
    pub fn exit_of(&mut self, id: ContainerId) -> Option<Kind> {
        let container = self.cluster.container(id)?;
        let exit = container.stopping.as_deref().map(Into::into).unwrap_or_default();
        let NodeProfile { id: node, unhealthy, .. } = &**self.cluster.node(container.node)?;
        let (node, unhealthy, finished) =
            (node.clone(), unhealthy.clone(), vec![FinishedContainer { id: id.into(), exit }]);
        Some(Kind::NodeNews(NodeNews { finished, unhealthy, ..self.news_of(node) }))
    }

    fn news_of(&mut self, node: NodeId) -> NodeNews {
        self.sequence += 1;
        NodeNews {
            node: node.into(),
            incarnation: 1,
            sequence: self.sequence,
            ..NodeNews::default()
        }
    }
}
