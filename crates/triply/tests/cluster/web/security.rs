//! Who may do what, at each of the three endpoints, where every name is believed.

use serde_json::{Value, json};
use tonic::{Code, Status};
use triply_client::rpc::RpcClient;
use triply_hadoop::ipc::{self, ConnectionError, Exception, Login, protocol};
use triply_hadoop::proto::yarn;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls};
use triply_proto::store::UtilizationRequest;
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster};

use self::Action::*;
use self::Endpoint::*;
use super::a_follower;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Endpoint {
    Grpc,
    Ipc,
    Http,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Submit,
    ViewAttempts,
    Kill,
    LabelNode,
    Heartbeat,
    Allocate,
    AskAsReplica,
}

/// Hadoop's endpoints know only names, so the last three come by gRPC alone.
const CALLERS: [(&str, Role); 8] = [
    ("owner", Role::User),
    ("viewer", Role::User),
    ("teammate", Role::User),
    ("stranger", Role::User),
    ("operator", Role::User),
    ("admin", Role::Admin),
    ("node", Role::Node),
    ("replica", Role::Replica),
];

const ALLOWED: [(Action, &[Endpoint], &[&str]); 7] = [
    (Submit, &[Grpc, Ipc, Http], &["owner", "teammate", "admin"]),
    (ViewAttempts, &[Grpc, Ipc, Http], &["owner", "viewer", "teammate", "operator", "admin"]),
    (Kill, &[Grpc, Ipc, Http], &["owner", "teammate", "operator", "admin"]),
    (LabelNode, &[Grpc, Ipc], &["operator", "admin", "replica"]),
    (Heartbeat, &[Grpc], &["node"]),
    (Allocate, &[Grpc, Ipc], &[]),
    (AskAsReplica, &[Grpc], &["replica"]),
];

const QUEUES: &str = r#"<configuration>
  <property><name>yarn.acl.enable</name><value>true</value></property>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default</value></property>
  <property><name>yarn.scheduler.capacity.root.acl_submit_applications</name><value> </value></property>
  <property><name>yarn.scheduler.capacity.root.acl_administer_queue</name><value> </value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>100</value></property>
  <property><name>yarn.scheduler.capacity.root.default.acl_submit_applications</name><value>owner team</value></property>
</configuration>"#;

/// Every call goes to a follower, so the caller's identity must survive forwarding.
struct Trial<'a> {
    cluster: &'a Cluster,
    follower: &'a str,
    name: &'a str,
    api: &'a Api,
    /// The owner's application, an id that is free, and a node.
    target: ApplicationId,
    fresh: SubmitApplicationRequest,
    node: NodeId,
}

impl Trial<'_> {
    fn by_grpc(&self, action: Action) -> bool {
        let (api, at, id) = (self.api, &self.cluster.daemon(self.follower).api, self.target);
        let outcome: Result<bool, Status> = match action {
            Submit => api.call_at(at, self.fresh.clone()).map(|_| true),
            ViewAttempts => api
                .call_at(at, GetApplicationRequest { id, ..Default::default() })
                .map(|found| !found.attempts.is_empty()),
            Kill => {
                api.call_at(at, KillApplicationRequest { id, ..Default::default() }).map(|_| true)
            }
            LabelNode => api
                .call_at(at, UpdateNodeRequest { id: self.node.clone(), ..Default::default() })
                .map(|_| true),
            // Only one who may call is told that it names no node.
            Heartbeat => match api.call_at(at, HeartbeatRequest::default()) {
                Err(status) if status.code() == Code::InvalidArgument => Ok(true),
                outcome => outcome.map(|_| true),
            },
            Allocate => api.call_at(at, AllocateRequest::default()).map(|_| true),
            AskAsReplica => api.call_at(at, UtilizationRequest::default()).map(|_| true),
        };
        outcome
            .inspect_err(|status| assert_eq!(status.code(), Code::PermissionDenied, "{status}"))
            .unwrap_or(false)
    }

    fn by_ipc(&self, action: Action) -> bool {
        let application_id = self.target.into();
        match action {
            Submit => {
                let context = yarn::ApplicationSubmissionContext {
                    application_id: self.fresh.id.into(),
                    unmanaged_am: true,
                    ..Default::default()
                };
                let request =
                    yarn::SubmitApplicationRequest { application_submission_context: context };
                self.ipc::<()>(protocol::CLIENT, "submitApplication", request).is_some()
            }
            ViewAttempts => {
                let request = yarn::GetApplicationAttemptsRequest { application_id };
                let found = self.ipc::<yarn::GetApplicationAttemptsResponse>(
                    protocol::CLIENT,
                    "getApplicationAttempts",
                    request,
                );
                found.is_some_and(|found| !found.application_attempts.is_empty())
            }
            Kill => {
                let request = yarn::KillApplicationRequest { application_id, ..Default::default() };
                self.ipc::<()>(protocol::CLIENT, "forceKillApplication", request).is_some()
            }
            LabelNode => {
                let node_to_labels = vec![yarn::NodeIdToLabels {
                    node_id: self.node.clone().into(),
                    node_labels: Vec::new(),
                }];
                self.ipc::<()>(
                    protocol::ADMIN,
                    "replaceLabelsOnNodes",
                    yarn::ReplaceLabelsOnNodeRequest { node_to_labels, ..Default::default() },
                )
                .is_some()
            }
            _ => self
                .ipc::<()>(protocol::MASTER, "allocate", yarn::AllocateRequest::default())
                .is_some(),
        }
    }

    fn ipc<R: prost::Message + Default>(
        &self,
        protocol: &'static str,
        method: &str,
        request: impl prost::Message,
    ) -> Option<R> {
        let at = &self.cluster.daemon(self.follower).api;
        let address =
            self.api.call_at(at, GetClusterRequest::default()).unwrap().answered_by.hadoop;
        let outcome = self.api.runtime.block_on(async {
            ipc::Client::connect(address, protocol, Login::Simple { user: self.name })
                .await?
                .call(method, &request)
                .await
        });
        match outcome {
            // Like Hadoop, a refused submission wraps the cause in a `YarnException`.
            Err(ConnectionError::Refused(exception))
                if exception.class == Exception::ACCESS_CONTROL
                    || exception.message.starts_with(Exception::ACCESS_CONTROL)
                    || exception.message.contains("does not have privilege") =>
            {
                None
            }
            outcome => Some(outcome.unwrap()),
        }
    }

    fn by_http(&self, action: Action) -> bool {
        let (method, path, body) = match action {
            Submit => (
                "POST",
                String::new(),
                json!({ "application-id": self.fresh.id, "unmanaged-AM": true }),
            ),
            Kill => ("PUT", format!("/{}/state", self.target), json!({ "state": "KILLED" })),
            _ => ("GET", format!("/{}/appattempts", self.target), Value::Null),
        };
        let path = format!("/ws/v1/cluster/apps{path}?user.name={}", self.name);
        let answer = self.cluster.http(self.follower).send(method, &path, &body);
        assert!([200, 202, 403].contains(&answer.status), "{answer:?}");
        answer.status != 403
    }
}

fn connect_as(cluster: &Cluster, name: &str, role: Role) -> Api {
    let authority = Authority::load(&cluster.dir().join("authority")).unwrap();
    let issued = authority.issue(&Identity::new(name, role), &[], DEFAULT_VALIDITY).unwrap();
    let tls = Tls::load(&issued.write(&cluster.scratch(name), name).unwrap()).unwrap();
    let (runtime, replicas) =
        (cluster.api().runtime, cluster.replicas().into_iter().map(|each| each.api));
    let failover =
        runtime.block_on(async { RpcClient::new(&replicas.collect::<Vec<_>>(), tls) }).unwrap();
    Api { failover, runtime }
}

#[test]
fn roles_and_acls_hold_at_every_endpoint() {
    let builder = crate::cluster().nodes(1).queues("capacity-scheduler.xml", QUEUES);
    let cluster = &builder
        .set(r#"rm.cluster.admin_users=["operator"]"#)
        .set("rm.unproven_names=believe")
        .set(r#"rm.groups.teammate=["team"]"#)
        .start();
    let (follower, owner) = (&a_follower(cluster), connect_as(cluster, "owner", Role::User));
    let node = owner.nodes().remove(0).addresses.id;
    for (name, role) in CALLERS {
        let api = &connect_as(cluster, name, role);
        for (action, endpoints, allowed) in ALLOWED {
            for endpoint in
                endpoints.iter().filter(|endpoint| role == Role::User || **endpoint == Grpc)
            {
                let mut owned = owner.draft(None);
                owned.launch.view_acl.users.push("viewer".into());
                owned.launch.modify_acl.groups.push("team".into());
                let trial = Trial {
                    cluster,
                    follower,
                    name,
                    api,
                    target: owned.id,
                    fresh: owner.draft(None),
                    node: node.clone(),
                };
                owner.call(owned).unwrap();
                let done = match endpoint {
                    Grpc => trial.by_grpc(action),
                    Ipc => trial.by_ipc(action),
                    Http => trial.by_http(action),
                };
                assert_eq!(
                    done,
                    allowed.contains(&name),
                    "{action:?} by {name} through {endpoint:?}"
                );
            }
        }
    }
}

#[test]
fn a_browser_or_a_nameless_caller_changes_nothing_and_changes_are_audited_without_secrets() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (api, http) = (cluster.api(), cluster.http("rm1"));
    let (id, token) = api.become_master();
    let owner = api.details(id).application.user;
    let (path, killed) = (format!("/ws/v1/cluster/apps/{id}/state"), json!({ "state": "KILLED" }));
    let named = format!("{path}?user.name={owner}");

    assert_eq!(http.send("PUT", &path, &killed).status, 401);
    for origin in
        ["http://elsewhere.invalid".to_owned(), format!("http://{}", cluster.daemon("rm1").http)]
    {
        let browser = http.clone().with_header("origin", &origin);
        assert_eq!(browser.send("PUT", &named, &killed).status, 403);
        assert_eq!(
            browser
                .send("POST", "/ws/v1/cluster/apps/new-application?user.name=etl", &Value::Null)
                .status,
            403
        );
    }
    assert_eq!(api.details(id).application.state(), ApplicationState::Running);

    let report = http.get(&format!("/console/data/applications/{id}?user.name={owner}")).body;
    assert_eq!(http.send("PUT", &named, &killed).status, 200);
    let log = cluster.log("rm1");
    assert!(
        log.lines().any(|line| line.contains("audit") && line.contains(&format!("kill {id}"))),
        "{log}"
    );
    let password = &token.password;
    let spellings =
        [format!("{password:?}"), format!("{:?}", &password[..]), format!("{password:x}")];
    assert!(spellings.iter().all(|secret| !log.contains(secret) && !report.contains(secret)));
}
