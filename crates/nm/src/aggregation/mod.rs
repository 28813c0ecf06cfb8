//! Log aggregation: moving applications' logs to the archive, and removing old ones from it.
//!
//! The node decides what is due. A helper process, the `uploader`, then does it with the rights of
//! the user whose logs they are. Hadoop's counterparts are `AppLogAggregatorImpl` and
//! `AggregatedLogDeletionService`.

mod ending;
mod job;
mod pieces;
pub mod reading;
mod remainder;
mod rolling;
mod slots;
mod survey;
mod sweeping;
mod uploader;

pub use self::ending::upload;
pub use self::rolling::roll_regularly;
pub use self::sweeping::sweep_regularly;
pub use self::uploader::serve;
