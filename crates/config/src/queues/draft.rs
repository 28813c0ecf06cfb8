//! A configuration that is being read, with the place where each setting was written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use triply_proto::v1::{QueueConfig, QueueSpec, SchedulingPolicy};
use triply_state::queues::{QueueBudget, QueuePath, QueueRejection, Queues, Setting, check_limits};
use triply_text::xml::{Origin, XmlError};

use crate::queues::outcome::{Account, Ignored, QueueFile, QueueFileError};

/// Hadoop's defaults for preemption within a leaf.
pub const LEAF_THRESHOLD_PPM: u64 = 500_000;
pub const LEAF_LIMIT_PPM: u64 = 200_000;
/// An error quotes no more lines than this.
const MAX_QUOTED_LINES: usize = 20;

#[derive(Default)]
pub struct Draft {
    pub config: QueueConfig,
    pub site_keys: Vec<String>,
    pub account: Account,
    budget: QueueBudget,
    warnings: Vec<(Origin, String)>,
    written: BTreeMap<(String, Setting), Vec<(Origin, String)>>,
}

impl Draft {
    /// Counts a new queue against the limits, so that a reader stops before it has made too many.
    pub fn charge(&mut self, spec: &QueueSpec, origin: &Origin) -> Result<(), XmlError> {
        self.budget.charge(&spec.into()).map_err(|too_large| origin.error(too_large))
    }

    pub fn warn(&mut self, origin: &Origin, text: impl Display) {
        self.warnings.push((origin.clone(), text.to_string()));
    }

    /// Records a key or an element that has no effect, and warns of it.
    pub fn ignore(&mut self, name: &str, origin: &Origin, reason: String) {
        self.warn(origin, format!("{name} is ignored: {reason}"));
        self.account.ignored.push(Ignored { name: name.into(), origin: origin.clone(), reason });
    }

    /// Records the line to quote if `setting` of `queue` proves wrong.
    pub fn note(&mut self, queue: &str, setting: Setting, origin: &Origin, text: impl Display) {
        let lines = self.written.entry((queue.to_owned(), setting)).or_default();
        lines.push((origin.clone(), text.to_string()));
    }

    /// Makes the checks that the cluster would make.
    pub fn finish(mut self, file: &Path) -> Result<QueueFile, QueueFileError> {
        if let Err(rejection) = check(&self.config) {
            let lines = self.lines_behind(&rejection);
            let shown = lines.iter().take(MAX_QUOTED_LINES);
            let mut quoted: Vec<_> = shown.map(|(at, text)| format!("{at}  {text}")).collect();
            if lines.len() > quoted.len() {
                quoted.push(format!("and {} more", lines.len() - quoted.len()));
            }
            return Err(QueueFileError::Inconsistent {
                place: lines.first().map_or(file.display().to_string(), |(at, _)| at.to_string()),
                reason: rejection.to_string(),
                lines: quoted,
            });
        }
        self.warnings.sort();
        let warnings = self.warnings.iter().map(|(origin, text)| format!("{origin}: {text}"));
        Ok(QueueFile {
            warnings: warnings.collect(),
            config: self.config,
            site_keys: self.site_keys,
            account: self.account,
        })
    }

    fn lines_behind(&self, rejection: &QueueRejection) -> Vec<&(Origin, String)> {
        let QueueRejection::Invalid { queue, setting, .. } = rejection else { return Vec::new() };
        let lines = self.lines_of(queue, *setting);
        if lines.is_empty() { self.lines_of(queue, Setting::Queue) } else { lines }
    }

    fn lines_of(&self, queue: &str, setting: Setting) -> Vec<&(Origin, String)> {
        let matches = |path: &str, written: Setting| match setting {
            Setting::ChildGuarantees => {
                written == Setting::Guarantee && QueuePath::from(path).parent() == Some(queue)
            }
            _ => written == setting && path == queue,
        };
        let found = self.written.iter().filter(|((path, written), _)| matches(path, *written));
        let mut lines: Vec<_> = found.flat_map(|(_, lines)| lines).collect();
        lines.sort();
        lines
    }
}

fn check(config: &QueueConfig) -> Result<(), QueueRejection> {
    let stored = config.into();
    check_limits(&stored)?;
    let mut queues = Queues::default();
    queues.configure(stored)?;
    if config.policy() != SchedulingPolicy::Capacity {
        // Hadoop's Fair Scheduler passes over a rule whose queue is missing, and FIFO has no rules.
        return Ok(());
    }
    for rule in config.rules.iter().filter(|r| !r.queue.is_empty() && !r.queue.contains('%')) {
        let fault = match queues.find_leaf(&rule.queue) {
            Err(QueueRejection::Unknown(_)) => "does not exist",
            Err(QueueRejection::NotLeaf(_)) => "is a parent",
            Err(QueueRejection::Ambiguous(_)) => "is the name of several queues",
            _ => continue,
        };
        let reason = format!("a placement rule names the queue {}, which {fault}", rule.queue);
        return Err(QueueRejection::Invalid {
            queue: String::new(),
            setting: Setting::Rules,
            reason,
        });
    }
    Ok(())
}
