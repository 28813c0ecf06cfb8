//! Establishing who a caller is.

use std::borrow::Cow;
use std::net::IpAddr;

use triply_auth::{Issued, Principal, SimpleAuthenticator, TokenError};
use triply_hadoop::tokens::hmac_sha1;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{ApplicationId, Caller, Role, Token};

use super::access::Access;
use super::handle::Service;
use super::token_kinds::TOKEN_KINDS;

pub(super) struct WithGroups<'a> {
    pub caller: Cow<'a, Caller>,
    lookup_failure: Option<CallError>,
}

impl WithGroups<'_> {
    /// A denial is not final if the groups are unknown.
    pub fn explain(self, refusal: CallError) -> CallError {
        self.lookup_failure.filter(|_| refusal.kind == ErrorKind::Denied).unwrap_or(refusal)
    }
}

impl Service {
    /// Hadoop's simple authentication, which only trusted hosts may use.
    pub fn simple_from(&self, peer: IpAddr) -> Result<&SimpleAuthenticator, CallError> {
        self.trusted.admit(peer).map_err(|untrusted| CallError::denied(untrusted.to_string()))?;
        Ok(&self.simple)
    }

    /// How many connections and requests have given this replica a name without proof.
    pub fn unproven_callers(&self) -> u64 {
        self.simple.unproven_callers()
    }

    /// By this replica's own state, so only for choosing what to offer.
    pub async fn is_administrator(&self, caller: &Caller) -> bool {
        let groups = self.groups.of(caller).await.unwrap_or_default();
        Access::Administrator.check(&Caller { groups, ..caller.clone() }, &self.view()).is_ok()
    }

    pub async fn require_administrator(&self, caller: &Caller) -> Result<(), CallError> {
        let caller = Caller { groups: self.groups.of(caller).await?, ..caller.clone() };
        self.catch_up().await?;
        Access::Administrator.check(&caller, &self.view())
    }

    /// Fills in the caller's groups, unless another replica has sent them.
    ///
    /// If they cannot be looked up, a call that is allowed without them goes ahead, so that owners
    /// can still kill their applications.
    pub(super) async fn with_groups<'a>(
        &self,
        caller: &'a Caller,
        access: Access,
        needs_groups: bool,
    ) -> Result<WithGroups<'a>, CallError> {
        let mut known = WithGroups { caller: Cow::Borrowed(caller), lookup_failure: None };
        let is_person = matches!(caller.role(), Role::User | Role::Admin);
        if is_person && caller.groups.is_empty() && !matches!(access, Access::Anyone) {
            match Box::pin(self.groups.of(caller)).await {
                Ok(groups) => known.caller.to_mut().groups = groups,
                Err(failure) if needs_groups => return Err(failure),
                Err(failure) => known.lookup_failure = Some(failure),
            }
        }
        Ok(known)
    }

    /// This replica, as the caller of what it asks its leader.
    pub(super) fn own_caller(&self) -> Caller {
        let name = self.addresses.name.clone();
        Caller { name, role: Role::Replica.into(), ..Caller::default() }
    }

    /// The bearer of a token, who has sent its password.
    pub async fn token_caller(
        &self,
        token: &Token,
        peer: Option<IpAddr>,
    ) -> Result<Principal, CallError> {
        self.with_token(&token.identifier, |issued| issued.verify(token, peer)).await
    }

    /// The same, for a call that only reads. Without a leader it goes by this replica's own state,
    /// as a stale read does, since that is when an operator most needs to look.
    pub async fn token_reader(
        &self,
        token: &Token,
        peer: Option<IpAddr>,
    ) -> Result<Principal, CallError> {
        self.with_token_to_read(&token.identifier, |issued| issued.verify(token, peer)).await
    }

    /// The holder of a [`page_pass`] for this application.
    pub async fn pass_holder(
        &self,
        pass: &Token,
        application: ApplicationId,
        peer: Option<IpAddr>,
    ) -> Result<Principal, CallError> {
        let verify = |issued: Issued| {
            Issued { password: pass_password(&issued.password, application), ..issued }
                .verify(pass, peer)
        };
        self.with_token_to_read(&pass.identifier, verify).await
    }

    async fn with_token_to_read<T>(
        &self,
        identifier: &[u8],
        check: impl Fn(Issued) -> Result<T, TokenError>,
    ) -> Result<T, CallError> {
        if self.has_leader() {
            return self.with_token(identifier, check).await;
        }
        let is_begun = self.view().raft_cluster_id().is_some();
        let checked = TOKEN_KINDS.look_up(identifier, &self.view()).and_then(check);
        let unknown =
            || CallError::unavailable("this replica has no leader, and does not know this token");
        checked.ok().filter(|_| is_begun).ok_or_else(unknown)
    }

    /// The password of the token that has this identifier, for SASL.
    pub(crate) async fn token_password(&self, identifier: &[u8]) -> Result<Vec<u8>, CallError> {
        self.with_token(identifier, |issued| Ok(issued.password)).await
    }

    /// The bearer of a token, who has shown by SASL that it knows the password.
    pub(crate) async fn sasl_caller(
        &self,
        identifier: &[u8],
        peer: IpAddr,
    ) -> Result<Principal, CallError> {
        self.with_token(identifier, |issued| Ok(issued.proven_by_sasl(Some(peer)))).await
    }

    /// Refuses a call on a connection whose token has ended since it was opened.
    pub(crate) async fn check_token_is_live(&self, identifier: &[u8]) -> Result<(), CallError> {
        self.with_token(identifier, |_| Ok(())).await
    }

    /// A replica that is behind must not call a token bad because it has yet to see it or its key,
    /// nor call it good because it has yet to see it cancelled.
    async fn with_token<T>(
        &self,
        identifier: &[u8],
        check: impl Fn(Issued) -> Result<T, TokenError>,
    ) -> Result<T, CallError> {
        let kind = TOKEN_KINDS.of(identifier).map_err(bad_token)?;
        let check = || {
            let view = self.view();
            // Until the state has begun, its only key is an empty one.
            view.raft_cluster_id().ok_or(TokenError::WrongPassword)?;
            check((kind.look_up)(identifier, &view)?)
        };
        if !kind.can_end
            && let Ok(passed) = check()
        {
            return Ok(passed);
        }
        // Boxed, so that calls which never come here do not each keep the room for it.
        Box::pin(self.catch_up()).await?;
        check().map_err(bad_token)
    }
}

/// Stands for `session` at the pages of one application, and nowhere else.
pub fn page_pass(session: &Token, application: ApplicationId) -> Token {
    Token { password: pass_password(&session.password, application).into(), ..session.clone() }
}

fn pass_password(password: &[u8], application: ApplicationId) -> Vec<u8> {
    hmac_sha1(password, format!("pages of {application}").as_bytes())
}

fn bad_token(error: TokenError) -> CallError {
    CallError::unauthenticated(error.to_string())
}
