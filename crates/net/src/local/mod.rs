//! Ports and processes for clusters on one machine (`dev`, `demo` and tests).

mod port;
pub mod processes;

pub use port::Port;
