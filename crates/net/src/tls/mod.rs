//! Certificates, identities and TLS connections.
//!
//! Each cluster has its own [`Authority`]. A certificate carries a name and a [`Role`], and a
//! server is trusted for its authority and role, never for its host name, so hosts can move.
//! What a role may do is decided elsewhere.

mod authority;
mod certificate;
mod credentials;
mod error;
mod holder;
mod https;
mod identity;
mod remote;
mod revocation;
mod socket;
mod transport;
mod verify;
mod watched;

pub use authority::{Authority, DEFAULT_VALIDITY, Issued, write_private};
pub use certificate::{Certificate, expiry_notice};
pub use credentials::{Tls, TlsFiles};
pub use error::{Distrust, TlsError};
pub use holder::Holder;
pub use https::{Https, HttpsConfig, Scheme, certificates_in};
pub use identity::{Identity, Role};
pub use remote::Remote;
pub use socket::Socket;
pub use transport::{ClientStream, ServerStream};
pub use verify::install_provider;
