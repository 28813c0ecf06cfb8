//! Internal to Triply: HDFS or a shared folder, and the logs that are kept there.
//!
//! Every call blocks, and acts with the rights of the process or of the named HDFS user.

mod archive;
mod hdfs;
mod store;
pub mod tree;

pub use archive::{Archive, INCOMPLETE};
pub use store::{Entry, Input, Output, Store, locate};
