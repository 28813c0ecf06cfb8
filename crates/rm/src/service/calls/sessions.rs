//! The console's sessions. A session is a login that was got for a code, which works once.

use triply_hadoop::delegation::{Identifier, Purpose};
use triply_model::CallError;
use triply_proto::store::change_token::Change;
use triply_proto::store::{DelegationToken, ExchangeToken};
use triply_proto::v1::{Caller, Done, SignInRequest, SignOutRequest, Token};

use super::tokens::SESSION_MS;
use crate::service::access::Access;
use crate::service::audit;
use crate::service::call::Call;
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::token_kinds::issued_as;

impl Call for SignInRequest {
    /// The code is the proof.
    const ACCESS: Access = Access::Anyone;

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<Self::Response, CallError> {
        service.route_token_call(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let code = service.login_of(&self.code).await?.filter(|code| code.is_sign_in_code);
        let code = code.ok_or_else(|| {
            CallError::unauthenticated(
                "this link has been used, or has expired; run `triply console` again",
            )
        })?;
        let (spent, owner) = (code.key.id, Caller { name: code.owner.clone(), ..caller.clone() });
        let issued_ms = code.issued_ms;
        let left_ms = code.max_clock_ms.saturating_sub(service.view().time(now()).0);
        let lasts_ms = left_ms.min(SESSION_MS);
        let holder = DelegationToken { is_sign_in_code: false, ..code };
        let (mut session, answer) = service.draft_token(Purpose::Login, holder, lasts_ms, lasts_ms);
        // A revocation that is on its way, and that covers the code, must cover the session too.
        session.issued_ms = issued_ms;
        service
            .change_token(&owner, Change::Exchange(ExchangeToken { spent, token: session }))
            .await?;
        audit::done(&owner, "sign in to the console");
        Ok(answer)
    }
}

impl Call for SignOutRequest {
    /// Whoever holds a login may end it.
    const ACCESS: Access = Access::Anyone;

    async fn dispatch(&mut self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        service.route_token_call(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Done, CallError> {
        if let Some(session) = service.login_of(&self.session).await? {
            service.change_token(caller, Change::Cancel(session.key.id)).await?;
            audit::done(caller, &format!("cancel token {}", session.key.id));
        }
        Ok(Done {})
    }
}

impl Service {
    /// The record of a login or a code, if it is good.
    async fn login_of(&self, token: &Token) -> Result<Option<DelegationToken>, CallError> {
        self.catch_up().await?;
        let view = self.view();
        let read =
            Identifier::read(&token.identifier).filter(|read| read.purpose == Purpose::Login);
        let known = read.and_then(|read| view.delegation_token(read.sequence, view.time(now())));
        let is_genuine = |known: &&DelegationToken| {
            issued_as(known, &token.identifier).verify(token, None).is_ok()
        };
        Ok(known.filter(is_genuine).cloned())
    }
}
