//! Text and TOML files, as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::{Table, Value};
use toml_parser::lexer::TokenKind;

use crate::size::ByteSize;

/// The largest file that [`read_text`] accepts.
pub const MAX_FILE_SIZE: ByteSize = ByteSize::mib(16);

/// Parsing TOML takes about 100 bytes for each token, and 1 KiB for each table.
const MAX_TOKENS: usize = 2_000_000;
const MAX_TABLES: usize = 200_000;
const QUOTED_CHARS: usize = 120;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path} is larger than {MAX_FILE_SIZE}, the limit for a configuration file")]
    TooLarge { path: PathBuf },
    #[error("{path} is not UTF-8 text; save it as UTF-8")]
    NotText { path: PathBuf },
    #[error("{path}:{line}: {reason}\n  {line} | {quoted}")]
    BadLine { path: PathBuf, line: usize, quoted: String, reason: String },
    #[error("{path}: {reason}")]
    Invalid { path: PathBuf, reason: String },
}

impl ConfigError {
    /// For a file that parses, but whose values make no sense. `reason` should name the key.
    pub fn invalid(path: &Path, reason: impl ToString) -> Self {
        Self::Invalid { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// Reads a TOML file.
pub fn load<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T, ConfigError> {
    parse(&read_text(&path)?, path.as_ref())
}

/// Parses TOML; `path` only labels errors.
pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, ConfigError> {
    check_size(text).map_err(|reason| ConfigError::invalid(path, reason))?;
    toml::from_str(text).map_err(|error| {
        // A key missing from the top level belongs to no line.
        let Some(span) = error.span().filter(|span| span.end > 0) else {
            return ConfigError::invalid(path, error.message());
        };
        let index = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        ConfigError::BadLine {
            path: path.to_owned(),
            line: index + 1,
            quoted: line.trim().chars().take(QUOTED_CHARS).collect(),
            reason: explain(error.message(), line),
        }
    })
}

/// The parser's message, with the cause where it is hard to see in the line.
fn explain(message: &str, line: &str) -> String {
    let expects_number =
        [" u16", " u32", " u64", " i32", " f64"].iter().any(|kind| message.ends_with(kind));
    let hint = if line.contains('\u{a0}') {
        "; the line has a no-break space, so type its spaces again"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; the line has curly quotation marks, so type straight ones"
    } else if expects_number && message.starts_with("invalid type: string") {
        "; write a number without quotation marks"
    } else {
        ""
    };
    format!("{message}{hint}")
}

fn check_size(text: &str) -> Result<(), String> {
    use TokenKind::{Dot, LeftCurlyBracket, LeftSquareBracket};
    let mut tables = 0;
    for (count, token) in (1..).zip(toml_parser::Source::new(text).lex()) {
        tables += usize::from(matches!(token.kind(), Dot | LeftCurlyBracket | LeftSquareBracket));
        if count > MAX_TOKENS {
            return Err(format!("too many keys, values and signs: the limit is {MAX_TOKENS}"));
        } else if tables > MAX_TABLES {
            return Err(format!("too many opening brackets and dots: the limit is {MAX_TABLES}"));
        }
    }
    Ok(())
}

/// Reads UTF-8, or whatever a byte order mark announces.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, ConfigError> {
    let path = path.as_ref().to_owned();
    let mut bytes = Vec::new();
    let read = File::open(&path).and_then(|f| f.take(MAX_FILE_SIZE.0 + 1).read_to_end(&mut bytes));
    match read {
        Err(cause) => Err(ConfigError::Unreadable { path, cause }),
        Ok(length) if length as u64 > MAX_FILE_SIZE.0 => Err(ConfigError::TooLarge { path }),
        Ok(_) => match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            (_, _, true) => Err(ConfigError::NotText { path }),
        },
    }
}

/// The absolute folder against which the relative paths in `file` are resolved.
pub fn folder_of(file: &Path) -> PathBuf {
    let mut folder = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    folder.pop();
    folder
}

/// The file that `path` names if it is a link, whether or not that exists yet. Whoever replaces a
/// file by a rename needs this, or it would replace the link.
pub fn behind_link(path: &Path) -> PathBuf {
    let dangling = |_| path.read_link().map(|target| path.with_file_name(target));
    path.canonicalize().or_else(dangling).unwrap_or_else(|_| path.to_owned())
}

/// Tables are merged key by key; anything else in `changes` replaces what was there.
pub fn merge(settings: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (settings.get_mut(&key), change) {
            (Some(Value::Table(inner)), Value::Table(change)) => merge(inner, change),
            (_, change) => _ = settings.insert(key, change),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memory;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        name: String,
        memory: Memory,
    }

    fn load_bytes(bytes: &[u8]) -> Result<Sample, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        load(&file).map_err(|e| e.to_string().replace(file.path().to_str().unwrap(), "FILE"))
    }

    #[test]
    fn reads_what_windows_editors_save() {
        let text = "\u{feff}name = \"é\"\r\nmemory = \"4 GiB\"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(load_bytes(bytes), Ok(Sample { name: "é".into(), memory: Memory(4096) }));
        }
    }

    #[test]
    fn errors_give_the_file_the_line_and_the_key() {
        assert_eq!(
            load_bytes(b"name = 'a'\nmemroy = 4\n").unwrap_err(),
            "FILE:2: unknown field `memroy`, expected `name` or `memory`\n  2 | memroy = 4"
        );
        assert_eq!(load_bytes(b"name = 'a'\n").unwrap_err(), "FILE: missing field `memory`");
        assert!(load_bytes(b"name = '\xe9'").unwrap_err().contains("save it as UTF-8"));
    }

    #[test]
    fn a_cause_that_is_hard_to_see_is_named() {
        let error = |text| {
            parse::<std::collections::BTreeMap<String, u32>>(text, "f".as_ref())
                .unwrap_err()
                .to_string()
        };
        assert!(error("a =\u{a0}1").contains("no-break space"));
        assert!(error("a = “1”").contains("curly quotation marks"));
        assert!(error("a = '1'").contains("a number without quotation marks"));
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(matches!(read_text("/dev/zero"), Err(ConfigError::TooLarge { .. })));
    }
}
