//! Errors as Java clients see them.

use std::{fmt::Display, io};

use triply_auth::kerberos::Protection;

/// An error for the peer. Its class decides whether a Hadoop client throws, retries or fails over.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{class}: {message}")]
pub struct Exception {
    pub class: String,
    pub message: String,
}

impl Exception {
    /// The client throws it. Most other classes that would fit make it circle the replicas instead.
    pub const YARN: &str = "org.apache.hadoop.yarn.exceptions.YarnException";
    /// The client moves to the next replica and sends the call again.
    pub const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
    pub const ACCESS_CONTROL: &str = "org.apache.hadoop.security.AccessControlException";
    pub const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";
    /// A proxy's or a protocol's rules forbid it.
    pub const AUTHORIZATION: &str = "org.apache.hadoop.security.authorize.AuthorizationException";
    pub const SASL: &str = "javax.security.sasl.SaslException";
    /// The peer broke the rules of IPC itself.
    pub const PROTOCOL: &str = "org.apache.hadoop.ipc.RpcServerException";
    pub const APPLICATION_NOT_FOUND: &str =
        "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException";
    pub const ATTEMPT_NOT_FOUND: &str =
        "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException";
    pub const CONTAINER_NOT_FOUND: &str =
        "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException";
    pub const INVALID_RESOURCE_REQUEST: &str =
        "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException";
    /// MapReduce ends its job on this, where it would retry on the class above.
    pub const INVALID_LABEL: &str =
        "org.apache.hadoop.yarn.exceptions.InvalidLabelResourceRequestException";
    pub const INVALID_MASTER_REQUEST: &str =
        "org.apache.hadoop.yarn.exceptions.InvalidApplicationMasterRequestException";
    pub const INVALID_RELEASE: &str =
        "org.apache.hadoop.yarn.exceptions.InvalidContainerReleaseException";
    pub const FEATURE_OFF: &str =
        "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException";
    /// A master's client tries the node again.
    pub const NODE_NOT_READY: &str = "org.apache.hadoop.yarn.exceptions.NMNotYetReadyException";
    pub const UNHEALTHY: &str = "org.apache.hadoop.ha.HealthCheckFailedException";
    pub const TRANSITION_FAILED: &str = "org.apache.hadoop.ha.ServiceFailedException";
    /// The client registers again, then resends its open asks.
    pub const NOT_REGISTERED: &str =
        "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException";

    pub fn new(class: &str, message: impl Display) -> Self {
        Self { class: class.to_owned(), message: message.to_string() }
    }

    pub fn yarn(message: impl Display) -> Self {
        Self::new(Self::YARN, message)
    }

    pub(super) fn protocol(message: impl Display) -> Self {
        Self::new(Self::PROTOCOL, message)
    }
}

pub(super) fn no_common_protection(client: &[Protection], server: &[Protection]) -> Exception {
    let (client, server) = (Protection::list(client), Protection::list(server));
    let reason = format!(
        "the client's hadoop.rpc.protection is {client:?}, and the server's is {server:?}; they must share a level"
    );
    Exception::new(Exception::SASL, reason)
}

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// One side refused the other, and says why.
    #[error(transparent)]
    Refused(#[from] Exception),
}

impl From<tokio::time::error::Elapsed> for ConnectionError {
    fn from(elapsed: tokio::time::error::Elapsed) -> Self {
        Self::Io(elapsed.into())
    }
}
