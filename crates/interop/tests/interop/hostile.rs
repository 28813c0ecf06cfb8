//! Bad frames and bad tokens, sent to the Hadoop ports of a test cluster.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use rand::{Rng, SeedableRng, rngs::StdRng};
use triply_hadoop::ipc::{Client, Exception, Login, protocol};
use triply_hadoop::proto::yarn;
use triply_hadoop::tokens::{Claims, MasterClaims, NodeClaims};
use triply_interop::{cluster, yarn_site};
use triply_proto::v1::{MasterKey, Token};
use triply_testkit::{Cluster, WAIT_TIMEOUT};

/// A preamble, and a context that names the user `u`.
const OPENING: &[u8] = b"hrpc\x09\0\0\0\0\0\x09\x02\x18\x05\x05\x12\x03\x0a\x01u";

fn hadoop_ports(cluster: &Cluster) -> [String; 2] {
    let node = cluster.json(&["node", "list"])[0]["id"].as_str().unwrap().to_owned();
    [yarn_site(cluster)["yarn.resourcemanager.address.rm1"].clone(), node]
}

fn peak_memory_mb(cluster: &Cluster, id: &str) -> u64 {
    procfs::process::Process::new(cluster.daemon(id).pid).unwrap().status().unwrap().vmhwm.unwrap()
        / 1024
}

/// Sends `input` and waits for the server to hang up, whether or not it reads it all.
fn send(address: &str, input: &[u8]) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(input).and_then(|()| stream.shutdown(Shutdown::Write)).ok();
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
}

#[tokio::test]
async fn bad_frames_close_their_own_connections_in_bounded_memory() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let ports = hadoop_ports(&cluster);
    let peaks = || ["rm1", "nm1"].map(|id| peak_memory_mb(&cluster, id));
    let before = peaks();
    let mut neighbour =
        Client::connect(&ports[0], protocol::CLIENT, Login::Simple { user: "u" }).await.unwrap();

    let mut random = StdRng::seed_from_u64(1);
    for address in &ports {
        for start in [&b""[..], b"hrpc\x09\0\xdf", OPENING] {
            for length in [0, 9, 300, 60 << 20, u32::MAX] {
                let mut noise = vec![0; 300];
                random.fill_bytes(&mut noise);
                send(address, &[start, &length.to_be_bytes(), &noise].concat());
            }
        }
    }
    // Together these announce 3 GiB, which a server that took their word for it would set aside.
    let stall = |address: &String| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&[OPENING, &(60u32 << 20).to_be_bytes(), &[0; 1000]].concat()).unwrap();
        stream
    };
    let _stalled: Vec<_> = ports.iter().cycle().take(50).map(stall).collect();

    let metrics: yarn::GetClusterMetricsResponse =
        neighbour.call("getClusterMetrics", &()).await.unwrap();
    assert_eq!(metrics.cluster_metrics.num_active_nms, 1);
    assert!(
        peaks().iter().zip(before).all(|(peak, before)| *peak < before + 100),
        "{before:?} to {:?}",
        peaks()
    );
}

#[test]
fn forged_tokens_and_missing_ones_are_refused() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let [replica, node] = hadoop_ports(&cluster);
    let (_, genuine) = cluster.api().become_master();
    let (for_replica, key_id) = MasterClaims::read(&genuine.identifier).unwrap();
    let for_node = NodeClaims {
        attempt: for_replica.attempt,
        node: node.parse().unwrap(),
        user: "u".into(),
        proof: Default::default(),
    };

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let allocate = |address: &str, login: Login| {
        let call = async {
            Client::connect(address, protocol::MASTER, login)
                .await?
                .call::<()>("allocate", &())
                .await
        };
        runtime.block_on(call).map_err(|refusal| refusal.to_string())
    };
    let allocate_with = |address, Token { identifier, password, .. }: &Token| {
        allocate(address, Login::Token { identifier, password })
    };

    for (id, reason) in [(key_id, "not issued by this cluster"), (-5, "retired")] {
        let key = MasterKey { id, secret: "guess".into() };
        for (address, token) in [(&replica, for_replica.sign(&key)), (&node, for_node.sign(&key))] {
            let refusal = allocate_with(address, &token).unwrap_err();
            assert!(
                refusal.starts_with(Exception::INVALID_TOKEN) && refusal.contains(reason),
                "{refusal}"
            );
        }
    }
    for address in [&replica, &node] {
        let refusal = allocate(address, Login::Simple { user: "u" }).unwrap_err();
        assert!(
            refusal.starts_with(Exception::ACCESS_CONTROL) && refusal.contains("token"),
            "{refusal}"
        );
    }
    allocate_with(&replica, &genuine).unwrap();
}
