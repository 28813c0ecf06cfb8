//! Reading a request's body, within its sender's share of memory.

use std::sync::LazyLock;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::future::OptionFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use triply_model::limits::LAUNCH_BYTES;
use triply_net::arrival::{SMALL_BYTES, TIME_TO_ARRIVE};
use triply_net::shares::Shares;

/// No route takes more.
pub(crate) const MAX_BYTES: usize = 2 * LAUNCH_BYTES;
const SHARE_BYTES: usize = 4 * MAX_BYTES;
static OF_TENANT: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(SHARE_BYTES));

/// Whose share a request takes. Establishing the caller adds it to the request.
#[derive(Clone, Default)]
pub(crate) struct Tenant(pub String);

/// The bytes count against the share until the last copy of them is dropped.
pub(crate) struct Payload(pub Bytes);

struct Counted {
    bytes: Bytes,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<S: Send + Sync> FromRequest<S> for Payload {
    type Rejection = Response;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, Response> {
        let Tenant(tenant) = request.extensions_mut().remove().unwrap_or_default();
        let declared = request.body().size_hint().upper().unwrap_or(u64::MAX);
        let length = declared.min(MAX_BYTES as u64) as usize;
        let room = (length > SMALL_BYTES).then(|| OF_TENANT.take(&tenant, length));
        let room = OptionFuture::from(room).await;
        match timeout(TIME_TO_ARRIVE, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => Ok(Self(Bytes::from_owner(Counted { bytes, _room: room }))),
            Ok(Err(refusal)) => Err(refusal.into_response()),
            Err(_) => {
                let problem = format!("the request did not arrive within {TIME_TO_ARRIVE:?}\n");
                Err((StatusCode::REQUEST_TIMEOUT, problem).into_response())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_tenant_with_its_share_in_hand_waits_alone_and_may_still_send_a_little() {
        let send = |tenant: &str, length| {
            let mut request = Request::new(vec![0; length].into());
            request.extensions_mut().insert(Tenant(tenant.into()));
            tokio::task::unconstrained(Payload::from_request(request, &())).now_or_never()?.ok()
        };
        let mut held = Vec::from_iter(std::iter::from_fn(|| send("ann", 1 << 20)).take(100));
        assert_eq!(held.len(), SHARE_BYTES >> 20);
        assert!(send("ann", SMALL_BYTES).is_some() && send("bob", 1 << 20).is_some());
        held.pop();
        assert!(send("ann", 1 << 20).is_some());
    }
}
