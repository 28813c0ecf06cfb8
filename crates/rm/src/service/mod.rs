//! The one service behind every endpoint: authorise, forward, propose, answer.

mod access;
mod access_rules;
mod audit;
mod backlog;
mod call;
mod callers;
mod calls;
mod clock;
mod errors;
mod handle;
mod handover;
mod host;
mod machine;
mod node_logs;
mod paging;
mod proposer;
mod queue_figures;
mod queue_name;
mod reports;
mod router;
mod routing;
mod shares;
mod stamps;
mod startup;
mod token_kinds;
mod tokens;
mod upkeep;

pub use self::call::Call;
pub use self::handle::Service;
pub(crate) use self::queue_name::QueueName;
pub(crate) use self::router::CALLER_METADATA;
pub use self::startup::PLANNER_THREAD;
pub(crate) use self::startup::Setup;
