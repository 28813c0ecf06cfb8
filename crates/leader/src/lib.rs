//! Internal to Triply: what a replica does with the replicated state, besides applying the log.
//!
//! Each piece of state has one owner:
//!
//! | Owner | Its state | Runs |
//! |---|---|---|
//! | [`Publisher`] | The replicated state, of which it publishes an immutable [`View`] | Inside Raft's `apply` |
//! | [`Planner`] | The scheduler | On a thread of its own |
//! | [`Monitor`] | The timers of nodes, masters, grants and lifetimes | As a task, while leading |
//! | [`Notifier`] | None: it wakes long polls | As a task |
//!
//! The publisher sends its changes to the other three, and never waits for them. [`Calls`] answers
//! nodes and masters from the latest view.
//!
//! Nothing here touches a clock, a disk or a socket, or spawns a task. All of that comes from a
//! [`Host`], so the simulation runs this same code under a virtual clock.

mod calls;
mod clock;
mod feed;
mod heartbeat;
mod host;
mod liveness;
mod monitor;
mod planner;
mod publisher;
mod relay;
mod timers;
mod unlaunched;
mod upkeep;
mod view;
mod waiters;

pub use calls::{Calls, Delivery, LongPoll, Tasks};
pub use clock::Now;
pub use heartbeat::Orders;
pub use host::{Committed, Host};
pub use monitor::Monitor;
pub use planner::Planner;
pub use publisher::{Publisher, Subscriptions};
pub use relay::Relay;
pub use upkeep::InitialConfig;
pub use view::{Version, View, Views};
pub use waiters::Notifier;
