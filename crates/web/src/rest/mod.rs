//! YARN's REST API, under `/ws/v1/cluster`.

mod activities;
mod applications;
mod attempts;
mod capacity;
mod changes;
mod cluster;
mod labels;
mod lists;
mod nodes;
pub(crate) mod params;
mod scheduler;
mod scheduler_conf;
mod shapes;
mod submit;
mod tokens;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn;
use triply_hadoop::rest::{Failure, negotiate};
use triply_model::CallError;

use crate::context::Routes;
use crate::payload;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .merge(activities::routes())
        .merge(applications::routes())
        .merge(attempts::routes())
        .merge(changes::routes())
        .merge(cluster::routes())
        .merge(labels::routes())
        .merge(nodes::routes())
        .merge(scheduler::routes())
        .merge(scheduler_conf::routes())
        .merge(submit::routes())
        .merge(tokens::routes())
        .fallback(async || {
            Failure::from(CallError::not_found(
                "Triply does not serve this part of YARN's REST API",
            ))
        })
        .layer(from_fn(negotiate))
        .layer(DefaultBodyLimit::max(payload::MAX_BYTES))
}
