//! Reading containers' logs from their nodes, or from the archive.

mod archived;
mod follow;
mod listing;
mod log;
mod source;
mod stream;
mod tail;
mod viewer;

pub use self::follow::{Followed, follow};
pub use self::listing::Listing;
pub use self::log::{Log, LogKey, Offsets, Selection};
pub use self::stream::Stream;
pub use self::viewer::{Interest, Next, Viewer};
