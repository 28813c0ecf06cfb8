//! What the node does for masters. The gRPC and Hadoop endpoints only translate to this.
//!
//! Hadoop's counterpart is `ContainerManagerImpl`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use prost::Message;
use tonic::{Code, Status};
use triply_hadoop::credentials::Credentials;
use triply_hadoop::tokens::{Claims, ContainerClaims, NodeClaims, TokenError};
use triply_proto::exit_status::STOPPED_BY_MASTER;
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::{
    ContainerId, Exit, GetContainerResponse, Launch, StartContainerRequest, StartContainerResponse,
    Token,
};

use crate::clock::now_ms;
use crate::container;
use crate::ledger::{Admission, Order, Refusal};
use crate::localize::cache_names;
use crate::node::Node;
use crate::script::is_variable_name;

/// A master may get a token a moment before the node gets its key.
const KEY_TIMEOUT: Duration = Duration::from_secs(6);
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
        self.await_key::<C>(&token.identifier).await;
        self.read(|ledger| C::verify(token, &ledger.membership().keys)).map_err(refuse_token)
    }

    /// The password that a master's token with this identifier must have, for SASL.
    pub async fn password(&self, identifier: &[u8]) -> Result<Vec<u8>, Status> {
        self.await_key::<NodeClaims>(identifier).await;
        self.read(|ledger| NodeClaims::password(identifier, &ledger.membership().keys))
            .map_err(refuse_token)
    }

    async fn await_key<C: Claims>(&self, identifier: &[u8]) {
        if let Ok((_, key_id)) = C::read(identifier) {
            let arrival =
                self.until(|ledger| ledger.membership().keys.iter().any(|key| key.id == key_id));
            tokio::time::timeout(KEY_TIMEOUT, arrival).await.ok();
        }
    }

    pub async fn start_container(
        self: &Arc<Self>,
        master: &NodeClaims,
        request: StartContainerRequest,
    ) -> Result<StartContainerResponse, Status> {
        let claims: ContainerClaims = self.verify(&request.container_token).await?;
        check_owner(master, claims.id)?;
        // A master's launch is not checked here: the ResourceManager does that, and then adds to it.
        let size = request.launch.encoded_len();
        if size > LAUNCH_BYTES {
            let reason = format!("its launch takes {size} bytes, and the limit is {LAUNCH_BYTES}");
            return Err(self.refuse(claims.id, Code::InvalidArgument, reason));
        }
        let _check = self.confirm_grant(&claims).await;
        let admitted = self.admit(&claims, Order { launch: request.launch, master_token: None });
        self.saved().await;
        admitted.map(|()| StartContainerResponse { service_metadata: self.services.clone() })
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
        order: Order,
    ) -> Result<(), Status> {
        let id = claims.id;
        self.check_launch(&order.launch)
            .map_err(|fault| self.refuse(id, Code::InvalidArgument, fault))?;
        let cached = cache_names(&order.launch, id.application(), &claims.user);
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

    fn check_launch(&self, launch: &Launch) -> anyhow::Result<()> {
        ensure!(!launch.commands.is_empty(), "its launch has no command");
        Credentials::parse(&launch.credentials)?;
        if let Some(name) = launch.environment.keys().find(|name| !is_variable_name(name)) {
            bail!("{name:?} cannot name a variable; use letters, digits and `_`");
        }
        if let Some(name) =
            launch.service_data.keys().find(|name| !self.services.contains_key(*name))
        {
            bail!("this node has no auxiliary service {name:?}");
        }
        check_links(launch.resources.keys())
    }

    pub async fn stop_container(&self, master: &NodeClaims, id: ContainerId) -> Result<(), Status> {
        self.get_container(master, id)?;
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
        check_owner(master, id)?;
        let found = self.read(|ledger| {
            let container = ledger.container(id)?;
            Some(GetContainerResponse {
                size: container.size.clone(),
                exit: container.exit.clone(),
            })
        });
        found.ok_or_else(|| Status::not_found(format!("{id} is not on {}", self.id)))
    }
}

fn refuse_token(error: TokenError) -> Status {
    Status::unauthenticated(error.to_string())
}

fn check_owner(master: &NodeClaims, id: ContainerId) -> Result<(), Status> {
    if master.attempt.application == id.application() {
        return Ok(());
    }
    Err(Status::permission_denied(format!(
        "{id} does not belong to {}",
        master.attempt.application
    )))
}

/// A link that lay beyond another would be made inside the cache.
fn check_links<'a>(names: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
    let links: BTreeSet<_> = names.map(|name| Path::new(name.trim_start_matches("./"))).collect();
    for link in &links {
        let stays_inside = link.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            stays_inside && link.file_name().is_some() && link.as_os_str().len() <= 1024,
            "the resource name {link:?} must be a path within the working folder, of at most 1024 bytes"
        );
        if let Some(outer) = link.ancestors().skip(1).find(|outer| links.contains(outer)) {
            bail!("the resource {link:?} would lie inside the resource {outer:?}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_links;

    #[test]
    fn links_stay_in_the_working_folder_and_out_of_each_other() {
        let passes = |names: &str| {
            check_links(names.split(',').map(String::from).collect::<Vec<_>>().iter()).is_ok()
        };
        assert!(passes("a.jar,lib/a.jar,lib/b c.jar,./job.xml"));
        for names in ["", ".", "/etc/x", "../x", "a/../../x", "lib,lib/a.jar", "./lib/,lib/a"] {
            assert!(!passes(names), "{names}");
        }
    }
}
