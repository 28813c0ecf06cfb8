//! Random queue trees and histories, under each policy.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use triply_model::{ApplicationId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    AllocateRequest, Ask, Caller, ChangeLabelsRequest, Gang, Kill, KillApplicationRequest,
    NodeSpec, QueueConfig, Role, SchedulingPolicy, Submission, Update, UpdateApplicationRequest,
};
use triply_scheduler::sandbox::Sandbox;
use triply_state::Container;
use triply_state::queues::portion;

use crate::checked::{audit, confirm_sizes, confirm_stops, end, fail_over, plan_once, resize};
use crate::words::Words;

const LEAVES: [&str; 4] = ["a.x", "a.y", "b", "users.%"];

const PLACEMENTS: [&str; 5] = [
    "ask tags=a apart=a of=all",
    "ask tags=a most=a:1 rack",
    "ask tags=b near=a of=all",
    "ask tags=a,b near=b apart=a any of=not-self rack",
    "ask tags=b",
];

fn settings() -> ProptestConfig {
    let seed = std::env::var("TRIPLY_SEED").map_or(1, |seed| seed.parse().unwrap());
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn parse(toml: &str) -> QueueConfig {
    triply_config::queues::parse(toml, "queues.toml".as_ref()).unwrap().config.into()
}

fn optional(key: &'static str, values: &'static [&'static str]) -> impl Strategy<Value = String> {
    let line =
        move |value: Option<&str>| value.map(|v| format!("{key} = {v}\n")).unwrap_or_default();
    prop::option::weighted(0.4, prop::sample::select(values)).prop_map(line)
}

fn queue_file() -> impl Strategy<Value = String> {
    let common = || {
        vec![
            optional("weight", &["0", "2", "5"]),
            optional("maximum", &["'30%'", "'75%'", "'memory=6G,vcores=5'"]),
            optional("max_running", &["1", "3"]),
            optional("ordering", &["'fair'", "'drf'"]),
            optional("user_limit_factor", &["0.5", "2"]),
            optional("minimum_user_limit", &["'25%'"]),
            optional("master_share", &["'10%'", "'unlimited'"]),
            optional("fair_share_timeout", &["'1s'"]),
        ]
    };
    let top = vec![
        optional("policy", &["'fair'"]),
        optional("count_vcores", &["false"]),
        optional("placement", &["'pack'"]),
        optional("max_running_per_user", &["2"]),
        optional("preemption.grace", &["'1s'"]),
        optional("preemption.within_leaves.priority_first", &["true", "false"]),
        optional("reject_unplaceable", &["true"]),
    ];
    (top, vec(common(), 5)).prop_map(|(top, queues)| {
        let heads = ["'a'", "'a.x'", "'a.y'", "'b'", "'users'\n[queue.automatic]"];
        let tables = heads
            .iter()
            .zip(queues)
            .map(|(head, lines)| format!("[[queue]]\npath = {head}\n{}", lines.concat()));
        top.concat() + &tables.collect::<String>()
    })
}

#[derive(Clone, Debug)]
enum Step {
    Node {
        number: u8,
        size: Resources,
        labelled: bool,
        healthy: bool,
    },
    Submit {
        leaf: usize,
        user: u8,
        master: Option<Resources>,
        gang: bool,
        labelled: bool,
    },
    Ask {
        app: usize,
        size: Resources,
        count: u32,
        host: Option<u8>,
        strict: bool,
        gang: bool,
    },
    /// With a constraint, as a scenario writes it.
    Place {
        app: usize,
        count: u32,
        words: &'static str,
    },
    Resize(usize, Resources),
    Lend(bool),
    End(usize),
    Kill(usize),
    Update {
        app: usize,
        leaf: usize,
        priority: i32,
    },
    Configure(String),
    Wait(u64),
    LosePlan,
    Failover,
}

fn size(most: u64) -> impl Strategy<Value = Resources> {
    (1..=most, 1..=most, prop::bool::weighted(0.15)).prop_map(|(gib, vcores, gpu)| {
        let mut size = Resources::new(gib * 1024, vcores);
        size.set("gpu", gpu.into());
        size
    })
}

fn step() -> impl Strategy<Value = Step> {
    let (rarely, index) = (|| prop::bool::weighted(0.15), || 0..1000usize);
    prop_oneof![
        2 => (0..6u8, size(12), rarely(), rarely())
            .prop_map(|(number, size, labelled, sick)| Step::Node { number, size, labelled, healthy: !sick }),
        6 => (index(), 0..3u8, prop::option::of(size(2)), rarely(), rarely())
            .prop_map(|(leaf, user, master, gang, labelled)| Step::Submit { leaf, user, master, gang, labelled }),
        10 => (index(), size(4), 0..8u32, prop::option::weighted(0.2, 0..6u8), rarely(), rarely())
            .prop_map(|(app, size, count, host, strict, gang)| Step::Ask { app, size, count, host, strict, gang }),
        4 => (index(), 0..4u32, prop::sample::select(&PLACEMENTS[..]))
            .prop_map(|(app, count, words)| Step::Place { app, count, words }),
        4 => (index(), 1..=4u64).prop_map(|(task, gib)| Step::Resize(task, Resources::new(gib * 1024, gib))),
        1 => any::<bool>().prop_map(Step::Lend),
        10 => index().prop_map(Step::End),
        2 => index().prop_map(Step::Kill),
        2 => (index(), index(), 0..3).prop_map(|(app, leaf, priority)| Step::Update { app, leaf, priority }),
        1 => queue_file().prop_map(Step::Configure),
        3 => prop::sample::select(&[600, 1100, 40_000][..]).prop_map(Step::Wait),
        1 => Just(Step::LosePlan),
        1 => Just(Step::Failover),
    ]
}

fn pick<T>(items: impl Iterator<Item = T>, index: usize) -> Option<T> {
    let mut all: Vec<_> = items.collect();
    index.checked_rem(all.len()).map(|index| all.swap_remove(index))
}

fn add_node(sandbox: &mut Sandbox, number: u8, capacity: Resources, label: &str, healthy: bool) {
    let spec = NodeSpec {
        capacity: capacity.into(),
        rack: format!("/r{}", number % 2),
        partition: label.into(),
        ..Default::default()
    };
    sandbox.register(&format!("n{number}"), spec, (!healthy).then(|| "disks".into())).unwrap();
}

/// Refusals are part of life, and are ignored.
fn take(sandbox: &mut Sandbox, step: Step) -> Option<()> {
    let app = |index| pick(sandbox.cluster.live_applications().map(|app| app.id), index);
    let caller = Caller { role: Role::Admin.into(), ..Caller::default() };
    let label = |labelled| if labelled { "ssd" } else { "" };
    match step {
        Step::Node { number, size, labelled, healthy } => {
            add_node(sandbox, number, size, label(labelled), healthy)
        }
        Step::Submit { leaf, user, master, gang, labelled } => {
            let name = format!("u{user}");
            let submission = Submission {
                queue: LEAVES[leaf % LEAVES.len()].replace('%', &name),
                unmanaged: master.is_none(),
                master_size: master.unwrap_or_default().into(),
                gang: gang.then(|| Gang { count: 3, size: Resources::new(2048, 1).into() }),
                partition: Some(label(labelled).into()),
                ..Submission::default()
            };
            sandbox.submit(Caller { name, ..Caller::default() }, submission).ok()?;
        }
        Step::Ask { app: index, size, count, host, strict, gang } => {
            let anywhere = Ask { size: size.into(), count, strict, gang, ..Ask::default() };
            let near =
                host.map(|n| Ask { location: format!("n{n}"), strict: false, ..anywhere.clone() });
            let asks = near.into_iter().chain([anywhere]).collect();
            sandbox.allocate(app(index)?, AllocateRequest { asks, ..Default::default() }).ok()?;
        }
        Step::Place { app: index, count, words } => {
            let (size, placement) = (Resources::new(1024, 1).into(), Words::of(words).placement());
            let asks = vec![Ask {
                request_id: words.len() as i64,
                size,
                count,
                placement,
                ..Ask::default()
            }];
            sandbox.allocate(app(index)?, AllocateRequest { asks, ..Default::default() }).ok()?;
        }
        Step::Resize(index, size) => {
            let tasks = sandbox.cluster.containers().filter(|each| !each.master);
            resize(sandbox, pick(tasks.map(|each| each.id), index)?, size).ok()?;
        }
        Step::Lend(lends) => {
            let (add, remove) = match lends {
                true => ([("ssd".to_owned(), false)].into(), Vec::new()),
                false => (Default::default(), vec!["ssd".to_owned()]),
            };
            sandbox
                .run(Kind::ChangeLabels(ChangeLabelsRequest { add, remove, ..Default::default() }))
                .ok()?;
        }
        Step::End(index) => {
            end(sandbox, pick(sandbox.cluster.containers().map(|each| each.id), index))
        }
        Step::Kill(index) => {
            let request = KillApplicationRequest { id: app(index)?.into(), ..Default::default() };
            sandbox.run(Kind::Kill(Kill { caller, request })).ok()?;
        }
        Step::Update { app: index, leaf, priority } => {
            let (queue, priority) = (Some(LEAVES[leaf % 3].into()), Some(priority));
            let request = UpdateApplicationRequest { id: app(index)?.into(), queue, priority };
            sandbox.run(Kind::Update(Update { caller, request })).ok()?;
        }
        Step::Configure(file) => sandbox.configure(parse(&file)).ok()?,
        Step::Wait(ms) => {
            confirm_stops(sandbox);
            confirm_sizes(sandbox);
            sandbox.now_ms += ms;
        }
        Step::LosePlan => unreachable!("it goes with the next step"),
        Step::Failover => fail_over(sandbox),
    }
    Some(())
}

/// Plans until the scheduler rests, checking the limits that `apply` leaves to it.
fn settle_down(sandbox: &mut Sandbox) {
    for _ in 0..100 {
        let before = sandbox.scheduler.queue_reports(&sandbox.cluster);
        let is_plain =
            |task: &&Container| sandbox.cluster.node(task.node).unwrap().partition().is_empty();
        let tasks = sandbox.cluster.containers().filter(|each| !each.master).filter(is_plain);
        let tasks_before: Vec<_> = tasks.map(|task| task.id.application()).collect();
        if plan_once(sandbox).is_none() {
            return;
        }
        let after = sandbox.scheduler.queue_reports(&sandbox.cluster);
        for (before, after) in before.iter().zip(&after) {
            let factor = sandbox.cluster.queues().settings(&after.path).user_limit_factor_ppm;
            let capacity = sandbox.cluster.queues().config().policy() == SchedulingPolicy::Capacity;
            let applies = capacity && after.by_label.is_empty() && after.guaranteed.memory_mb > 0;
            if let Some(ppm) = factor.filter(|_| applies) {
                // One container may pass it.
                let limit_mb = portion(after.guaranteed.memory_mb + 1, ppm) + 4096;
                for (was, is) in before
                    .users
                    .iter()
                    .zip(&after.users)
                    .filter(|(was, is)| was.allocated != is.allocated)
                {
                    let had_a_task = sandbox.cluster.live_applications().any(|app| {
                        let own = app.user == is.name && app.queue.as_str() == after.path;
                        own && tasks_before.contains(&app.id)
                    });
                    assert!(!had_a_task || is.allocated.memory_mb <= limit_mb, "{was:?} {after:?}");
                }
            }
            if after.running_applications > before.running_applications {
                assert!(after.max_running.is_none_or(|most| after.running_applications <= most));
            }
            if let Some(limit) = before.master_limit.as_ref().filter(|_| after.leaf) {
                let grew = after.masters != before.masters && !before.masters.is_zero();
                assert!(!grew || after.masters.memory_mb <= limit.memory_mb, "{after:?}");
            }
        }
    }
    panic!("the scheduler never rests");
}

/// Whatever waits has a reason, and "there is room" is true only of a node that is reserved.
fn assert_reasons(sandbox: &Sandbox) {
    let Sandbox { cluster, scheduler, .. } = sandbox;
    for app in cluster.live_applications().filter(|app| app.pending().next().is_some()) {
        let reasons = scheduler.why(cluster, app.id);
        assert!(!reasons.is_empty());
        let is_idle =
            |reason: &&String| reason.contains("there is room") && !reason.contains("gang");
        assert_eq!(reasons.iter().find(is_idle).filter(|_| app.submission.gang.is_none()), None);
    }
}

fn busy_application(sandbox: &mut Sandbox, queue: &str, user: &str, gib: u64) -> ApplicationId {
    let submission = Submission { queue: queue.into(), unmanaged: true, ..Submission::default() };
    let id = sandbox.submit(Caller { name: user.into(), ..Caller::default() }, submission).unwrap();
    let asks =
        vec![Ask { size: Resources::new(gib * 1024, 1).into(), count: 100_000, ..Ask::default() }];
    sandbox.allocate(id, AllocateRequest { asks, ..Default::default() }).unwrap();
    id
}

/// Four nodes of 32 GiB, filled by the first of some weighted queues before the others want any.
fn contested(head: &str, weights: &[u64]) -> (Sandbox, Vec<ApplicationId>) {
    let queue = |(index, weight)| format!("[[queue]]\npath = 'q{index}'\nweight = {weight}\n");
    let mut sandbox = Sandbox::default();
    sandbox
        .configure(parse(
            &(head.to_owned() + &weights.iter().enumerate().map(queue).collect::<String>()),
        ))
        .unwrap();
    (0..4)
        .for_each(|number| add_node(&mut sandbox, number, Resources::new(32 << 10, 32), "", true));
    let apps = (0..weights.len()).map(|index| {
        let id = busy_application(&mut sandbox, &format!("q{index}"), "ann", 1);
        settle_down(&mut sandbox);
        id
    });
    let apps = apps.collect();
    (sandbox, apps)
}

fn assert_shares(sandbox: &Sandbox, apps: &[ApplicationId], weights: &[u64], below: f64) {
    for (id, weight) in apps.iter().zip(weights) {
        let held = sandbox.cluster.application(*id).unwrap().containers.len() as f64;
        let due = 128.0 * *weight as f64 / weights.iter().sum::<u64>() as f64;
        assert!(held >= due - below, "{id} holds {held} GiB of its {due}");
    }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn limits_hold_and_nothing_waits_without_a_reason(file in queue_file(), steps in vec(step(), 20..70)) {
        let mut sandbox = Sandbox::default();
        sandbox.configure(parse(&file)).unwrap();
        (0..2).for_each(|number| add_node(&mut sandbox, number, Resources::new(8192, 8), "", true));
        let mut steps = steps.into_iter().peekable();
        while let Some(step) = steps.next() {
            if !matches!(step, Step::LosePlan) {
                take(&mut sandbox, step);
            }
            if steps.next_if(|next| matches!(next, Step::LosePlan)).is_some() {
                // The cluster moves on while the plan is in flight.
                sandbox.scheduler.plan(&sandbox.cluster, sandbox.now_ms);
                steps.next_if(|next| !matches!(next, Step::LosePlan)).and_then(|next| take(&mut sandbox, next));
                sandbox.scheduler.settle(&sandbox.cluster);
            }
            settle_down(&mut sandbox);
            assert_reasons(&sandbox);
        }
        audit(&sandbox);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..settings() })]

    #[test]
    fn shares_converge_as_containers_end(fair: bool, weights in vec(1..10u64, 2..6)) {
        let (mut sandbox, apps) = contested(if fair { "policy = 'fair'\n" } else { "" }, &weights);
        for id in sandbox.cluster.containers().map(|container| container.id).collect::<Vec<_>>() {
            end(&mut sandbox, [id]);
            while plan_once(&mut sandbox).is_some() {}
        }
        assert_shares(&sandbox, &apps, &weights, 2.0);
    }

    #[test]
    fn preemption_restores_shares_and_then_rests(fair: bool, weights in vec(1..10u64, 2..6)) {
        let root = "[[queue]]\npath = 'root'\nfair_share_timeout = '1s'\nfair_share_threshold = '100%'\n";
        let head = if fair { format!("policy = 'fair'\npreemption.grace = '1s'\n{root}") } else { "preemption.grace = '1s'\n".into() };
        let (mut sandbox, apps) = contested(&head, &weights);
        let mut kills = 0;
        for _ in 0..20 {
            sandbox.now_ms += 500;
            while let Some((plan, _)) = plan_once(&mut sandbox) {
                kills += plan.kills.len();
                confirm_stops(&mut sandbox);
            }
        }
        assert_shares(&sandbox, &apps, &weights, 1.0);
        // Each kill gave one container to another queue, and none came back.
        prop_assert_eq!(kills, 128 - sandbox.cluster.application(apps[0]).unwrap().containers.len());
        prop_assert!(sandbox.cluster.containers().all(|container| container.warned_ms().is_none()));
    }
}

#[test]
fn more_sizes_than_the_index_tells_apart_are_all_served_in_order() {
    let mut sandbox = Sandbox::default();
    add_node(&mut sandbox, 0, Resources::new(1200, 8), "", true);
    let ask = |mb| Ask { size: Resources::new(mb, 1).into(), count: 1, ..Ask::default() };
    let id =
        sandbox.submit(Caller::default(), Submission { unmanaged: true, ..Default::default() });
    let id = id.unwrap();
    sandbox
        .allocate(
            id,
            AllocateRequest { asks: (1000..1200).map(ask).collect(), ..Default::default() },
        )
        .unwrap();
    for mb in 1000..1200 {
        let (_, granted) = plan_once(&mut sandbox).unwrap();
        assert_eq!(granted.iter().map(|each| each.size.memory_mb).collect::<Vec<_>>(), [mb]);
        end(&mut sandbox, [granted[0].id]);
    }
}

#[test]
fn a_node_that_only_repeats_its_spec_changes_nothing_for_the_scheduler() {
    let mut sandbox = Sandbox::default();
    let spec = NodeSpec { capacity: Resources::new(1024, 1).into(), ..NodeSpec::default() };
    sandbox.register("n1", spec.clone(), None).unwrap();
    plan_once(&mut sandbox);
    sandbox.register("n1", spec, None).unwrap();
    assert!(!sandbox.scheduler.wants_to_plan(sandbox.now_ms));
}
