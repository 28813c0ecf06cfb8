//! Why an issuer did not do what was asked.

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The token has expired, has been cancelled, or was never issued. Asking again is of no use.
    #[error("{0}")]
    InvalidToken(String),
    /// The issuer refused for another reason, or did not answer.
    #[error("{0}")]
    Other(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(format!("{error:#}"))
    }
}
