//! `container-executor.cfg`: lines of `key=value`, in sections such as `[docker]`.

use std::path::Path;
use std::sync::Arc;

use triply_text::xml::{Origin, Property, XmlError};

/// Each key gets this prefix, and then its section, which sets it apart from Hadoop's other keys.
pub const PREFIX: &str = "container-executor.";
const MAX_LINES: usize = 10_000;
const MAX_SECTION_BYTES: usize = 100;

pub fn read(path: &Path) -> Result<Vec<Property>, XmlError> {
    let (text, file) = (triply_text::read_text(path)?, Arc::<Path>::from(path));
    let (mut properties, mut section) = (Vec::new(), String::new());
    for (number, line) in (1..).zip(text.lines()) {
        let origin = Origin { file: file.clone(), line: number };
        if number as usize > MAX_LINES {
            return Err(origin.error(format!("too many lines: the limit is {MAX_LINES}")));
        }
        let line = line.split('#').next().unwrap_or_default().trim();
        let heading = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(name) = heading.filter(|name| name.len() <= MAX_SECTION_BYTES) {
            section = format!("{}.", name.trim());
        } else if let Some((key, value)) = line.split_once('=') {
            let name = format!("{PREFIX}{section}{}", key.trim());
            properties.push(Property { name, value: value.trim().to_owned(), origin });
        } else if !line.is_empty() {
            return Err(origin.error("expected key=value, or a [section]"));
        }
    }
    Ok(properties)
}
