//! A cluster with one application to protect, and making one call to it as anybody.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use serde_json::Value;
use tonic::metadata::BinaryMetadataValue;
use tonic::{Code, Request};
use triply_auth::kerberos::Kerberos;
use triply_hadoop::credentials::Credentials;
use triply_hadoop::delegation::{self, HEADER, KIND};
use triply_hadoop::ipc::{self, ConnectionError, Exception, Login, protocol};
use triply_hadoop::proto::yarn;
use triply_net::tls::{Authority, DEFAULT_VALIDITY, Identity, Role, Tls, TlsFiles};
use triply_proto::v1::*;
use triply_testkit::{Api, Cluster, Http, Kdc, Port, RawMaster, wait_for, wait_until};

use super::Who::{self, *};
use super::{CERTIFICATES, Row};
use crate::callers::user;
use crate::kerberos::identity;
use crate::logins::{log_in, own_account};

pub const NAME_SECRET: &str = "secret-name";
const HOST_SECRET: &str = "secret-host";
const TEXT_SECRET: &str = "secret-text";

/// Hadoop has no class for some refusals, so they are known by their words.
const IPC_REFUSALS: [&str; 7] = [
    Exception::ACCESS_CONTROL,
    Exception::AUTHORIZATION,
    Exception::INVALID_TOKEN,
    "does not have privilege",
    "may not make this call",
    "Unauthorized request",
    "does not offer KERBEROS",
];

/// Each holds the answer as text.
#[derive(Debug)]
pub enum Outcome {
    /// It got past authentication and authorization, though it may have failed for another reason.
    Passed(String),
    Refused(String),
}

pub struct Scene {
    cluster: Cluster,
    owner: Api,
    container: ContainerId,
    node: NodeId,
    /// Of each who has a certificate, and last of those who have none.
    tls: Vec<Tls>,
    /// Each with the token that it shows to a replica, and the one that it shows to a node.
    tokens: Vec<(Who, Token, Token)>,
    /// Empty without Kerberos.
    tickets: Vec<(Who, Kerberos)>,
    stock_port: Port,
    pages_port: Port,
    replica: triply_rm::Config,
}

impl Scene {
    pub fn new(kdc: Option<&Kdc>) -> Self {
        let [stock_port, pages_port] = [(); 2].map(|()| Port::free().unwrap());
        let cluster = crate::cluster().replicas(1).nodes(1).node_resources("memory=4G,vcores=8");
        let cluster = cluster.set(&format!("rm.listen.stock_node_port={}", stock_port.number()));
        let cluster = cluster.set(&format!("rm.listen.proxy_port={}", pages_port.number()));
        // The masters here make no calls while the table is tried.
        let cluster = cluster.set("rm.cluster.master_expiry=10m");
        let cluster = cluster.set(r#"rm.cluster.admin_users=["boss"]"#);
        let cluster = match kdc {
            Some(kdc) => cluster
                .kerberos(kdc)
                .set(&format!("rm.kerberos.node_principal={:?}", Kdc::principal("nm/_HOST")))
                .set(r#"rm.cluster.proxy_users.knox={ hosts = ["*"], users = ["ann"] }"#),
            None => cluster,
        };
        let cluster = cluster.start();
        let (owner, _) = (user(&cluster, "ann"), user(&cluster, "eve"));
        let (login, strangers) = (log_in(&cluster, "ann", &[]), log_in(&cluster, "eve", &[]));
        let owners_api = || Api::new(&cluster.scratch("ann/client.toml"));

        let mut draft = owner.draft(None);
        draft.submission.name = NAME_SECRET.into();
        let endpoint = MasterEndpoint {
            host: HOST_SECRET.into(),
            rpc_port: Some(1),
            tracking_url: serve_page(),
        };
        let mut own = RawMaster::of(owners_api(), draft, endpoint);
        let grant = own.run(128, &format!("echo {TEXT_SECRET}; sleep 600"));
        wait_until("its log", || own.log(&grant, "stdout").is_ok_and(|log| !log.is_empty()));
        let mut other = RawMaster::new(owners_api());
        let others_grant = other.grant(128);
        let others = owner.details(other.application).master_token.unwrap();

        let forged = Token { password: vec![0; 20].into(), ..login.clone() };
        let job = job_token(&cluster, &owner, &login);
        let everywhere =
            [(OwnerLogin, login), (StrangerLogin, strangers), (OtherJob, job), (Forger, forged)];
        let mut tokens = Vec::from(everywhere.map(|(who, token)| (who, token.clone(), token)));
        let printed = cluster.run(&["login", "--print"]).ok();
        let admins = delegation::from_text(printed.as_bytes()).unwrap();
        tokens.push((AdminLogin, admins.clone(), admins));
        tokens.push((OtherMaster, others, other.node_token(&others_grant).clone()));
        tokens.push((OwnMaster, Token::default(), own.node_token(&grant).clone()));

        let authority = Authority::load(&cluster.dir().join("authority")).unwrap();
        let holder = |(name, role): (&str, Role)| {
            let issued =
                authority.issue(&Identity::new(name, role), &[], DEFAULT_VALIDITY).unwrap();
            issued
                .write(&cluster.scratch("holders"), &format!("{role}-{name}"))
                .and_then(|it| Tls::load(&it))
        };
        // The node's certificate bears the owner's name, which must gain it nothing.
        let holders = [
            ("admin", Role::Admin),
            ("ann", Role::User),
            ("eve", Role::User),
            ("ann", Role::Node),
            ("rm9", Role::Replica),
        ];
        let nameless = TlsFiles { ca: cluster.scratch("ann/ca.pem"), cert: None, key: None };
        let tls = holders.into_iter().map(holder).chain([Tls::load(&nameless)]);
        Self {
            tls: tls.map(Result::unwrap).collect(),
            replica: triply_rm::Config::load(&cluster.daemon("rm1").config).unwrap(),
            container: grant.id,
            node: grant.node.id,
            cluster,
            owner,
            tokens,
            tickets: kdc.map(tickets).unwrap_or_default(),
            stock_port,
            pages_port,
        }
    }

    /// What only those who may view the application may see.
    pub fn secrets(&self) -> Vec<String> {
        vec![HOST_SECRET.into(), TEXT_SECRET.into(), self.container.to_string()]
    }

    pub fn attempt(&self, row: &Row, who: Who) -> Outcome {
        // A change gets an application of its own, and a refused one must leave that as it was.
        let is_change = row.rule.ends_with("modifier");
        let id = if is_change { self.owner.submit(None) } else { self.container.application() };
        let state = || {
            let report = self.owner.details(id).application;
            (report.state, report.queue, report.priority, report.deadline_ms, report.attempt.id)
        };
        let before = is_change.then(state);
        let outcome = match row.verb.as_str() {
            "grpc" => self.owner.runtime.block_on(self.by_grpc(row, who, self.body(row, id))),
            "ipc" => self.owner.runtime.block_on(self.by_ipc(row, who, self.body(row, id))),
            _ => self.by_http(row, who, id),
        };
        if is_change && matches!(outcome, Outcome::Refused(_)) {
            assert_eq!(Some(state()), before, "{row:?} by {who:?}");
        }
        outcome
    }

    fn token(&self, row: &Row, who: Who) -> Option<&Token> {
        let (_, for_replica, for_node) = self.tokens.iter().find(|(bearer, ..)| *bearer == who)?;
        Some(if row.port == "nm" { for_node } else { for_replica })
    }

    fn ticket(&self, who: Who) -> Option<&Kerberos> {
        self.tickets.iter().find(|(holder, _)| *holder == who).map(|(_, own)| own)
    }

    /// Builds a message from words such as `1:app`, each of which is a field's number and its value.
    fn body(&self, row: &Row, id: ApplicationId) -> Raw {
        let attempt = AttemptId { application: id, number: 1 };
        let absent = ContainerId { attempt, number: 99 };
        let is_ipc = row.verb == "ipc";
        let mut message = Vec::new();
        for (tag, value) in row.request.split_whitespace().map(|it| it.split_once(':').unwrap()) {
            let tag = tag.parse().unwrap();
            if let Ok(number) = value.parse() {
                encoding::uint64::encode(tag, &number, &mut message);
                continue;
            }
            let bytes = match value {
                "app" if is_ipc => yarn::ApplicationId::from(id).encode_to_vec(),
                "app" => id.encode_to_vec(),
                "attempt" if is_ipc => yarn::ApplicationAttemptId::from(attempt).encode_to_vec(),
                "attempt" => attempt.encode_to_vec(),
                "container" if is_ipc => yarn::ContainerId::from(self.container).encode_to_vec(),
                "container" => self.container.encode_to_vec(),
                "absent-container" if is_ipc => yarn::ContainerId::from(absent).encode_to_vec(),
                "absent-container" => absent.encode_to_vec(),
                text => match text.strip_prefix("0x") {
                    Some(digits) => hex::decode(digits).unwrap(),
                    None => text.into(),
                },
            };
            encoding::bytes::encode(tag, &bytes, &mut message);
        }
        Raw(message)
    }

    async fn by_grpc(&self, row: &Row, who: Who, body: Raw) -> Outcome {
        let (address, role) = match row.port.as_str() {
            "nm" => (self.cluster.daemon("nm1").api, Role::Node),
            "peer" => (format!("127.0.0.1:{}", self.replica.listen.peer_port), Role::Replica),
            _ => (self.cluster.daemon("rm1").api, Role::Replica),
        };
        let holder = CERTIFICATES.iter().position(|holder| *holder == who);
        let tls = &self.tls[holder.unwrap_or(CERTIFICATES.len())];
        let mut request = Request::new(body);
        if let Some(token) = self.token(row, who) {
            let token = BinaryMetadataValue::from_bytes(&token.encode_to_vec());
            request.metadata_mut().insert_bin(TOKEN_METADATA, token);
        }
        let mut grpc = tonic::client::Grpc::new(tls.channel(&address, role).unwrap());
        grpc.ready().await.unwrap();
        let path = format!("/triply.{}", row.path).parse().unwrap();
        match grpc.unary(request, path, tonic_prost::ProstCodec::<Raw, Raw>::default()).await {
            Ok(answer) => Outcome::Passed(answer.get_ref().text()),
            Err(status) => match status.code() {
                Code::Unimplemented => panic!("{row:?}: {status}"),
                Code::PermissionDenied | Code::Unauthenticated => {
                    Outcome::Refused(status.to_string())
                }
                // The peers' port hangs up on a stranger, in the TLS handshake.
                Code::Unknown | Code::Unavailable | Code::Cancelled if row.port == "peer" => {
                    Outcome::Refused(status.to_string())
                }
                _ => Outcome::Passed(status.to_string()),
            },
        }
    }

    async fn by_ipc(&self, row: &Row, who: Who, body: Raw) -> Outcome {
        let port = match row.port.as_str() {
            "nm" => self.node.port as u16,
            "stock" => self.stock_port.number(),
            _ => self.replica.listen.hadoop_port,
        };
        let (protocol, method) = row.path.split_once('/').unwrap();
        let protocol = match protocol {
            "client" => protocol::CLIENT,
            "master" => protocol::MASTER,
            "admin" => protocol::ADMIN,
            "ha" => protocol::HIGH_AVAILABILITY,
            "tracker" => protocol::TRACKER,
            "containers" => protocol::CONTAINERS,
            other => panic!("there is no protocol {other:?}"),
        };
        let name = name_of(who).unwrap_or_default();
        let server =
            &Kdc::principal(if row.port == "nm" { "nm/localhost" } else { "rm/localhost" });
        let login = match (self.token(row, who), self.ticket(who)) {
            (Some(Token { identifier, password, .. }), _) => Login::Token { identifier, password },
            (_, Some(own)) => Login::Kerberos { own, server, proxy_for: acts_as(who) },
            _ => Login::Simple { user: &name },
        };
        let call = async {
            let mut client = ipc::Client::connect(("127.0.0.1", port), protocol, login).await?;
            client.call::<Raw>(method, &body).await
        };
        match call.await {
            // A node refuses each container of a batch by itself.
            Ok(answer) if answer.text().contains("Unauthorized request") => {
                Outcome::Refused(answer.text())
            }
            Ok(answer) => Outcome::Passed(answer.text()),
            Err(ConnectionError::Refused(exception)) => {
                let text = format!("{}: {}", exception.class, exception.message);
                assert!(!text.contains("Triply does not support"), "{row:?}: {text}");
                let is_refusal = IPC_REFUSALS.iter().any(|words| text.contains(words));
                if is_refusal { Outcome::Refused(text) } else { Outcome::Passed(text) }
            }
            Err(failure) => panic!("{row:?} by {who:?}: {failure}"),
        }
    }

    fn by_http(&self, row: &Row, who: Who, id: ApplicationId) -> Outcome {
        let is_container = row.port == "nm" && row.path.contains("container");
        let absent = ContainerId { attempt: AttemptId { application: id, number: 1 }, number: 99 };
        let values = [
            ("{id}", if is_container { self.container.to_string() } else { id.to_string() }),
            ("{attempt}", self.container.attempt.to_string()),
            ("{container}", self.container.to_string()),
            ("{absent-container}", absent.to_string()),
            ("{node}", self.node.to_string()),
            ("{user}", "ann".to_owned()),
            ("{path}", "root.default".to_owned()),
            ("{file}", "stdout".to_owned()),
        ];
        let (mut path, body) = match row.request.as_str() {
            "" => (row.path.clone(), Value::Null),
            path if path.starts_with('/') => (path.to_owned(), Value::Null),
            body => (row.path.clone(), serde_json::from_str(body).unwrap()),
        };
        values.iter().for_each(|(name, value)| path = path.replace(name, value));
        if row.path.starts_with("/console/act/nodes") {
            path = path.replace(&id.to_string(), &self.node.to_string());
        }
        let mut http = match row.port.as_str() {
            "nm" => self.cluster.http("nm1"),
            "pages" => Http::new(self.pages_port.address().to_string()),
            _ => self.cluster.http("rm1"),
        };
        let separator = if path.contains('?') { '&' } else { '?' };
        if let Some(token) = self.token(row, who) {
            // Signing out would end the login that later rows need.
            let is_spent = row.path.ends_with("sign-out")
                && matches!(who, AdminLogin | OwnerLogin | StrangerLogin);
            let spare = is_spent.then(|| log_in(&self.cluster, "eve", &[]));
            let token = spare.as_ref().unwrap_or(token);
            http = http.with_header(HEADER, &delegation::to_text(token));
        } else if let Some(own) = self.ticket(who) {
            let server = Kdc::principal("HTTP/127.0.0.1");
            let (_, ticket) = self.owner.runtime.block_on(own.initiate(&server)).unwrap();
            let ticket = BASE64_STANDARD.encode(ticket);
            http = http.with_header("authorization", &format!("Negotiate {ticket}"));
            path.extend(acts_as(who).map(|user| format!("{separator}doAs={user}")));
        } else if let Some(name) = name_of(who) {
            path += &format!("{separator}user.name={name}");
        } else {
            http = http.with_header("forwarded", "for=unknown");
        }
        http = http.with_header("x-triply-console", "1");
        // For the calls about a token. It is well formed, and was never issued.
        http =
            http.with_header(delegation::SUBJECT_HEADER, &delegation::to_text(&Token::default()));
        let answer = http.send(&row.verb, &path, &body);
        let text = format!("{} {} {}", answer.status, answer.header("location"), answer.body);
        // This only repeats the request.
        let text = text.replace(&format!("{} is not known", self.container), "");
        assert!(answer.status != 405 && !text.contains("does not serve"), "{row:?}: {text}");
        if [401, 403].contains(&answer.status) {
            Outcome::Refused(text)
        } else {
            Outcome::Passed(text)
        }
    }
}

fn name_of(who: Who) -> Option<String> {
    match who {
        Local => Some(own_account()),
        ClaimsOwner => Some("ann".into()),
        ClaimsAdmin => Some("boss".into()),
        _ => None,
    }
}

fn acts_as(who: Who) -> Option<&'static str> {
    matches!(who, ProxyTicket | FalseProxyTicket).then_some("ann")
}

fn tickets(kdc: &Kdc) -> Vec<(Who, Kerberos)> {
    let principals = [
        (AdminTicket, "boss"),
        (OwnerTicket, "ann"),
        (StrangerTicket, "eve"),
        (ProxyTicket, "knox"),
        (FalseProxyTicket, "eve"),
        (NodeTicket, "nm/localhost"),
    ];
    principals.map(|(who, name)| (who, identity(kdc, name))).into()
}

/// The token that a master finds, if its submission held `login`.
fn job_token(cluster: &Cluster, owner: &Api, login: &Token) -> Token {
    let copy = cluster.scratch("copy");
    let script = format!("cp container_tokens {0}.new; mv {0}.new {0}; sleep 600", copy.display());
    let (mut request, mut credentials) = (owner.draft(Some(&script)), Credentials::default());
    credentials.add(login.clone());
    request.launch.credentials = credentials.encode().into();
    owner.call(request).unwrap();
    let inherited = wait_for("the master to copy its tokens", || fs::read(&copy).ok());
    Credentials::parse(&inherited).unwrap().token_of_kind(KIND).unwrap().clone()
}

/// Returns the URL of a page that lasts as long as the tests.
fn serve_page() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut visitor in listener.incoming().flatten() {
            let head = BufReader::new(&visitor).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            _ = write!(visitor, "HTTP/1.0 200 OK\r\n\r\n{TEXT_SECRET}");
        }
    });
    url
}

/// Any message. It is sent as these bytes, and of an answer it keeps the strings and inner messages.
#[derive(Clone, Debug, Default)]
struct Raw(Vec<u8>);

impl Raw {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl Message for Raw {
    fn encode_raw(&self, output: &mut impl BufMut) {
        output.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if wire_type != WireType::LengthDelimited {
            return encoding::skip_field(wire_type, tag, input, context);
        }
        let mut field = Vec::new();
        encoding::bytes::merge(wire_type, &mut field, input, context)?;
        self.0.extend(field);
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
