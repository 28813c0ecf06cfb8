//! Showing a job as it runs: its tasks' output, a progress bar, and why it waits.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use triply_client::rpc::RpcClient;
use triply_proto::v1::{ApplicationId, ApplicationReport, FinalStatus};

use super::journal::{self, Entry};
use super::outputs::{Mode, Outputs, Piece};
use crate::logs::{self, Followed, Interest, Log, Next, Offsets, Selection, Stream, Viewer};
use crate::output;

/// Every job waits for a moment now and then, which is not worth a line.
const SHORTEST_WAIT_SHOWN: Duration = Duration::from_secs(2);
const BETWEEN_WAIT_NOTES: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct WatchOptions {
    /// Standard output is left to the result, and the tasks' goes to standard error.
    pub json: bool,
    /// A task's standard output is shown only when the task has ended.
    pub buffer: bool,
}

/// How a job ended, and whether its output was shown as it should be.
pub struct Ending {
    pub report: ApplicationReport,
    /// A sentence for each way in which the output is not whole, or is repeated.
    flaws: Vec<String>,
}

/// Follows the job to its end.
pub async fn watch(
    cluster: &RpcClient,
    id: ApplicationId,
    tasks: u32,
    options: WatchOptions,
) -> anyhow::Result<Ending> {
    let stdout = (!options.json).then(Stream::stdout);
    let mode = match &stdout {
        _ if options.buffer => Mode::Buffered,
        Some(stdout) if !stdout.is_terminal() => Mode::Live,
        _ => Mode::EveryRun,
    };
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} tasks, {elapsed}")?;
    let mut view = View {
        bar: ProgressBar::new(tasks.into()).with_style(style),
        stdout,
        stderr: Stream::stderr(),
        outputs: Outputs::new(tasks, mode),
        attempt: 1,
        wait_shown: String::new(),
        quiet_until: None,
    };
    let files = ["stdout", "stderr", journal::FILE].map(String::from).into();
    let selection = Selection { files, containers: Vec::new() };
    let followed = logs::follow(cluster, id, &selection, Offsets::new(), &mut view).await;
    view.bar.finish_and_clear();
    view.stderr.end_line()?;

    let Followed { report, unread, rewritten, .. } = followed?;
    for (node, cause) in &unread {
        output::note(format!("warning: output on {node} may be missing: {cause}"));
    }
    let mut flaws = Vec::from_iter(rewritten);
    flaws.extend(view.outputs.spoiled());
    if report.final_status() == FinalStatus::Succeeded {
        flaws.extend(view.outputs.missing(unread.is_empty()));
    }
    Ok(Ending { report, flaws })
}

impl Ending {
    /// Succeeds if the job did and its output is right, and otherwise says why not.
    pub fn check(&self) -> anyhow::Result<()> {
        let ApplicationReport { id, diagnostics, .. } = &self.report;
        let flaws: String = self.flaws.iter().map(|flaw| format!("\n{flaw}")).collect();
        match self.report.final_status() {
            FinalStatus::Succeeded | FinalStatus::Ended => {}
            FinalStatus::Killed => bail!("{id} was killed: {diagnostics}{flaws}"),
            FinalStatus::Failed | FinalStatus::Undefined => {
                bail!("{id} failed: {diagnostics}{flaws}")
            }
        }
        ensure!(
            flaws.is_empty(),
            "{id}: {diagnostics}, but what was printed is not each task's output, whole and \
             once:{flaws}\n`triply logs {id}` has what the nodes kept, and its file `{}` names \
             each task's containers",
            journal::FILE
        );
        output::note(format!("{id}: {diagnostics}"));
        Ok(())
    }
}

struct View {
    bar: ProgressBar,
    stdout: Option<Stream>,
    stderr: Stream,
    outputs: Outputs,
    attempt: u32,
    /// The last reason for waiting that was shown.
    wait_shown: String,
    quiet_until: Option<Instant>,
}

/// What a log is to the job.
enum Kind {
    TaskStdout,
    TaskStderr,
    /// The master's standard output, where it says which tasks it runs again.
    Notes,
    Journal,
    /// Among these is the master's standard error, which a failed job's diagnostics quote.
    Other,
}

impl Kind {
    fn of(log: &Log) -> Self {
        let is_master = log.container.serial() == 1;
        match (is_master, log.name.as_str()) {
            (false, "stdout") => Self::TaskStdout,
            (false, "stderr") => Self::TaskStderr,
            (true, "stdout") => Self::Notes,
            (true, journal::FILE) => Self::Journal,
            _ => Self::Other,
        }
    }
}

impl View {
    fn explain_wait(&mut self, why: String) {
        let now = Instant::now();
        if why.is_empty() {
            self.quiet_until = None;
        } else if now >= *self.quiet_until.get_or_insert(now + SHORTEST_WAIT_SHOWN)
            && why != self.wait_shown
        {
            self.note(&format!("waiting: {why}"));
            (self.wait_shown, self.quiet_until) = (why, Some(now + BETWEEN_WAIT_NOTES));
        }
    }
}

impl Viewer for View {
    fn report(&mut self, report: &ApplicationReport) {
        let tasks = self.bar.length().unwrap_or(0) as f32;
        self.bar.set_position((report.progress * tasks).round() as u64);
        if report.attempt.id.number > self.attempt {
            self.attempt = report.attempt.id.number;
            self.note(&format!(
                "the job's master was lost; attempt {} runs every task again",
                self.attempt
            ));
        }
        self.explain_wait(report.waiting.join("; "));
    }

    fn interest(&self, log: &Log) -> Interest {
        match Kind::of(log) {
            Kind::TaskStdout => self.outputs.interest(log.container),
            Kind::TaskStderr | Kind::Notes | Kind::Journal => Interest::Everything,
            Kind::Other => Interest::Never,
        }
    }

    fn output(&mut self, log: &Log, bytes: &[u8]) -> anyhow::Result<Next> {
        match Kind::of(log) {
            Kind::TaskStdout => match self.outputs.take(log.container, bytes) {
                Piece::New { continues, bytes } => {
                    let stream = self.stdout.as_mut().unwrap_or(&mut self.stderr);
                    self.bar.suspend(|| stream.write((continues, log.name.clone()), bytes))?;
                }
                Piece::Repeated => {}
                Piece::Differs => return Ok(Next::FromTheStart),
            },
            Kind::Journal => {
                let text = String::from_utf8_lossy(bytes);
                text.lines().filter_map(Entry::parse).for_each(|entry| self.outputs.record(entry));
            }
            _ => self.bar.suspend(|| self.stderr.write(log.key(), bytes))?,
        }
        Ok(Next::Continue)
    }

    fn end_of(&mut self, log: &Log) -> Next {
        match Kind::of(log) {
            Kind::TaskStdout => return self.outputs.end_of_stdout(log.container),
            Kind::TaskStderr => self.outputs.end_of_stderr(log.container),
            _ => {}
        }
        Next::Continue
    }

    fn stop_waiting(&mut self) {
        self.outputs.stop_waiting(self.attempt);
    }

    fn note(&mut self, text: &str) {
        self.bar.suspend(|| {
            // There is nowhere left to report a failure.
            let _ = self.stderr.end_line();
            output::note(text);
        });
    }
}
