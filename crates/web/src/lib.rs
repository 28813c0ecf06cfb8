//! Internal to Triply: a replica's HTTP endpoint.
//!
//! YARN's REST API and JMX beans, the tracking-URL proxy, metrics and the console. All of them
//! only translate to and from the ResourceManager's service.

mod console;
mod context;
mod guard;
mod jmx;
mod leaders;
mod metrics;
mod outbound;
mod probes;
mod proxy;
mod rest;
mod spnego;

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use futures::StreamExt;
use tokio::net::TcpListener;
use triply_hadoop::spnego::authenticate;
use triply_rm::Service;

use crate::context::{Web, now_ms};
use crate::spnego::Spnego;

/// Serves until it is dropped.
pub async fn serve(service: Service, listener: TcpListener) {
    let web = Arc::new(Web::new(service));
    let routes = Router::new()
        .nest("/ws/v1/cluster", rest::routes())
        .merge(jmx::routes())
        .merge(metrics::routes())
        .merge(probes::routes())
        .merge(console::routes())
        .layer(from_fn(triply_hadoop::rest::answer_options))
        .layer(map_response(guard::mark_as_data))
        .merge(proxy::routes())
        .layer(from_fn(triply_hadoop::rest::remember_user))
        .layer(from_fn_with_state(Spnego(web.service.clone()), authenticate::<Spnego>))
        .layer(from_fn(outbound::refuse_loops))
        .with_state(web.clone());
    let record_leaders = web.service.leaders().filter_map(ready).for_each(|leader| {
        web.leaders.record(leader, now_ms());
        ready(())
    });
    tokio::join!(triply_net::http::serve(listener, routes), record_leaders);
}
