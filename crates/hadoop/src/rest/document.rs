//! Answers, in JSON or XML. A handler gives one shape, and the request's `Accept` picks the format.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#;
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// In these elements, `type` names a subclass. XML gives that as an attribute.
const WITH_SUBCLASSES: [&str; 3] = ["schedulerInfo", "rootQueue", "queue"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Xml,
}

impl Format {
    /// JSON, unless the caller ranks XML higher, or first.
    pub fn accepted(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(header::ACCEPT).iter().filter_map(|line| line.to_str().ok());
        let mut best = (Self::Json, 0.0);
        for range in lines.flat_map(|line| line.split(',')) {
            let mut parts = range.split(';').map(str::trim);
            let format = match parts.next().unwrap_or_default().to_ascii_lowercase().as_str() {
                "application/json" => Self::Json,
                "application/xml" | "text/xml" => Self::Xml,
                _ => continue,
            };
            let quality = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok());
            if quality.unwrap_or(1.0) > best.1 {
                best = (format, quality.unwrap_or(1.0));
            }
        }
        best.0
    }

    pub fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml; charset=utf-8",
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Format {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::accepted(&parts.headers))
    }
}

/// What the whole of an answer is called.
#[derive(Clone, Copy)]
enum Root {
    Named(&'static str),
    Bare(&'static str),
}

/// Goes out as JSON, unless [`negotiate`] is in front of its route.
pub struct Document {
    root: Root,
    content: Value,
}

impl Document {
    /// As in Hadoop, a field that is `null` or an empty list is left out.
    fn new(root: Root, mut content: Value) -> Self {
        prune(&mut content);
        Self { root, content }
    }

    /// `{"NAME": {...}}` in JSON.
    pub fn named(name: &'static str, content: Value) -> Self {
        Self::new(Root::Named(name), content)
    }

    /// Only XML shows the name.
    pub fn bare(name: &'static str, content: Value) -> Self {
        Self::new(Root::Bare(name), content)
    }

    /// For a large one, which should be written where it is made.
    pub fn into_answer(self, format: Format) -> Response {
        ([(header::CONTENT_TYPE, format.content_type())], self.text(format)).into_response()
    }

    fn text(&self, format: Format) -> String {
        match (format, self.root) {
            (Format::Json, Root::Named(name)) => format!(r#"{{"{name}":{}}}"#, self.content),
            (Format::Json, Root::Bare(_)) => self.content.to_string(),
            (Format::Xml, Root::Named(name) | Root::Bare(name)) => {
                let mut text = DECLARATION.to_owned();
                write_element(&mut text, name, &self.content);
                text
            }
        }
    }
}

impl IntoResponse for Document {
    fn into_response(self) -> Response {
        let head = [(header::CONTENT_TYPE, Format::Json.content_type())];
        let mut response = (head, self.text(Format::Json)).into_response();
        response.extensions_mut().insert(Arc::new(self));
        response
    }
}

/// Middleware. Writes any [`Document`] as XML for a caller who asks for that, an error too.
pub async fn negotiate(format: Format, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let document = response.extensions_mut().remove::<Arc<Document>>();
    if let (Format::Xml, Some(document)) = (format, document) {
        response.headers_mut().insert(header::CONTENT_TYPE, format.content_type());
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = Body::from(document.text(format));
    }
    response
}

/// Writes a list that is too long to hold at once, whose items are called `item`.
#[derive(Clone, Copy)]
pub struct ListWriter {
    pub format: Format,
    pub item: &'static str,
}

impl ListWriter {
    /// What comes before and after the list, in a document called `root`.
    pub fn frame(self, root: &str) -> [String; 2] {
        match self.format {
            Format::Json => [format!(r#"{{"{root}":{{"#), "}}".to_owned()],
            Format::Xml => [format!("{DECLARATION}<{root}>"), format!("</{root}>")],
        }
    }

    pub fn page(self, items: Vec<Value>, is_first: bool) -> String {
        let mut text = String::new();
        for mut item in items {
            prune(&mut item);
            match self.format {
                Format::Json if is_first && text.is_empty() => {
                    _ = write!(text, r#""{}":[{item}"#, self.item)
                }
                Format::Json => _ = write!(text, ",{item}"),
                Format::Xml => write_element(&mut text, self.item, &item),
            }
        }
        text
    }

    /// Follows the last page, if there was a first.
    pub fn end(self) -> &'static str {
        if self.format == Format::Json { "]" } else { "" }
    }
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => {
            fields.retain(|_, each| {
                !each.is_null() && each.as_array().is_none_or(|all| !all.is_empty())
            });
            fields.values_mut().for_each(prune);
        }
        _ => {}
    }
}

/// As JAXB does, a list repeats its element. Names come from Triply's code, never from users.
fn write_element(text: &mut String, name: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| write_element(text, name, item)),
        Value::Object(fields) => {
            let subclass = fields.get("type").filter(|_| WITH_SUBCLASSES.contains(&name));
            _ = match subclass {
                Some(kind) => {
                    write!(text, r#"<{name} xmlns:xsi="{SCHEMA_INSTANCE}" xsi:type={kind}>"#)
                }
                None => write!(text, "<{name}>"),
            };
            for (key, each) in fields.iter().filter(|(key, _)| subclass.is_none() || *key != "type")
            {
                write_element(text, key, each);
            }
            _ = write!(text, "</{name}>");
        }
        Value::String(words) => _ = write!(text, "<{name}>{}</{name}>", escape_xml(words)),
        Value::Bool(_) | Value::Number(_) => _ = write!(text, "<{name}>{value}</{name}>"),
    }
}

/// XML cannot hold most control characters, even escaped, and one in a name would spoil a whole list.
fn escape_xml(words: &str) -> String {
    let mut text = String::with_capacity(words.len());
    for character in words.chars() {
        match character {
            '&' => text += "&amp;",
            '<' => text += "&lt;",
            '>' => text += "&gt;",
            '\r' => text += "&#13;",
            '\t' | '\n' => text.push(character),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => text.push(char::REPLACEMENT_CHARACTER),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn xml_goes_only_to_those_who_prefer_it() {
        for (accept, expected) in [
            ("*/*", Format::Json),
            ("text/html, image/gif, *; q=.2", Format::Json),
            ("application/json, application/xml", Format::Json),
            ("application/xml;q=0", Format::Json),
            ("application/xml, application/json", Format::Xml),
            ("application/json;q=0.5, Application/XML; charset=utf-8", Format::Xml),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(Format::accepted(&headers), expected, "{accept}");
        }
    }

    #[test]
    fn a_users_words_stay_text() {
        let name = "</name><a b='&amp;'>]]>\r\n\u{1b}[0m\u{ffff}";
        let text = Document::named("app", json!({ "name": name })).text(Format::Xml);
        let parsed = roxmltree::Document::parse(&text).unwrap();
        let only = parsed.root_element().first_child().unwrap();
        assert_eq!(only.text(), Some("</name><a b='&amp;'>]]>\r\n\u{fffd}[0m\u{fffd}"));
        assert!(!only.has_siblings());
    }
}
