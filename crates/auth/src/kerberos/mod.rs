//! Kerberos, through the host's GSSAPI library.

mod checks;
mod cookie;
mod gssapi;
mod login;
mod settings;

pub use gssapi::{Context, GssError, Initiation};
pub use login::{Accepted, Authenticated, Kerberos, SetupError};
pub use settings::{HOST_PATTERN, Protection, Settings, principal_on};
