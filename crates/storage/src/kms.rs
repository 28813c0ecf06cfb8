//! Hadoop's key servers (KMS), which hold the keys of HDFS's encryption zones.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use reqwest::{RequestBuilder, StatusCode, redirect};
use url::Url;

pub const SCHEME: &str = "kms://";
/// For one server, so that there is time left to ask the next.
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The servers of one key provider, any of which answers alike.
pub struct KeyServers {
    /// Each ends in a slash.
    pub urls: Vec<Url>,
    pub http: reqwest::Client,
}

/// The servers in a provider's URI, such as `kms://https@one;two:9600/kms`.
pub fn servers_of(provider: &str) -> Result<Vec<Url>> {
    let parse = || {
        let (scheme, rest) = provider.strip_prefix(SCHEME)?.split_once('@')?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, port) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
        let server = |host: &str| {
            let url = format!("{scheme}://{}{port}/{path}", host.trim());
            let url = Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok()?;
            ["http", "https"].contains(&url.scheme()).then_some(url)
        };
        hosts.split(';').map(server).collect::<Option<Vec<_>>>()
    };
    parse().with_context(|| format!("{provider:?} is not of the form kms://https@HOST:PORT/kms"))
}

impl KeyServers {
    pub fn new(provider: &str) -> Result<Self> {
        triply_net::tls::install_provider();
        let urls = servers_of(provider)?;
        // A token must reach no other host.
        let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        Ok(Self { urls, http: builder.timeout(TIMEOUT).build()? })
    }

    /// Asks the servers in turn, until one gives an answer that is not its own failure.
    pub async fn ask<F>(&self, request: impl Fn(Url) -> F) -> Result<(StatusCode, Bytes)>
    where
        F: Future<Output = Result<RequestBuilder>>,
    {
        let mut last = Err(anyhow!("it has no servers"));
        for server in &self.urls {
            let answer = async { send(request(server.clone()).await?).await };
            last = answer.await.with_context(|| format!("cannot ask {server}"));
            if last.as_ref().is_ok_and(|(status, _)| !status.is_server_error()) {
                break;
            }
        }
        last
    }
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, Bytes)> {
    // The URL may hold a token.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is too long");
    }
    Ok((response.status(), body.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_names_its_servers() {
        let urls = |provider| {
            servers_of(provider).ok().map(|urls| Vec::from_iter(urls.iter().map(Url::to_string)))
        };
        assert_eq!(
            urls("kms://https@one; Two:9600/kms").unwrap(),
            ["https://one:9600/kms/", "https://two:9600/kms/"]
        );
        assert_eq!(urls("kms://http@one").unwrap(), ["http://one/"]);
        for wrong in
            ["jceks://file/keys", "kms://one:9600/kms", "kms://ftp@one/kms", "kms://http@:1/"]
        {
            assert_eq!(urls(wrong), None, "{wrong}");
        }
    }
}
