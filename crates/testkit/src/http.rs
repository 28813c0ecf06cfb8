//! Blocking HTTP calls to a daemon. Redirects are shown, not followed.

use std::path::Path;

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Method};
use serde_json::Value;

use crate::{Cluster, WAIT_TIMEOUT};

#[derive(Clone)]
pub struct Http {
    address: String,
    headers: Vec<(&'static str, String)>,
    authority: Option<Certificate>,
}

#[derive(Debug)]
pub struct HttpAnswer {
    pub status: u16,
    pub body: String,
    headers: HeaderMap,
}

impl Cluster {
    pub fn http(&self, daemon: &str) -> Http {
        Http::new(self.daemon(daemon).http)
    }
}

impl Http {
    pub fn new(address: String) -> Self {
        Self { address, headers: Vec::new(), authority: None }
    }

    /// Speaks HTTPS, and trusts the authority in this PEM file.
    #[must_use]
    pub fn trusting(self, authority: &Path) -> Self {
        let authority = Certificate::from_pem(&std::fs::read(authority).unwrap()).unwrap();
        Self { authority: Some(authority), ..self }
    }

    #[must_use]
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> HttpAnswer {
        self.send("GET", path, &Value::Null)
    }

    /// The value of a series in `/metrics`, named with its labels, if the daemon has it.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<u64> {
        let all = self.get("/metrics").body;
        all.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// `Null` sends no body.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> HttpAnswer {
        triply_net::tls::install_provider();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only(self.authority.clone())
            .redirect(Policy::none())
            .timeout(WAIT_TIMEOUT);
        let method = Method::from_bytes(method.as_bytes()).unwrap();
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        let mut request =
            client.build().unwrap().request(method, format!("{scheme}://{}{path}", self.address));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        if !body.is_null() {
            request = request.json(body);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let answer = runtime.block_on(async {
            let answer = request.send().await?;
            let (status, headers) = (answer.status().as_u16(), answer.headers().clone());
            Ok::<_, reqwest::Error>(HttpAnswer { status, headers, body: answer.text().await? })
        });
        answer.unwrap()
    }
}

impl HttpAnswer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The body of a successful answer.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}
