//! Which of a container's files are uploaded, and when: Hadoop's `LogAggregationContext`.

use regex::{Regex, RegexBuilder};
use triply_proto::v1::LogPatterns;

use crate::proto::yarn::LogAggregationContext;

/// Every container's token carries them.
const MAX_BYTES: usize = 1 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a setting of log aggregation takes {0} bytes, and the limit is {MAX_BYTES}")]
    TooLong(usize),
    #[error(
        "the log pattern {pattern:?} is not a regular expression without look-around and \
         back-references: {cause}"
    )]
    Invalid { pattern: String, cause: String },
}

/// As in Hadoop, a pattern matches a name if it matches any part of it.
pub struct LogFilter {
    include: Option<Regex>,
    exclude: Option<Regex>,
    rolled_include: Option<Regex>,
    rolled_exclude: Option<Regex>,
}

impl LogFilter {
    pub fn new(patterns: &LogPatterns) -> Result<Self, PatternError> {
        check_length(&patterns.policy)?;
        check_length(&patterns.policy_parameters)?;
        Ok(Self {
            include: compile(&patterns.include)?,
            exclude: compile(&patterns.exclude)?,
            rolled_include: compile(&patterns.rolled_include)?,
            rolled_exclude: compile(&patterns.rolled_exclude)?,
        })
    }

    /// Whether the application asked for uploads while it runs.
    pub fn rolls(&self) -> bool {
        self.rolled_include.is_some()
    }

    pub fn takes_while_running(&self, name: &str) -> bool {
        matches(&self.rolled_include, name) && !matches(&self.rolled_exclude, name)
    }

    /// Hadoop loses a file that only the rolled patterns take, if it was written after the last roll.
    pub fn takes_at_the_end(&self, name: &str) -> bool {
        let is_included = self.include.is_none() || matches(&self.include, name);
        (is_included && !matches(&self.exclude, name)) || self.takes_while_running(name)
    }
}

fn matches(pattern: &Option<Regex>, name: &str) -> bool {
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(name))
}

fn check_length(text: &str) -> Result<(), PatternError> {
    if text.len() > MAX_BYTES { Err(PatternError::TooLong(text.len())) } else { Ok(()) }
}

fn compile(pattern: &str) -> Result<Option<Regex>, PatternError> {
    check_length(pattern)?;
    if pattern.is_empty() {
        return Ok(None);
    }
    let compiled = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    compiled.map(Some).map_err(|error| {
        // The lines before the last draw the pattern.
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        PatternError::Invalid { pattern: pattern.into(), cause }
    })
}

impl From<LogAggregationContext> for LogPatterns {
    fn from(context: LogAggregationContext) -> Self {
        Self {
            include: context.include_pattern.unwrap_or_default(),
            exclude: context.exclude_pattern.unwrap_or_default(),
            rolled_include: context.rolled_logs_include_pattern.unwrap_or_default(),
            rolled_exclude: context.rolled_logs_exclude_pattern.unwrap_or_default(),
            policy: context.log_aggregation_policy_class_name.unwrap_or_default(),
            policy_parameters: context.log_aggregation_policy_parameters.unwrap_or_default(),
        }
    }
}

impl From<LogPatterns> for LogAggregationContext {
    fn from(patterns: LogPatterns) -> Self {
        let if_set = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            include_pattern: if_set(patterns.include),
            exclude_pattern: if_set(patterns.exclude),
            rolled_logs_include_pattern: if_set(patterns.rolled_include),
            rolled_logs_exclude_pattern: if_set(patterns.rolled_exclude),
            log_aggregation_policy_class_name: if_set(patterns.policy),
            log_aggregation_policy_parameters: if_set(patterns.policy_parameters),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_any_part_of_a_name() {
        let filter = LogFilter::new(&LogPatterns {
            include: "^std|hprof".into(),
            exclude: ".*hprof".into(),
            rolled_include: r"log\.\d".into(),
            rolled_exclude: "gc".into(),
            ..LogPatterns::default()
        });
        let filter = filter.unwrap();
        let names = ["stdout", "heap.hprof", "app.log.12", "gc.log.1"];
        assert_eq!(names.map(|name| filter.takes_while_running(name)), [false, false, true, false]);
        assert_eq!(names.map(|name| filter.takes_at_the_end(name)), [true, false, true, false]);

        let none = LogFilter::new(&LogPatterns::default()).unwrap();
        assert!(none.takes_at_the_end("any") && !none.takes_while_running("any"));
    }

    #[test]
    fn a_pattern_that_cannot_be_followed_is_refused() {
        for exclude in ["*.log", "(?!std)", "(a{999}){999}", &"a".repeat(1025)] {
            let patterns = LogPatterns { exclude: exclude.into(), ..LogPatterns::default() };
            assert!(LogFilter::new(&patterns).is_err(), "{exclude}");
        }
    }
}
