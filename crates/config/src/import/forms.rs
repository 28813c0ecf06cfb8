//! The forms of Hadoop's values, each read into the form that Triply's TOML has.

use std::time::Duration;

use toml::Value;
use triply_text::Memory;

use crate::values::{self, Parsed};

/// Takes trimmed text. `None` is a value such as -1, which leaves the choice to the daemon.
pub type Form = fn(&str) -> Parsed<Option<Value>>;

fn unless_negative(text: &str) -> Parsed<Option<u64>> {
    Ok(values::whole::<i64>(text)?.try_into().ok())
}

pub fn text(text: &str) -> Parsed<Option<Value>> {
    Ok(Some(text.into()))
}

pub fn list(text: &str) -> Parsed<Option<Value>> {
    Ok(Some(values::list(&text.replace('\n', ","))?.into()))
}

pub fn folders(text: &str) -> Parsed<Option<Value>> {
    let path = |folder: String| match folder.strip_prefix("file:") {
        Some(path) => format!("/{}", path.trim_start_matches('/')),
        None => folder,
    };
    let folders = values::list(&text.replace('\n', ","))?;
    Ok(Some(Vec::from_iter(folders.into_iter().map(path)).into()))
}

pub fn switch(text: &str) -> Parsed<Option<Value>> {
    Ok(Some(values::boolean(text)?.into()))
}

pub fn count(text: &str) -> Parsed<Option<Value>> {
    Ok(unless_negative(text)?.map(|count| count.cast_signed().into()))
}

pub fn number(text: &str) -> Parsed<Option<Value>> {
    // Java's own `2.1f` is a number to Hadoop.
    let number = text.trim_end_matches(['f', 'F']).parse::<f64>();
    Ok(Some(number.map_err(|_| "expected a number")?.into()))
}

/// MiB, unless it has a unit, as in `resource-types.xml`.
pub fn memory(text: &str) -> Parsed<Option<Value>> {
    if text.starts_with('-') {
        return unless_negative(text).map(|_| None);
    }
    let memory: Memory = text.parse().map_err(|_| "expected a whole number of MiB")?;
    Ok(Some(memory.to_string().into()))
}

pub fn millis(text: &str) -> Parsed<Option<Value>> {
    Ok(unless_negative(text)?.map(Duration::from_millis).map(duration))
}

pub fn seconds(text: &str) -> Parsed<Option<Value>> {
    Ok(unless_negative(text)?.map(Duration::from_secs).map(duration))
}

/// For a timeout that a negative number turns off.
pub fn seconds_or_never(text: &str) -> Parsed<Option<Value>> {
    Ok(seconds(text)?.or_else(|| Some("100years".into())))
}

fn duration(time: Duration) -> Value {
    humantime::format_duration(time).to_string().into()
}

/// The port of `host:port`. Port 0 is any port to Hadoop, but Triply's daemons keep theirs.
pub fn port(address: &str) -> Parsed<Option<Value>> {
    let Some((_, port)) = address.rsplit_once(':') else { return Ok(None) };
    let port: u16 = port.parse().map_err(|_| "expected host:port")?;
    Ok((port != 0).then(|| i64::from(port).into()))
}
