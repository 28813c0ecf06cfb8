//! A daemon's Kerberos identity: accepting others' tickets, and presenting its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use triply_net::blocking::{join, spawn_in_turn};

use super::gssapi::{Context, Credential, GssError, Initiation, Name};
use super::settings::{Protection, Settings, principal_on};

/// Anybody can ask for a ticket to be checked, and must not take all the blocking threads that way.
static ACCEPTING: Semaphore = Semaphore::const_new(8);

/// Why a daemon cannot use Kerberos, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("`kerberos.{key}`: {problem}")]
pub struct SetupError {
    pub(super) key: &'static str,
    pub(super) problem: String,
}

/// Keytabs are read at each use, so a new key needs no restart.
#[derive(Clone, Debug)]
pub struct Kerberos(Arc<Login>);

#[derive(Debug)]
struct Login {
    settings: Settings,
    principal: String,
    http_principal: Option<String>,
    default_realm: String,
    /// In this process's memory, so no `kinit` is needed and no container can read it.
    ticket_cache: String,
}

/// The principal of a client whose ticket has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authenticated(pub(crate) String);

impl Authenticated {
    pub fn principal(&self) -> &str {
        &self.0
    }
}

pub struct Accepted {
    pub client: Authenticated,
    /// Proves the server to the client. Empty if the client did not ask for that.
    pub reply: Vec<u8>,
    pub context: Context,
}

impl Kerberos {
    /// Reads `krb5.conf`, but no keytab yet. `host` takes the place of `_HOST`.
    pub fn new(settings: &Settings, host: &str) -> Result<Self, SetupError> {
        let in_full = |key, pattern: &str| {
            let failed = |problem| SetupError { key, problem };
            let name = principal_on(pattern.trim(), host).ok_or_else(|| {
                failed(format!("`_HOST` needs a name, and {host} is an address; set `host` to one"))
            })?;
            Name::principal(&name).and_then(|name| name.in_full()).map_err(|cause| {
                failed(format!("cannot use {name:?}, as `krb5.conf` reads: {cause}"))
            })
        };
        if settings.protection.is_empty() {
            let problem = "it is empty; list `privacy`, `integrity` or `authentication`".into();
            return Err(SetupError { key: "protection", problem });
        }
        // Fails first, and with its own words, if the library is missing.
        let probe = Name::principal("probe")
            .map_err(|cause| SetupError { key: "principal", problem: cause.to_string() })?;
        let principal = in_full("principal", &settings.principal)?;
        // A `krb5.conf` need not have a default realm.
        let in_default_realm = probe.in_full().unwrap_or_else(|_| principal.clone());
        let http = settings.http_principal.as_deref().filter(|pattern| pattern.trim() != "*");
        Ok(Self(Arc::new(Login {
            http_principal: http.map(|pattern| in_full("http_principal", pattern)).transpose()?,
            default_realm: in_default_realm.rsplit('@').next().unwrap_or_default().to_owned(),
            ticket_cache: format!("MEMORY:triply-{:x}", rand::random::<u64>()),
            settings: settings.clone(),
            principal,
        })))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// With its host and realm.
    pub fn principal(&self) -> &str {
        &self.0.principal
    }

    pub fn keytab(&self) -> &Path {
        &self.0.settings.keytab
    }

    pub fn protection(&self) -> &[Protection] {
        &self.0.settings.protection
    }

    pub fn default_realm(&self) -> &str {
        &self.0.default_realm
    }

    pub(super) fn http_principal(&self) -> Option<&str> {
        self.0.http_principal.as_deref()
    }

    pub(super) fn http_keytab(&self) -> &PathBuf {
        self.0.settings.http_keytab.as_ref().unwrap_or(&self.0.settings.keytab)
    }

    /// Checks the token with which a client opens SASL's GSSAPI mechanism.
    pub async fn accept(&self, token: &[u8]) -> Result<Accepted, GssError> {
        self.accept_with(Self::acceptor, token).await
    }

    /// Checks the token of an `Authorization: Negotiate` header.
    pub async fn accept_http(&self, token: &[u8]) -> Result<Accepted, GssError> {
        self.accept_with(Self::http_acceptor, token).await
    }

    async fn accept_with(
        &self,
        credential: fn(&Self) -> Result<Credential, GssError>,
        token: &[u8],
    ) -> Result<Accepted, GssError> {
        let (own, token) = (self.clone(), token.to_vec());
        let accept = move || {
            let (context, client, reply) = Context::accept(&credential(&own)?, &token)?;
            Ok(Accepted { client: Authenticated(client), reply, context })
        };
        join(spawn_in_turn(ACCEPTING.acquire().await, accept)).await
    }

    /// The first token for the principal `server`.
    pub async fn initiate(&self, server: &str) -> Result<(Initiation, Vec<u8>), GssError> {
        let server = Name::principal(server)?;
        self.blocking(|own| Initiation::begin(own.initiator()?, server)).await
    }

    pub(super) fn acceptor(&self) -> Result<Credential, GssError> {
        Credential::to_accept(&Name::principal(self.principal())?, self.keytab(), false)
    }

    pub(super) fn http_acceptor(&self) -> Result<Credential, GssError> {
        let name = self.http_principal().map_or_else(|| Name::service("HTTP"), Name::principal)?;
        Credential::to_accept(&name, self.http_keytab(), true)
    }

    pub(super) fn initiator(&self) -> Result<Credential, GssError> {
        let own = Name::principal(self.principal())?;
        Credential::to_initiate(&own, self.keytab(), &self.0.ticket_cache)
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let own = self.clone();
        join(spawn_blocking(move || work(&own))).await
    }
}
