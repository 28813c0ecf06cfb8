//! A site's rules of access: which user a principal is, who may act as whom, and who may use each of
//! Hadoop's protocols. They are among the cluster's replicated settings.

mod cache;
mod compiled;
mod hosts;
mod names;

pub use cache::RulesCache;
pub use compiled::{Applicant, Rules, Service};
pub use names::split_rules;
