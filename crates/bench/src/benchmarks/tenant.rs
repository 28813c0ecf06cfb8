//! What one master's asks cost everyone else, when it has the most that are allowed and none of
//! them can be served.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use triply_proto::v1::{
    AllocateRequest, ApplicationId, Ask, KillApplicationRequest, Resources, Token,
};
use triply_state::MAX_OPEN_ASKS;
use triply_testkit::{Api, Cluster};

use super::Benchmark;
use crate::figure::percentile;
use crate::{Bench, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "tenant",
    about: "another user's job and a kill, beside the most asks that one master may have",
    run,
};

/// So that a call stays within its limit of bytes.
const ASKS_PER_CALL: usize = 20_000;

/// The median time of each.
struct Times {
    job: Duration,
    kill: Duration,
}

/// Why none of the master's asks can be served.
#[derive(Clone, Copy)]
enum Hindrance {
    /// Each insists on a host that the cluster does not have.
    AbsentHosts,
    /// Its blacklist has every node. The scheduler tries these again whenever anything changes.
    Blacklist,
}

fn run(bench: &Bench) -> anyhow::Result<Vec<Figure>> {
    // The silent master must outlast the measurement.
    let cluster = bench.cluster().set("rm.cluster.master_expiry=1h").start();
    let (api, rounds) = (cluster.api(), bench.scale(31, 9));
    let neighbour = Neighbour::new(&cluster);
    let usual = neighbour.times(rounds)?;
    let mut figures = vec![
        Figure::millis("alone: a job", usual.job),
        Figure::millis("alone: a kill", usual.kill),
    ];

    for (name, hindrance) in
        [("absent hosts", Hindrance::AbsentHosts), ("a blacklist", Hindrance::Blacklist)]
    {
        let (id, token) = api.become_master();
        ask_for_the_most(&api, &token, hindrance)?;
        let beside = neighbour.times(rounds)?;
        ensure!(api.details(id).containers.is_empty(), "one of the asks was served");
        let against_usual = |what: &str, time: Duration, usual: Duration| {
            Figure::new(format!("{name}: {what}, against alone"), time.div_duration_f64(usual), "×")
                .at_most(2.0)
        };
        figures.extend([
            against_usual("a job", beside.job, usual.job),
            against_usual("a kill", beside.kill, usual.kill),
            Figure::millis(format!("{name}: killing that master's application"), kill(&api, id)?),
        ]);
    }
    Ok(figures)
}

/// Another user.
struct Neighbour<'a> {
    cluster: &'a Cluster,
    api: Api,
}

impl<'a> Neighbour<'a> {
    const CONFIG: &'static str = "neighbour/client.toml";

    fn new(cluster: &'a Cluster) -> Self {
        cluster.run(&["cert", "issue", "neighbour", "--authority", "dev/authority"]).ok();
        Self { cluster, api: Api::new(&cluster.scratch(Self::CONFIG)) }
    }

    fn times(&self, rounds: usize) -> anyhow::Result<Times> {
        let (mut jobs, mut kills) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            let started = Instant::now();
            self.cluster.run(&["--config", Self::CONFIG, "run", "--", "true"]).ok();
            jobs.push(started.elapsed());
            kills.push(kill(&self.api, self.api.submit(None))?);
        }
        Ok(Times { job: percentile(&jobs, 50), kill: percentile(&kills, 50) })
    }
}

fn ask_for_the_most(api: &Api, token: &Token, hindrance: Hindrance) -> anyhow::Result<()> {
    let one = |id: usize| Ask {
        request_id: id as i64,
        size: Resources::new(128, 1),
        count: 1,
        ..Ask::default()
    };
    let mut blacklist = Vec::new();
    let asks: Vec<_> = match hindrance {
        Hindrance::AbsentHosts => {
            let pair = |id| {
                [
                    Ask { location: format!("absent{id}"), ..one(id) },
                    Ask { strict: true, ..one(id) },
                ]
            };
            (0..MAX_OPEN_ASKS / 2).flat_map(pair).collect()
        }
        Hindrance::Blacklist => {
            blacklist.extend(api.nodes().into_iter().map(|node| node.addresses.id.host));
            blacklist.sort();
            blacklist.dedup();
            (blacklist.len()..MAX_OPEN_ASKS).map(one).collect()
        }
    };
    for (sequence, asks) in (1..).zip(asks.chunks(ASKS_PER_CALL)) {
        let (asks, blacklist_additions) = (asks.to_vec(), std::mem::take(&mut blacklist));
        api.call_as(
            token,
            AllocateRequest { sequence, asks, blacklist_additions, ..Default::default() },
        )?;
    }
    let more =
        AllocateRequest { sequence: 1000, asks: vec![one(MAX_OPEN_ASKS)], ..Default::default() };
    let refusal = api.call_as(token, more).err().context("the master is not at the limit")?;
    ensure!(refusal.message().contains("ask for fewer"), "{refusal}");
    Ok(())
}

fn kill(api: &Api, id: ApplicationId) -> anyhow::Result<Duration> {
    let started = Instant::now();
    api.call(KillApplicationRequest { id, ..Default::default() })?;
    Ok(started.elapsed())
}
