//! Stamping a change at the replica that receives it, so that `apply` can tell if it comes late.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use triply_model::{CallError, ErrorKind};
use triply_proto::v1::{Caller, RequestStamp};

use super::call::Call;
use super::handle::Service;

/// A call that is overtaken this soon after it arrived was not held up: it merely ran beside another.
const CONCURRENT_WITHIN: Duration = Duration::from_secs(1);

impl Service {
    pub(super) async fn route_stamped<C: Call>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Result<C::Response, CallError> {
        let received = Instant::now();
        // Without the client's id, at least this replica's own tries are known as one call.
        let stamp = caller.stamp.clone().unwrap_or_else(|| RequestStamp {
            id: Bytes::from_owner(rand::random::<[u8; 16]>()),
            ..RequestStamp::default()
        });
        let mut writes_seen = self.write_count().await?;
        loop {
            let stamp = Some(RequestStamp { writes_seen, ..stamp.clone() });
            let refusal = match self.route(&Caller { stamp, ..caller.clone() }, call).await {
                Err(error) if error.kind == ErrorKind::Superseded => error,
                answer => return answer,
            };
            let writes_now = self.write_count().await?;
            if writes_now == writes_seen || received.elapsed() > CONCURRENT_WITHIN {
                return Err(refusal);
            }
            writes_seen = writes_now;
        }
    }

    /// Counts every change that was acknowledged before now.
    async fn write_count(&self) -> Result<u64, CallError> {
        self.catch_up().await?;
        Ok(self.view().write_count())
    }
}
