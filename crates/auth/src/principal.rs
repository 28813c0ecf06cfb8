//! A caller, and how its name was established.

use std::net::IpAddr;
use std::ops::Deref;

use triply_model::CallError;
use triply_model::limits::USER_NAME_BYTES;
use triply_net::tls::{self, Identity};
use triply_proto::v1::{AuthMethod, Caller, RequestStamp, Role};

/// Hadoop's name for a caller who gives none.
const ANONYMOUS: &str = "dr.who";

/// Someone whom an authenticator has admitted.
///
/// It has no default, and its fields cannot be set outside this crate, so whoever holds one has
/// been through an authenticator. It reads as a [`Caller`], the record that is forwarded and logged.
#[derive(Clone, Debug, PartialEq)]
pub struct Principal(pub(crate) Caller);

impl Principal {
    /// A user with this short name.
    pub(crate) fn user(name: &str, method: AuthMethod, peer: IpAddr) -> Result<Self, CallError> {
        check_name(name)?;
        Ok(Self::new(name.to_owned(), Role::User, method, Some(peer)))
    }

    pub(crate) fn new(name: String, role: Role, method: AuthMethod, peer: Option<IpAddr>) -> Self {
        Self(Caller {
            name,
            role: role.into(),
            method: method.into(),
            address: peer.map(|peer| peer.to_canonical().to_string()).unwrap_or_default(),
            ..Caller::default()
        })
    }

    /// The holder of a certificate that the TLS handshake has verified.
    pub fn of_certificate(Identity { name, role }: Identity, peer: Option<IpAddr>) -> Self {
        let role = match role {
            tls::Role::Replica => Role::Replica,
            tls::Role::Node => Role::Node,
            tls::Role::Admin => Role::Admin,
            tls::Role::User => Role::User,
        };
        Self::new(name, role, AuthMethod::Certificate, peer)
    }

    /// Someone who gives no name.
    pub fn anonymous(peer: IpAddr) -> Self {
        Self::new(ANONYMOUS.to_owned(), Role::User, AuthMethod::Anonymous, Some(peer))
    }

    /// A replica that reads its own state, with no more rights than a stranger.
    pub fn internal() -> Self {
        Self::new(ANONYMOUS.to_owned(), Role::User, AuthMethod::Anonymous, None)
    }

    /// The same caller, whose certificate has this date.
    pub fn with_issue_time(self, issued_ms: u64) -> Self {
        Self(Caller { issued_ms: Some(issued_ms), ..self.0 })
    }

    /// The same caller, making the call that `stamp` names.
    pub fn with_stamp(self, stamp: Option<RequestStamp>) -> Self {
        Self(Caller { stamp, ..self.0 })
    }

    /// For the port of Hadoop's own NodeManagers alone, where whoever is admitted is a node.
    pub fn into_stock_node(self, name: &str) -> Self {
        Self(Caller { name: name.to_owned(), role: Role::Node.into(), ..self.0 })
    }

    /// Notes that a master has been sent a token that this key signed.
    pub fn set_key_id(&mut self, key_id: i32) {
        self.0.key_id = key_id;
    }
}

impl Deref for Principal {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

/// Nodes name a folder after the user.
fn check_name(name: &str) -> Result<(), CallError> {
    let unfit = |c: char| c.is_control() || c == '/';
    if name.is_empty()
        || name.len() > USER_NAME_BYTES
        || name.starts_with('.')
        || name.contains(unfit)
    {
        return Err(CallError::unauthenticated(format!(
            "a user's name must be 1 to {USER_NAME_BYTES} bytes, without a leading dot, a slash or a control character"
        )));
    }
    Ok(())
}
