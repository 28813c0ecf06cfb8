//! The calls of `ApplicationClientProtocol` about delegation tokens.

use triply_hadoop::proto::common;
use triply_proto::v1::{CancelTokenRequest, GetTokenRequest, RenewTokenRequest};

use super::{Answer, Session, client_exception};

impl Session<'_> {
    pub(super) async fn get_token(
        &self,
        request: common::GetDelegationTokenRequest,
    ) -> Answer<common::GetDelegationTokenResponse> {
        let request = GetTokenRequest { renewer: request.renewer, ..Default::default() };
        let issued = self.ask_about_token(request).await?;
        Ok(common::GetDelegationTokenResponse { token: Some(issued.token.into()) })
    }

    pub(super) async fn renew_token(
        &self,
        request: common::RenewDelegationTokenRequest,
    ) -> Answer<common::RenewDelegationTokenResponse> {
        let request = RenewTokenRequest { token: request.token.into() };
        let new_expiry_time = self.ask_about_token(request).await?.expires_ms;
        Ok(common::RenewDelegationTokenResponse { new_expiry_time })
    }

    pub(super) async fn cancel_token(
        &self,
        request: common::CancelDelegationTokenRequest,
    ) -> Answer<()> {
        let request = CancelTokenRequest { token: request.token.into() };
        self.ask_about_token(request).await.map(drop)
    }

    async fn ask_about_token<R: crate::Call>(&self, request: R) -> Answer<R::Response> {
        self.service.call(&self.caller, request).await.map_err(client_exception)
    }
}
