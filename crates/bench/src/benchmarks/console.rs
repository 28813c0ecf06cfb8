//! How long the console's pages wait for their data, on a large cluster that is otherwise idle.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use triply_client::rpc::RpcClient;
use triply_hadoop::client_conf::document;
use triply_proto::v1::{
    HeartbeatRequest, NewApplicationRequest, NodeId, NodeSpec, Resources, SubmitApplicationRequest,
};
use triply_testkit::wait_until;

use super::Benchmark;
use crate::figure::percentile;
use crate::load::{self, NativeWire};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "console",
    about: "the console's data, at 20,000 nodes and 10,000 applications",
    run,
};

const CALLS_AT_ONCE: usize = 64;
const ROUNDS: usize = 9;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let (nodes, applications) = bench.scale((20_000, 10_000), (2000, 1000));
    // The nodes only register, over one connection, so they must not be given up meanwhile.
    let builder = bench.cluster().nodes(0).set("rm.cluster.node_expiry=1h");
    let cluster = builder.queues("capacity-scheduler.xml", &document(load::queues())).start();
    let (api, wire) = (cluster.api(), NativeWire::to(&cluster)?);
    let model = api.draft(Some("true"));
    api.runtime.block_on(async {
        let as_node = wire.for_many_nodes()?;
        for_each(nodes, |number| join(&as_node, number)).await?;
        for_each(applications, |number| submit(&api.failover, &model, number)).await
    })?;
    let http = cluster.http(&cluster.leader());
    wait_until("every master to be granted", || {
        http.get("/console/data/totals").json()["containers"] == applications
    });

    let node = node_id(nodes / 2);
    let pages = [
        ("totals", "totals".to_owned()),
        ("replicas", "replicas".to_owned()),
        ("queues", "queues".to_owned()),
        ("nodes", "nodes?page=30".to_owned()),
        ("a search of nodes", "nodes?search=rack1".to_owned()),
        ("applications", "applications".to_owned()),
        ("a search of applications", "applications?search=job+99".to_owned()),
        ("a node's applications", format!("applications?node={node}")),
        ("a node's containers", format!("containers?node={node}")),
        ("a node's events", format!("events?node={node}")),
        ("a search of events that finds none", "events?search=nothing".to_owned()),
        ("usage", "usage?by=user".to_owned()),
    ];
    let figure = |(name, path): (&str, String)| {
        let time = |_| {
            let began = Instant::now();
            http.get(&format!("/console/data/{path}")).json();
            began.elapsed()
        };
        let times: Vec<_> = (0..ROUNDS).map(time).collect();
        Figure::millis(format!("{name}, median"), percentile(&times, 50)).at_most(200.0)
    };
    Ok(pages.map(figure).into())
}

async fn for_each<F>(count: u32, work: impl Fn(u32) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    stream::iter(0..count).map(work).buffer_unordered(CALLS_AT_ONCE).try_collect().await
}

/// Nothing connects to a simulated node. Its address is a loopback one all the same.
fn node_id(number: u32) -> NodeId {
    NodeId { host: format!("127.1.{}.{}", number / 250, number % 250 + 1), port: 10_000 }
}

async fn join(as_node: &RpcClient, number: u32) -> anyhow::Result<()> {
    let (rack, capacity) = (format!("/rack{}", number / 40), Resources::new(64 << 10, 32));
    let spec = Some(NodeSpec { rack, capacity, ..NodeSpec::default() });
    let request =
        HeartbeatRequest { node: node_id(number), spec, incarnation: 1, ..Default::default() };
    Ok(as_node.call(request).await.map(drop)?)
}

async fn submit(
    replicas: &RpcClient,
    model: &SubmitApplicationRequest,
    number: u32,
) -> anyhow::Result<()> {
    let mut request = model.clone();
    request.id = replicas.call(NewApplicationRequest {}).await?.id;
    request.submission.name = format!("job {number}");
    request.submission.queue = load::queue_of(number as usize);
    Ok(replicas.call(request).await.map(drop)?)
}
