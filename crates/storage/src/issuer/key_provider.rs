//! Getting, renewing and cancelling tokens at the key servers of one provider.
//!
//! Hadoop's counterpart is `KerberosDelegationTokenAuthenticator`.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadoop_native::security::gssapi::SpnegoSession;
use hadoop_native::security::{ClientAuth, KerberosCredentials};
use reqwest::{Method, StatusCode, header};
use serde_json::Value;
use triply_hadoop::storage_tokens::{from_url_string, to_url_string};
use triply_proto::v1::Token;
use url::Url;

use super::failure::Failure;
use super::name_service::TICKET_CACHE;
use crate::hdfs::Keytab;
use crate::kms::KeyServers;

pub struct KeyProvider {
    uri: String,
    servers: KeyServers,
    principal: String,
    login: Arc<ClientAuth>,
}

impl KeyProvider {
    pub fn new(uri: &str, keytab: &Keytab) -> Result<Self> {
        let login = ClientAuth::new(KerberosCredentials {
            principal: Some(keytab.principal.clone()),
            keytab: Some(keytab.file.to_string_lossy().into()),
            cache: Some(TICKET_CACHE.into()),
        });
        let (servers, principal) = (KeyServers::new(uri)?, keytab.principal.clone());
        Ok(Self { uri: uri.to_owned(), servers, principal, login })
    }

    pub async fn renew(&self, token: &Token) -> Result<u64, Failure> {
        let query = [("op", "RENEWDELEGATIONTOKEN"), ("token", &to_url_string(token))];
        let answer = self.call(Method::PUT, &query).await?;
        Ok(answer["long"].as_u64().context("its answer gives no time")?)
    }

    pub async fn cancel(&self, token: &Token) -> Result<(), Failure> {
        let query = [("op", "CANCELDELEGATIONTOKEN"), ("token", &to_url_string(token))];
        self.call(Method::PUT, &query).await.map(drop)
    }

    pub async fn issue(&self, user: &str) -> Result<Token, Failure> {
        let query = [("op", "GETDELEGATIONTOKEN"), ("renewer", &self.principal), ("doAs", user)];
        let answer = self.call(Method::GET, &query).await?;
        let text = answer["Token"]["urlString"].as_str().context("its answer holds no token")?;
        let token = from_url_string(text).context("its token cannot be read")?;
        Ok(Token { service: self.uri.clone(), ..token })
    }

    async fn call(&self, method: Method, query: &[(&str, &str)]) -> Result<Value, Failure> {
        let method = &method;
        let request = |server: Url| async move {
            let proof = self.negotiate(server.host_str().unwrap_or_default().to_owned()).await?;
            let request = self.servers.http.request(method.clone(), server.join("v1/")?);
            Ok(request.query(query).header(header::AUTHORIZATION, proof))
        };
        let (status, body) = self.servers.ask(request).await?;
        if status.is_success() {
            return Ok(serde_json::from_slice(&body).unwrap_or_default());
        }
        Err(refusal(status, &String::from_utf8_lossy(&body)))
    }

    /// The value of the `Authorization` header.
    async fn negotiate(&self, host: String) -> Result<String> {
        let login = self.login.clone();
        let first_step = move || SpnegoSession::with_auth("HTTP", &host, Some(login))?.step(None);
        let proof = tokio::task::spawn_blocking(first_step).await??;
        Ok(format!("Negotiate {}", BASE64_STANDARD.encode(proof)))
    }
}

/// The cause comes as JSON, or as the title of a page.
fn refusal(status: StatusCode, body: &str) -> Failure {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let title = || Some(body.split_once("<title>")?.1.split_once("</title>")?.0);
    let cause = json["RemoteException"]["message"].as_str().or_else(title);
    let cause = cause.and_then(|cause| cause.lines().next()).unwrap_or(status.as_str()).to_owned();
    if cause.contains("InvalidToken") || cause.contains("Invalid delegation token") {
        Failure::InvalidToken(cause)
    } else {
        Failure::Other(format!("it answers: {cause}"))
    }
}
