//! The numbers from 0 up, which a Storm topology and a Flink job both take as the clock offers them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use triply_interop::JVM_TIMEOUT;
use triply_testkit::wait_within;

const INTERVAL: Duration = Duration::from_millis(100);
/// A job has resumed once it has processed this many of the records that came after a failure.
const PROOF: u64 = 10;

pub struct Records {
    pub folder: PathBuf,
    /// The thread that offers them, until the sender is dropped.
    source: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Records {
    pub fn start(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        for output in ["storm", "flink"] {
            fs::write(folder.join(output), "").unwrap();
        }
        offer(&folder, 0);
        let ((running, stopped), place) = (mpsc::channel(), folder.clone());
        let source = thread::spawn(move || {
            let ticks = (1..)
                .take_while(|_| stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout));
            ticks.for_each(|count| offer(&place, count));
        });
        Self { folder, source: Some((running, source)) }
    }

    /// Offers no more, and waits until both jobs have processed them all. Returns their number.
    #[track_caller]
    pub fn finish(&mut self) -> u64 {
        let (running, source) = self.source.take().unwrap();
        drop(running);
        source.join().unwrap();
        let count = self.number("offered").unwrap();
        wait_within(JVM_TIMEOUT, "the last records", || {
            (self.progress() == [count; 2]).then_some(count)
        })
    }

    /// Waits until both jobs have processed new records, and Flink has begun and ended a checkpoint:
    /// its tasks run on for a while without a JobManager. Returns each job's longest standstill.
    #[track_caller]
    pub fn wait_until_resumed(&self, after: &str) -> [Duration; 2] {
        let count = self.number("offered").unwrap() + PROOF;
        let checkpoint = self.number("checkpoint").unwrap_or(0) + 2;
        let mut reached = self.progress();
        let (mut moved, mut longest) = ([Instant::now(); 2], [Duration::ZERO; 2]);
        wait_within(JVM_TIMEOUT, &format!("both jobs to resume after {after}"), || {
            for (job, progress) in self.progress().into_iter().enumerate() {
                longest[job] = longest[job].max(moved[job].elapsed());
                if progress > reached[job] {
                    (reached[job], moved[job]) = (progress, Instant::now());
                }
            }
            let has_checkpoint = self.number("checkpoint") >= Some(checkpoint);
            (has_checkpoint && reached.iter().all(|each| *each >= count)).then_some(longest)
        })
    }

    /// The numbers on each whole line that `job` has written.
    pub fn output(&self, job: &str) -> Vec<Vec<u64>> {
        let text = fs::read_to_string(self.folder.join(job)).unwrap();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines
            .map(|line| line.split_whitespace().map(|word| word.parse().unwrap()).collect())
            .collect()
    }

    /// For Storm and for Flink, the first record that it has not processed.
    fn progress(&self) -> [u64; 2] {
        ["storm", "flink"].map(|job| {
            let seen: BTreeSet<_> = self.output(job).iter().map(|line| line[0]).collect();
            (0..).zip(seen).take_while(|(wanted, found)| wanted == found).count() as u64
        })
    }

    fn number(&self, file: &str) -> Option<u64> {
        fs::read_to_string(self.folder.join(file)).ok()?.parse().ok()
    }
}

fn offer(folder: &Path, count: u64) {
    let draft = folder.join("offered.new");
    fs::write(&draft, count.to_string()).unwrap();
    fs::rename(draft, folder.join("offered")).unwrap();
}
