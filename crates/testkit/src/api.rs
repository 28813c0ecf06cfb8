//! The native API, for what the command line cannot say.

use std::path::Path;

use tokio::runtime::{self, Runtime};
use tonic::{Request, Status};
use triply_client::Config;
use triply_client::rpc::RpcClient;
use triply_net::tls::{Role, Tls};
use triply_proto::Method;
use triply_proto::v1::*;

use crate::{Cluster, WAIT_TIMEOUT};

/// An administrator's connection. Its calls block, so it is not for asynchronous tests.
pub struct Api {
    pub failover: RpcClient,
    pub runtime: Runtime,
}

impl Cluster {
    pub fn api(&self) -> Api {
        Api::new(&self.client_config())
    }
}

impl Api {
    /// Connects as whoever that `client.toml` names.
    pub fn new(client_config: &Path) -> Self {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let config = Config::load(client_config).unwrap();
        let _inside = runtime.enter();
        let failover = RpcClient::new(&config.replicas, Tls::load(&config.tls).unwrap()).unwrap();
        Api { failover: failover.with_timeout(WAIT_TIMEOUT), runtime }
    }

    /// Moves to another replica, and repeats the call, until it gets a definite answer.
    pub fn call<R: Method>(&self, request: R) -> Result<R::Response, Status> {
        self.runtime.block_on(self.failover.call(request))
    }

    /// As [`Api::call`], for an ApplicationMaster.
    pub fn call_as<R: Method>(&self, token: &Token, request: R) -> Result<R::Response, Status> {
        self.runtime.block_on(self.failover.call_as(token, request))
    }

    /// Makes one try, at one replica.
    pub fn call_at<R: Method>(&self, address: &str, request: R) -> Result<R::Response, Status> {
        self.runtime.block_on(async {
            let channel = self.failover.tls().channel(address, Role::Replica).unwrap();
            R::send(channel, Request::new(request)).await
        })
    }

    /// A submission under a new id. Its master runs `command` or, without one, is unmanaged.
    #[track_caller]
    pub fn draft(&self, command: Option<&str>) -> SubmitApplicationRequest {
        SubmitApplicationRequest {
            id: self.call(NewApplicationRequest {}).unwrap().id,
            submission: Submission {
                name: "test".into(),
                unmanaged: command.is_none(),
                master_size: Resources::new(256, 1),
                ..Default::default()
            },
            launch: Launch {
                commands: command.map(String::from).into_iter().collect(),
                ..Default::default()
            },
        }
    }

    /// Submits [`Api::draft`] as it is.
    #[track_caller]
    pub fn submit(&self, command: Option<&str>) -> ApplicationId {
        let request = self.draft(command);
        let id = request.id;
        self.call(request).unwrap();
        id
    }

    /// Submits an unmanaged application, and registers as its master.
    #[track_caller]
    pub fn become_master(&self) -> (ApplicationId, Token) {
        let id = self.submit(None);
        let token = self.details(id).master_token.expect("the owner is given the token");
        self.call_as(&token, RegisterMasterRequest::default()).unwrap();
        (id, token)
    }

    #[track_caller]
    pub fn details(&self, id: ApplicationId) -> GetApplicationResponse {
        self.call(GetApplicationRequest { id, detailed: true, ..Default::default() }).unwrap()
    }

    #[track_caller]
    pub fn applications(&self) -> Vec<ApplicationReport> {
        self.call(ListApplicationsRequest::default()).unwrap().applications
    }

    #[track_caller]
    pub fn nodes(&self) -> Vec<NodeReport> {
        self.call(ListNodesRequest::default()).unwrap().nodes
    }

    /// What one replica says about its place in Raft. Needs no quorum.
    pub fn describe(&self, address: &str) -> Result<triply_consensus::v1::Report, Status> {
        use triply_consensus::v1::{DescribeRequest, raft_admin_client::RaftAdminClient};
        self.runtime.block_on(async {
            let channel = self.failover.tls().channel(address, Role::Replica).unwrap();
            Ok(RaftAdminClient::new(channel).describe(DescribeRequest {}).await?.into_inner())
        })
    }
}
