//! What `apply` relies on. Placement and limits are told as scenarios in `triply-scheduler`.

use proptest::prelude::*;
use triply_proto::v1::Submission;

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
    queues.place(&Caller::default(), &submission).map(|placement| placement.queue)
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
    let holding = Holding { queue: &queue, partition: "", size: &size };
    let total = Resources::new(16 * 1024, 160);
    assert_eq!(queues.room_for(&holding, 5, &total), 1);
    queues.charge(&holding);
    assert_eq!(queues.room_for(&holding, 5, &total), 0);
    assert_eq!(queues.room_for(&Holding { partition: "gpu", ..holding }, 5, &total.times(3)), 3);
    queues.credit(&holding);
    assert_eq!(queues, with_automatic_queues());
}

proptest! {
    #[test]
    fn any_name_gives_a_sound_path_or_a_rejection(name in "(root|default|a|é| |\n|\\.){0,6}") {
        if let Ok(queue) = place(&with_automatic_queues(), &name) {
            prop_assert!(queue.as_str().starts_with("root."));
            prop_assert_eq!(validate::path_fault(queue.as_str()), None);
        }
    }
}
