//! An unmanaged ApplicationMaster that a test drives call by call, tokens and all.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use tonic::Status;
use triply_client::rpc::RpcClient;
use triply_proto::Method;
use triply_proto::v1::*;

use crate::{Api, WAIT_TIMEOUT};

pub struct RawMaster {
    pub api: Api,
    pub application: ApplicationId,
    token: Token,
    /// The cursor and the sequence number of the next call.
    position: (u64, u32),
    granted: VecDeque<Grant>,
    completed: BTreeMap<ContainerId, Exit>,
    node_tokens: BTreeMap<NodeId, Token>,
    nodes: BTreeMap<NodeId, RpcClient>,
}

impl RawMaster {
    #[track_caller]
    pub fn new(api: Api) -> Self {
        let request = api.draft(None);
        Self::of(api, request, MasterEndpoint::default())
    }

    /// Submits `request`, which must be unmanaged, and registers as its master.
    #[track_caller]
    pub fn of(api: Api, request: SubmitApplicationRequest, endpoint: MasterEndpoint) -> Self {
        let application = request.id;
        api.call(request).unwrap();
        let token = api.details(application).master_token.expect("the owner is given the token");
        api.call_as(&token, RegisterMasterRequest { endpoint, ..Default::default() }).unwrap();
        Self::resume(api, application, token)
    }

    /// For an application whose master has registered, and has made no other call.
    pub fn resume(api: Api, application: ApplicationId, token: Token) -> Self {
        Self {
            api,
            application,
            token,
            position: (0, 1),
            granted: VecDeque::new(),
            completed: BTreeMap::new(),
            node_tokens: BTreeMap::new(),
            nodes: BTreeMap::new(),
        }
    }

    #[track_caller]
    pub fn grants(&mut self, count: u32, memory_mb: u64) -> Vec<Grant> {
        self.grants_of(count, Resources::new(memory_mb, 1))
    }

    /// Asks for containers, and waits for them all.
    #[track_caller]
    pub fn grants_of(&mut self, count: u32, size: Resources) -> Vec<Grant> {
        let asks = vec![Ask { size, count, ..Ask::default() }];
        self.allocate(AllocateRequest { asks, ..AllocateRequest::default() });
        self.wait(|master| {
            (master.granted.len() >= count as usize).then(|| master.granted.drain(..).collect())
        })
    }

    #[track_caller]
    pub fn grant(&mut self, memory_mb: u64) -> Grant {
        self.grants(1, memory_mb).remove(0)
    }

    pub fn start(&self, grant: &Grant, launch: Launch) -> Result<(), Status> {
        let request = StartContainerRequest { container_token: grant.token.clone(), launch };
        self.call_node(grant, self.node_token(grant), request).map(drop)
    }

    /// Starts `script` in a new container.
    #[track_caller]
    pub fn run(&mut self, memory_mb: u64, script: &str) -> Grant {
        let grant = self.grant(memory_mb);
        self.start(&grant, Self::script(script)).unwrap();
        grant
    }

    /// A launch that ships `script` as a file, so that nothing in it is expanded on the way.
    pub fn script(script: &str) -> Launch {
        let source = Some(local_resource::Source::Content(script.to_owned().into()));
        let resources =
            [("script".into(), LocalResource { source, ..LocalResource::default() })].into();
        Launch { commands: vec!["exec bash script".into()], resources, ..Launch::default() }
    }

    pub fn node_token(&self, grant: &Grant) -> &Token {
        &self.node_tokens[&grant.node.id]
    }

    /// Calls the node that holds `grant`, showing `token`.
    pub fn call_node<R: Method>(
        &self,
        grant: &Grant,
        token: &Token,
        request: R,
    ) -> Result<R::Response, Status> {
        self.api.runtime.block_on(self.nodes[&grant.node.id].call_as(token, request))
    }

    #[track_caller]
    pub fn release(&mut self, grant: &Grant) {
        self.allocate(AllocateRequest { releases: vec![grant.id], ..AllocateRequest::default() });
    }

    /// Asks for another size. `version` is how many times the container has been resized so far.
    #[track_caller]
    pub fn resize(&mut self, grant: &Grant, version: u32, size: Resources) {
        let resizes = vec![Resize { id: grant.id, version, size }];
        self.allocate(AllocateRequest { resizes, ..AllocateRequest::default() });
    }

    /// Waits until the ResourceManager tells of the container's end.
    #[track_caller]
    pub fn exit(&mut self, grant: &Grant) -> Exit {
        self.wait(|master| master.completed.get(&grant.id).cloned())
    }

    /// Waits for the container to succeed, and returns what it printed.
    #[track_caller]
    pub fn output(&mut self, grant: &Grant) -> String {
        assert_eq!(self.exit(grant), Exit::default());
        self.log(grant, "stdout").unwrap()
    }

    pub fn log(&self, grant: &Grant, file: &str) -> Result<String, Status> {
        let request = ReadLogRequest { container: grant.id, file: file.into(), offset: 0 };
        let read = self.call_node(grant, self.node_token(grant), request)?;
        Ok(String::from_utf8_lossy(&read.data).into_owned())
    }

    #[track_caller]
    pub fn kill_application(&self) {
        self.api
            .call(KillApplicationRequest { id: self.application, reason: "test".into() })
            .unwrap();
    }

    #[track_caller]
    fn wait<T>(&mut self, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(value) = probe(self) {
                return value;
            }
            assert!(began.elapsed() < WAIT_TIMEOUT, "gave up waiting for the master's next event");
            self.allocate(AllocateRequest { wait_ms: 1000, ..AllocateRequest::default() });
        }
    }

    #[track_caller]
    fn allocate(&mut self, request: AllocateRequest) {
        let (cursor, sequence) = self.position;
        let answer =
            self.api.call_as(&self.token, AllocateRequest { cursor, sequence, ..request }).unwrap();
        self.position = (answer.cursor, sequence + 1);
        self.node_tokens.extend(answer.node_tokens.into_iter().map(|each| (each.node, each.token)));
        self.completed.extend(answer.completed.into_iter().map(|each| (each.id, each.exit)));
        let _inside = self.api.runtime.enter();
        let native =
            answer.granted.iter().map(|grant| &grant.node).filter(|node| !node.api.is_empty());
        for NodeAddresses { id, api, .. } in native {
            let connect = || RpcClient::node(api, self.api.failover.tls().clone()).unwrap();
            self.nodes.entry(id.clone()).or_insert_with(|| connect().with_timeout(WAIT_TIMEOUT));
        }
        self.granted.extend(answer.granted);
    }
}
