//! Requests' bodies, in JSON or XML, read as loosely as Hadoop reads them.

use bytes::Bytes;
use roxmltree::{Node, ParsingOptions};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Map, Value};
use triply_model::CallError;

use super::aside;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_DEPTH: usize = 32;
const MAX_NODES: u32 = 500_000;
/// Bodies need none but a few namespaces, and the parser searches those for every element.
const MAX_ATTRIBUTES: usize = 32;
/// A body up to this size, such as a kill's, waits behind no large one.
const SMALL_BYTES: usize = 16 << 10;

/// `root` is the name of the whole, which JSON may leave out.
pub async fn read_body<T>(root: &'static str, body: Bytes) -> Result<T, CallError>
where
    T: DeserializeOwned + Send + 'static,
{
    match body.len() <= SMALL_BYTES {
        true => parse_body(root, &body),
        false => aside(move || parse_body(root, &body)).await?,
    }
}

/// The first character tells the format, as `curl -d` calls anything a form.
fn parse_body<T: DeserializeOwned>(root: &str, body: &[u8]) -> Result<T, CallError> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii();
    let (format, tree) = match body.starts_with(b"<") {
        true => ("XML", from_xml(root, body)),
        false => ("JSON", from_json(root, body)),
    };
    tree.and_then(|tree| T::deserialize(Loose(tree))).map_err(|cause| {
        let mut message = format!("the body is not the expected {format}: {cause}");
        triply_model::limits::cut(&mut message, triply_model::limits::REMARK_BYTES);
        CallError::invalid(message)
    })
}

fn from_json(root: &str, body: &[u8]) -> Result<Value, Error> {
    let mut tree: Value = serde_json::from_slice(body)?;
    let fields = tree.as_object_mut().filter(|fields| fields.len() == 1);
    let inner = fields.and_then(|fields| fields.get_mut(root)).filter(|inner| inner.is_object());
    Ok(inner.map(Value::take).unwrap_or(tree))
}

/// Unlike a configuration file, a body can declare no entities and include nothing.
fn from_xml(root: &str, body: &[u8]) -> Result<Value, Error> {
    let text = str::from_utf8(body).map_err(Error::custom)?;
    if count_attributes(text) > MAX_ATTRIBUTES {
        return Err(Error::custom(format!("it has more than {MAX_ATTRIBUTES} attributes")));
    }
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = roxmltree::Document::parse_with_options(text, options).map_err(Error::custom)?;
    let element = document.root_element();
    match element.tag_name().name() {
        name if name == root => content(element, 0),
        other => Err(Error::custom(format!("expected <{root}>, not <{other}>"))),
    }
}

/// Counts each `=` between a `<` and the `>` that ends its tag. No value can hold a `<`.
fn count_attributes(text: &str) -> usize {
    let in_tag = |rest: &str| {
        let (mut count, mut quote) = (0, None);
        for character in rest.chars() {
            match (quote, character) {
                (None, '>') => break,
                (None, '=') => count += 1,
                (None, '"' | '\'') => quote = Some(character),
                (Some(open), _) if open == character => quote = None,
                _ => {}
            }
        }
        count
    };
    text.split('<').filter(|rest| !rest.starts_with('!')).map(in_tag).sum()
}

/// Elements that repeat become a list.
fn content(element: Node, depth: usize) -> Result<Value, Error> {
    if depth > MAX_DEPTH {
        return Err(Error::custom(format!("it is nested over {MAX_DEPTH} deep")));
    }
    let mut fields = Map::new();
    for child in element.children().filter(Node::is_element) {
        let value = content(child, depth + 1)?;
        match fields.entry(child.tag_name().name()).or_insert(Value::Null) {
            absent @ Value::Null => *absent = value,
            Value::Array(earlier) => earlier.push(value),
            first => *first = Value::Array(vec![first.take(), value]),
        }
    }
    if !fields.is_empty() {
        return Ok(Value::Object(fields));
    }
    let texts = element.children().filter(Node::is_text).filter_map(|each| each.text());
    Ok(Value::String(texts.collect()))
}

/// Becomes whichever type is wanted: `"2"` a number, `2` a text, one item a list, and `""` a record.
struct Loose(Value);

impl Loose {
    fn fields(self) -> Result<Map<String, Value>, Error> {
        match self.0 {
            Value::String(text) if text.trim().is_empty() => Ok(Map::new()),
            other => serde_json::from_value(other),
        }
    }
}

macro_rules! scalars_from_text {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let parsed = self.0.as_str().and_then(|text| text.trim().parse::<Value>().ok());
            parsed.unwrap_or(self.0).$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Loose {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor)
    }

    scalars_from_text!(deserialize_bool deserialize_i32 deserialize_i64 deserialize_u32 deserialize_u64);

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_str(""),
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.0.to_string()),
            other => other.deserialize_string(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.0 {
            Value::Array(items) => items,
            only => vec![only],
        };
        visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Loose)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let given = self.fields()?.into_iter().filter(|(_, value)| !value.is_null());
        visitor.visit_map(MapDeserializer::new(given.map(|(key, value)| (key, Loose(value)))))
    }

    /// Hadoop mostly writes a map as `{"entry": [{"key": ..., "value": ...}]}`.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        #[derive(Deserialize)]
        struct Entry {
            key: String,
            #[serde(default)]
            value: Value,
        }
        let mut fields = self.fields()?;
        if fields.len() == 1 && fields.get("entry").is_some_and(|each| !each.is_string()) {
            let entries: Option<Vec<Entry>> =
                Deserialize::deserialize(Self(fields["entry"].take()))?;
            fields = entries.into_iter().flatten().map(|each| (each.key, each.value)).collect();
        }
        visitor.visit_map(MapDeserializer::new(
            fields.into_iter().map(|(key, value)| (key, Self(value))),
        ))
    }

    forward_to_deserialize_any! {
        i8 i16 i128 u8 u16 u128 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Loose {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Job {
        name: String,
        size: u64,
        kept: bool,
        tag: Vec<String>,
    }

    fn job(text: &str) -> Result<Job, String> {
        parse_body("job", text.as_bytes()).map_err(|error| error.message)
    }

    #[test]
    fn every_spelling_gives_the_same_request() {
        let expected = Job { name: "7".into(), size: 2, kept: true, tag: vec!["a=b".into()] };
        for text in [
            r#"{"name": "7", "size": 2, "kept": true, "tag": ["a=b"]}"#,
            r#"{"job": {"name": 7, "size": " 2", "kept": "true", "tag": "a=b", "more": null}}"#,
            "\u{feff}\r\n<?xml version='1.0'?>\r\n<job xmlns='urn:x'>\r\n <name>7</name><size>\n2</size>\
             <kept>true</kept><tag>a<!-- - --><![CDATA[=]]>b</tag></job>",
        ] {
            assert_eq!(job(text).as_ref(), Ok(&expected), "{text}");
        }
        assert_eq!(job("<job><tag>a</tag><tag/><tag>c</tag></job>").unwrap().tag, ["a", "", "c"]);
        assert_eq!(job("<job/>"), Ok(Job::default()));
    }

    #[test]
    fn a_map_is_a_list_of_entries_or_an_object() {
        let expected = BTreeMap::from([("a".to_owned(), "1".to_owned()), ("b".into(), "".into())]);
        for text in [
            r#"{"a": 1, "b": null}"#,
            r#"{"entry": [{"key": "a", "value": "1"}, {"key": "b"}]}"#,
            "<map><entry><key>a</key><value>1</value></entry><entry><key>b</key><value/></entry></map>",
        ] {
            assert_eq!(parse_body("map", text.as_bytes()).as_ref(), Ok(&expected), "{text}");
        }
    }

    #[test]
    fn a_wrong_or_costly_body_is_refused_with_its_cause() {
        let attributes: String = (0..2000).map(|at| format!(" a{at}='>'")).collect();
        let namespaces: String = (0..33).map(|at| format!(" xmlns:n{at}='urn:x'")).collect();
        for (text, cause) in [
            ("<task/>".to_owned(), "expected <job>"),
            ("<job><size>lots</size></job>".to_owned(), "\"lots\", expected u64"),
            ("<!DOCTYPE job [<!ENTITY a 'b'>]><job/>".to_owned(), "DTD"),
            (format!("<job{attributes}/>"), "attributes"),
            (format!("<job{namespaces}/>"), "attributes"),
            (format!("<job>{}{}</job>", "<a>".repeat(100_000), "</a>".repeat(100_000)), "nested"),
            ("[".repeat(100_000), "recursion limit"),
        ] {
            let error = job(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
