//! No caller can fill a daemon's memory through one of its ports.

use std::future::{pending, poll_fn};
use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde_json::json;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Status};
use triply_net::tls::Role;
use triply_proto::Method;
use triply_proto::v1::{
    KillApplicationRequest, Launch, StartContainerRequest, StopContainerRequest, TOKEN_METADATA,
    Token, UploadId, WriteUploadRequest,
};
use triply_testkit::{Api, RawMaster, WAIT_TIMEOUT, wait_until};

use crate::callers::user;

const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

/// One connection to a gRPC port.
struct Port {
    channel: Channel,
    metadata: MetadataMap,
}

impl Port {
    fn new(api: &Api, address: &str, role: Role) -> Self {
        let _inside = api.runtime.enter();
        let channel = api.failover.tls().channel(address, role).unwrap();
        Self { channel, metadata: MetadataMap::new() }
    }

    fn showing(mut self, token: &Token) -> Self {
        let token = MetadataValue::from_bytes(&token.encode_to_vec());
        self.metadata.insert_bin(TOKEN_METADATA, token);
        self
    }

    /// Sends the lengths of messages, as the beginning of a call, and never the rest.
    async fn stall(&self, path: &str, lengths: &[u32]) -> Status {
        let prefixes = lengths.iter().flat_map(|length| [&[0][..], &length.to_be_bytes()].concat());
        let body = Full::new(Bytes::from_iter(prefixes)).with_trailers(pending());
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let mut request = request.body(Body::new(body)).unwrap();
        request.headers_mut().extend(self.metadata.clone().into_headers());
        let mut channel = self.channel.clone();
        poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        Status::from_header_map(channel.call(request).await.unwrap().headers()).unwrap()
    }
}

/// The first of the calls to be refused. The others stay open.
fn first_refusal(api: &Api, calls: &mut FuturesUnordered<impl Future<Output = Status>>) -> Status {
    let first = async { tokio::time::timeout(WAIT_TIMEOUT, calls.next()).await };
    api.runtime.block_on(first).expect("one is refused").unwrap()
}

#[test]
fn requests_that_never_end_hold_up_only_their_senders_large_ones() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let (ann, bob) = (user(&cluster, "ann"), user(&cluster, "bob"));
    let upload = |api: &Api| {
        let id = UploadId { application: api.draft(None).id, key: 1 };
        api.call(WriteUploadRequest { id, size: 1 << 20, offset: 0, data: vec![7; 1 << 20].into() })
    };
    let running = ann.submit(None);
    let port = Port::new(&ann, &cluster.daemon("rm1").api, Role::Replica);

    let second_message = port.stall(WriteUploadRequest::PATH, &[0, 4 << 20]);
    assert_eq!(ann.runtime.block_on(second_message).code(), Code::InvalidArgument);

    let mut stalled = (0..33).map(|_| port.stall(WriteUploadRequest::PATH, &[4 << 20])).collect();
    let refusal = first_refusal(&ann, &mut stalled);
    assert!(refusal.message().contains("128 MiB"), "{refusal}");
    assert_eq!(upload(&ann).unwrap_err().code(), Code::ResourceExhausted);
    upload(&bob).unwrap();
    ann.call(KillApplicationRequest { id: running, reason: String::new() }).unwrap();

    drop(stalled);
    drop((port, ann));
    let ann = Api::new(&cluster.scratch("ann/client.toml"));
    wait_until("the room to be free again", || upload(&ann).is_ok());
}

#[test]
fn a_node_bounds_each_users_requests_in_bytes_and_in_parts() {
    let cluster = crate::cluster().replicas(1).nodes(1).start();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| RawMaster::new(user(&cluster, name)));
    let (running, granted) = (ann.run(256, "sleep 600"), bob.grant(256));
    let token = ann.node_token(&running);

    let crowded = Launch { commands: vec![String::new(); 2_100_000], ..Launch::default() };
    let refusal = bob.start(&granted, crowded).unwrap_err();
    assert!(refusal.message().contains("send fewer"), "{refusal}");

    let port = Port::new(&ann.api, &running.node.api, Role::Node).showing(token);
    let mut stalled = (0..5).map(|_| port.stall(StartContainerRequest::PATH, &[8 << 20])).collect();
    let refusal = first_refusal(&ann.api, &mut stalled);
    assert!(refusal.message().contains("too much"), "{refusal}");
    bob.start(&granted, RawMaster::script(&"true\n".repeat(100_000))).unwrap();
    ann.call_node(&running, token, StopContainerRequest { id: running.id }).unwrap();
}

#[test]
fn health_checks_are_bounded_in_size_and_in_number() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    let api = cluster.api();
    let port = Port::new(&api, &cluster.daemon("rm1").api, Role::Replica);
    let mut too_large = [port.stall(HEALTH_CHECK, &[2 << 10])].into_iter().collect();
    assert_eq!(first_refusal(&api, &mut too_large).code(), Code::OutOfRange);

    let mut stalled = (0..1025).map(|_| port.stall(HEALTH_CHECK, &[10])).collect();
    let refusal = first_refusal(&api, &mut stalled);
    assert!(refusal.message().contains("too many such calls"), "{refusal}");
    api.submit(None);
}

#[test]
fn http_heads_and_the_consoles_bodies_are_bounded() {
    let cluster = crate::cluster().replicas(1).nodes(1).start();
    let is_served = |address: &str, padding_bytes| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let padding = "x".repeat(padding_bytes);
        let head =
            format!("GET /metrics HTTP/1.0\r\nHost: localhost\r\nPadding: {padding}\r\n\r\n");
        // The server may hang up at any point.
        _ = stream.write_all(head.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
        answer.starts_with(b"HTTP/1.0 200")
    };
    for daemon in ["rm1", "nm1"].map(|id| cluster.daemon(id)) {
        assert_eq!([100 << 10, 300 << 10].map(|size| is_served(&daemon.http, size)), [true, false]);
    }

    let sign_in = |code_bytes| {
        let console = cluster.http("rm1").with_header("X-Triply-Console", "1");
        console.send("POST", "/console/act/sign-in", &json!({ "code": "x".repeat(code_bytes) }))
    };
    assert_eq!([60 << 10, 64 << 10].map(|size| sign_in(size).status), [400, 413]);
}
