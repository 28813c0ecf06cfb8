//! When a container runs a command again: retries, restarts, re-initialization and rollback.
//! The rules are those of Hadoop's `ContainerImpl` and `SlidingWindowRetryPolicy`.

use triply_proto::exit_status::INVALID;
use triply_proto::limits::cut;
use triply_proto::v1::{Exit, RetryPolicy};

use super::entries::{Container, NextRun, Order, Runs};

/// The exit codes of a command that SIGKILL or SIGTERM ended. Somebody meant that to happen.
const KILLED: [i32; 2] = [128 + libc::SIGKILL, 128 + libc::SIGTERM];
/// Hadoop's default for `container-retry-minimum-interval-ms`.
const MIN_RETRY_INTERVAL_MS: u64 = 1000;
/// A window remembers no more retries than this, so a higher limit within it is never reached.
const MAX_REMEMBERED_RETRIES: usize = 10_000;
/// Leaves room in the diagnostics for how the container ended.
const NOTES_BYTES: usize = 1500;
const NOTE_BYTES: usize = 700;

/// What a master may ask of a running container.
pub enum Rerun {
    Restart(Order),
    /// Without a fallback it is committed at once.
    Reinitialize {
        order: Order,
        fallback: Option<Box<Order>>,
    },
    Rollback,
}

impl Container {
    /// Adds a line to the diagnostics. The oldest lines make room for it.
    pub fn note(&mut self, line: impl Into<String>) {
        let mut line = line.into();
        cut(&mut line, NOTE_BYTES);
        self.notes = format!("{}{line}\n", self.notes);
        while self.notes.len() > NOTES_BYTES {
            self.notes = self.notes.split_once('\n').unwrap_or_default().1.to_owned();
        }
    }

    /// Returns false for a rollback with nothing to go back to. Hadoop's tests match these notes.
    pub fn request(&mut self, rerun: Rerun) -> bool {
        let (order, fallback, note) = match (rerun, &self.runs.fallback) {
            (Rerun::Restart(order), fallback) => {
                (order, fallback.clone(), "Container will be Restarted.")
            }
            (Rerun::Reinitialize { order, fallback }, _) => {
                (order, fallback, "Container will be Re-initialized.")
            }
            (Rerun::Rollback, Some(fallback)) => {
                (Order::clone(fallback), None, "Container upgrade will be Rolled-back.")
            }
            (Rerun::Rollback, None) => return false,
        };
        self.runs.next = Some(Box::new(NextRun { order, fallback, is_ready: false }));
        self.note(note);
        true
    }

    /// Says whether the run that has just ended is followed by another, and if so orders that one.
    /// `ended` is the order of that run, if the node has it.
    pub fn run_again(&mut self, exit: &Exit, ended: Option<Order>, uptime_ms: u64) -> bool {
        if self.stop.is_some() {
            return false;
        }
        let failed = exit.status > 0 && !KILLED.contains(&exit.status);
        let retried = |order: &Order| {
            let policy = order.launch.retry.as_ref().filter(|_| failed)?;
            self.runs.retry(policy, exit.status, uptime_ms)
        };
        let retry = ended.and_then(|order| Some((retried(&order)?, order)));

        let (order, runs) = if let Some(next) = self.runs.next.take().filter(|next| next.is_ready) {
            (next.order, Runs { fallback: next.fallback, ..Runs::default() })
        } else if let Some((runs, order)) = retry {
            self.note(format!("The command exited with code {}, and is retried.", exit.status));
            (order, Runs { fallback: self.runs.fallback.take(), ..runs })
        } else if let Some(fallback) = self.runs.fallback.take()
            && (failed || exit.status == INVALID)
        {
            self.note(format!("Container Re-init Auto Rolled-Back. {}", exit.diagnostics));
            (*fallback, Runs::default())
        } else {
            return false;
        };
        self.runs = Runs { earlier: self.runs.earlier + 1, has_old_outcome: true, ..runs };
        self.added.retain(|name, _| !order.launch.resources.contains_key(name));
        self.order = Some(order);
        true
    }
}

impl Runs {
    /// The count of retries after one more, and its time, if `policy` allows it.
    fn retry(&self, policy: &RetryPolicy, code: i32, uptime_ms: u64) -> Option<Self> {
        if !policy.exit_codes.is_empty() && !policy.exit_codes.contains(&code) {
            return None;
        }
        let pause_ms = policy.interval_ms.max(MIN_RETRY_INTERVAL_MS);
        let mut after =
            Self { not_before_uptime_ms: uptime_ms.saturating_add(pause_ms), ..Self::default() };
        let Some(max_retries) = policy.max_retries else { return Some(after) };
        let mut counted = self.retries;
        if let Some(window_ms) = policy.window_ms {
            let recent = self.retried_uptime_ms.iter().take(MAX_REMEMBERED_RETRIES);
            let recent = recent.filter(|then_ms| uptime_ms.saturating_sub(**then_ms) <= window_ms);
            after.retried_uptime_ms = [uptime_ms].iter().chain(recent).copied().collect();
            counted = after.retried_uptime_ms.len() as u32 - 1;
        }
        after.retries = counted.saturating_add(1);
        (counted < max_retries).then_some(after)
    }
}

#[cfg(test)]
mod tests {
    use triply_proto::v1::Launch;

    use super::*;

    fn order(command: &str, retry: Option<RetryPolicy>) -> Order {
        let launch = Launch { commands: vec![command.into()], retry, ..Launch::default() };
        Order { launch, ..Order::default() }
    }

    /// Ends a run of `order` with each status at its time, until one is not followed by another.
    fn runs_again(order: &Order, ends: &[(i32, u64)]) -> usize {
        let mut container = Container::default();
        let again = |(status, at_ms): &&(i32, u64)| {
            container.run_again(&Exit::new(*status, ""), Some(order.clone()), *at_ms)
        };
        ends.iter().take_while(again).count()
    }

    #[test]
    fn only_the_commands_own_failures_are_retried() {
        let for_ever = order("", Some(RetryPolicy::default()));
        assert_eq!(runs_again(&for_ever, &[(1, 0); 500]), 500);
        for status in [0, 137, 143, -104, INVALID] {
            assert_eq!(runs_again(&for_ever, &[(status, 0)]), 0, "{status}");
        }
        let chosen = order("", Some(RetryPolicy { exit_codes: vec![3], ..Default::default() }));
        assert_eq!(runs_again(&chosen, &[(3, 0), (4, 0)]), 1);
    }

    #[test]
    fn retries_beyond_the_window_do_not_count() {
        let twice = RetryPolicy { max_retries: Some(2), ..RetryPolicy::default() };
        let ends = [0, 60, 120, 180, 200, 400].map(|at_ms| (1, at_ms));
        assert_eq!(runs_again(&order("", Some(twice.clone())), &ends), 2);
        let windowed = RetryPolicy { window_ms: Some(100), ..twice };
        assert_eq!(runs_again(&order("", Some(windowed)), &ends), 4);
    }

    #[test]
    fn an_upgrade_uses_up_its_retries_and_is_then_rolled_back_once() {
        let once = RetryPolicy { max_retries: Some(1), ..RetryPolicy::default() };
        let (old, new) = (order("old", None), order("new", Some(once)));
        let mut container = Container::default();
        container.request(Rerun::Reinitialize { order: new, fallback: Some(old.clone().into()) });
        container.runs.next.as_mut().unwrap().is_ready = true;

        let (mut ended, mut commands) = (Some(old), Vec::new());
        while container.run_again(&Exit::new(1, ""), ended, 0) {
            ended = container.order.take();
            commands.extend(ended.iter().flat_map(|order| order.launch.commands.clone()));
        }
        assert_eq!(commands, ["new", "new", "old"]);
    }

    #[test]
    fn old_notes_make_room_for_new_ones() {
        let mut container = Container::default();
        (0..1000).for_each(|number| container.note(format!("note {number}")));
        assert!(container.notes.len() <= NOTES_BYTES);
        assert!(container.notes.starts_with("note ") && container.notes.ends_with("note 999\n"));
    }
}
