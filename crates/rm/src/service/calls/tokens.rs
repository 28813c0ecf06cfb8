//! Calls that issue, renew and cancel delegation tokens.

use std::time::SystemTime;

use triply_hadoop::delegation::{self, Identifier, Purpose};
use triply_hadoop::tokens::{TokenError, hmac_sha1};
use triply_model::CallError;
use triply_net::tls::{Distrust, Holder};
use triply_proto::store::change_token::Change;
use triply_proto::store::command::Kind;
use triply_proto::store::{ChangeToken, DelegationToken, MasterKey, RenewToken};
use triply_proto::v1::{
    AuthMethod, Caller, CancelTokenRequest, Done, GetTokenRequest, GetTokenResponse,
    RenewTokenRequest, RenewTokenResponse, Role, Token,
};

use crate::service::access::Access;
use crate::service::audit;
use crate::service::call::Call;
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::token_kinds::TOKEN_KINDS;

const DAY_MS: u64 = 24 * 3600 * 1000;
/// Hadoop's defaults.
const RENEWAL_MS: u64 = DAY_MS;
const LIFETIME_MS: u64 = 7 * DAY_MS;
const LONGEST_LOGIN_DAYS: u64 = 90;
/// Of the console: a working day.
pub(super) const SESSION_MS: u64 = 12 * 3600 * 1000;
const RENEWER_BYTES: usize = 512;

impl Call for GetTokenRequest {
    const ACCESS: Access = Access::PersonWithoutToken;

    fn validate(&mut self) -> Result<(), CallError> {
        let problem = match self.login_ms {
            Some(ms) if !(1..=LONGEST_LOGIN_DAYS * DAY_MS).contains(&ms) => {
                format!("a login must last for some time, and at most {LONGEST_LOGIN_DAYS} days")
            }
            None if self.sign_in_code => "a code for the console needs `login_ms`".to_owned(),
            Some(_) if !self.renewer.is_empty() => "a login cannot have a renewer".to_owned(),
            _ if self.renewer.len() > RENEWER_BYTES => {
                format!("a renewer's name may take at most {RENEWER_BYTES} bytes")
            }
            _ => return Ok(()),
        };
        Err(CallError::invalid(problem))
    }

    /// No token outlasts the certificate that it was got with.
    fn check_certificate(&mut self, holder: &Holder) -> Result<(), CallError> {
        let left = holder.expires.duration_since(SystemTime::now()).map_err(|_| {
            CallError::unauthenticated(format!("the caller's certificate {}", Distrust::Expired))
        })?;
        self.longest_ms = Some(self.longest_ms.unwrap_or(u64::MAX).min(left.as_millis() as u64));
        Ok(())
    }

    fn audited(&self) -> Option<String> {
        Some("get a token".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<Self::Response, CallError> {
        service.route_token_call(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let has_certificate = caller.method() == AuthMethod::Certificate;
        let (purpose, lasts_ms, lifetime_ms) = match self.login_ms {
            // A code's lifetime is the most that its session may have.
            Some(ms) if has_certificate && self.sign_in_code => {
                (Purpose::Login, ms, ms + SESSION_MS)
            }
            Some(ms) if has_certificate => (Purpose::Login, ms, ms),
            Some(_) => return Err(CallError::denied("a login needs a certificate")),
            None => (Purpose::Delegation, RENEWAL_MS, LIFETIME_MS),
        };
        let lifetime_ms = lifetime_ms.min(self.longest_ms.unwrap_or(u64::MAX));
        let lasts_ms = lasts_ms.min(lifetime_ms);
        let holder = DelegationToken {
            owner: caller.name.clone(),
            full_name: caller.full_name.clone(),
            real_user: caller.real_user.clone(),
            is_administrator: has_certificate && caller.role() == Role::Admin,
            is_sign_in_code: self.sign_in_code,
            renewer: self.renewer.clone(),
            ..DelegationToken::default()
        };
        let (mut record, answer) = service.draft_token(purpose, holder, lasts_ms, lifetime_ms);
        // A revocation that is on its way, and that covers the certificate, must cover the token too.
        record.issued_ms = caller.issued_ms.unwrap_or(record.issued_ms);
        let sequence = record.key.id;
        service.change_token(caller, Change::Issue(record)).await?;
        audit::done(caller, &format!("get token {sequence}"));
        Ok(answer)
    }
}

impl Call for RenewTokenRequest {
    const ACCESS: Access = Access::PersonWithoutToken;

    fn audited(&self) -> Option<String> {
        Some("renew a token".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<Self::Response, CallError> {
        service.route_token_call(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let ended = || CallError::invalid("the token has expired, or was cancelled");
        let known = service.record_of(&self.token).await?.ok_or_else(ended)?;
        if !is_renewer(caller, &known) {
            let name = &caller.name;
            return Err(CallError::denied(format!("{name} is not the renewer of this token")));
        }
        let (sequence, (wall_ms, clock_ms)) = (known.key.id, service.clocks_ms());
        let expires_clock_ms = known.max_clock_ms.min(clock_ms + RENEWAL_MS);
        service
            .change_token(caller, Change::Renew(RenewToken { sequence, expires_clock_ms }))
            .await?;
        audit::done(caller, &format!("renew token {sequence}"));
        Ok(RenewTokenResponse { expires_ms: wall_ms + expires_clock_ms.saturating_sub(clock_ms) })
    }
}

impl Call for CancelTokenRequest {
    const ACCESS: Access = Access::PersonWithoutToken;

    fn audited(&self) -> Option<String> {
        Some("cancel a token".to_owned())
    }

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_token_call(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        let Some(known) = service.record_of(&self.token).await? else { return Ok(Done {}) };
        let is_allowed = caller.name == known.owner
            || is_renewer(caller, &known)
            || service.view().is_administrator(&caller.into());
        if !is_allowed {
            let (name, owner) = (&caller.name, &known.owner);
            return Err(CallError::denied(format!("{name} may not cancel a token of {owner}")));
        }
        service.change_token(caller, Change::Cancel(known.key.id)).await?;
        audit::done(caller, &format!("cancel token {}", known.key.id));
        Ok(Done {})
    }
}

/// Clients name the renewer by its short name or by its principal.
fn is_renewer(caller: &Caller, token: &DelegationToken) -> bool {
    [caller.name.as_str(), caller.full_name()].contains(&token.renewer.as_str())
}

impl Service {
    /// Checks the level here, since a leader of the first release would not know the call.
    pub(super) async fn route_token_call<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Result<C::Response, CallError> {
        self.catch_up().await?;
        self.view().require_level(2, "a delegation token")?;
        self.route(caller, call).await
    }

    /// A new token for `holder`, and the record that will make it good.
    pub(super) fn draft_token(
        &self,
        purpose: Purpose,
        holder: DelegationToken,
        lasts_ms: u64,
        lifetime_ms: u64,
    ) -> (DelegationToken, GetTokenResponse) {
        let (wall_ms, clock_ms) = self.clocks_ms();
        // At random, so that nobody can count or name the tokens of others.
        let sequence = rand::random_range(1..=i32::MAX);
        let secret: [u8; 32] = rand::random();
        let owner = if holder.full_name.is_empty() { &holder.owner } else { &holder.full_name };
        let (owner, max_ms) = (owner.clone(), wall_ms + lifetime_ms);
        let identifier = Identifier {
            purpose,
            owner: owner.clone(),
            renewer: holder.renewer.clone(),
            real_user: holder.real_user.clone(),
            issued_ms: wall_ms,
            max_ms,
            sequence,
        };
        let identifier = identifier.encode();
        let token = Token {
            password: hmac_sha1(&secret, &identifier).into(),
            identifier: identifier.into(),
            kind: delegation::KIND.into(),
            // Only the client knows the addresses that it dials.
            service: String::new(),
        };
        let record = DelegationToken {
            key: MasterKey { id: sequence, secret: secret.to_vec().into() },
            issued_ms: wall_ms,
            expires_clock_ms: clock_ms + lasts_ms,
            max_clock_ms: clock_ms + lifetime_ms,
            ..holder
        };
        (record, GetTokenResponse { token, owner, expires_ms: wall_ms + lasts_ms, max_ms })
    }

    /// The wall clock, and the cluster's.
    fn clocks_ms(&self) -> (u64, u64) {
        let now = now();
        (now.wall.0, self.view().time(now).0)
    }

    pub(super) async fn change_token(
        &self,
        caller: &Caller,
        change: Change,
    ) -> Result<(), CallError> {
        let command = Kind::ChangeToken(ChangeToken { change: Some(change) });
        self.proposer.propose(caller, command).await.map(drop)
    }

    /// `None` if the token has ended.
    async fn record_of(&self, token: &Token) -> Result<Option<DelegationToken>, CallError> {
        let invalid = |error: TokenError| CallError::invalid(error.to_string());
        let read = Identifier::read(&token.identifier);
        let read = read.ok_or_else(|| invalid(TokenError::Malformed(delegation::KIND)))?;
        if read.purpose == Purpose::Job {
            return Err(CallError::invalid(
                "a job's token lasts exactly as long as its application",
            ));
        }
        self.catch_up().await?;
        let view = self.view();
        match TOKEN_KINDS.look_up(&token.identifier, &view) {
            Err(TokenError::Ended { .. }) => return Ok(None),
            issued => issued.and_then(|issued| issued.verify(token, None)).map_err(invalid)?,
        };
        Ok(view.delegation_token(read.sequence, view.time(now())).cloned())
    }
}
