//! The web console: one page, whose script draws each view from `/console/data`, and makes changes
//! at `/console/act`. These routes serve the console alone, and change with it.

mod actions;
mod applications;
mod choice;
mod cluster;
mod history;
mod logs;
mod nodes;
mod search;
mod session;

use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, Redirect};
use axum::routing::get;

use crate::context::Routes;

macro_rules! assets {
    ($($name:literal,)*) => {
        [$((concat!("/console/", $name), include_str!(concat!("../../assets/", $name)))),*]
    };
}

const ASSETS: [(&str, &str); 18] = assets! {
    "console.css",
    "icon.svg",
    "actions.js",
    "applications.js",
    "chart.js",
    "console.js",
    "containers.js",
    "events.js",
    "filters.js",
    "logs.js",
    "nodes.js",
    "overview.js",
    "panels.js",
    "parts.js",
    "patch.js",
    "queues.js",
    "session.js",
    "usage.js",
};

/// Anybody may try to sign in, and no action says more than a reason.
const ACTION_BYTES: usize = 64 << 10;

pub(crate) fn routes() -> Routes {
    let page = get(async || Html(include_str!("../../assets/index.html")));
    // The views have YARN's addresses, so old bookmarks and links in reports still work.
    let routes = Routes::new()
        .route("/", get(async || Redirect::temporary("/cluster")))
        .route("/cluster", page.clone())
        .route("/cluster/", page.clone())
        .route("/cluster/{*view}", page)
        .merge(actions::routes())
        .merge(applications::routes())
        .merge(cluster::routes())
        .merge(history::routes())
        .merge(logs::routes())
        .merge(nodes::routes())
        .merge(session::routes())
        .layer(DefaultBodyLimit::max(ACTION_BYTES));
    ASSETS.into_iter().fold(routes, |routes, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("css") => "text/css",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript",
        };
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}

/// Whether a browser must reach `path` before it can sign in. These hold nothing of the cluster's.
pub(crate) fn is_public(path: &str) -> bool {
    ["/", "/cluster", session::SIGN_IN].contains(&path)
        || path.starts_with("/cluster/")
        || ASSETS.iter().any(|(asset, _)| *asset == path)
}
