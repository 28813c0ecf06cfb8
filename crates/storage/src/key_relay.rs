//! Lets the HDFS client open an encryption zone with a job's KMS token.
//!
//! hdfs-native proves itself to a key server only by Kerberos, which a job does not have. So it is
//! given this relay in its own process as its key server, and the relay adds the token. Other
//! accounts can reach the relay's port, but do not know its path.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::routing::post;
use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use triply_hadoop::credentials::Credentials;
use triply_hadoop::storage_tokens::{KMS_KIND, to_url_string};
use triply_proto::v1::Token;
use url::Url;

use crate::kms::{KeyServers, SCHEME};
use crate::site::{KEY_PROVIDER, Site};

pub struct KeyRelay {
    provider: String,
    _runtime: Runtime,
}

struct Upstream {
    servers: KeyServers,
    token: String,
}

impl KeyRelay {
    /// `None` if there is no token for the key provider of `file_system`.
    pub fn start(site: &Site, file_system: &Url, tokens: &Credentials) -> Result<Option<Self>> {
        let Some((provider, token)) = choose(site, file_system, tokens) else { return Ok(None) };
        let upstream =
            Upstream { servers: KeyServers::new(provider)?, token: to_url_string(token) };
        let secret = format!("{:032x}", rand::random::<u128>());
        let route = format!("/{secret}/v1/keyversion/{{version}}/_eek");
        let routes = Router::new().route(&route, post(decrypt)).with_state(Arc::new(upstream));

        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let provider = format!("{SCHEME}http@{}/{secret}", listener.local_addr()?);
        runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(Some(Self { provider, _runtime: runtime }))
    }

    /// The URI to give the HDFS client.
    pub fn provider(&self) -> &str {
        &self.provider
    }
}

/// As `HdfsKMSUtil.getKeyProviderUri` does, it first believes what the submitter noted of the
/// file system. Another provider's key of the same name would turn the data into noise.
fn choose<'a>(
    site: &'a Site,
    file_system: &Url,
    tokens: &'a Credentials,
) -> Option<(&'a str, &'a Token)> {
    let all: Vec<_> = tokens.tokens().filter(|token| token.kind == KMS_KIND).collect();
    let (with_uri, with_address): (Vec<&Token>, Vec<&Token>) =
        all.into_iter().partition(|token| token.service.starts_with(SCHEME));
    let default = site.get("fs.defaultFS").and_then(|url| Url::parse(url).ok());
    let file_system = default.as_ref().filter(|_| !file_system.has_host()).unwrap_or(file_system);
    let only = || match with_uri[..] {
        [token] => Some(token.service.as_str()),
        _ => None,
    };
    let provider = tokens.key_provider_of(file_system).or(site.get(KEY_PROVIDER)).or_else(only)?;
    // Clients before Hadoop 3.2 name a key server by its address.
    let token = with_uri.iter().find(|token| token.service == provider).or(with_address.first())?;
    Some((provider, *token))
}

async fn decrypt(
    State(upstream): State<Arc<Upstream>>,
    Path(version): Path<String>,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let request = |mut url: Url| {
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["v1", "keyversion", &version, "_eek"]);
        }
        let request = upstream.servers.http.post(url).query(&[("eek_op", "decrypt")]);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let request = request.header("X-Hadoop-Delegation-Token", &upstream.token);
        std::future::ready(Ok(request.body(body.clone())))
    };
    match upstream.servers.ask(request).await {
        // On this status the client would try Kerberos, and report that failure instead.
        Ok((StatusCode::UNAUTHORIZED, body)) => (StatusCode::FORBIDDEN, body),
        Ok(answer) => answer,
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_the_provider_that_it_names() {
        let chosen = |configured: Option<&str>, services: &[&str]| {
            let (mut site, mut tokens) = (Site::default(), Credentials::default());
            configured.into_iter().for_each(|provider| site.set(KEY_PROVIDER, provider));
            for service in services {
                let (kind, service) = (KMS_KIND.into(), service.to_string());
                tokens.add(Token { kind, service, ..Token::default() });
            }
            let (provider, token) = choose(&site, &"hdfs://site".parse().unwrap(), &tokens)?;
            Some(format!("{} at {provider}", token.service))
        };
        let (one, two) = ("kms://http@one/kms", "kms://http@two/kms");
        assert_eq!(chosen(Some(two), &[one, two]), Some(format!("{two} at {two}")));
        assert_eq!(chosen(None, &[one]), Some(format!("{one} at {one}")));
        assert_eq!(chosen(Some(one), &["127.0.0.1:80"]), Some(format!("127.0.0.1:80 at {one}")));
        assert_eq!([chosen(None, &[one, two]), chosen(Some(two), &[one])], [None, None]);
    }
}
