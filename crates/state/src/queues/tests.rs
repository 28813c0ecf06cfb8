//! What `apply` relies on. Placement and limits are told as scenarios in `triply-scheduler`.

use proptest::prelude::*;
use triply_model::{Label, Resources};
use triply_proto::store::{
    Caller, LabelAccess, PlacementRule, QueueConfig, QueueSettings, QueueSpec, SchedulingPolicy,
    Submission,
};

use super::*;

fn with_automatic_queues() -> Queues {
    let mut queues = Queues::default();
    let mut config = queues.config().clone();
    let mut template = QueueSettings::default();
    template.share.maximum.ppm = Some(WHOLE / 4);
    config.queues[0].template = Some(template);
    queues.configure(config).unwrap();
    queues
}

fn place(queues: &Queues, queue: &str) -> Result<QueuePath, QueueRejection> {
    let submission = Submission { queue: queue.into(), ..Submission::default() };
    queues.place(&Caller::default(), &submission, 2).map(|placement| placement.queue)
}

#[test]
fn an_automatic_queue_lasts_as_long_as_its_applications() {
    let mut queues = with_automatic_queues();
    let queue = place(&queues, "team.ann").unwrap();
    queues.join(&queue, "ann");
    assert_eq!(place(&queues, "team"), Err(QueueRejection::NotLeaf("root.team".into())));
    assert!(place(&queues, "team.ann.deeper").is_err());
    assert!(queues.clone().configure(Queues::default().config().clone()).is_err());
    queues.leave(&queue, "ann");
    assert_eq!(queues, with_automatic_queues());
}

#[test]
fn a_maximum_is_a_ratio_of_the_parents_maximum() {
    let mut queues = with_automatic_queues();
    let (queue, size) = (QueuePath::from("root.team.ann"), Resources::new(1024, 1));
    let holding = Holding { queue: &queue, partition: Label::NONE, size: &size };
    let total = Resources::new(16 * 1024, 160);
    assert_eq!(queues.room_for(&holding, 5, &total), 1);
    queues.charge(&holding);
    assert_eq!(queues.room_for(&holding, 5, &total), 0);
    assert_eq!(
        queues.room_for(&Holding { partition: &"gpu".into(), ..holding }, 5, &total.times(3)),
        3
    );
    queues.credit(&holding);
    assert_eq!(queues, with_automatic_queues());
}

#[test]
fn rules_of_feature_level_1_replay_as_they_were_applied() {
    let chosen = |policy: SchedulingPolicy, rule: &str, create: bool, level: u32| {
        let mut queues = with_automatic_queues();
        let rule = PlacementRule {
            queue: rule.into(),
            create,
            create_parent: create,
            ..PlacementRule::default()
        };
        let config =
            QueueConfig { policy: policy.into(), rules: vec![rule], ..queues.config().clone() };
        queues.configure(config).unwrap();
        queues.join(&"root.ann".into(), "ann");
        let caller = Caller { name: "ann".into(), ..Caller::default() };
        let submission = Submission { name: "job.py".into(), ..Submission::default() };
        queues.place(&caller, &submission, level).unwrap().queue.to_string()
    };
    use SchedulingPolicy::{Capacity, Fair};
    for (policy, rule, create, at_level_1, at_level_2) in [
        (Capacity, "root.%application", true, "root.job_dot_py", "root.job.py"),
        (Capacity, "root.a.b.%user", true, "root.a.b.ann", "root.default"),
        (Fair, "root.%user", false, "root.ann", "root.default"),
    ] {
        assert_eq!(chosen(policy, rule, create, 1), at_level_1);
        assert_eq!(chosen(policy, rule, create, 2), at_level_2);
    }
}

#[test]
fn a_logged_configuration_past_the_limits_still_applies() {
    let mut config = Queues::default().config().clone();
    let names = (0..1001).map(|number| format!("label{number}")).collect();
    config.queues[0].settings.labels = Some(LabelAccess { all: false, names });
    assert!(check_limits(&config).unwrap_err().to_string().contains("too many labels"));
    Queues::default().configure(config).unwrap();
}

#[test]
fn a_restored_configuration_is_not_validated() {
    let mut config = Queues::default().config().clone();
    config.queues[1].settings.share.guaranteed.ppm = Some(WHOLE / 2);
    assert!(Queues::default().configure(config.clone()).is_err());
    assert_eq!(Queues::restored(config.clone()).config(), &config);
}

#[test]
fn guarantees_are_summed_for_each_label_and_resource() {
    let accepts = |change: fn(&mut QueueSettings)| {
        let mut config = Queues::default().config().clone();
        config.queues[1].settings.share.guaranteed.ppm = Some(WHOLE / 2);
        let mut other = QueueSpec { path: "root.other".into(), ..config.queues[1].clone() };
        change(&mut other.settings);
        config.queues.push(other);
        Queues::default().configure(config).is_ok()
    };
    assert!(accepts(|own| _ = own.share.guaranteed.resource_ppm.insert("gpu".into(), WHOLE / 2)));
    assert!(!accepts(|own| _ = own.share.guaranteed.resource_ppm.insert("gpu".into(), WHOLE)));
    assert!(!accepts(|own| _ = own.label_shares.insert("ssd".into(), own.share.clone())));
    assert!(accepts(|own| {
        own.label_shares.entry("ssd".into()).or_default().guaranteed.ppm = Some(WHOLE);
    }));
}

proptest! {
    #[test]
    fn any_name_gives_a_sound_path_or_a_rejection(name in "(root|default|a|é| |\n|\\.){0,6}") {
        if let Ok(queue) = place(&with_automatic_queues(), &name) {
            prop_assert!(queue.as_str().starts_with("root."));
            prop_assert_eq!(path_fault(queue.as_str()), None);
        }
    }
}
