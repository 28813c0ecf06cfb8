//! A request's query, in which a name may repeat, and an empty value is the same as none.

use std::convert::Infallible;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use triply_model::CallError;
use url::form_urlencoded;

pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: &[u8]) -> Self {
        Self(form_urlencoded::parse(query).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let given = self.0.iter().find(|(key, value)| key == name && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    /// Those of every occurrence, each of which may have several with commas between.
    pub fn items(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let lists = self.0.iter().filter(move |(key, _)| key == name);
        lists.flat_map(|(_, list)| list.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn count<T: FromStr>(&self, name: &str) -> Result<Option<T>, CallError> {
        let wrong =
            |_| CallError::invalid(format!("`{name}` must be a whole number, and not negative"));
        self.get(name).map(|text| text.trim().parse().map_err(wrong)).transpose()
    }
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}
