//! Results go to standard output and progress to standard error, with control characters made
//! visible, since names and diagnostics come from other users. `println!` does neither, and
//! panics on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::pin::pin;

use anyhow::Context;
use comfy_table::{ColumnConstraint, Width};
use futures::{Stream, StreamExt};
use serde::Serialize;
use serde_json::Value;

use crate::Global;

/// The reader of standard output has gone, as `head` does. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

impl Global {
    /// Prints `value` under `--json`, and otherwise what `for_people` makes of it.
    pub fn print<T: Serialize + ?Sized, D: Display>(
        &self,
        value: &T,
        for_people: impl FnOnce(&T) -> D,
    ) -> anyhow::Result<()> {
        if self.json { json(value) } else { line(for_people(value)) }
    }

    /// Prints a list as its pages come, as JSON or as a table. If a page fails, the JSON is left
    /// unfinished, so that no program can take a part for the whole.
    pub async fn print_list<T, const N: usize>(
        &self,
        pages: impl Stream<Item = Result<Vec<T>, tonic::Status>>,
        to_json: impl Fn(&T) -> Value,
        header: [&str; N],
        to_row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        let (mut pages, mut table, mut count) = (pin!(pages), Table::new(header), 0);
        while let Some(page) = pages.next().await {
            let page = match page {
                Err(status) if count > 0 => {
                    return Err(status).context(format!("the list breaks off after {count} items"));
                }
                page => page?,
            };
            if page.is_empty() {
                continue;
            }
            if self.json {
                let list = json_text(&page.iter().map(&to_json).collect::<Value>())?;
                let items = list.trim_start_matches('[').trim_end_matches("\n]");
                raw(format!("{}{items}", if count == 0 { '[' } else { ',' }).as_bytes())?;
            } else {
                page.iter().for_each(|item| _ = table.row(to_row(item)));
                line(&table)?;
                table = table.continued();
            }
            count += page.len();
        }
        match (self.json, count) {
            (true, 0) => line("[]"),
            (true, _) => line("\n]"),
            (false, 0) => line(table),
            (false, _) => Ok(()),
        }
    }
}

pub fn json(value: &(impl Serialize + ?Sized)) -> anyhow::Result<()> {
    raw((json_text(value)? + "\n").as_bytes())
}

/// Prints one item of a stream that has no end.
pub fn json_line(value: &Value) -> anyhow::Result<()> {
    raw((harmless_json(&value.to_string()) + "\n").as_bytes())
}

fn json_text(value: &(impl Serialize + ?Sized)) -> anyhow::Result<String> {
    Ok(harmless_json(&serde_json::to_string_pretty(value)?))
}

/// JSON escapes only the ASCII controls. The others can occur in strings alone.
fn harmless_json(text: &str) -> String {
    escape(text, &['\n'], |c| format!("\\u{:04x}", u32::from(c)))
}

/// Prints a result of one or more lines.
pub fn line(text: impl Display) -> anyhow::Result<()> {
    raw(harmless(&format!("{text}\n")).as_bytes())
}

/// Prints bytes as they are.
pub fn raw(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints bytes that must not be lost, such as a task's, on standard error.
pub fn raw_to_stderr(bytes: &[u8]) -> anyhow::Result<()> {
    io::stderr().write_all(bytes).context("cannot write to standard error")
}

/// Prints progress or a warning.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(harmless(&format!("{text}\n")).as_bytes());
}

/// Spells out whatever could steer a terminal, keeping only newlines and tabs.
pub fn harmless(text: &str) -> String {
    escape(text, &['\n', '\t'], |c| c.escape_default().to_string())
}

/// As [`harmless`], for text that must stay on its line.
pub fn one_line(text: &str) -> String {
    escape(text, &[], |c| c.escape_default().to_string())
}

fn escape(text: &str, keep: &[char], spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() || reorders) && !keep.contains(&c) {
            escaped.push_str(&spell(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// An error with its causes, each said once. A server's refusal is given in the server's words.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let status = cause.downcast_ref::<tonic::Status>();
        let part = status.map_or_else(|| cause.to_string(), words_of);
        if text.is_empty() {
            text = part;
        } else if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
        if status.is_some() {
            break;
        }
    }
    text
}

/// A server that has never heard of a call refuses it without a word.
fn words_of(status: &tonic::Status) -> String {
    if status.code() == tonic::Code::Unimplemented && status.message().is_empty() {
        return "the daemon that answered is too old for this command; upgrade it".to_owned();
    }
    status.message().to_owned()
}

/// Aligned columns without borders, one line per row.
pub struct Table {
    table: comfy_table::Table,
    /// The widths of the columns in the rows that were printed before these.
    earlier_widths: Vec<u16>,
}

impl Table {
    const GAP: u16 = 2;

    pub fn new<const N: usize>(header: [&str; N]) -> Self {
        Self::headed(header)
    }

    pub fn headed(header: impl IntoIterator<Item = impl Display>) -> Self {
        let mut table = Self::below(Vec::new());
        table.row(header);
        table
    }

    fn below(earlier_widths: Vec<u16>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        Self { table, earlier_widths }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) -> &mut Self {
        self.table.add_row(cells.into_iter().map(|cell| one_line(&cell.to_string())));
        for (index, column) in self.table.column_iter_mut().enumerate() {
            let width = self.earlier_widths.get(index).unwrap_or(&0).saturating_add(Self::GAP);
            column.set_padding((0, Self::GAP));
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(width)));
        }
        self
    }

    /// An empty table for the rows that follow these. Its columns are at least as wide.
    fn continued(self) -> Self {
        let mut widths = self.table.column_max_content_widths();
        // Nothing lines up after the last column, which may hold a very long name.
        widths.pop();
        for (width, earlier) in widths.iter_mut().zip(self.earlier_widths) {
            *width = earlier.max(*width);
        }
        Self::below(widths)
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_steer_the_terminal_or_forge_a_row() {
        let mut table = Table::new(["NAME", "STATE"]);
        table.row(["\x1b[2J\na", "NEW"]).row(["日本", "RUNNING"]);
        let expected = "NAME          STATE\n\\u{1b}[2J\\na  NEW\n日本          RUNNING";
        assert_eq!(table.to_string(), expected);
        assert_eq!(harmless("a\tb\r\n\u{9b}\u{202e}"), "a\tb\\r\n\\u{9b}\\u{202e}");
    }

    #[test]
    fn later_pages_keep_the_columns_of_earlier_ones() {
        let mut table = Table::new(["QUEUE", "NAME"]).continued();
        assert_eq!(table.row(["a", "b"]).to_string(), "a      b");
        assert_eq!(table.continued().row(["c", "d"]).to_string(), "c      d");
    }

    #[test]
    fn a_refusal_is_given_in_the_servers_words() {
        let error = anyhow::Error::new(tonic::Status::not_found("no queue root.x"));
        assert_eq!(describe(&error.context("cannot submit")), "cannot submit: no queue root.x");
        assert!(describe(&tonic::Status::unimplemented("").into()).ends_with("upgrade it"));
    }
}
