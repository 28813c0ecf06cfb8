//! The answers of `/jmx` and `/conf`, which every Hadoop daemon serves.

use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use procfs::process::Process;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::rest::{Document, Failure, Format};

/// The parameters of Hadoop's `JMXJsonServlet`.
#[derive(Deserialize)]
pub struct BeanQuery {
    qry: Option<String>,
    /// `BEAN::ATTRIBUTE`.
    get: Option<String>,
}

/// The parameter of Hadoop's `ConfServlet`.
#[derive(Deserialize)]
pub struct SettingQuery {
    name: Option<String>,
}

impl BeanQuery {
    /// Lets a daemon spare itself a bean that is costly to make.
    pub fn wants(&self, name: &str) -> bool {
        let pattern = self.get.as_deref().map(|get| get.split("::").next().unwrap_or(get));
        pattern.or(self.qry.as_deref()).is_none_or(|pattern| selects(pattern, name))
    }

    /// Each of `beans` is an object with a `name`.
    pub fn answer(&self, mut beans: Vec<Value>) -> Result<Json<Value>, Failure> {
        beans.retain(|bean| bean["name"].as_str().is_some_and(|name| self.wants(name)));
        if let Some(get) = &self.get {
            let malformed = || Status::invalid_argument("`get` must be BEAN::ATTRIBUTE");
            let (_, attribute) = get.split_once("::").ok_or_else(malformed)?;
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
        let document = Document::bare("configuration", shape);
        let format = if is_json { Format::Json } else { Format::Xml };
        Ok(([(header::CONTENT_TYPE, format.content_type())], document.text(format)).into_response())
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
    use super::selects;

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
