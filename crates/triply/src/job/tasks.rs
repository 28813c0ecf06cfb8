//! Which task runs where, and what a container's end means for it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use triply_client::ContainerId;
use triply_proto::exit_status::PREEMPTED;
use triply_proto::v1::Exit;

use super::journal::Event;
use super::spec::Job;
use crate::figures::count;

/// A node also refuses a container that was just preempted, so one refusal proves nothing.
const REFUSALS_ALLOWED: u32 = 2;
/// A task may itself be why it is lost, as when it fills each disk that it is given.
const LOSSES_ALLOWED: u32 = 20;
/// Preemption is routine for a long task on borrowed capacity.
const PREEMPTIONS_ALLOWED: u32 = 1000;
const FAILURES_NAMED: usize = 10;

pub struct Tasks {
    total: u32,
    retries: u32,
    gang: bool,
    fresh: Range<u32>,
    repeats: VecDeque<Task>,
    running: BTreeMap<ContainerId, Task>,
    succeeded: u32,
    failed: u32,
    first_failures: Vec<String>,
}

#[derive(Default)]
struct Task {
    index: u32,
    failures: u32,
    refusals: u32,
    losses: u32,
    preemptions: u32,
    /// Why its present container's node would not start it.
    refusal: Option<String>,
}

/// What the end of a container means for its task.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Succeeded,
    Failed,
    /// It needs another container, for this reason.
    Again(String),
}

impl Verdict {
    pub fn event(&self) -> Event {
        match self {
            Self::Succeeded => Event::Succeeded,
            Self::Failed => Event::Failed,
            Self::Again(_) => Event::Abandoned,
        }
    }
}

impl Tasks {
    pub fn new(job: &Job) -> Self {
        Self {
            total: job.tasks,
            retries: job.retries,
            gang: job.gang,
            fresh: 0..job.tasks,
            repeats: VecDeque::new(),
            running: BTreeMap::new(),
            succeeded: 0,
            failed: 0,
            first_failures: Vec::new(),
        }
    }

    /// The index of the task that now has this container.
    pub fn assign(&mut self, container: ContainerId) -> Option<u32> {
        let fresh = || self.fresh.next().map(|index| Task { index, ..Task::default() });
        let task = self.repeats.pop_front().or_else(fresh)?;
        Some(self.running.entry(container).or_insert(task).index)
    }

    pub fn refused(&mut self, container: ContainerId, why: String) {
        self.running.entry(container).and_modify(|task| task.refusal = Some(why));
    }

    /// The index of the container's task, if it had one, and what becomes of that task.
    pub fn ended(&mut self, container: ContainerId, exit: &Exit) -> Option<(u32, Verdict)> {
        let task = self.running.remove(&container)?;
        Some((task.index, self.decide(task, container, exit)))
    }

    fn decide(&mut self, mut task: Task, container: ContainerId, exit: &Exit) -> Verdict {
        let (what, again) = match task.refusal.take() {
            _ if exit.status == 0 => {
                self.succeeded += 1;
                return Verdict::Succeeded;
            }
            Some(why) => {
                task.refusals += 1;
                (format!("could not be started ({why})"), task.refusals <= REFUSALS_ALLOWED)
            }
            None if exit.status == PREEMPTED => {
                task.preemptions += 1;
                (format!("was lost ({})", cause(exit)), task.preemptions <= PREEMPTIONS_ALLOWED)
            }
            None if exit.is_blameless() => {
                task.losses += 1;
                (format!("was lost ({})", cause(exit)), task.losses <= LOSSES_ALLOWED)
            }
            None => {
                task.failures += 1;
                (format!("failed ({})", cause(exit)), task.failures <= self.retries)
            }
        };
        let news = format!("task {} {what} in {container}", task.index);
        if again {
            self.repeats.push_back(task);
            return Verdict::Again(news);
        }
        self.failed += 1;
        if self.first_failures.len() < FAILURES_NAMED {
            self.first_failures.push(news);
        }
        Verdict::Failed
    }

    pub fn progress(&self) -> f32 {
        (self.succeeded + self.failed) as f32 / self.total as f32
    }

    /// The job's result in words, once there is one.
    pub fn result(&self) -> Option<Result<String, String>> {
        let (all, unsettled) =
            (count(self.total, "task"), self.total - self.succeeded - self.failed);
        let failures =
            || format!("{} of {all} failed\n{}", self.failed, self.first_failures.join("\n"));
        match (self.failed, unsettled) {
            (0, 0) => Some(Ok(format!("{all} succeeded"))),
            (_, 0) => Some(Err(failures())),
            // The rest of a gang would wait for the missing member for ever.
            (1.., _) if self.gang => Some(Err(failures() + "\nthe rest of the gang was stopped")),
            _ => None,
        }
    }
}

/// A process's own diagnostics repeat its standard error, which the user has already seen.
fn cause(exit: &Exit) -> String {
    match exit.status {
        126 => "exit code 126: the program is not executable".into(),
        127 => "exit code 127: the program was not found".into(),
        code @ 0.. => format!("exit code {code}"),
        status => format!("status {status}: {}", exit.diagnostics.lines().next().unwrap_or("")),
    }
}

#[cfg(test)]
mod tests {
    use triply_proto::exit_status::ABORTED;

    use super::*;

    const CONTAINER: ContainerId = ContainerId {
        attempt: triply_client::AttemptId {
            application: triply_client::ApplicationId { cluster_timestamp: 1, sequence: 1 },
            number: 1,
        },
        number: 2,
    };

    /// Runs the next task to this status, and gives its index and whether it will run again.
    fn run(tasks: &mut Tasks, status: i32) -> (u32, bool) {
        tasks.assign(CONTAINER).unwrap();
        let (index, verdict) = tasks.ended(CONTAINER, &Exit::new(status, "")).unwrap();
        (index, matches!(verdict, Verdict::Again(_)))
    }

    #[test]
    fn only_a_tasks_own_failures_use_up_its_retries() {
        let mut tasks = Tasks::new(&Job { tasks: 2, retries: 1, ..Job::default() });
        let runs = [PREEMPTED, 3, ABORTED, 4].map(|status| run(&mut tasks, status));
        assert_eq!(runs, [(0, true), (0, true), (0, true), (0, false)]);
        assert_eq!((tasks.progress(), tasks.result()), (0.5, None));
        assert_eq!(run(&mut tasks, 0), (1, false));
        let expected = format!("1 of 2 tasks failed\ntask 0 failed (exit code 4) in {CONTAINER}");
        assert_eq!(tasks.result(), Some(Err(expected)));
    }

    #[test]
    fn a_task_that_nodes_keep_refusing_fails_with_their_reason() {
        let mut tasks = Tasks::new(&Job { tasks: 1, ..Job::default() });
        for _ in 0..=REFUSALS_ALLOWED {
            tasks.assign(CONTAINER).unwrap();
            tasks.refused(CONTAINER, "no such user".into());
            tasks.ended(CONTAINER, &Exit::new(ABORTED, "released"));
        }
        assert!(tasks.result().unwrap().unwrap_err().contains("(no such user)"));
    }

    #[test]
    fn a_task_that_is_always_lost_fails_in_the_end() {
        for (status, allowed) in [(ABORTED, LOSSES_ALLOWED), (PREEMPTED, PREEMPTIONS_ALLOWED)] {
            let mut tasks = Tasks::new(&Job { tasks: 1, ..Job::default() });
            assert!((0..allowed).all(|_| run(&mut tasks, status) == (0, true)));
            assert_eq!(run(&mut tasks, status), (0, false));
            assert!(tasks.result().unwrap().unwrap_err().contains("task 0 was lost"));
        }
    }

    #[test]
    fn one_failure_ends_a_gang() {
        let mut tasks = Tasks::new(&Job { tasks: 3, gang: true, ..Job::default() });
        run(&mut tasks, 1);
        assert!(tasks.result().unwrap().is_err());
    }
}
