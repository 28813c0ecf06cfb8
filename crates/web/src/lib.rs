//! Internal to Triply: a replica's HTTP endpoint.
//!
//! YARN's REST API and JMX beans, the tracking-URL proxy, metrics and the console. All of them
//! only translate to and from the ResourceManager's service.

// `json!` takes three steps for each field, and some of Hadoop's shapes have dozens.
#![recursion_limit = "256"]

mod conf;
mod console;
mod context;
mod guard;
mod jmx;
mod leaders;
mod metrics;
mod outbound;
mod page_origin;
mod page_pass;
mod payload;
mod probes;
mod proxy;
mod rest;
mod spnego;

use std::future::ready;
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use triply_hadoop::rest::with_any_trailing_slash;
use triply_hadoop::spnego::authenticate;
use triply_net::http::{self, Scheme};
use triply_rm::{Service, WebPorts};

use crate::context::Web;
use crate::page_origin::PageOrigin;
use crate::spnego::Spnego;

/// Serves until it is dropped.
pub fn serve(service: Service, ports: WebPorts) -> LocalBoxFuture<'static, ()> {
    Box::pin(serve_ports(service, ports))
}

async fn serve_ports(service: Service, ports: WebPorts) {
    let WebPorts { console, proxy, proxy_url, host, https } = ports;
    let page_origin = PageOrigin {
        scheme: if https.is_some() { Scheme::Https } else { Scheme::Http },
        host,
        port: proxy.local_addr().expect("the listener is bound").port(),
        public_url: proxy_url,
    };
    let web = Arc::new(Web::new(service, page_origin, https.clone()));
    let routes = Router::new()
        .nest("/ws/v1/cluster", rest::routes())
        .merge(jmx::routes())
        .merge(conf::routes())
        .merge(metrics::routes())
        .merge(probes::routes())
        .merge(console::routes())
        .layer(from_fn(triply_hadoop::rest::answer_options))
        .layer(map_response(guard::mark_as_data))
        .merge(proxy::routes_at_console())
        .layer(map_response(page_origin::keep_from_other_origins))
        .layer(from_fn(triply_hadoop::rest::remember_user))
        .layer(from_fn_with_state(Spnego(web.service.clone()), authenticate::<Spnego>))
        .layer(from_fn(outbound::refuse_loops))
        .with_state(web.clone());
    let pages = proxy::routes_at_own_port()
        .layer(from_fn(triply_hadoop::rest::remember_user))
        .layer(from_fn_with_state(Spnego(web.service.clone()), authenticate::<Spnego>))
        .layer(from_fn_with_state(web.clone(), page_pass::admit))
        .layer(from_fn(outbound::refuse_loops))
        .with_state(web.clone());
    let record_leaders = web.service.leaders().filter_map(ready).for_each(|leader| {
        web.leaders.record(leader);
        ready(())
    });
    tokio::join!(
        http::serve(console, with_any_trailing_slash(routes), https.clone(), Router::new()),
        http::serve(proxy, pages, https.clone(), Router::new()),
        record_leaders,
    );
}
