//! The job behind `run` and `demo`: one command, run as numbered tasks under Triply's own master.

mod fit;
mod inputs;
mod journal;
pub mod master;
mod outputs;
mod spec;
mod tasks;
mod watch;

pub use self::inputs::Input;
pub use self::spec::Job;
pub use self::watch::{WatchOptions, watch};
