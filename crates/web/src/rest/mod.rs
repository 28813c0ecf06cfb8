//! YARN's REST API, under `/ws/v1/cluster`.

mod applications;
mod cluster;
mod lists;
pub(crate) mod params;
mod scheduler;
pub(crate) mod shapes;
mod submit;
mod tokens;

use axum::extract::DefaultBodyLimit;
use triply_hadoop::rest::Failure;
use triply_model::CallError;
use triply_model::limits::LAUNCH_BYTES;

use crate::context::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .merge(cluster::routes())
        .merge(applications::routes())
        .merge(scheduler::routes())
        .merge(submit::routes())
        .merge(tokens::routes())
        .fallback(async || {
            Failure::from(CallError::not_found(
                "Triply does not serve this part of YARN's REST API",
            ))
        })
        .layer(DefaultBodyLimit::max(2 * LAUNCH_BYTES))
}
