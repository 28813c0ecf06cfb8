//! How the commands write amounts and times.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use triply_proto::v1::{Resources, Usage};

pub fn resources(amounts: &Resources) -> Value {
    let mut value = json!({ "memory_mb": amounts.memory_mb, "vcores": amounts.vcores });
    if !amounts.named.is_empty() {
        value["named"] = json!(amounts.named);
    }
    value
}

pub fn usage(used: &Usage) -> Value {
    json!({ "memory_mb": used.memory_mb, "millicores": used.millicores })
}

pub fn usage_in_words(used: &Usage) -> String {
    format!("{} MiB, {:.2} cores", used.memory_mb, used.millicores as f64 / 1000.0)
}

/// The time since then, in its two largest units, such as `3h 5m`.
pub fn age(since_ms: u64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = now.saturating_sub(Duration::from_millis(since_ms)).as_secs();
    let exact = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Resource-seconds as resource-hours. What is not nothing is never written as zero.
pub fn hours(seconds: f64) -> String {
    match seconds / 3600.0 {
        0.0 => "0".to_owned(),
        ..0.01 => "<0.01".to_owned(),
        hours => format!("{hours:.2}"),
    }
}

/// Such as `1 task` or `2 tasks`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// One `label  value` line for each value that is not empty.
pub fn facts<const N: usize>(facts: [(&str, String); N]) -> String {
    let width = facts.iter().map(|(label, _)| label.len() + 2).max().unwrap_or(0);
    // Later lines are indented, so that a user's text cannot pose as another fact.
    let indent = format!("\n{:width$}", "");
    let given = facts.iter().filter(|(_, value)| !value.is_empty());
    let lines = given
        .map(|(label, value)| format!("{label:width$}{}", value.trim_end().replace('\n', &indent)));
    lines.collect::<Vec<_>>().join("\n")
}
