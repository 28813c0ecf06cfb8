//! Establishing who a caller is.

use std::net::IpAddr;

use triply_hadoop::tokens::{Claims, MasterClaims, TokenError};
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{Caller, MasterKey, Role, Token};

use super::access::Access;
use super::call::Call;
use super::handle::Service;

const NAME_BYTES: usize = 255;

impl Service {
    /// Hadoop's simple authentication, which takes a trusted host's word for the user's name.
    pub fn simple_caller(&self, name: &str, peer: IpAddr) -> Result<Caller, CallError> {
        self.trusted.admit(peer).map_err(|untrusted| CallError::denied(untrusted.to_string()))?;
        // Nodes name a folder after the user.
        let unfit = |c: char| c.is_control() || c == '/';
        if name.is_empty()
            || name.len() > NAME_BYTES
            || name.starts_with('.')
            || name.contains(unfit)
        {
            return Err(CallError::unauthenticated(format!(
                "a user's name must be 1 to {NAME_BYTES} bytes, without a leading dot, a slash or a control character"
            )));
        }
        Ok(Caller {
            name: name.to_owned(),
            address: peer.to_canonical().to_string(),
            ..Caller::default()
        })
    }

    pub(crate) async fn require_administrator(&self, caller: &Caller) -> Result<(), CallError> {
        let caller = Caller { groups: self.groups.of(&caller.name).await?, ..caller.clone() };
        self.catch_up().await?;
        Access::Administrator.check(&caller, &self.view())
    }

    /// Makes a call with the caller's groups filled in, unless another replica has sent them.
    ///
    /// If they cannot be looked up, a call that is allowed without them goes ahead, so that owners
    /// can still kill their applications. A denial is then not final.
    pub(super) async fn with_groups<C: Call, F>(
        &self,
        caller: &Caller,
        call: impl FnOnce(Caller) -> F,
    ) -> Result<C::Response, CallError>
    where
        F: Future<Output = Result<C::Response, CallError>>,
    {
        let (mut caller, mut lookup_failure) = (caller.clone(), None);
        let is_person = matches!(caller.role(), Role::User | Role::Admin);
        if is_person && caller.groups.is_empty() && !matches!(C::ACCESS, Access::Anyone) {
            match self.groups.of(&caller.name).await {
                Ok(groups) => caller.groups = groups,
                Err(failure) if C::NEEDS_GROUPS => return Err(failure),
                Err(failure) => lookup_failure = Some(failure),
            }
        }
        call(caller).await.map_err(|refusal| {
            lookup_failure.filter(|_| refusal.kind == ErrorKind::Denied).unwrap_or(refusal)
        })
    }

    /// The password of the master's token that has this identifier, for SASL.
    pub async fn master_password(&self, identifier: &[u8]) -> Result<Vec<u8>, CallError> {
        self.with_keys(|keys| MasterClaims::password(identifier, keys)).await
    }

    /// The master that has proved it knows the password for this identifier.
    pub fn master_caller(&self, identifier: &[u8]) -> Result<Caller, CallError> {
        let (MasterClaims { attempt }, key_id) =
            MasterClaims::read(identifier).map_err(bad_token)?;
        let (name, role) = (attempt.to_string(), Role::Master.into());
        Ok(Caller { name, role, attempt: Some(attempt), key_id, ..Caller::default() })
    }

    pub(crate) async fn token_caller(&self, token: &Token) -> Result<Caller, CallError> {
        self.with_keys(|keys| MasterClaims::verify(token, keys)).await?;
        self.master_caller(&token.identifier)
    }

    /// A replica that is behind must not call a token bad because of a key that it has yet to see.
    async fn with_keys<T>(
        &self,
        check: impl Fn(&[MasterKey]) -> Result<T, TokenError>,
    ) -> Result<T, CallError> {
        let check = || {
            let cluster = self.view();
            let keys: Vec<_> = cluster.keys().all().map(MasterKey::from).collect();
            // Until the state has begun, its only key is an empty one.
            cluster.raft_cluster_id().map(|_| check(&keys))
        };
        if let Some(Ok(passed)) = check() {
            return Ok(passed);
        }
        self.catch_up().await?;
        check().unwrap_or(Err(TokenError::WrongPassword)).map_err(bad_token)
    }
}

fn bad_token(error: TokenError) -> CallError {
    CallError::unauthenticated(error.to_string())
}
