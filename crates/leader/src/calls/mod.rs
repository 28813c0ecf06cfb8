//! The logic of the calls that nodes and masters make: what each needs from the log, when it needs
//! a read barrier, and what it waits for.

mod handle;
mod long_poll;
mod masters;
mod nodes;

pub use self::handle::{Calls, Tasks};
pub use self::long_poll::LongPoll;
pub use self::masters::Delivery;
