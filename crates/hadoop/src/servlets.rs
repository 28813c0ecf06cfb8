//! The answers of `/jmx` and `/conf`, which every Hadoop daemon serves.

use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::client_conf::document;
use crate::rest::Failure;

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
    /// Each of `beans` is an object with a `name`.
    pub fn answer(&self, mut beans: Vec<Value>) -> Result<Json<Value>, Failure> {
        let malformed = || Status::invalid_argument("`get` must be BEAN::ATTRIBUTE");
        let one =
            self.get.as_ref().map(|get| get.split_once("::").ok_or_else(malformed)).transpose()?;
        if let Some(pattern) = one.map(|(bean, _)| bean).or(self.qry.as_deref()) {
            beans.retain(|bean| bean["name"].as_str().is_some_and(|name| selects(pattern, name)));
        }
        if let Some((_, attribute)) = one {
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
        if !accepted.is_some_and(|types| types.contains("json")) {
            let xml = [(header::CONTENT_TYPE, "text/xml; charset=utf-8")];
            return Ok((xml, document(settings)).into_response());
        }
        let property = |(key, value)| json!({ "key": key, "value": value, "isFinal": false });
        let properties: Vec<_> = settings.into_iter().map(property).collect();
        let shape = match wanted {
            Some(_) => json!({ "property": properties[0] }),
            None => json!({ "properties": properties }),
        };
        Ok(Json(shape).into_response())
    }
}

/// JMX's matching: properties in any order, a lone `*` for any others, and `*` to end a value.
pub fn selects(pattern: &str, name: &str) -> bool {
    let like = |pattern: &str, text: &str| {
        pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
    };
    let (Some((wanted_domain, wanted)), Some((domain, properties))) =
        (pattern.split_once(':'), name.split_once(':'))
    else {
        return false;
    };
    let (wanted, properties) = (wanted.split(','), properties.split(','));
    like(wanted_domain, domain)
        && wanted.clone().all(|each| properties.clone().any(|property| like(each, property)))
        && properties.clone().all(|property| wanted.clone().any(|each| like(each, property)))
}

#[cfg(test)]
mod tests {
    use super::selects;

    #[test]
    fn a_query_selects_as_in_jmx() {
        let bean = "Hadoop:service=ResourceManager,name=QueueMetrics,q0=root,q1=etl";
        for query in
            [bean, "*:*", "Hadoop:name=QueueMetrics,*", "Hadoop:q1=e*,q0=root,name=*,service=*"]
        {
            assert!(selects(query, bean), "{query}");
        }
        for query in [
            "Hadoop:service=ResourceManager,name=QueueMetrics,q0=root",
            "java.lang:*",
            "Hadoop:q2=x,*",
            "",
        ] {
            assert!(!selects(query, bean), "{query}");
        }
    }
}
