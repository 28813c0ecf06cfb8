//! Usage adds up to what the applications used, whatever happens to them and to the wall clock.

use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use triply_model::time::{ClusterTime, WallTime};
use triply_model::{ApplicationId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::*;
use triply_state::history::{DAY_MS, FIVE_MINUTES_MS, GroupBy, HOUR_MS, UsageQuery, UsageSummary};
use triply_state::queues::WHOLE;
use triply_state::{Answer, Cluster};

use crate::author;
use crate::world::*;

/// A midnight, by the wall clock.
const START_MS: u64 = 20_000 * DAY_MS;
const MINUTE_MS: u64 = 60_000;

/// A cluster whose entries carry both clocks, and take no time.
pub struct Site {
    pub cluster: Cluster,
    pub wall_ms: u64,
    clock_ms: u64,
    sequence: u32,
}

impl Site {
    /// With one large node, and the queues `default` and `other`.
    pub fn new() -> Self {
        Self::at_level(2)
    }

    fn at_level(level: u32) -> Self {
        let mut site = Self {
            cluster: Cluster::default(),
            wall_ms: START_MS,
            clock_ms: START_MS,
            sequence: 0,
        };
        site.apply(begin(1));
        site.apply(Kind::RaiseFeatureLevel(RaiseFeatureLevel { level }));
        site.report(|_| {});
        let mut config = site.cluster.queues().config().clone();
        config.queues[1].settings.share.guaranteed.ppm = Some(WHOLE / 2);
        config.queues.push(QueueSpec { path: "root.other".into(), ..config.queues[1].clone() });
        site.apply(Kind::ApplyQueues(ApplyQueuesRequest { config, ..Default::default() }));
        site
    }

    pub fn apply(&mut self, kind: Kind) -> Answer {
        let entry = triply_state::entry(self.wall_ms, vec![kind.into()]);
        let applied = self.cluster.apply(Entry { clock_ms: Some(self.clock_ms), ..entry });
        applied.unwrap().results.remove(0).unwrap()
    }

    pub fn pass(&mut self, duration_ms: u64) {
        self.wall_ms += duration_ms;
        self.clock_ms += duration_ms;
    }

    fn report(&mut self, edit: impl FnOnce(&mut NodeNews)) {
        self.sequence += 1;
        let capacity = Resources::new(1 << 20, 1000).with_named([("gpu", 100)]).into();
        let mut news = NodeNews {
            node: node_id(1).into(),
            spec: Some(NodeSpec { capacity, ..spec() }),
            incarnation: 1,
            sequence: self.sequence,
            ..NodeNews::default()
        };
        edit(&mut news);
        self.apply(Kind::NodeNews(news));
    }

    /// An application whose master holds `size` from now on.
    pub fn start(&mut self, owner: &str, name: &str, size: Resources) -> ApplicationId {
        self.start_as(user(owner), name, size)
    }

    pub fn start_as(&mut self, caller: Caller, name: &str, size: Resources) -> ApplicationId {
        let Answer::Issued(id) = self.apply(Kind::NewApplication(NewApplicationRequest {})) else {
            panic!("no id")
        };
        let described =
            Submission { name: name.into(), master_size: size.into(), ..Default::default() };
        self.apply(Kind::Submit(Box::new(Submit {
            tokens: None,
            caller,
            request: submission(id, described),
        })));
        let grant =
            PlannedGrant { attempt: id.attempt(1).into(), demand: None, nodes: vec![NODE.0] };
        self.apply(Kind::Plan(Plan { grants: vec![grant], ..Plan::default() }));
        id
    }

    pub fn end(&mut self, id: ApplicationId) {
        let caller = user(&self.cluster.application(id).unwrap().user);
        let request = KillApplicationRequest { id: id.into(), reason: String::new() };
        self.apply(Kind::Kill(Kill { caller, request }));
        let master = self.cluster.containers_of(id).next().unwrap().id;
        let finished = FinishedContainer { id: master.into(), ..Default::default() };
        self.report(|news| news.finished.push(finished));
    }

    fn usage<'a>(&self, edit: impl FnOnce(&mut UsageQuery<'a>)) -> UsageSummary {
        let mut query: UsageQuery<'a> = everything();
        edit(&mut query);
        self.cluster.usage(WallTime(self.wall_ms), ClusterTime(self.clock_ms), &query)
    }

    /// Each group's name, applications and GiB-minutes, between two times after the start.
    fn between(&self, by: GroupBy, since_ms: u64, until_ms: Option<u64>) -> Vec<String> {
        let summary = self.usage(|query| {
            (query.by, query.since_ms) = (by, START_MS + since_ms);
            query.until_ms = until_ms.map(|until_ms| START_MS + until_ms);
        });
        let groups = summary.groups.iter().map(|(name, group)| {
            let minutes = group.seconds.memory_mb as f64 / 1024.0 / 60.0;
            format!("{name} {} {minutes}", group.applications)
        });
        groups.collect()
    }
}

pub fn claiming(name: &str) -> Caller {
    Caller { method: AuthMethod::Claimed.into(), ..user(name) }
}

fn everything() -> UsageQuery<'static> {
    UsageQuery {
        since_ms: 0,
        until_ms: None,
        by: GroupBy::User,
        users: &[],
        includes_queue: None,
        step_ms: None,
        limit: usize::MAX,
    }
}

fn total(summary: &UsageSummary) -> Resources {
    summary.groups.iter().map(|(_, group)| &group.seconds).sum()
}

#[test]
fn usage_follows_an_application_through_a_move_and_outlasts_it() {
    let mut site = Site::new();
    site.pass(2 * MINUTE_MS);
    let id = site.start("ann", "", gib(1).with_named([("gpu", 2)]));
    site.pass(30 * MINUTE_MS);
    assert_eq!(site.between(GroupBy::User, 0, None), ["ann 1 30"], "no entry has counted it yet");

    let request =
        UpdateApplicationRequest { id: id.into(), queue: Some("other".into()), priority: None };
    site.apply(Kind::Update(Update { caller: user("ann"), request }));
    site.pass(90 * MINUTE_MS);
    site.end(id);
    for _ in 0..settings().finished_applications {
        let id = site.start("bob", "", gib(1));
        site.end(id);
    }
    assert!(site.cluster.application(id).is_none());
    site.pass(HOUR_MS);

    assert_eq!(site.between(GroupBy::User, 0, None), ["ann 1 120", "bob 3 0"]);
    assert_eq!(site.between(GroupBy::Queue, 0, None), ["root.other 1 90", "root.default 4 30"]);
    assert_eq!(site.between(GroupBy::Queue, 0, Some(10 * MINUTE_MS)), ["root.default 1 8"]);
    assert_eq!(site.between(GroupBy::Queue, HOUR_MS, Some(2 * HOUR_MS)), ["root.other 1 60"]);
    assert_eq!(site.between(GroupBy::User, 0, Some(HOUR_MS)), ["ann 1 58"]);
    assert!(site.between(GroupBy::User, 3 * HOUR_MS, None).is_empty());

    let left = site.usage(|query| query.includes_queue = Some(&|queue| queue == "root.default"));
    assert_eq!((left.groups[0].0.as_str(), left.groups[0].1.applications), ("ann", 1));

    let hourly = site.usage(|query| (query.step_ms, query.limit) = (Some(HOUR_MS), 1));
    let [(_, ann), (no_name, others)] = &hourly.groups[..] else { panic!("{hourly:?}") };
    let gpu_minutes: Vec<_> = ann.points.values().map(|seconds| seconds.get("gpu") / 60).collect();
    assert_eq!((gpu_minutes, ann.seconds.get("gpu")), (vec![116, 120, 4], 2 * 7200));
    assert_eq!((no_name.as_str(), others.applications), ("", 3));
    site.cluster.audit().unwrap();
}

#[test]
fn work_that_runs_through_an_upgrade_counts_from_then_on() {
    let mut site = Site::at_level(1);
    let id = site.start("ann", "", gib(1).with_named([("gpu", 1)]));
    site.pass(HOUR_MS);
    assert_eq!(site.cluster.history().events.last_sequence(), 0);
    site.apply(Kind::RaiseFeatureLevel(RaiseFeatureLevel { level: 2 }));
    site.apply(Kind::Plan(Plan::default()));
    site.pass(10 * MINUTE_MS);
    site.end(id);
    let all = site.usage(|_| {});
    assert_eq!(total(&all), gib(1).with_named([("gpu", 1)]).times(600));
    assert_eq!((all.groups[0].1.applications, all.kept_since_ms), (1, START_MS + HOUR_MS));
}

#[test]
fn a_wall_clock_that_steps_neither_bills_nor_drops_anything() {
    let mut site = Site::new();
    site.start("ann", "", gib(1));
    for wall_ms in
        [START_MS + 3650 * DAY_MS, 0, START_MS - HOUR_MS, u64::MAX / 2, START_MS + DAY_MS]
    {
        site.pass(12 * MINUTE_MS);
        site.apply(Kind::Plan(Plan::default()));
        site.wall_ms = wall_ms;
        site.apply(Kind::Plan(Plan::default()));
    }
    let all = site.usage(|_| {});
    assert_eq!((total(&all), all.groups[0].1.applications), (gib(1).times(3600), 1));
    assert_eq!(site.between(GroupBy::User, 0, Some(HOUR_MS)), ["ann 1 12"]);
}

#[test]
fn under_any_commands_usage_is_the_sum_of_what_the_applications_used() {
    let mut seconds_seen = 0;
    for seed in 0..10 {
        let (mut rng, mut cluster) = (StdRng::seed_from_u64(seed), Cluster::default());
        let (mut clock_ms, mut retired, mut retired_count) = (0, Resources::default(), 0);
        for command in [begin(1), Kind::RaiseFeatureLevel(RaiseFeatureLevel { level: 2 })] {
            cluster.apply(triply_state::entry(0, vec![command.into()])).unwrap();
        }
        for step in 0..500 {
            clock_ms += rng.random_range(0..MINUTE_MS);
            let error_ms = if rng.random_ratio(1, 30) { rng.random_range(0..DAY_MS) } else { 0 };
            let wall_ms = START_MS + clock_ms + error_ms;
            let command = author::next_command(&mut rng, &cluster, step, 2);
            let entry =
                Entry { clock_ms: Some(clock_ms), ..triply_state::entry(wall_ms, vec![command]) };
            let now = ClusterTime(clock_ms);
            for application in cluster.apply(entry).unwrap().retired {
                retired += &application.resource_seconds(now);
                retired_count += 1;
            }
            if step % 25 == 24 {
                let live = cluster.live_applications().map(|each| each.resource_seconds(now));
                let expected = live.fold(retired.clone(), |sum, each| &sum + &each);
                let summary = cluster.usage(WallTime(wall_ms), now, &everything());
                let counted: u64 = summary.groups.iter().map(|(_, group)| group.applications).sum();
                let count = retired_count + cluster.live_applications().count() as u64;
                assert_eq!(
                    (total(&summary), counted),
                    (expected, count),
                    "seed {seed}, step {step}"
                );
                assert_eq!(cluster.audit(), Ok(()), "seed {seed}, step {step}");
            }
        }
        seconds_seen += retired.vcores;
    }
    assert!(seconds_seen > 10_000, "too tame: {seconds_seen}");
}

#[test]
fn a_period_with_too_many_users_names_the_largest_and_loses_nothing() {
    let mut site = Site::new();
    for number in 0..1500 {
        let size = gib(if number == 700 { 2 } else { 1 });
        let id = site.start(&format!("{number:0250}"), "", size);
        site.clock_ms += 1000;
        site.end(id);
    }
    site.pass(FIVE_MINUTES_MS);
    let all = site.usage(|_| {});
    assert!(all.groups.len() < 1000 && all.groups[0].0.ends_with("700"));
    assert_eq!(all.groups.last().unwrap().0, "");
    assert_eq!(total(&all), Resources::new(1501 * 1024, 1500));
    assert!(!all.is_incomplete);

    let smallest = [format!("{:0250}", 1499)];
    let filtered = site.usage(|query| query.users = &smallest);
    assert!(filtered.groups.is_empty() && filtered.is_incomplete, "{filtered:?}");
}

#[test]
fn a_period_with_too_many_pairs_gives_up_queues_before_users() {
    let mut site = Site::new();
    let users: Vec<_> = (0..600).map(|number| format!("{number:0250}")).collect();
    for name in &users {
        let id = site.start(name, "", gib(1));
        site.clock_ms += 1000;
        let queue = Some("other".into());
        let request = UpdateApplicationRequest { id: id.into(), queue, priority: None };
        site.apply(Kind::Update(Update { caller: user(name), request }));
        site.clock_ms += 1000;
        site.end(id);
    }
    site.pass(FIVE_MINUTES_MS);
    let last = site.usage(|query| query.users = &users[599..]);
    assert_eq!((total(&last), last.is_incomplete), (gib(1).times(2), false));
    let all = site.usage(|_| {});
    assert_eq!((all.groups.len(), total(&all)), (600, gib(1).times(1200)));
    let other = site.usage(|query| query.includes_queue = Some(&|queue| queue == "root.other"));
    assert!(other.is_incomplete && total(&other).vcores < 600);
}

#[test]
fn a_claimed_name_is_not_billed_as_the_user() {
    let mut site = Site::new();
    site.start("ann", "", gib(1));
    site.start_as(claiming("ann"), "", gib(2));
    site.pass(12 * MINUTE_MS);
    site.apply(Kind::Plan(Plan::default()));
    let rows = |by, users: &[String]| {
        let summary = site.usage(|query| (query.by, query.users) = (by, users));
        let groups = summary.groups.into_iter().map(|(_, group)| group);
        Vec::from_iter(groups.map(|group| (group.unproven, group.seconds.memory_mb / 1024 / 60)))
    };
    assert_eq!(rows(GroupBy::User, &[]), [(true, 24), (false, 12)]);
    assert_eq!(rows(GroupBy::Queue, &["ann".into()]), [(true, 24), (false, 12)]);
    assert_eq!(rows(GroupBy::Queue, &[]), [(false, 36)]);
    site.cluster.audit().unwrap();
}

#[test]
fn a_point_at_an_edge_covers_only_what_was_counted() {
    let mut site = Site::new();
    site.start("ann", "", gib(1));
    site.pass(40 * HOUR_MS);
    let at = |hours| START_MS + hours * HOUR_MS;
    let summary = site.usage(|query| {
        (query.since_ms, query.until_ms, query.step_ms) = (at(12), Some(at(30)), Some(DAY_MS));
    });
    let points = summary.groups[0].1.points.iter();
    let points = Vec::from_iter(points.map(|(span, seconds)| (*span, seconds.vcores / 3600)));
    assert_eq!(points, [((at(12), at(24)), 12), ((at(24), at(30)), 6)]);
}

#[test]
fn the_state_levels_off_and_still_answers_for_13_months() {
    const JOBS_A_DAY: u64 = 6;
    let mut site = Site::new();
    site.start("service", "", gib(1));
    let mut sizes = Vec::new();
    for day in 1..=600 {
        for job in 0..JOBS_A_DAY {
            let id = site.start(&format!("user{job}"), "nightly", gib(2));
            site.pass(DAY_MS / JOBS_A_DAY);
            site.end(id);
        }
        if day % 50 == 0 {
            let snapshot = Snapshot::decode(&site.cluster.encode()[..]).unwrap();
            sizes.push((snapshot.encoded_len(), snapshot.past.unwrap().events.events.len()));
        }
    }
    // It grows until the last tier is full, at about 440 days.
    let [.., (at_400, _), (at_450, _), _, _, (at_600, events)] = sizes[..] else { unreachable!() };
    assert!(at_400 < at_450 && at_600.abs_diff(at_450) < at_450 / 200, "{sizes:?}");
    assert!((90..92).contains(&(events as u64 / JOBS_A_DAY / 2)), "{sizes:?}");

    let month = site.between(GroupBy::User, (600 - 397) * DAY_MS, Some((600 - 367) * DAY_MS));
    assert_eq!(month[..2], [format!("service 1 {}", 30 * 1440), format!("user0 30 {}", 30 * 480)]);
    let kept_days = (site.wall_ms - site.usage(|_| {}).kept_since_ms) / DAY_MS;
    assert!((400..450).contains(&kept_days), "{kept_days}");
    // Periods that adjoin neither overlap nor leave a gap, wherever they are cut.
    for days_ago in [0, 1, 10, 300] {
        let cut_ms = site.wall_ms - days_ago * DAY_MS - 7_777_777;
        let before = total(&site.usage(|query| query.until_ms = Some(cut_ms)));
        let after = total(&site.usage(|query| query.since_ms = cut_ms));
        assert_eq!(&before + &after, total(&site.usage(|_| {})));
    }
}
