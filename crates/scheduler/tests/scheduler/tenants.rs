//! Nothing that one tenant asks for stalls the scheduler, or uses up what the others need.
//!
//! Work is counted, never timed.

use triply_model::{ApplicationId, Resources};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    Allocate, AllocateRequest, Ask, Caller, NodeSpec, Role, Submission, Update,
    UpdateApplicationRequest,
};
use triply_scheduler::sandbox::Sandbox;
use triply_scheduler::{Bounds, Scheduler};

use crate::checked::{audit, end, fail_over, plan_once};
use crate::properties::parse;
use crate::words::Words;

/// The work of trying one ask.
const VISIT: u64 = 16;
/// Several times what one plan may try for one user.
const MANY: usize = 12_000;

fn cluster(nodes: usize) -> Sandbox {
    let mut sandbox = Sandbox::default();
    sandbox
        .configure(parse(
            "count_vcores = false\n[[queue]]\npath = 'default'\n[[queue]]\npath = 'other'",
        ))
        .unwrap();
    (0..nodes).for_each(|number| add_node(&mut sandbox, &format!("n{number}")));
    sandbox
}

fn add_node(sandbox: &mut Sandbox, host: &str) {
    let capacity = Resources::new(64 << 10, 64);
    sandbox
        .register(
            host,
            NodeSpec { capacity: capacity.into(), rack: "/r".into(), ..Default::default() },
            None,
        )
        .unwrap();
}

fn submit(sandbox: &mut Sandbox, user: &str) -> ApplicationId {
    sandbox.now_ms += 1;
    let caller = Caller { name: user.into(), ..Caller::default() };
    sandbox.submit(caller, Submission { unmanaged: true, ..Submission::default() }).unwrap()
}

fn tiny(request_id: usize, count: u32) -> Ask {
    Ask {
        request_id: request_id as i64,
        size: Resources::new(1, 1).into(),
        count,
        ..Ask::default()
    }
}

/// One container on `host`, and nowhere else.
fn only_on(host: &str, request_id: usize) -> [Ask; 2] {
    [
        Ask { location: host.into(), ..tiny(request_id, 1) },
        Ask { strict: true, ..tiny(request_id, 1) },
    ]
}

fn ask(sandbox: &mut Sandbox, id: ApplicationId, asks: impl IntoIterator<Item = Ask>) {
    let asks = asks.into_iter().collect();
    sandbox.allocate(id, AllocateRequest { asks, ..Default::default() }).unwrap();
}

fn blacklist(sandbox: &mut Sandbox, id: ApplicationId, places: impl IntoIterator<Item = String>) {
    let blacklist_additions = places.into_iter().collect();
    sandbox.allocate(id, AllocateRequest { blacklist_additions, ..Default::default() }).unwrap();
}

fn held(sandbox: &Sandbox, id: ApplicationId) -> usize {
    sandbox.cluster.application(id).unwrap().containers.len()
}

fn work_of(sandbox: &mut Sandbox, act: impl FnOnce(&mut Sandbox)) -> u64 {
    let before = sandbox.scheduler.work();
    act(sandbox);
    sandbox.scheduler.work() - before
}

/// Plans until nothing is due any more. Returns the work of the costliest plan.
fn rest(sandbox: &mut Sandbox) -> u64 {
    let mut most = 0;
    for _ in 0..1000 {
        let Some(due_ms) = sandbox.scheduler.due_ms() else { return most };
        sandbox.now_ms = sandbox.now_ms.max(due_ms);
        most = most.max(work_of(sandbox, |sandbox| drop(plan_once(sandbox))));
    }
    panic!("the scheduler never rests");
}

/// The work of a later application's ask, which the very next plan must serve.
fn work_of_a_small_job(sandbox: &mut Sandbox, user: &str) -> u64 {
    work_of(sandbox, |sandbox| {
        let id = submit(sandbox, user);
        ask(sandbox, id, [tiny(0, 1)]);
        plan_once(sandbox);
        assert_eq!(held(sandbox, id), 1);
    })
}

#[test]
fn asks_for_absent_hosts_cost_nothing_until_a_node_joins() {
    let mut sandbox = cluster(4);
    let usual = work_of_a_small_job(&mut sandbox, "bob");
    let hog = submit(&mut sandbox, "ann");
    ask(&mut sandbox, hog, (0..MANY).flat_map(|id| only_on(&format!("absent{id}"), id)));
    assert!(work_of_a_small_job(&mut sandbox, "bob") < 1100 * VISIT);
    assert!(rest(&mut sandbox) < 1100 * VISIT);
    assert_eq!(work_of_a_small_job(&mut sandbox, "bob"), usual);

    fail_over(&mut sandbox);
    assert!(work_of_a_small_job(&mut sandbox, "bob") < 1100 * VISIT);
    rest(&mut sandbox);
    add_node(&mut sandbox, &format!("absent{}", MANY - 1));
    assert!(rest(&mut sandbox) < 1100 * VISIT);
    assert_eq!(held(&sandbox, hog), 1);
    audit(&sandbox);
}

#[test]
fn asks_that_cannot_be_served_take_only_their_share_of_a_plan() {
    type Hog = fn(&mut Sandbox, ApplicationId);
    let hogs: [(&str, Hog); 6] = [
        ("a full host", |sandbox, id| ask(sandbox, id, (0..MANY).flat_map(|id| only_on("n0", id)))),
        ("a long blacklist", |sandbox, id| {
            blacklist(sandbox, id, (0..MANY).map(|number| format!("n{number}")));
            ask(sandbox, id, (0..MANY).map(|id| tiny(id, 1)));
        }),
        ("many sizes", |sandbox, id| {
            let sized =
                |mb| Ask { size: Resources::new((64 << 10) - mb as u64, 1).into(), ..tiny(0, 1) };
            blacklist(sandbox, id, ["/r".to_owned()]);
            ask(sandbox, id, (0..MANY).map(sized));
        }),
        ("many places", |sandbox, id| {
            ask(sandbox, id, (0..MANY).flat_map(|place| only_on(&format!("absent{place}"), 0)));
        }),
        ("gangs too large for the cluster", |sandbox, id| {
            let gang =
                |id| Ask { gang: true, size: Resources::new(1024, 1).into(), ..tiny(id, 20_000) };
            ask(sandbox, id, (0..MANY).map(gang));
        }),
        ("gangs that fail at their last container", |sandbox, id| {
            let gang = |id| {
                let on_host = Ask { location: "n1".into(), ..tiny(id, 199) };
                [on_host, Ask { gang: true, strict: true, ..tiny(id, 200) }]
            };
            ask(sandbox, id, (0..100).flat_map(gang));
        }),
    ];
    for (name, make_asks) in hogs {
        let mut sandbox = cluster(4);
        let filler = submit(&mut sandbox, "cy");
        ask(&mut sandbox, filler, [Ask { size: Resources::new(64 << 10, 1).into(), ..tiny(0, 1) }]);
        rest(&mut sandbox);
        let hog = submit(&mut sandbox, "ann");
        make_asks(&mut sandbox, hog);
        // Not even the same user's next application is held up.
        for user in ["bob", "ann"] {
            let work = work_of_a_small_job(&mut sandbox, user);
            assert!(work < 1300 * VISIT, "{name}: {work}");
        }
        assert!(rest(&mut sandbox) < 1300 * VISIT, "{name}");
        assert!(work_of_a_small_job(&mut sandbox, "bob") < 1300 * VISIT, "{name}");
        assert_eq!(held(&sandbox, hog), 0, "{name}");
        assert!(!sandbox.scheduler.why(&sandbox.cluster, hog).is_empty(), "{name}");
    }
}

#[test]
fn many_applications_of_one_user_share_one_budget() {
    let mut sandbox = cluster(2);
    for _ in 0..30 {
        let id = submit(&mut sandbox, "ann");
        ask(&mut sandbox, id, (0..600).flat_map(|id| only_on("absent", id)));
    }
    assert!(work_of_a_small_job(&mut sandbox, "bob") < 3200 * VISIT);
}

#[test]
fn everyone_gets_a_turn_however_many_users_spend_their_share() {
    let mut sandbox = cluster(2);
    for user in 0..30 {
        let id = submit(&mut sandbox, &format!("u{user}"));
        blacklist(&mut sandbox, id, ["/r".to_owned()]);
        ask(&mut sandbox, id, (0..1500).map(|id| tiny(id, 1)));
    }
    let last = submit(&mut sandbox, "bob");
    for _ in 0..3 {
        assert_eq!(held(&sandbox, last), 0);
        // Each call wakes the asks that the last plan parked.
        ask(&mut sandbox, last, [tiny(0, 1)]);
        assert!(work_of(&mut sandbox, |sandbox| drop(plan_once(sandbox))) < 12_500 * VISIT);
    }
    assert_eq!(held(&sandbox, last), 1);
}

#[test]
fn a_grant_costs_the_same_however_many_asks_its_application_has() {
    let mut sandbox = cluster(4);
    let id = submit(&mut sandbox, "ann");
    let work = work_of(&mut sandbox, |sandbox| {
        ask(sandbox, id, (0..MANY).map(|id| tiny(id, 1)));
        rest(sandbox);
    });
    assert_eq!(held(&sandbox, id), MANY);
    assert!(work < MANY as u64 * 2 * VISIT, "{work}");
}

#[test]
fn a_change_reads_only_the_asks_that_it_touches() {
    let mut sandbox = cluster(1);
    let id = submit(&mut sandbox, "ann");
    ask(&mut sandbox, id, (0..MANY).flat_map(|id| only_on("absent", id)));
    let work = work_of(&mut sandbox, |sandbox| {
        ask(sandbox, id, [tiny(MANY, 1)]);
        blacklist(sandbox, id, ["elsewhere".to_owned()]);
        let caller = Caller { role: Role::Admin.into(), ..Caller::default() };
        let request = UpdateApplicationRequest {
            id: id.into(),
            queue: Some("other".into()),
            priority: Some(3),
        };
        sandbox.run(Kind::Update(Update { caller, request })).unwrap();
        sandbox.configure(parse("policy = 'fair'\n[[queue]]\npath = 'other'")).unwrap();
    });
    assert_eq!(work, 1);
    rest(&mut sandbox);
    assert_eq!(held(&sandbox, id), 1);
    audit(&sandbox);
}

fn bounded(bounds: Bounds) -> Sandbox {
    let mut sandbox = cluster(2);
    sandbox.scheduler = Scheduler::with_bounds(&sandbox.cluster, bounds);
    sandbox
}

fn greedy(sandbox: &mut Sandbox, user: &str) -> ApplicationId {
    let id = submit(sandbox, user);
    ask(sandbox, id, [tiny(0, u32::MAX)]);
    rest(sandbox);
    id
}

fn assert_why(sandbox: &Sandbox, id: ApplicationId, cause: &str) {
    let reasons = sandbox.scheduler.why(&sandbox.cluster, id).join("\n");
    assert!(reasons.contains(cause), "{reasons}");
}

#[test]
fn tiny_containers_are_bounded_and_leave_the_others_their_part() {
    let mut sandbox = bounded(Bounds {
        application_containers: 30,
        cluster_containers: 100,
        ..Bounds::default()
    });
    let apps = ["ann", "ann", "ann", "bob", "cy"].map(|user| greedy(&mut sandbox, user));
    assert_eq!(apps.map(|id| held(&sandbox, id)), [30, 20, 0, 25, 12]);
    assert_why(&sandbox, apps[0], "has 30 live containers, and may have 30");
    assert_why(&sandbox, apps[2], "user ann has 50 live containers");

    let ended: Vec<_> =
        sandbox.cluster.containers_of(apps[4]).map(|each| each.id).take(5).collect();
    end(&mut sandbox, ended);
    rest(&mut sandbox);
    assert_eq!(held(&sandbox, apps[4]), 12);
}

#[test]
fn a_master_with_a_full_mailbox_is_granted_nothing_until_it_acknowledges() {
    let mut sandbox =
        bounded(Bounds { application_events: 10, user_events: 15, ..Bounds::default() });
    let apps = ["ann", "ann", "bob"].map(|user| greedy(&mut sandbox, user));
    assert_eq!(apps.map(|id| held(&sandbox, id)), [10, 5, 10]);
    assert_why(&sandbox, apps[0], "its master has 10 events to acknowledge");
    assert_why(&sandbox, apps[1], "the masters of user ann have 15 events");

    // Containers that end make no room: each leaves one more event.
    let (id, ended) = (apps[2], sandbox.cluster.containers_of(apps[2]).map(|each| each.id));
    let ended: Vec<_> = ended.collect();
    end(&mut sandbox, ended);
    rest(&mut sandbox);
    assert_eq!(held(&sandbox, id), 0);

    let request = AllocateRequest { cursor: 14, sequence: 1000, ..Default::default() };
    sandbox.run(Kind::Allocate(Allocate { attempt: id.attempt(1).into(), request })).unwrap();
    rest(&mut sandbox);
    assert_eq!(held(&sandbox, id), 4);
}

#[test]
fn a_label_that_no_node_has_is_forgotten() {
    let footprint = |relabellings: usize| {
        let mut sandbox = cluster(0);
        for label in (0..relabellings).map(|number| format!("l{number:02}")) {
            let spec = NodeSpec {
                capacity: Resources::new(1024, 1).into(),
                partition: label,
                ..Default::default()
            };
            sandbox.register("n0", spec, None).unwrap();
        }
        format!("{:#?}", sandbox.scheduler).matches("Partition {").count()
    };
    assert_eq!((footprint(1), footprint(30)), (2, 2));
}

#[test]
fn constraints_that_no_node_meets_take_only_their_share_of_a_plan() {
    const NODES: u64 = 200;
    let mut sandbox = cluster(NODES as usize);
    let hog = submit(&mut sandbox, "ann");
    let mut costly = Words::of("ask tags=a near=b of=all any").placement().unwrap();
    let any = &mut costly.constraint.alternatives[0].any;
    *any = vec![any[0].clone(); 16];
    let asks = (0..200).map(|id| Ask { placement: Some(costly.clone()), ..tiny(id, 1) });
    ask(&mut sandbox, hog, asks);
    // Its share, and the one search that takes it past that.
    let most = 1100 * VISIT + (2 + 17) * NODES;
    assert!(work_of_a_small_job(&mut sandbox, "bob") < most);
    assert!(rest(&mut sandbox) < most);

    let any = &mut costly.constraint.alternatives[0].any;
    any.push(any[0].clone());
    let asks = vec![Ask { placement: Some(costly), ..tiny(0, 1) }];
    assert!(sandbox.allocate(hog, AllocateRequest { asks, ..Default::default() }).is_err());
}
