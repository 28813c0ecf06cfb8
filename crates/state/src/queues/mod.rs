//! The queue tree: its settings, who may use it, and what each queue has allocated.
//!
//! Only hard limits are enforced here. The scheduler decides who is served next.

mod limits;
mod path;
mod placement;
mod ratio;
mod rejection;
#[cfg(test)]
mod tests;
mod tree;
mod usage;
mod validate;

pub use self::limits::{MAX_LIST_NAMES, MAX_QUEUES, MAX_RULES, QueueBudget, check_limits};
pub(crate) use self::path::lineage;
pub use self::path::{QueuePath, path_fault};
pub use self::placement::Placement;
pub use self::ratio::{Factor, Percent, WHOLE, portion, ratio_of, stays_within};
pub use self::rejection::{QueueRejection, Setting};
pub use self::tree::may_use;
pub use self::usage::{Holding, Queues};
