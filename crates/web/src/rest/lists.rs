//! Long lists, written a page at a time.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use serde_json::Value;
use triply_model::CallError;

/// `{"apps": {"app": [...]}}` and the like, with `null` inside for an empty list, as YARN has it.
///
/// A failure before the first item is an ordinary error. A later one breaks the connection, and
/// leaves the JSON unfinished, so that no client can take a part for the whole.
pub(super) async fn long_list(
    outer: &'static str,
    inner: &'static str,
    pages: impl Stream<Item = Result<Vec<Value>, CallError>> + Send + 'static,
) -> Result<Response, CallError> {
    let write =
        |items: Vec<Value>| items.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    let mut pages = pages.map_ok(write).try_filter(|page| future::ready(!page.is_empty())).boxed();
    let body = match pages.try_next().await? {
        None => Body::from(format!(r#"{{"{outer}":null}}"#)),
        Some(first) => Body::from_stream(
            stream::iter([Ok(format!(r#"{{"{outer}":{{"{inner}":[{first}"#))])
                .chain(pages.map_ok(|page| format!(",{page}")))
                .chain(stream::iter([Ok("]}}".to_owned())])),
        ),
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn text(pages: Vec<Result<Vec<Value>, CallError>>) -> Option<String> {
        let body = long_list("apps", "app", stream::iter(pages)).await.unwrap().into_body();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.ok()?;
        String::from_utf8(bytes.into()).ok()
    }

    #[tokio::test]
    async fn pages_are_joined_and_a_late_failure_is_no_list() {
        let pages = vec![Ok(vec![]), Ok(vec![json!(1), json!(2)]), Ok(vec![]), Ok(vec![json!(3)])];
        assert_eq!(text(pages).await.unwrap(), r#"{"apps":{"app":[1,2,3]}}"#);
        assert_eq!(text(vec![Ok(vec![])]).await.unwrap(), r#"{"apps":null}"#);
        assert_eq!(text(vec![Ok(vec![json!(1)]), Err(CallError::unavailable(""))]).await, None);
    }
}
