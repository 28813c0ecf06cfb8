//! The console. All but `sessions` need Chromium.

mod actions;
mod browser;
mod freshness;
mod sessions;
mod views;

use triply_testkit::Cluster;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

fn sign_in_code(cluster: &Cluster) -> String {
    let link = cluster.json(&["console"]);
    link["url"].as_str().unwrap().split_once("/cluster#sign-in=").unwrap().1.to_owned()
}
