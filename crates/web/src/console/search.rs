//! Finding the lines of a log that hold some text, in any letter case, as its chunks arrive.

use regex::bytes::{Regex, RegexBuilder};
use triply_model::CallError;

const TEXT_BYTES: usize = 200;
const MATCHES: usize = 200;
/// How much of a long line is shown on each side of what was found.
const CONTEXT_BYTES: usize = 200;
/// Kept from one chunk for the next, so that a match which spans both is found whole, with its context.
const OVERLAP_BYTES: usize = 2 * CONTEXT_BYTES + 4 * TEXT_BYTES;

pub(super) struct Search {
    pattern: Regex,
    /// What has yet to be ruled out, and where it begins in the file.
    pending: Vec<u8>,
    offset: u64,
    matches: Vec<Match>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Match {
    /// Where `text` begins in the file.
    pub offset: u64,
    pub text: String,
}

impl Search {
    /// The first chunk begins at `offset`.
    pub fn new(text: &str, offset: u64) -> Result<Self, CallError> {
        let refusal = || CallError::invalid(format!("search for 1 to {TEXT_BYTES} bytes of text"));
        if !(1..=TEXT_BYTES).contains(&text.len()) {
            return Err(refusal());
        }
        let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
        Ok(Self {
            pattern: pattern.map_err(|_| refusal())?,
            pending: Vec::new(),
            offset,
            matches: Vec::new(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.matches.len() >= MATCHES
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
        self.scan(self.pending.len().saturating_sub(OVERLAP_BYTES - CONTEXT_BYTES));
    }

    /// The matches, and the offset from which a later search should go on.
    pub fn finish(mut self, is_end_of_file: bool) -> (Vec<Match>, u64) {
        if is_end_of_file {
            self.scan(self.pending.len());
            if !self.is_full() {
                self.offset += self.pending.len() as u64;
            }
        }
        (self.matches, self.offset)
    }

    /// Takes the matches that begin before `limit`, and drops what no later one can need.
    fn scan(&mut self, limit: usize) {
        let mut done = 0;
        while !self.is_full() {
            let found = self.pattern.find_at(&self.pending, done);
            let Some(found) = found.filter(|found| found.start() < limit) else {
                done = done.max(limit.saturating_sub(CONTEXT_BYTES));
                break;
            };
            let is_in_line = |byte: &&u8| **byte != b'\n';
            let before = self.pending[done..found.start()].iter().rev();
            let begin = found.start() - before.take(CONTEXT_BYTES).take_while(is_in_line).count();
            let after = self.pending[found.end()..].iter();
            done = found.end() + after.take(CONTEXT_BYTES).take_while(is_in_line).count();
            let text = String::from_utf8_lossy(&self.pending[begin..done]).into_owned();
            self.matches.push(Match { offset: self.offset + begin as u64, text });
        }
        self.pending.drain(..done);
        self.offset += done as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_matching_line_is_found_once_however_the_file_is_cut() {
        let line = |number| match number % 7 {
            0 => format!("{number}: a java.lang.Error (again: ERROR)\n"),
            _ => format!("{number}: all is well\n"),
        };
        let (mut log, mut expected) = (String::new(), Vec::new());
        for text in (0..3000).map(line) {
            if text.contains("Error") {
                expected.push(Match { offset: log.len() as u64, text: text.trim_end().into() });
            }
            log += &text;
        }
        for chunk_bytes in [1, 13, 1000, log.len()] {
            let (mut found, mut offset) = (Vec::new(), 0);
            while offset < log.len() {
                let mut search = Search::new("error", offset as u64).unwrap();
                for chunk in log.as_bytes()[offset..].chunks(chunk_bytes) {
                    search.feed(chunk);
                }
                let (matches, next) = search.finish(true);
                assert!(matches.len() <= MATCHES);
                found.extend(matches);
                offset = next as usize;
            }
            assert_eq!(found, expected, "chunks of {chunk_bytes}");
        }
    }

    #[test]
    fn the_text_is_never_a_pattern() {
        let mut search = Search::new("a.*[", 0).unwrap();
        search.feed(b"abc[\nA.*[");
        assert_eq!(search.finish(true), (vec![Match { offset: 5, text: "A.*[".into() }], 9));
    }
}
