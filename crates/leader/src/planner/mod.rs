//! The owner of the scheduler, and how calls reach it.

mod forecast;
mod handle;
mod task;

pub(crate) use self::handle::{PlannerHandle, channel};
pub use self::task::Planner;
