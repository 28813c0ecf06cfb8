//! The answers of `/jmx` and `/conf`, which every Hadoop daemon serves.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::response::Response;
use procfs::process::Process;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::rest::{Document, Failure, Format, Params};

/// A pattern is matched against the name of each bean, and every queue has some.
const MAX_PATTERN_BYTES: usize = 2048;
const MAX_PATTERN_PROPERTIES: usize = 32;

/// The parameters of Hadoop's `JMXJsonServlet`.
pub struct BeanQuery {
    pattern: Option<String>,
    attribute: Option<String>,
}

/// The parameter of Hadoop's `ConfServlet`.
#[derive(Deserialize)]
pub struct SettingQuery {
    name: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for BeanQuery {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Self::new(&Params::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl BeanQuery {
    fn new(params: &Params) -> Result<Self, Failure> {
        let malformed = || Status::invalid_argument("`get` must be BEAN::ATTRIBUTE");
        let get = params.get("get").map(|get| get.split_once("::").ok_or_else(malformed));
        let (bean, attribute) = get.transpose()?.unzip();
        let pattern = bean.or(params.get("qry"));
        let is_costly = |pattern: &str| {
            pattern.len() > MAX_PATTERN_BYTES || pattern.split(',').count() > MAX_PATTERN_PROPERTIES
        };
        if pattern.is_some_and(is_costly) {
            let limits = format!(
                "a pattern may have {MAX_PATTERN_BYTES} bytes and {MAX_PATTERN_PROPERTIES} properties; end it in `,*` to match the others"
            );
            return Err(Status::invalid_argument(limits).into());
        }
        if pattern.is_some_and(|pattern| !pattern.contains(':')) {
            return Err(Status::invalid_argument(
                "a pattern is DOMAIN:KEY=VALUE,…, such as `Hadoop:*`",
            )
            .into());
        }
        Ok(Self { pattern: pattern.map(String::from), attribute: attribute.map(String::from) })
    }

    /// Lets a daemon spare itself a bean that is costly to make.
    pub fn wants(&self, name: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| selects(pattern, name))
    }

    /// Each of `beans` is an object with a `name`.
    pub fn answer(&self, mut beans: Vec<Value>) -> Result<Json<Value>, Failure> {
        beans.retain(|bean| bean["name"].as_str().is_some_and(|name| self.wants(name)));
        if let Some(attribute) = self.attribute.as_deref() {
            for bean in beans.iter_mut().filter_map(Value::as_object_mut) {
                if !bean.contains_key(attribute) {
                    return Err(
                        Status::not_found(format!("there is no attribute {attribute:?}")).into()
                    );
                }
                bean.retain(|key, _| ["name", "modelerType", attribute].contains(&key.as_str()));
            }
        }
        Ok(Json(json!({ "beans": beans })))
    }
}

/// The part of `JvmMetrics` that a process without a JVM has too. This blocks.
///
/// The heap is its anonymous memory that is resident, and the rest is what it has mapped from files.
pub fn jvm_metrics(daemon: &str, host: &str) -> Value {
    let mut bean = json!({
        "name": format!("Hadoop:service={daemon},name=JvmMetrics"),
        "modelerType": "JvmMetrics",
        "tag.Context": "jvm",
        "tag.ProcessName": daemon,
        "tag.SessionId": null,
        "tag.Hostname": host,
    });
    let Ok(process) = Process::myself() else { return bean };
    if let Ok(status) = process.status() {
        for (name, kib) in [("MemHeapUsedM", status.rssanon), ("MemNonHeapUsedM", status.rssfile)] {
            kib.into_iter().for_each(|kib| bean[name] = json!(kib as f64 / 1024.0));
        }
    }
    if let Ok(threads) = process.tasks() {
        let states: Vec<_> =
            threads.filter_map(|each| Some(each.ok()?.stat().ok()?.state)).collect();
        for (name, state) in
            [("ThreadsRunnable", 'R'), ("ThreadsBlocked", 'D'), ("ThreadsWaiting", 'S')]
        {
            bean[name] = states.iter().filter(|each| **each == state).count().into();
        }
    }
    bean
}

impl SettingQuery {
    /// XML, unless the request accepts JSON.
    pub fn answer(
        &self,
        headers: &HeaderMap,
        mut settings: Vec<(String, String)>,
    ) -> Result<Response, Failure> {
        let wanted = self.name.as_ref().filter(|name| !name.is_empty());
        if let Some(wanted) = wanted {
            settings.retain(|(name, _)| name == wanted);
            if settings.is_empty() {
                return Err(Status::not_found(format!("Property {wanted} not found")).into());
            }
        }
        let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let is_json = accepted.is_some_and(|types| types.contains("json"));
        let property = |(name, value)| match is_json {
            true => json!({ "key": name, "value": value, "isFinal": false }),
            false => json!({ "name": name, "value": value, "final": false }),
        };
        let properties: Vec<_> = settings.into_iter().map(property).collect();
        let shape = match (wanted, is_json) {
            (Some(_), true) => json!({ "property": properties[0] }),
            (None, true) => json!({ "properties": properties }),
            (_, false) => json!({ "property": properties }),
        };
        let format = if is_json { Format::Json } else { Format::Xml };
        Ok(Document::bare("configuration", shape).into_answer(format))
    }
}

/// JMX's matching: properties in any order, a lone `*` for any others, and `*` and `?` within each.
fn selects(pattern: &str, name: &str) -> bool {
    let (Some((wanted_domain, wanted)), Some((domain, properties))) =
        (pattern.split_once(':'), name.split_once(':'))
    else {
        return false;
    };
    let (wanted, properties) = (wanted.split(','), properties.split(','));
    is_like(wanted_domain, domain)
        && wanted.clone().all(|each| properties.clone().any(|property| is_like(each, property)))
        && properties.clone().all(|property| wanted.clone().any(|each| is_like(each, property)))
}

/// After a mismatch, only the last `*` needs to take one more byte.
fn is_like(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    let mut after_star = None;
    loop {
        match (pattern, text) {
            ([], []) => return true,
            ([b'*', rest @ ..], _) => (pattern, after_star) = (rest, Some((rest, text))),
            ([wanted, rest @ ..], [next, unread @ ..]) if wanted == next || *wanted == b'?' => {
                (pattern, text) = (rest, unread);
            }
            _ => match after_star {
                Some((rest, [_, unread @ ..])) => {
                    (pattern, text, after_star) = (rest, unread, Some((rest, unread)));
                }
                _ => return false,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_pattern_is_refused() {
        let is_taken = |query: String| BeanQuery::new(&Params::parse(query.as_bytes())).is_ok();
        assert!(is_taken(format!("qry=Hadoop:{}*", "*,".repeat(MAX_PATTERN_PROPERTIES - 1))));
        assert!(!is_taken(format!("qry=Hadoop:{}*", "*,".repeat(MAX_PATTERN_PROPERTIES))));
        assert!(!is_taken(format!("get=Hadoop:{}::name", "*".repeat(MAX_PATTERN_BYTES))));
    }

    #[test]
    fn a_query_selects_as_in_jmx() {
        let bean = "Hadoop:service=ResourceManager,name=QueueMetrics,q0=root,q1=etl";
        for query in [
            bean,
            "*:*",
            "Hadoop:name=QueueMetrics,*",
            "Hadoop:q1=e*,q0=root,name=*,service=*",
            "H?doop:name=*e*ics,*",
        ] {
            assert!(selects(query, bean), "{query}");
        }
        for query in [
            "Hadoop:service=ResourceManager,name=QueueMetrics,q0=root",
            "java.lang:*",
            "Hadoop:q2=x,*",
            "Hadoop:name=*Queue,*",
            "",
        ] {
            assert!(!selects(query, bean), "{query}");
        }
    }
}
