//! Getting, renewing and cancelling tokens at the NameNodes of one name service.

use hdfs_native::{Client, ClientBuilder, HdfsError};
use triply_hadoop::ipc::Exception;
use triply_hadoop::storage_tokens::HDFS_KIND;
use triply_proto::v1::Token;

use super::failure::Failure;
use crate::hdfs::{Keytab, NO_CONF_DIR, brief};
use crate::site::{KEY_PROVIDER, Site};

/// All of a daemon's clients share one ticket, in the memory of its process.
pub const TICKET_CACHE: &str = "MEMORY:triply-issuers";
/// In place of the site's values, which suit a job that can wait for minutes. The caller retries.
const BRISK: [(&str, &str); 5] = [
    ("ipc.client.connect.timeout", "5000"),
    ("ipc.client.rpc-timeout.ms", "8000"),
    ("dfs.client.failover.max.attempts", "6"),
    ("dfs.client.failover.sleep.base.millis", "200"),
    ("dfs.client.failover.sleep.max.millis", "1000"),
];

pub struct NameService {
    url: String,
    /// The service of a token, as the client expects it.
    service: String,
    site: Site,
    keytab: Keytab,
    /// It keeps its connection, and remembers which NameNode is active.
    client: Client,
}

impl NameService {
    pub fn new(url: &str, service: String, site: &Site, keytab: &Keytab) -> anyhow::Result<Self> {
        let mut site = site.clone();
        site.0.remove(KEY_PROVIDER);
        BRISK.into_iter().for_each(|(name, value)| site.set(name, value));
        let client = builder(url, &site, keytab).build()?;
        Ok(Self { url: url.to_owned(), service, site, keytab: keytab.clone(), client })
    }

    pub async fn renew(&self, token: &Token) -> Result<u64, Failure> {
        self.client.renew_delegation_token(&self.convert(token)).await.map_err(failure)
    }

    pub async fn cancel(&self, token: &Token) -> Result<(), Failure> {
        self.client.cancel_delegation_token(&self.convert(token)).await.map_err(failure)
    }

    pub async fn issue(&self, user: &str) -> Result<Token, Failure> {
        let proxy = builder(&self.url, &self.site, &self.keytab).with_user(user);
        let proxy = proxy.build().map_err(failure)?;
        let tokens = proxy.get_delegation_tokens(&self.keytab.principal).await.map_err(failure)?;
        let token = tokens.first().ok_or_else(|| Failure::Other("it issues no tokens".into()))?;
        Ok(Token {
            identifier: token.identifier().to_vec().into(),
            password: token.password().to_vec().into(),
            kind: token.kind().into(),
            service: token.service().into(),
        })
    }

    fn convert(&self, token: &Token) -> hdfs_native::Token {
        let (identifier, password) = (token.identifier.to_vec(), token.password.to_vec());
        hdfs_native::Token::new(identifier, password, HDFS_KIND, &self.service)
    }
}

fn builder(url: &str, site: &Site, keytab: &Keytab) -> ClientBuilder {
    ClientBuilder::new()
        .with_config_dir(NO_CONF_DIR)
        .with_url(url)
        .with_config(site.0.clone())
        .with_kerberos_principal(&keytab.principal)
        .with_kerberos_keytab(keytab.file.to_string_lossy())
        .with_kerberos_cache(TICKET_CACHE)
}

fn failure(error: HdfsError) -> Failure {
    match error {
        HdfsError::RPCError(ref class, _) if class == Exception::INVALID_TOKEN => {
            Failure::InvalidToken(brief(error).to_string())
        }
        other => brief(other).into(),
    }
}
