//! A write, beside the least that it could cost: one sync and one round trip.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use triply_client::rpc::RpcClient;
use triply_proto::v1::NewApplicationRequest;

use super::Benchmark;
use crate::figure::percentile;
use crate::meter::{cpu_seconds, pids};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "commit",
    about: "small writes to the leader, beside this machine's limit",
    run,
};

const RECORD: [u8; 64] = [1; 64];
const REPLICAS: usize = 3;
const WRITERS: usize = 256;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let rounds = bench.scale(2000, 300);
    let (sync, trip) = (syncs(rounds)?, round_trip(rounds)?);
    let shared_sync = thread::scope(|scope| {
        let replicas = [(); REPLICAS].map(|()| scope.spawn(|| syncs(rounds)));
        replicas.map(|replica| replica.join().expect("a sync does not panic"))
    });
    let shared_sync = percentile(&shared_sync.into_iter().collect::<Result<Vec<_>, _>>()?, 50);

    let cluster = bench.cluster().nodes(0).start();
    let api = cluster.api();
    api.failover.servers().prefer(&cluster.daemon(&cluster.leader()).api);
    let write = median(rounds, || Ok(api.call(NewApplicationRequest {}).map(drop)?))?;

    let (time, replicas) = (Duration::from_secs(bench.scale(10, 3)), pids(&cluster.replicas()));
    let cpu_before = cpu_seconds(&replicas)?;
    let writes = api.runtime.block_on(crowd(&api.failover, time))? as f64;
    let cpu = cpu_seconds(&replicas)? - cpu_before;
    let limit = (shared_sync + trip).as_secs_f64();
    Ok(vec![
        Figure::millis("a sync, median", sync),
        Figure::millis("  while three share the disk", shared_sync),
        Figure::millis("a round trip on loopback, median", trip),
        Figure::millis("a write by one client, median", write),
        Figure::new("  beside a shared sync and a round trip", write.as_secs_f64() / limit, "x")
            .at_most(3.0),
        Figure::new(format!("writes by {WRITERS} clients"), writes / time.as_secs_f64(), "/s"),
        Figure::new("  if each cost only that", WRITERS as f64 / limit, "/s"),
        Figure::new("  replicas' CPU for each", cpu * 1e6 / writes, "us"),
    ])
}

fn median(rounds: usize, mut work: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<Duration> {
    let times = (0..rounds).map(|_| {
        let began = Instant::now();
        work().map(|()| began.elapsed())
    });
    Ok(percentile(&times.collect::<anyhow::Result<Vec<_>>>()?, 50))
}

/// On the file system that holds the cluster's data.
fn syncs(rounds: usize) -> anyhow::Result<Duration> {
    let mut file = tempfile::tempfile()?;
    median(rounds, || Ok(file.write_all(&RECORD).and_then(|()| file.sync_data())?))
}

fn round_trip(rounds: usize) -> anyhow::Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (server, _) = listener.accept()?;
    thread::spawn(move || {
        let mut record = RECORD;
        while (&server).read_exact(&mut record).and_then(|()| (&server).write_all(&record)).is_ok()
        {
        }
    });
    let mut echo = RECORD;
    median(rounds, || Ok(client.write_all(&RECORD).and_then(|()| client.read_exact(&mut echo))?))
}

/// How many writes are acknowledged in `time`.
async fn crowd(replicas: &RpcClient, time: Duration) -> anyhow::Result<u64> {
    let end = Instant::now() + time;
    let writer = |replicas: RpcClient| async move {
        let mut count = 0;
        while Instant::now() < end {
            replicas.call(NewApplicationRequest {}).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let writers: JoinSet<_> = (0..WRITERS).map(|_| writer(replicas.clone())).collect();
    writers.join_all().await.into_iter().sum()
}
