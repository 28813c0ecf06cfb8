//! Internal to Triply: FIFO, Capacity and Fair scheduling. State in, plan out.
//!
//! The three policies share one queue tree and one placement engine. They differ in who goes first
//! (`rank`) and in what each queue is due (`entitlement`). Every replica keeps a [`Scheduler`] up to
//! date, and only the leader plans with it. This crate never touches a clock, a disk or a socket,
//! and never changes the cluster: `apply` checks each decision again.
//!
//! Following a change costs in proportion to the change, and a plan has a `budget` of work, so
//! nothing that one tenant asks for makes either slow.

mod asks;
mod bounds;
mod budget;
mod entitlement;
mod failures;
mod limits;
mod locality;
mod measure;
mod mirror;
mod node_index;
mod nodes;
mod order;
mod parking;
mod partition;
mod pass;
mod preemption;
mod rank;
mod report;
mod reservations;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod scheduler;
mod shape;
mod summary;
mod tree;
mod usage;
mod why;

pub use self::bounds::Bounds;
pub use self::entitlement::steady_shares;
pub use self::report::{QueueLabelReport, QueueReport, QueueState, QueueUser};
pub use self::scheduler::Scheduler;
