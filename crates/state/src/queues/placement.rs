//! Which queue a new application joins, and whether that queue takes it.
//!
//! The rules follow Hadoop's `CSMappingPlacementRule` under Capacity, and the subclasses of
//! `FSPlacementRule` under Fair.

use triply_proto::store::{Caller, PlacementFallback, PlacementRule, SchedulingPolicy, Submission};

use super::path::{QueuePath, lineage, parent_of, path_fault};
use super::rejection::QueueRejection;
use super::usage::Queues;

/// Hadoop's clients send this name when the user gave none.
const DEFAULT_QUEUE: &str = "default";
/// The feature level from which rules keep to Hadoop in the cases that `Strictness` lists.
const STRICT_RULES_LEVEL: u32 = 2;
/// Under Capacity, Hadoop creates at most a leaf and its parent.
const MAX_CREATED_LEVELS: usize = 2;

/// Where an application goes, with the defaults and limits that its queue imposes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub queue: QueuePath,
    pub priority: i32,
    pub lifetime_ms: Option<u64>,
    pub partition: String,
}

/// Whose finer points a rule follows.
#[derive(Clone, Copy, PartialEq)]
enum Strictness {
    /// Entries that were logged at feature level 1 replay this way.
    Lenient,
    /// Dots in an application's name divide levels, a rule creates at most two levels, and a user
    /// or group whose name several queues share matches none of them.
    Capacity,
    /// Only declared queues count as existing, and a rule that gives a parent queue refuses the
    /// application.
    Fair,
}

/// What a rule may ask about a new application.
struct Applicant<'a> {
    caller: &'a Caller,
    name: &'a str,
    /// The queue that it named, or `default`.
    asked: &'a str,
}

/// How much of a queue's path may be created.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Create {
    Nothing,
    Leaf,
    Parents,
}

impl Queues {
    pub fn place(
        &self,
        caller: &Caller,
        submission: &Submission,
        feature_level: u32,
    ) -> Result<Placement, QueueRejection> {
        let strictness = match self.config().policy() {
            _ if feature_level < STRICT_RULES_LEVEL => Strictness::Lenient,
            SchedulingPolicy::Fair => Strictness::Fair,
            _ => Strictness::Capacity,
        };
        let asked = Some(submission.queue.trim()).filter(|name| !name.is_empty());
        let applicant =
            Applicant { caller, name: &submission.name, asked: asked.unwrap_or(DEFAULT_QUEUE) };
        let queue = self.choose(&applicant, strictness)?;
        self.admit(&queue, caller, &caller.name)?;
        let settings = self.settings(queue.as_str());
        let label = submission.partition.as_ref().or(settings.default_label.as_ref());
        let partition = label.cloned().unwrap_or_default();
        self.check_label(&queue, &partition)?;
        let set = |ms: Option<u64>| ms.filter(|ms| *ms > 0);
        let wanted = set(submission.lifetime_ms).or(set(settings.default_lifetime_ms));
        let priority = submission.priority.or(settings.default_priority).unwrap_or(0);
        Ok(Placement {
            queue,
            priority: self.clamp_priority(priority),
            lifetime_ms: wanted.into_iter().chain(set(settings.max_lifetime_ms)).min(),
            partition,
        })
    }

    /// The queue to which `caller` may move an application of `user`.
    pub fn destination(
        &self,
        caller: &Caller,
        user: &str,
        queue: &str,
    ) -> Result<QueuePath, QueueRejection> {
        let queue = self.leaf(queue.trim(), Create::Nothing)?;
        self.admit(&queue, caller, user)?;
        Ok(queue)
    }

    /// The leaf that `name` means, which exists or may be created.
    pub fn find_leaf(&self, name: &str) -> Result<QueuePath, QueueRejection> {
        self.leaf(name, Create::Parents)
    }

    fn choose(&self, app: &Applicant, strictness: Strictness) -> Result<QueuePath, QueueRejection> {
        let config = self.config();
        if let (SchedulingPolicy::Fifo, Some(only)) = (config.policy(), config.queues.last()) {
            return Ok(only.path.as_str().into());
        }
        for (number, rule) in (1..).zip(&config.rules) {
            if !applies(rule, app) {
                continue;
            }
            if rule.queue.is_empty() {
                let (user, asked) = (app.caller.name.clone(), abridged(app.asked));
                return Err(QueueRejection::Refused { rule: number, user, asked });
            }
            match (self.follow(rule, app, strictness), rule.fallback()) {
                (Ok(queue), _) => return Ok(queue),
                (Err(rejection), PlacementFallback::Reject) => return Err(rejection),
                (Err(_), PlacementFallback::DefaultQueue) => {
                    return self.leaf(DEFAULT_QUEUE, Create::Leaf);
                }
                (Err(parent @ QueueRejection::NotLeaf(_)), _) if strictness == Strictness::Fair => {
                    return Err(parent);
                }
                (Err(_), PlacementFallback::Skip) => {}
            }
        }
        self.leaf(app.asked, Create::Parents)
    }

    fn follow(
        &self,
        rule: &PlacementRule,
        app: &Applicant,
        strictness: Strictness,
    ) -> Result<QueuePath, QueueRejection> {
        let name = self.expand(rule, app, strictness)?;
        let create = match (rule.create, rule.create_parent) {
            (false, _) => Create::Nothing,
            (true, false) => Create::Leaf,
            (true, true) => Create::Parents,
        };
        let unknown = || Err(QueueRejection::Unknown(abridged(&name)));
        match strictness {
            Strictness::Lenient => self.leaf(&name, create),
            Strictness::Capacity => {
                let first = name.split('.').next().unwrap_or_default();
                let is_variable = rule.queue.starts_with('%') && rule.queue != "%specified";
                if is_variable && self.tree.by_name.get(first) == Some(&None) {
                    return Err(QueueRejection::Ambiguous(first.to_owned()));
                }
                let queue = self.leaf(&name, create)?;
                let missing = lineage(queue.as_str()).take_while(|at| !self.exists(at)).count();
                if missing > MAX_CREATED_LEVELS { unknown() } else { Ok(queue) }
            }
            Strictness::Fair => {
                let path = self.full_path(&name)?;
                let must_be_declared = match create {
                    Create::Nothing => Some(path.as_str()),
                    Create::Leaf => parent_of(&path),
                    Create::Parents => None,
                };
                match must_be_declared {
                    Some(queue) if !self.is_declared(queue) => unknown(),
                    _ => self.leaf(&name, create),
                }
            }
        }
    }

    /// The rule's queue, with its variables replaced.
    fn expand(
        &self,
        rule: &PlacementRule,
        app: &Applicant,
        strictness: Strictness,
    ) -> Result<String, QueueRejection> {
        let mut name = String::new();
        for part in rule.queue.split('.') {
            let has_queue = |group: &String| match self.full_path(&format!("{name}{group}")) {
                Ok(path) if strictness == Strictness::Fair => self.is_declared(&path),
                Ok(path) => self.exists(&path),
                Err(_) => false,
            };
            let mut groups = app.caller.groups.iter().map(|group| undotted(group));
            let value = match part {
                "%user" => Some(undotted(&app.caller.name)),
                "%primary_group" => groups.next(),
                "%secondary_group" => groups.skip(1).find(has_queue),
                "%application" if strictness == Strictness::Capacity => {
                    Some(app.name.trim().to_owned())
                }
                "%application" => Some(undotted(app.name)),
                "%specified" => Some(app.asked.to_owned()),
                literal => Some(literal.to_owned()),
            };
            name += &value.ok_or_else(|| QueueRejection::Unknown(rule.queue.clone()))?;
            name.push('.');
        }
        name.pop();
        Ok(name)
    }

    /// The leaf that `name` means, which either exists or may be created.
    fn leaf(&self, name: &str, create: Create) -> Result<QueuePath, QueueRejection> {
        let path = self.full_path(name)?;
        if let Some(fault) = path_fault(&path) {
            return Err(QueueRejection::BadName(abridged(name), fault));
        }
        let queue = QueuePath::from(path.as_str());
        if self.exists(&path) {
            return if self.is_leaf(&path) {
                Ok(queue)
            } else {
                Err(QueueRejection::NotLeaf(queue))
            };
        }
        let parent_exists = parent_of(&path).is_some_and(|parent| self.exists(parent));
        let needed = if parent_exists { Create::Leaf } else { Create::Parents };
        let allowed = self.tree.nearest(&path).is_some_and(|(_, above)| above.template.is_some());
        let under_a_leaf = lineage(&path).any(|above| self.is_leaf(above));
        if allowed && create >= needed && !under_a_leaf {
            Ok(queue)
        } else {
            Err(QueueRejection::Unknown(name.to_owned()))
        }
    }

    /// Puts `root.` in front. Under Capacity, a name that only one queue has also stands for it.
    fn full_path(&self, name: &str) -> Result<String, QueueRejection> {
        let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
        if first == QueuePath::ROOT {
            return Ok(name.to_owned());
        }
        let top = format!("{}.{first}", QueuePath::ROOT);
        let short = self.config().policy() == SchedulingPolicy::Capacity && !self.exists(&top);
        match self.tree.by_name.get(first).filter(|_| short) {
            Some(Some(only)) => Ok(format!("{only}{rest}")),
            Some(None) => Err(QueueRejection::Ambiguous(first.to_owned())),
            None => Ok(top + rest),
        }
    }

    /// The path of the queue that a submission means by `name`, if that queue exists.
    pub fn existing_path(&self, name: &str) -> Option<String> {
        self.full_path(name).ok().filter(|path| self.exists(path))
    }

    fn admit(&self, queue: &QueuePath, caller: &Caller, user: &str) -> Result<(), QueueRejection> {
        if !self.is_on_submit_acl(queue, caller) && !self.may_administer(queue, caller) {
            return Err(QueueRejection::Denied {
                user: caller.name_in_refusal(),
                queue: queue.clone(),
            });
        }
        let settings = self.settings(queue.as_str());
        if settings.stopped {
            return Err(QueueRejection::Stopped(queue.clone()));
        }
        for at in lineage(queue.as_str()) {
            let limit = self.settings(at).max_applications;
            if let Some(limit) = limit.filter(|limit| self.applications(at) >= *limit) {
                return Err(QueueRejection::Full { queue: at.into(), limit });
            }
        }
        let own = self.users(queue.as_str()).find(|(name, _)| *name == user).map_or(0, |(_, n)| n);
        match settings.max_applications_per_user.filter(|limit| own >= *limit) {
            Some(limit) => {
                Err(QueueRejection::UserFull { user: user.to_owned(), queue: queue.clone(), limit })
            }
            None => Ok(()),
        }
    }
}

fn applies(rule: &PlacementRule, Applicant { caller, name, asked }: &Applicant) -> bool {
    (rule.users.is_empty() || rule.users.contains(&caller.name))
        && (rule.groups.is_empty() || rule.groups.iter().any(|group| caller.groups.contains(group)))
        && (rule.applications.is_empty() || rule.applications.iter().any(|each| each == name))
        && (*asked != DEFAULT_QUEUE || !rule.queue.contains("%specified"))
}

/// Hadoop's spelling of a user or group as one level of a path.
fn undotted(name: &str) -> String {
    name.trim().replace('.', "_dot_")
}

fn abridged(name: &str) -> String {
    name.chars().take(100).collect()
}
