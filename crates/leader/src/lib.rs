//! Internal to Triply: the leader's duties. Events and time go in; commands come out.
//!
//! Nothing here is replicated, and nothing here need be: launching and killing follow from the
//! state, so a new leader only restarts the timers. This crate never touches a clock, a disk or a
//! socket.

pub mod allocate;
mod duties;
pub mod heartbeat;
mod timers;
mod unlaunched;
mod upkeep;
mod vitals;

pub use duties::{Duties, Now};
pub use upkeep::InitialConfig;
