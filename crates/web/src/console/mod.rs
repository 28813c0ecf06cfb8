//! The web console: one page, whose script draws each view from `/console/data`.

mod data;

use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, Redirect};
use axum::routing::get;

use crate::context::Routes;

macro_rules! assets {
    ($($name:literal: $kind:literal,)*) => {
        [$((concat!("/console/", $name), $kind, include_str!(concat!("../../assets/", $name)))),*]
    };
}

const ASSETS: [(&str, &str, &str); 7] = assets! {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "panels.js": "text/javascript",
    "parts.js": "text/javascript",
    "patch.js": "text/javascript",
    "views.js": "text/javascript",
    "icon.svg": "image/svg+xml",
};

pub(crate) fn routes() -> Routes {
    let page = get(async || Html(include_str!("../../assets/index.html")));
    // The views have YARN's addresses, so old bookmarks and links in reports still work.
    let routes = Routes::new()
        .route("/", get(async || Redirect::temporary("/cluster")))
        .route("/cluster", page.clone())
        .route("/cluster/", page.clone())
        .route("/cluster/{*view}", page)
        .nest("/console/data", data::routes());
    ASSETS.into_iter().fold(routes, |routes, (path, kind, text)| {
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}
