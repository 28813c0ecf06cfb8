//! On a follower: telling the leader of the idle heartbeats that were answered here.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use triply_model::CallError;
use triply_proto::store::HeardNodes;
use triply_proto::v1::{Caller, Done};

use super::access::Access;
use super::call::Call;
use super::clock::now;
use super::handle::Service;

const INTERVAL: Duration = Duration::from_millis(500);
/// Later than this, a heartbeat would be a poor sign that its node lives.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn run(service: Service) {
    let (relay, mut has_warned) = (service.calls.relay(), false);
    loop {
        sleep(INTERVAL).await;
        let (began, batches) = (now().steady, relay.take());
        // Below this level, the leader may be of a version that lacks the call.
        if !service.is_following() || !service.view().is_at_level(2) {
            continue;
        }
        let late = |_| Err(CallError::unavailable("the leader did not answer in time"));
        let outcome = timeout(TIMEOUT, deliver(&service, &batches)).await.unwrap_or_else(late);
        match &outcome {
            Ok(()) => relay.confirm(began),
            Err(_) if has_warned => {}
            Err(error) => tracing::warn!("forwarding idle heartbeats one by one: {error}"),
        }
        has_warned = outcome.is_err();
    }
}

async fn deliver(service: &Service, batches: &[HeardNodes]) -> Result<(), CallError> {
    let caller = service.own_caller();
    try_join_all(batches.iter().map(|batch| service.route(&caller, batch))).await?;
    // A replica that has stopped applying the log must go back to forwarding.
    service.catch_up().await
}

impl Call for HeardNodes {
    const ACCESS: Access = Access::Replica;

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Done, CallError> {
        service.calls.hear(self);
        Ok(Done {})
    }
}
