//! `/jmx` and `/conf`, which every Hadoop daemon serves.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;
use triply_hadoop::rest::Failure;
use triply_hadoop::servlets::{BeanQuery, SettingQuery, jvm_metrics};

use super::beans;
use super::extract::Shared;
use crate::node::Node;

pub fn routes() -> Router<Arc<Node>> {
    Router::new().route("/jmx", get(jmx)).route("/conf", get(conf))
}

async fn jmx(State(node): Shared, query: BeanQuery) -> Result<Json<Value>, Failure> {
    let all = |node: &Node| {
        vec![beans::node_manager_metrics(node), jvm_metrics("NodeManager", &node.id.host)]
    };
    query.answer(node.blocking(all).await)
}

async fn conf(
    State(node): Shared,
    Query(query): Query<SettingQuery>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    query.answer(&headers, beans::settings(&node))
}
