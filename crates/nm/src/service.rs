//! What the node does for masters. The gRPC and Hadoop endpoints only translate to this.
//!
//! Hadoop's counterpart is `ContainerManagerImpl`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tonic::{Code, Status};
use triply_hadoop::tokens::{Claims, ContainerClaims, NodeClaims, TokenError};
use triply_proto::exit_status::STOPPED_BY_MASTER;
use triply_proto::v1::{
    ContainerId, Exit, GetContainerResponse, StartContainerRequest, StartContainerResponse, Token,
};

use crate::clock::now_ms;
use crate::container;
use crate::launch_check::{NoSuchService, check_launch, check_size};
use crate::ledger::{Admission, Container, Ledger, Order, Refusal, cache_owner};
use crate::localize::cache_names;
use crate::node::Node;

/// A master may get a token a moment before the node gets its key.
const KEY_TIMEOUT: Duration = Duration::from_secs(6);
/// Anybody can name a key that does not exist, and a call that waits keeps its request.
static KEY_WAITS: Semaphore = Semaphore::const_new(256);
/// How long a start waits for the ResourceManager to confirm its grant. Enough for an election.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps a container in the node's heartbeats until it is dropped.
struct GrantCheck<'a>(&'a Node, ContainerId);

impl Drop for GrantCheck<'_> {
    fn drop(&mut self) {
        self.0.update(|ledger| ledger.end_grant_check(self.1));
    }
}

impl Node {
    /// The claims of a token that was signed for this node.
    pub async fn verify<C: Claims>(&self, token: &Token) -> Result<C, Status> {
        self.await_key::<C>(&token.identifier).await?;
        self.read(|ledger| C::verify(token, &ledger.membership().keys)).map_err(refuse_token)
    }

    /// The password that a master's token with this identifier must have, for SASL.
    pub async fn password(&self, identifier: &[u8]) -> Result<Vec<u8>, Status> {
        self.await_key::<NodeClaims>(identifier).await?;
        self.read(|ledger| NodeClaims::password(identifier, &ledger.membership().keys))
            .map_err(refuse_token)
    }

    async fn await_key<C: Claims>(&self, identifier: &[u8]) -> Result<(), Status> {
        let Ok((_, key_id)) = C::read(identifier) else { return Ok(()) };
        let has_key = |ledger: &Ledger| ledger.membership().keys.iter().any(|key| key.id == key_id);
        if !self.read(has_key) {
            let crowded = |_| Status::unavailable("the node has yet to hear of the token's key");
            let _place = KEY_WAITS.try_acquire().map_err(crowded)?;
            tokio::time::timeout(KEY_TIMEOUT, self.until(has_key)).await.ok();
        }
        Ok(())
    }

    pub async fn start_container(
        self: &Arc<Self>,
        master: &NodeClaims,
        request: StartContainerRequest,
    ) -> Result<StartContainerResponse, Status> {
        let claims: ContainerClaims = self.verify(&request.container_token).await?;
        check_owner(master, "start", claims.id)?;
        // A master's launch is not checked here: the ResourceManager does that, and then adds to it.
        check_size(&request.launch).map_err(|fault| self.refuse_launch(claims.id, fault))?;
        let _check = self.confirm_grant(&claims).await;
        let admitted = self.admit(&claims, Order { launch: request.launch, master_token: None });
        self.saved().await;
        admitted.map(|()| StartContainerResponse { service_metadata: self.services.metadata() })
    }

    /// If the token is in doubt, waits for a heartbeat that asks the ResourceManager about it.
    async fn confirm_grant(&self, claims: &ContainerClaims) -> Option<GrantCheck<'_>> {
        if !self.read(|ledger| ledger.needs_confirmation(claims, now_ms())) {
            return None;
        }
        self.update(|ledger| ledger.begin_grant_check(claims.id));
        let check = GrantCheck(self, claims.id);
        let answered = self.until(|ledger| !ledger.needs_confirmation(claims, now_ms()));
        tokio::time::timeout(CONFIRMATION_TIMEOUT, answered).await.ok();
        Some(check)
    }

    pub(crate) fn admit(
        self: &Arc<Self>,
        claims: &ContainerClaims,
        mut order: Order,
    ) -> Result<(), Status> {
        let id = claims.id;
        check_launch(self, &order.launch).map_err(|fault| self.refuse_launch(id, fault))?;
        order.launch.detach();
        // An application that was running when this node was upgraded keeps its account.
        let known = self.read(|ledger| Some(ledger.application(id.application())?.cache_owner()));
        let owner = known.unwrap_or_else(|| cache_owner(&claims.user, claims.proof));
        let cached = cache_names(&order.launch, id.application(), &owner);
        match self.update(|ledger| ledger.admit(claims, order, cached, now_ms())) {
            Ok(Admission::New) => self.run_container(id),
            Ok(Admission::Repeat) => {}
            Err(refusal) => {
                let code = match refusal {
                    Refusal::Full { .. } => Code::ResourceExhausted,
                    Refusal::Unconfirmed => Code::Unavailable,
                    _ => Code::FailedPrecondition,
                };
                return Err(self.refuse(id, code, refusal));
            }
        }
        Ok(())
    }

    /// Its application's folders from an earlier run must be gone before it makes new ones.
    fn run_container(self: &Arc<Self>, id: ContainerId) {
        if !self.read(|ledger| ledger.is_being_removed(id.application())) {
            return container::spawn(self, id, None);
        }
        let node = self.clone();
        self.spawn(async move {
            node.until(|ledger| !ledger.is_being_removed(id.application())).await;
            container::spawn(&node, id, None);
        });
    }

    fn refuse(&self, id: ContainerId, code: Code, reason: impl Display) -> Status {
        self.metrics.refused.inc();
        Status::new(code, format!("{} cannot start {id}: {reason}", self.id))
    }

    fn refuse_launch(&self, id: ContainerId, fault: anyhow::Error) -> Status {
        let mut status = self.refuse(id, Code::InvalidArgument, &fault);
        if let Ok(missing) = fault.downcast::<NoSuchService>() {
            status.set_source(Arc::new(missing));
        }
        status
    }

    pub async fn stop_container(&self, master: &NodeClaims, id: ContainerId) -> Result<(), Status> {
        self.look_at(master, "stop", id, |_| ())?;
        let exit = Exit::new(STOPPED_BY_MASTER, "Container killed by the ApplicationMaster.");
        self.update(|ledger| ledger.stop_if_live(id, exit));
        self.saved().await;
        Ok(())
    }

    pub fn get_container(
        &self,
        master: &NodeClaims,
        id: ContainerId,
    ) -> Result<GetContainerResponse, Status> {
        self.look_at(master, "get status for", id, |container| GetContainerResponse {
            size: container.size.clone(),
            exit: container.exit.clone(),
        })
    }

    /// Reads one of the master's own containers. `action` is what it came to do.
    pub fn look_at<T>(
        &self,
        master: &NodeClaims,
        action: &str,
        id: ContainerId,
        look: impl FnOnce(&Container) -> T,
    ) -> Result<T, Status> {
        check_owner(master, action, id)?;
        self.read(|ledger| ledger.container(id).map(look)).ok_or_else(|| not_handled(id))
    }
}

/// Hadoop's clients look for these words.
pub fn not_handled(id: ContainerId) -> Status {
    Status::not_found(format!("Container {id} is not handled by this NodeManager"))
}

fn refuse_token(error: TokenError) -> Status {
    Status::unauthenticated(error.to_string())
}

pub fn check_owner(master: &NodeClaims, action: &str, id: ContainerId) -> Result<(), Status> {
    let attempt = master.attempt;
    if attempt.application == id.application() {
        return Ok(());
    }
    Err(Status::permission_denied(format!(
        "Unauthorized request: {attempt} attempted to {action} non-application container : {id}"
    )))
}
