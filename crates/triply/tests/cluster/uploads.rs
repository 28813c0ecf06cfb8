//! What replicas promise of uploads, and how they keep one user's from harming another's.

use std::fs;
use std::future::{pending, poll_fn};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http_body_util::{BodyExt, Full};
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Channel;
use tonic::{Code, Status};
use triply_client::{Application, Client, Upload};
use triply_net::tls::Role;
use triply_proto::Method;
use triply_proto::v1::{KillApplicationRequest, UploadId, WriteUploadRequest};
use triply_testkit::{Api, wait_until};

use crate::callers::user;

#[test]
fn an_upload_needs_a_majority_of_the_voters_and_no_observer() {
    let cluster = crate::cluster().replicas(1).nodes(0).start();
    for id in ["rm2", "rm3"] {
        cluster.run(&["raft", "add", &cluster.start_newcomer(id).api]).ok();
    }
    let api = cluster.api();
    fs::write(cluster.scratch("data"), "7").unwrap();
    let submit = || {
        let upload = Upload::open(cluster.scratch("data")).unwrap();
        let application = Application::unmanaged("test").upload(upload);
        api.runtime.block_on(Client::from(api.failover.clone()).submit(application))
    };
    let folder = |id| cluster.daemon(id).data_dir.join("uploads");

    fs::write(folder("rm1"), "not a folder").unwrap();
    wait_until("both observers to take an upload", || {
        let refusal = submit().expect_err("no voter has the file").to_string();
        refusal.contains("is unusable") && folder("rm2").exists() && folder("rm3").exists()
    });

    fs::remove_file(folder("rm1")).unwrap();
    cluster.kill("rm2");
    cluster.kill("rm3");
    submit().unwrap();
}

/// Sends these bytes as the beginning of a call, and never the rest.
async fn stall(mut channel: Channel, bytes: Vec<u8>) -> Status {
    let body = Full::new(Bytes::from(bytes)).with_trailers(pending());
    let request = http::Request::post(WriteUploadRequest::PATH);
    let request = request.header("content-type", "application/grpc").body(Body::new(body));
    poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    Status::from_header_map(channel.call(request.unwrap()).await.unwrap().headers()).unwrap()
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
    let address = cluster.daemon("rm1").api;
    let channel =
        ann.runtime.block_on(async { ann.failover.tls().channel(&address, Role::Replica) });
    let channel = channel.unwrap();
    let prefix = |length: u32| [&[0][..], &length.to_be_bytes()].concat();

    let second_message = stall(channel.clone(), [prefix(0), prefix(4 << 20)].concat());
    assert_eq!(ann.runtime.block_on(second_message).code(), Code::InvalidArgument);

    let mut stalled: FuturesUnordered<_> =
        (0..33).map(|_| stall(channel.clone(), prefix(4 << 20))).collect();
    let refusal = ann.runtime.block_on(stalled.next()).unwrap();
    assert!(refusal.message().contains("128 MiB"), "{refusal}");
    assert_eq!(upload(&ann).unwrap_err().code(), Code::ResourceExhausted);
    upload(&bob).unwrap();
    ann.call(KillApplicationRequest { id: running, reason: String::new() }).unwrap();

    drop((stalled, channel, ann));
    let ann = Api::new(&cluster.scratch("ann/client.toml"));
    wait_until("the room to be free again", || upload(&ann).is_ok());
}
