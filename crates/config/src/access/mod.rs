//! The rules of access, as `[cluster]` writes them and as Hadoop's files do.

mod hadoop;
mod tables;

pub use hadoop::HadoopFiles;
pub use tables::{ProxyUser, ServiceAcl};
