//! Internal to Triply: text, TOML, Hadoop's XML, sizes and durations, as people write them.
//!
//! This crate knows no setting by name: each daemon owns its own `Config`.

pub mod duration;
mod file;
mod size;
pub mod xml;

pub use file::{ConfigError, MAX_FILE_SIZE, behind_link, folder_of, load, merge, parse, read_text};
pub use size::{ByteSize, Memory, SizeError};
