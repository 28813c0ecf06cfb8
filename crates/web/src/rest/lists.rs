//! Long lists, written a page at a time.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use serde_json::Value;
use triply_hadoop::rest::{Format, ListWriter};
use triply_model::CallError;

pub(super) type Pieces = BoxStream<'static, Result<String, CallError>>;

/// `{"apps": {"app": [...]}}` and the like.
pub(super) async fn long_list(
    root: &str,
    writer: ListWriter,
    pages: impl Stream<Item = Result<Vec<Value>, CallError>> + Send + 'static,
) -> Result<Response, CallError> {
    let list = pieces(writer, pages).await?.unwrap_or_else(|| stream::empty().boxed());
    Ok(send(writer.format, framed(writer.frame(root), list)))
}

/// The text of a list, or `None` for an empty one, which Hadoop leaves out.
///
/// A failure before the first item is an ordinary error. A later one breaks the connection, and
/// leaves the document unfinished, so that no client can take a part for the whole.
pub(super) async fn pieces(
    writer: ListWriter,
    pages: impl Stream<Item = Result<Vec<Value>, CallError>> + Send + 'static,
) -> Result<Option<Pieces>, CallError> {
    let mut pages = pages.try_filter(|page| future::ready(!page.is_empty())).boxed();
    let Some(first) = pages.try_next().await? else { return Ok(None) };
    let later = pages.map_ok(move |page| writer.page(page, false)).boxed();
    Ok(Some(framed([writer.page(first, true), writer.end().to_owned()], later)))
}

pub(super) fn framed([start, end]: [String; 2], middle: Pieces) -> Pieces {
    stream::iter([Ok(start)]).chain(middle).chain(stream::iter([Ok(end)])).boxed()
}

pub(super) fn send(format: Format, text: Pieces) -> Response {
    ([(header::CONTENT_TYPE, format.content_type())], Body::from_stream(text)).into_response()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn text(format: Format, pages: Vec<Result<Vec<Value>, CallError>>) -> Option<String> {
        let writer = ListWriter { format, item: "app" };
        let body = long_list("apps", writer, stream::iter(pages)).await.unwrap().into_body();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.ok()?;
        String::from_utf8(bytes.into()).ok()
    }

    #[tokio::test]
    async fn pages_are_joined_and_a_late_failure_is_no_list() {
        let pages = vec![Ok(vec![]), Ok(vec![json!(1), json!(2)]), Ok(vec![]), Ok(vec![json!(3)])];
        assert_eq!(text(Format::Json, pages.clone()).await.unwrap(), r#"{"apps":{"app":[1,2,3]}}"#);
        let xml = text(Format::Xml, pages).await.unwrap();
        assert!(xml.ends_with("?><apps><app>1</app><app>2</app><app>3</app></apps>"), "{xml}");
        assert_eq!(text(Format::Json, vec![Ok(vec![])]).await.unwrap(), r#"{"apps":{}}"#);
        let broken = vec![Ok(vec![json!(1)]), Err(CallError::unavailable(""))];
        assert_eq!(text(Format::Json, broken).await, None);
    }
}
