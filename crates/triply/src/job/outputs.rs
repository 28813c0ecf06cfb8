//! Which bytes of the tasks' standard output to print, so that each task's appears whole and once.
//!
//! A task runs again after a failure, a preemption, or the loss of its node or master. Printed
//! output cannot be taken back, so the new run is compared with it. If the new run begins with the
//! same bytes, only the rest is printed. If not, all of it is printed, and the result is spoiled.

use std::collections::{BTreeMap, BTreeSet};

use triply_client::ContainerId;

use super::journal::{Entry, Event};
use crate::logs::{Interest, Next};

const TASKS_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Prints every run as it comes. This is for a person who watches, and not for a result.
    EveryRun,
    /// Prints each line as it comes, once.
    Live,
    /// Prints a task's output when its last run has ended.
    Buffered,
}

pub struct Outputs {
    mode: Mode,
    task_count: u32,
    runs: BTreeMap<ContainerId, Run>,
    tasks: BTreeMap<u32, Task>,
    /// The task that printed last.
    last_task: Option<u32>,
    /// The job's last attempt. It is set once no more of the journal will come.
    last_attempt: Option<u32>,
    /// Tasks whose new run wrote something else than what was printed.
    differing: BTreeSet<u32>,
    /// Tasks with another's output in the middle of a line.
    interrupted: BTreeSet<u32>,
}

/// One container's run of a task.
#[derive(Default)]
struct Run {
    /// Its task and its latest event, once the journal has named it.
    recorded: Option<(u32, Event)>,
    /// Its standard output so far.
    seen: Checksum,
    stdout_ended: bool,
    stderr_ended: bool,
}

struct Task {
    /// The run whose output is taken. Earlier ones are ignored.
    current: ContainerId,
    /// The run with which the printed output began.
    origin: ContainerId,
    printed: Checksum,
    is_mid_line: bool,
}

/// Stands for a prefix of a stream, so that memory does not grow with the output.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Checksum {
    length: u64,
    crc: u32,
}

impl Checksum {
    fn extend(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        *self = Self { length: self.length + bytes.len() as u64, crc: hasher.finalize() };
    }
}

/// What to do with the next bytes of a run.
#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    /// Print these, as more of the output that began in the container `continues`.
    New { continues: ContainerId, bytes: &'a [u8] },
    /// An earlier run's copy of them has been printed.
    Repeated,
    /// The run is not a copy of the earlier one, so it must be read again from its start.
    Differs,
}

impl Run {
    fn succeeded(&self) -> bool {
        matches!(self.recorded, Some((_, Event::Succeeded)))
    }
}

impl Outputs {
    pub fn new(task_count: u32, mode: Mode) -> Self {
        Self {
            mode,
            task_count,
            runs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            last_task: None,
            last_attempt: None,
            differing: BTreeSet::new(),
            interrupted: BTreeSet::new(),
        }
    }

    pub fn record(&mut self, Entry { task, event, container }: Entry) {
        self.runs.entry(container).or_default().recorded = Some((task, event));
        if event != Event::Started {
            return;
        }
        let task = self.tasks.entry(task).or_insert(Task {
            current: container,
            origin: container,
            printed: Checksum::default(),
            is_mid_line: false,
        });
        let earlier = &self.runs[&task.current];
        let is_whole = earlier.succeeded() && earlier.stdout_ended;
        // Each attempt has a journal of its own, and an old one may be read after a new one.
        if !is_whole && container.attempt >= task.current.attempt {
            task.current = container;
        }
    }

    pub fn stop_waiting(&mut self, last_attempt: u32) {
        self.last_attempt = Some(last_attempt);
    }

    /// How much of a container's standard output can be taken now.
    pub fn interest(&self, container: ContainerId) -> Interest {
        if self.mode == Mode::EveryRun {
            return Interest::Everything;
        }
        let Some((index, event)) = self.runs.get(&container).and_then(|run| run.recorded) else {
            return match self.last_attempt {
                None => Interest::Later,
                Some(last) if last == container.attempt.number => Interest::Everything,
                // The next attempt ran its task again.
                Some(_) => Interest::Never,
            };
        };
        let is_current = self.tasks.get(&index).is_some_and(|task| task.current == container);
        match event {
            _ if !is_current => Interest::Never,
            Event::Abandoned => Interest::Never,
            _ if self.last_attempt.is_some() => Interest::Everything,
            _ if self.task_in_mid_line().is_some_and(|other| other != index) => Interest::Later,
            Event::Succeeded | Event::Failed => Interest::Everything,
            Event::Started if self.mode == Mode::Buffered => Interest::Later,
            // An unfinished last line may have been cut short, and another run would complete it.
            Event::Started => Interest::WholeLines,
        }
    }

    /// The task that has printed a piece of a very long line, and has more to print.
    fn task_in_mid_line(&self) -> Option<u32> {
        self.last_task.filter(|index| {
            let task = &self.tasks[index];
            task.is_mid_line && !self.runs[&task.current].stdout_ended
        })
    }

    pub fn take<'a>(&mut self, container: ContainerId, bytes: &'a [u8]) -> Piece<'a> {
        let run = self.runs.entry(container).or_default();
        let index = run.recorded.map(|(index, _)| index).filter(|_| self.mode != Mode::EveryRun);
        let Some((index, task)) = index.and_then(|at| Some((at, self.tasks.get_mut(&at)?))) else {
            self.last_task = None;
            return Piece::New { continues: container, bytes };
        };
        let unmatched = task.printed.length.saturating_sub(run.seen.length);
        let (repeated, new) = bytes.split_at(unmatched.min(bytes.len() as u64) as usize);
        run.seen.extend(repeated);
        if run.seen.length == task.printed.length && run.seen != task.printed {
            self.start_over(index);
            return Piece::Differs;
        }
        if new.is_empty() {
            return Piece::Repeated;
        }
        if task.is_mid_line && self.last_task != Some(index) {
            self.interrupted.insert(index);
        }
        run.seen.extend(new);
        task.printed = run.seen;
        task.is_mid_line = !new.ends_with(b"\n");
        self.last_task = Some(index);
        Piece::New { continues: task.origin, bytes: new }
    }

    pub fn end_of_stdout(&mut self, container: ContainerId) -> Next {
        let run = self.runs.entry(container).or_default();
        if let Some((index, Event::Succeeded)) = run.recorded
            && self.tasks.get(&index).is_some_and(|task| run.seen.length < task.printed.length)
        {
            self.start_over(index);
            return Next::FromTheStart;
        }
        run.stdout_ended = true;
        Next::Continue
    }

    pub fn end_of_stderr(&mut self, container: ContainerId) {
        self.runs.entry(container).or_default().stderr_ended = true;
    }

    /// Forgets what was printed of a task, since its current run wrote something else.
    fn start_over(&mut self, index: u32) {
        self.differing.insert(index);
        if let Some(task) = self.tasks.get_mut(&index) {
            let (current, printed) = (task.current, Checksum::default());
            *task = Task { current, origin: current, printed, is_mid_line: false };
            self.runs.entry(current).or_default().seen = printed;
        }
    }

    /// A sentence for each way in which the printed output has more than it should.
    pub fn spoiled(&self) -> impl Iterator<Item = String> {
        let differing = name_tasks(self.differing.iter().copied()).map(|tasks| {
            format!(
                "{tasks} ran again and wrote other output, so two runs were printed; \
                 --buffer prints only the last run"
            )
        });
        let interrupted = name_tasks(self.interrupted.iter().copied())
            .map(|tasks| format!("other output was printed in the middle of a line of {tasks}"));
        differing.into_iter().chain(interrupted)
    }

    /// For a job that succeeded: a sentence that names the tasks whose output is not whole.
    pub fn missing(&self, every_node_was_read: bool) -> Option<String> {
        if self.tasks.is_empty() {
            return self.missing_without_journal(every_node_was_read);
        }
        let tasks_where = |ended: fn(&Run) -> bool| -> BTreeSet<u32> {
            let runs = self.runs.values().filter(|run| run.succeeded() && ended(run));
            runs.filter_map(|run| Some(run.recorded?.0)).collect()
        };
        let (stdout, stderr) =
            (tasks_where(|run| run.stdout_ended), tasks_where(|run| run.stderr_ended));
        let is_whole = |index: &u32| stdout.contains(index) && stderr.contains(index);
        let tasks = name_tasks((0..self.task_count).filter(|index| !is_whole(index)))?;
        Some(format!("the output of {tasks} could not be read to its end"))
    }

    /// A master on a node of an earlier version keeps no journal, so its runs can only be counted.
    fn missing_without_journal(&self, every_node_was_read: bool) -> Option<String> {
        let of_last_attempt = |id: &ContainerId| Some(id.attempt.number) == self.last_attempt;
        let runs = self.runs.iter().filter(|(id, _)| of_last_attempt(id));
        let whole = runs.filter(|(_, run)| run.stdout_ended && run.stderr_ended).count();
        (whole != self.task_count as usize || !every_node_was_read).then(|| {
            format!(
                "the master's record of its tasks could not be read, and {whole} runs of {} tasks \
                 were printed",
                self.task_count
            )
        })
    }
}

/// Such as "task 3", or "tasks 3, 4 and 90 more".
fn name_tasks(mut indices: impl Iterator<Item = u32>) -> Option<String> {
    let named: Vec<_> = indices.by_ref().take(TASKS_NAMED).map(|index| index.to_string()).collect();
    match (&named[..], indices.count()) {
        ([], _) => None,
        ([only], _) => Some(format!("task {only}")),
        (_, 0) => Some(format!("tasks {}", named.join(", "))),
        (_, more) => Some(format!("tasks {} and {more} more", named.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Abandoned, Started, Succeeded};
    use super::*;

    fn container(attempt: u32, serial: u32) -> ContainerId {
        format!("container_1_0001_{attempt:02}_{serial:06}").parse().unwrap()
    }

    fn record(outputs: &mut Outputs, task: u32, event: Event, container: ContainerId) {
        outputs.record(Entry { task, event, container });
    }

    /// The bytes to print.
    fn take(outputs: &mut Outputs, container: ContainerId, text: &str) -> String {
        match outputs.take(container, text.as_bytes()) {
            Piece::New { bytes, .. } => String::from_utf8(bytes.to_vec()).unwrap(),
            Piece::Repeated => String::new(),
            Piece::Differs => "(differs)".to_owned(),
        }
    }

    fn succeed(outputs: &mut Outputs, task: u32, container: ContainerId) -> Next {
        record(outputs, task, Succeeded, container);
        outputs.end_of_stderr(container);
        outputs.end_of_stdout(container)
    }

    /// One task, which has printed two lines and has then been started again.
    fn rerun() -> (Outputs, ContainerId) {
        let (mut outputs, first, second) =
            (Outputs::new(1, Mode::Live), container(1, 2), container(1, 3));
        record(&mut outputs, 0, Started, first);
        assert_eq!(take(&mut outputs, first, "a\nb\n"), "a\nb\n");
        record(&mut outputs, 0, Abandoned, first);
        record(&mut outputs, 0, Started, second);
        assert_eq!(outputs.interest(first), Interest::Never);
        (outputs, second)
    }

    #[test]
    fn a_run_that_repeats_what_was_printed_adds_only_the_rest() {
        let (mut outputs, second) = rerun();
        assert_eq!(take(&mut outputs, second, "a\n"), "");
        assert_eq!(take(&mut outputs, second, "b\nc\n"), "c\n");
        assert!(outputs.missing(true).unwrap().contains("task 0"));
        assert_eq!(succeed(&mut outputs, 0, second), Next::Continue);
        assert_eq!((outputs.spoiled().count(), outputs.missing(true)), (0, None));
    }

    #[test]
    fn a_run_that_differs_or_stops_short_is_printed_whole_and_spoils_the_result() {
        let (mut outputs, second) = rerun();
        assert_eq!(take(&mut outputs, second, "a\nx\nc\n"), "(differs)");
        assert_eq!(take(&mut outputs, second, "a\nx\nc\n"), "a\nx\nc\n");
        assert!(outputs.spoiled().next().unwrap().contains("task 0 ran again"));

        let (mut outputs, second) = rerun();
        assert_eq!(take(&mut outputs, second, "a\n"), "");
        assert_eq!(succeed(&mut outputs, 0, second), Next::FromTheStart);
        assert_eq!(take(&mut outputs, second, "a\n"), "a\n");
        assert_eq!(outputs.spoiled().count(), 1);
    }

    #[test]
    fn an_old_attempts_journal_that_comes_late_changes_nothing() {
        let (mut outputs, old, new) =
            (Outputs::new(1, Mode::Live), container(1, 2), container(2, 2));
        record(&mut outputs, 0, Started, new);
        record(&mut outputs, 0, Started, old);
        record(&mut outputs, 0, Succeeded, old);
        assert_eq!(outputs.interest(old), Interest::Never);
        assert_eq!(outputs.interest(new), Interest::WholeLines);
    }

    #[test]
    fn other_tasks_wait_for_the_end_of_a_long_line() {
        let (mut outputs, a, b) = (Outputs::new(2, Mode::Live), container(1, 2), container(1, 3));
        record(&mut outputs, 0, Started, a);
        record(&mut outputs, 1, Started, b);
        take(&mut outputs, a, "a piece");
        assert_eq!(outputs.interest(b), Interest::Later);
        take(&mut outputs, a, " and its end\n");
        assert_eq!(outputs.interest(b), Interest::WholeLines);
    }

    #[test]
    fn without_a_journal_the_runs_are_printed_at_the_end_and_counted() {
        let mut outputs = Outputs::new(1, Mode::Live);
        assert_eq!(outputs.interest(container(1, 2)), Interest::Later);
        outputs.stop_waiting(1);
        let mut missing_after = |serial| {
            assert_eq!(take(&mut outputs, container(1, serial), "a\n"), "a\n");
            outputs.end_of_stdout(container(1, serial));
            outputs.end_of_stderr(container(1, serial));
            outputs.missing(true)
        };
        assert_eq!(missing_after(2), None);
        assert!(missing_after(3).unwrap().contains("2 runs of 1 tasks"));
    }
}
