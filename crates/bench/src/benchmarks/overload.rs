//! Twice the submissions that the cluster can take, beside masters that must go on being served.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use triply_net::tls::Role;
use triply_proto::Method;
use triply_proto::v1::*;

use super::Benchmark;
use super::scale::{TRICKLE, largest_mb, start};
use crate::figure::percentile;
use crate::load::{Load, NativeWire};
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "overload",
    about: "applications with 256 KiB launch contexts, submitted and killed",
    run,
};

const LAUNCH_BYTES: usize = 256 << 10;
const CONNECTIONS: usize = 32;

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    let time = Duration::from_secs(bench.scale(30, 8));
    let cluster = start(bench);
    let mut load = Load::start(NativeWire::to(&cluster)?, 1000, TRICKLE.masters, 0)?;
    load.set_churn(TRICKLE);
    let (api, leader) = (cluster.api(), cluster.daemon(&cluster.leader()));
    let term = api.describe(&leader.api)?.term;
    let _inside = api.runtime.enter();
    let channels = (0..CONNECTIONS).map(|_| api.failover.tls().channel(&leader.api, Role::Replica));
    let channels = channels.collect::<Result<Vec<_>, _>>()?;

    let capacity = api.runtime.block_on(one_after_another(&channels, time))? / time.as_secs_f64();
    let mut outcomes = Vec::new();
    let flood = || outcomes = api.runtime.block_on(at_rate(&channels, 2.0 * capacity, time));
    let gap = load.during(flood)?.longest_gap;

    let taken: Vec<_> = outcomes.iter().flatten().copied().collect();
    anyhow::ensure!(!taken.is_empty(), "no submission went through");
    let is_shed = |status: &&Status| status.code() == Code::ResourceExhausted;
    let shed = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).filter(is_shed).count();
    let rate = |name, count: usize| Figure::new(name, count as f64 / time.as_secs_f64(), "/s");
    Ok(vec![
        Figure::new("the most that it takes", capacity, "/s"),
        rate("offered", outcomes.len()),
        rate("  taken", taken.len()),
        rate("  refused as overload", shed),
        rate("  failed otherwise", outcomes.len() - taken.len() - shed).at_most(0.0),
        Figure::millis("from asking for an id to killed, 99th percentile", percentile(&taken, 99)),
        Figure::millis("longest gap in grants", gap),
        Figure::new("largest replica, resident", largest_mb(&cluster)?, "MB"),
        Figure::new("elections", (api.describe(&leader.api)?.term - term) as f64, "").at_most(0.0),
    ])
}

/// How many go through when each connection waits for one before it begins the next.
async fn one_after_another(channels: &[Channel], time: Duration) -> Result<f64, Status> {
    let end = Instant::now() + time;
    let client = |channel: Channel| async move {
        let mut count = 0.0;
        while Instant::now() < end {
            submit_and_kill(channel.clone()).await?;
            count += 1.0;
        }
        Ok(count)
    };
    channels.iter().cloned().map(client).collect::<JoinSet<_>>().join_all().await.into_iter().sum()
}

/// Keeps to `rate`, however the earlier ones fare.
async fn at_rate(channels: &[Channel], rate: f64, time: Duration) -> Vec<Result<Duration, Status>> {
    let (began, mut submissions) = (tokio::time::Instant::now(), JoinSet::new());
    let starts = (0..).map(|number| Duration::from_secs_f64(f64::from(number) / rate));
    for (start, channel) in starts.take_while(|start| *start < time).zip(channels.iter().cycle()) {
        sleep_until(began + start).await;
        submissions.spawn(submit_and_kill(channel.clone()));
    }
    submissions.join_all().await
}

async fn submit_and_kill(channel: Channel) -> Result<Duration, Status> {
    let began = Instant::now();
    let id = Method::send(channel.clone(), Request::new(NewApplicationRequest {})).await?.id;
    let submit = SubmitApplicationRequest {
        id,
        submission: Submission { unmanaged: true, ..Default::default() },
        launch: Launch { commands: vec!["x".repeat(LAUNCH_BYTES)], ..Default::default() },
    };
    Method::send(channel.clone(), Request::new(submit)).await?;
    Method::send(channel, Request::new(KillApplicationRequest { id, ..Default::default() }))
        .await?;
    Ok(began.elapsed())
}
