//! Certificates, identities and TLS connections.
//!
//! Each cluster has its own [`Authority`]. A certificate carries a name and a [`Role`], and a
//! server is trusted for its authority and role, never for its host name, so hosts can move.
//! What a role may do is decided elsewhere.

mod authority;
mod certificate;
mod credentials;
mod error;
mod identity;
mod transport;
mod verify;

pub use authority::{Authority, DEFAULT_VALIDITY, Issued};
pub use certificate::Certificate;
pub use credentials::{Tls, TlsFiles};
pub use error::{Distrust, TlsError};
pub use identity::{Identity, Role};
pub use transport::{ClientStream, ServerStream};
pub use verify::install_provider;
