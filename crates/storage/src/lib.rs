//! Internal to Triply: HDFS or a shared folder, the logs that are kept there, and the tokens that
//! open it.
//!
//! Every call of a store blocks, and acts with the rights of the process or of the given [`Login`].

mod archive;
mod hdfs;
pub mod issuer;
mod key_relay;
mod kms;
mod site;
mod store;
pub mod tree;

pub use archive::{Archive, INCOMPLETE, NodeFile};
pub use hdfs::{Keytab, Login, NoCredentials, TOKEN_FILE_VARIABLE};
pub use site::Site;
pub use store::{Entry, Input, Output, Store, locate};
