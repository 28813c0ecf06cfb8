//! `/metrics`, for Prometheus. Any host may scrape it, so an untrusted one is shown no user's name.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::extract::{ConnectInfo, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use triply_auth::Principal;
use triply_hadoop::rest::Failure;
use triply_model::CallError;
use triply_net::shares::Shares;
use triply_proto::store::ApplicationCounts;
use triply_proto::v1::{
    GetClusterRequest, GetClusterResponse, GetQueuesRequest, QueueReport, Resources,
};
use triply_rm::{IssuerReport, MemberStatus, Members, timings};

use crate::context::{Routes, Web};

/// Each asks every replica how it is. Trusted hosts do not wait behind the others.
static SCRAPES: LazyLock<Shares<bool>> = LazyLock::new(|| Shares::new(4));

pub(crate) fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape))
}

/// Reads this replica's own state, so that it works when it is needed most.
async fn scrape(
    State(web): State<Arc<Web>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
) -> Result<impl IntoResponse, Failure> {
    let (service, anyone) = (&web.service, Principal::internal());
    let is_trusted = service.simple_from(peer.ip()).is_ok();
    let _turn = SCRAPES.take(&is_trusted, 1).await;
    // Only the queues' figures need the planner, so the rest is served without it.
    let queues = service.call(&anyone, GetQueuesRequest { stale: true }).await;
    let (scheduler_up, queues) = (queues.is_ok(), queues.unwrap_or_default().queues);
    // A queue that was made on demand is named after a user or a group, or by a submitter.
    let (queues, withheld): (Vec<_>, Vec<_>) =
        queues.into_iter().partition(|queue| is_trusted || !queue.automatic);
    let reading = Reading {
        active: service.is_active(),
        has_leader: service.has_leader(),
        leader_changes: web.leaders.count(),
        certificate_expiry: service
            .tls()
            .expiry_timestamp(web.https.as_ref().map(|https| https.expires())),
        unproven_callers: service.unproven_callers(),
        members: service.members().await,
        cluster: service.call(&anyone, GetClusterRequest { stale: true }).await?,
        ended_by_queue: queues
            .iter()
            .map(|each| (each.path.clone(), service.ended_in(&each.path)))
            .collect(),
        issuers: service.token_issuers(),
        queues,
        preempted_by_queue: service.preempted_by_queue(),
        queues_withheld: withheld.len() as u64,
        scheduler_up,
    };
    let mut registry = Registry::with_prefix("triply");
    registry.register_collector(Box::new(reading));
    let mut body = String::new();
    prometheus_text::encode(&mut body, &registry)
        .map_err(|cause| CallError::internal(cause.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body))
}

#[derive(Debug)]
struct Reading {
    active: bool,
    has_leader: bool,
    leader_changes: u64,
    certificate_expiry: u64,
    unproven_callers: u64,
    members: Members,
    cluster: GetClusterResponse,
    issuers: Vec<IssuerReport>,
    queues: Vec<QueueReport>,
    ended_by_queue: Vec<(String, ApplicationCounts)>,
    preempted_by_queue: Vec<(String, u64)>,
    queues_withheld: u64,
    scheduler_up: bool,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

struct Writer<'a>(DescriptorEncoder<'a>);

impl Collector for Reading {
    fn encode(&self, encoder: DescriptorEncoder) -> std::fmt::Result {
        let mut out = Writer(encoder);
        self.raft(&mut out)?;
        out.gauge(
            "certificate_expiry_timestamp_seconds",
            "When this daemon's certificate expires",
            [(vec![], self.certificate_expiry)],
        )?;
        out.counter(
            "broken_invariants",
            "Broken invariants that this process has met; each is a bug, and is in its log",
            [(vec![], triply_rm::broken_invariants())],
        )?;
        out.counter(
            "unproven_callers",
            "Hadoop connections and HTTP requests that gave this replica a name without proof",
            [(vec![], self.unproven_callers)],
        )?;
        self.work(&mut out)?;
        self.job_tokens(&mut out)?;
        self.queues(&mut out)?;
        self.work_by_queue(&mut out)?;
        durations(&mut out)
    }
}

impl Reading {
    fn raft(&self, out: &mut Writer) -> std::fmt::Result {
        out.gauge(
            "raft_leader",
            "Whether a quorum acknowledges this replica as leader",
            [(vec![], self.active.into())],
        )?;
        out.gauge(
            "raft_has_leader",
            "Whether this replica can answer calls",
            [(vec![], self.has_leader.into())],
        )?;
        out.counter(
            "raft_leader_changes",
            "Leaders that this replica has seen",
            [(vec![], self.leader_changes)],
        )?;
        let mut per_member = |name, help, read: fn(&MemberStatus) -> Option<u64>| {
            let members = self.members.members.iter();
            out.gauge(
                name,
                help,
                members.filter_map(|each| Some((vec![("member", &*each.name)], read(each)?))),
            )
        };
        per_member("raft_member_up", "Whether it answers this replica", |each| {
            Some(each.report.is_some().into())
        })?;
        per_member("raft_member_voter", "Whether it votes", |each| Some(each.voter.into()))?;
        per_member("raft_member_diverged", "Whether its state differs from the others'", |each| {
            Some(each.diverged.into())
        })?;
        per_member("raft_member_lag_entries", "Entries that it has yet to apply", |each| each.lag)?;
        per_member("raft_member_term", "Its term", |each| Some(each.report.as_ref()?.term))?;
        per_member("raft_member_applied_index", "Its last applied entry", |each| {
            each.report.as_ref()?.applied_index
        })?;
        per_member("raft_member_free_disk_bytes", "Room for its log", |each| {
            each.report.as_ref()?.free_disk_bytes
        })
    }

    fn work(&self, out: &mut Writer) -> std::fmt::Result {
        let GetClusterResponse { applications: apps, nodes, .. } = self.cluster;
        let in_state = |(state, count): (&'static str, u64)| (vec![("state", state)], count);
        let live = [("accepted", apps.accepted), ("running", apps.running)];
        out.gauge("applications", "Unfinished applications", live.map(in_state))?;
        let ended = [("finished", apps.finished), ("failed", apps.failed), ("killed", apps.killed)];
        out.counter("applications_ended", "Applications that have ended", ended.map(in_state))?;
        let containers =
            [("allocated", self.cluster.containers), ("pending", self.cluster.pending_containers)];
        out.gauge("containers", "Containers held and asked for", containers.map(in_state))?;
        let nodes = [
            ("running", nodes.running),
            ("unhealthy", nodes.unhealthy),
            ("decommissioning", nodes.decommissioning),
            ("decommissioned", nodes.decommissioned),
            ("lost", nodes.lost),
            ("shutdown", nodes.shutdown),
        ];
        out.gauge(
            "nodes",
            "Known nodes",
            nodes.map(|(state, count)| in_state((state, count.into()))),
        )?;
        out.gauge(
            "capacity",
            "Of the nodes that take work",
            per_resource(vec![], &self.cluster.capacity),
        )?;
        out.gauge("allocated", "Held by containers", per_resource(vec![], &self.cluster.allocated))
    }

    fn job_tokens(&self, out: &mut Writer) -> std::fmt::Result {
        let issuers = || self.issuers.iter().map(|each| (vec![("issuer", &*each.url)], each));
        out.gauge(
            "job_tokens",
            "Jobs' tokens that this replica, as leader, keeps alive",
            issuers().map(|(labels, each)| (labels, each.tokens)),
        )?;
        out.gauge(
            "job_token_expiry_seconds",
            "Until the first of those tokens expires",
            issuers().filter_map(|(labels, each)| Some((labels, each.time_left?.as_secs()))),
        )?;
        let failures = self.issuers.iter().flat_map(|each| {
            each.failures
                .map(|(name, count)| (vec![("issuer", &*each.url), ("operation", name)], count))
        });
        out.counter("job_token_failures", "Failed calls to the issuers of jobs' tokens", failures)
    }

    fn queues(&self, out: &mut Writer) -> std::fmt::Result {
        out.gauge(
            "scheduler_up",
            "Whether the scheduler answered. If not, the queues' figures are missing",
            [(vec![], self.scheduler_up.into())],
        )?;
        out.gauge(
            "queues_withheld",
            "Queues made on demand that are not shown, as the scraper is not in trusted_hosts",
            self.scheduler_up.then(|| (vec![], self.queues_withheld)),
        )?;
        let mut per_queue = |name, help, read: fn(&QueueReport) -> &Resources| {
            out.gauge(
                name,
                help,
                self.queues
                    .iter()
                    .flat_map(|each| per_resource(vec![("queue", &each.path)], read(each))),
            )
        };
        per_queue("queue_guaranteed", "A queue's guarantee", |queue| &queue.guaranteed)?;
        per_queue("queue_maximum", "A queue's maximum", |queue| &queue.maximum)?;
        per_queue("queue_allocated", "Held in a queue", |queue| &queue.allocated)?;
        per_queue("queue_pending", "Asked for in a queue", |queue| &queue.pending)
    }

    fn work_by_queue(&self, out: &mut Writer) -> std::fmt::Result {
        let live = self.queues.iter().flat_map(|each| {
            let counts =
                [("running", each.running_applications), ("waiting", each.waiting_applications)];
            counts.map(|(state, count)| {
                (vec![("queue", &*each.path), ("state", state)], count.into())
            })
        });
        out.gauge("queue_applications", "Unfinished applications in a queue and below it", live)?;
        let ended = self.ended_by_queue.iter().flat_map(|(path, totals)| {
            let counts = [
                ("finished", totals.finished),
                ("failed", totals.failed),
                ("killed", totals.killed),
            ];
            counts.map(|(state, count)| (vec![("queue", &**path), ("state", state)], count))
        });
        let help = "Applications that have ended in a queue and below it";
        out.counter("queue_applications_ended", help, ended)?;
        let preempted = self.preempted_by_queue.iter();
        out.counter(
            "queue_preempted_containers",
            "Containers taken from a queue, or from those made on demand below it",
            preempted.map(|(path, count)| (vec![("queue", &**path)], *count)),
        )
    }
}

fn durations(out: &mut Writer) -> std::fmt::Result {
    out.histogram(
        "call_duration_seconds",
        "Time to answer a call that arrived here, without a long poll's wait for news",
        timings::calls().into_iter().map(|(method, reading)| (vec![("method", method)], reading)),
    )?;
    for (name, help, histogram) in [
        (
            "commit_duration_seconds",
            "Time from proposing an entry to its outcome",
            &timings::COMMIT,
        ),
        ("apply_duration_seconds", "Time to apply an entry", &timings::APPLY),
        ("plan_duration_seconds", "Time to make a plan", &timings::PLAN),
    ] {
        out.histogram(name, help, [(vec![], histogram.read())])?;
    }
    let waits = [("master", &timings::MASTER_WAIT), ("task", &timings::TASK_WAIT)];
    out.histogram(
        "grant_wait_seconds",
        "Time from the ask for a container to its grant",
        waits.map(|(role, histogram)| (vec![("role", role)], histogram.read())),
    )
}

fn per_resource<'a>(
    labels: Labels<'a>,
    resources: &'a Resources,
) -> impl Iterator<Item = (Labels<'a>, u64)> {
    resources
        .iter()
        .map(move |(name, amount)| ([&labels[..], &[("resource", name)]].concat(), amount))
}

impl Writer<'_> {
    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> std::fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        samples
            .into_iter()
            .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    fn histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, timings::Reading)>,
    ) -> std::fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        samples.into_iter().try_for_each(|(labels, timings::Reading { buckets, sum_seconds })| {
            let count = buckets.iter().map(|(_, count)| count).sum();
            family.encode_family(&labels)?.encode_histogram::<Labels>(
                sum_seconds,
                count,
                &buckets,
                None,
            )
        })
    }

    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> std::fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<Labels, _, u64>(&value, None)
        })
    }
}
