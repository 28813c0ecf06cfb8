//! The admin API's server: checks the caller's role, and calls the replica.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use tonic::{Code, Request, Response, Status};
use triply_net::tls::{Identity, Role};

use crate::admin_change::{AdminAction, AdminChange};
use crate::checkpoint;
use crate::runtime::Runtime;
use crate::store::Snapshot;
use crate::v1::raft_admin_server::{RaftAdmin, RaftAdminServer};
use crate::v1::*;

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(120);

pub type AdminService = RaftAdminServer<Service>;

type Answer<T> = Result<Response<T>, Status>;

pub struct Service(Arc<Runtime>);

pub(crate) fn service(runtime: Arc<Runtime>) -> AdminService {
    RaftAdminServer::new(Service(runtime)).max_decoding_message_size(64 << 10)
}

fn caller<T>(request: &Request<T>) -> Result<Identity, Status> {
    Identity::of(request).ok_or_else(|| Status::unauthenticated("this call needs a certificate"))
}

/// Does `work` if the caller is an administrator, and writes the outcome to the audit log.
async fn as_admin<T>(
    caller: &Identity,
    change: &str,
    work: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let checked = async {
        if caller.role != Role::Admin {
            let refusal = format!("this call needs an admin's certificate, not that of {caller}");
            return Err(Status::permission_denied(refusal));
        }
        work.await
    };
    audited(caller, change, checked).await
}

async fn audited<T>(
    caller: &Identity,
    change: &str,
    work: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let mut line = AuditLine { user: &caller.name, change, outcome: None };
    let result = work.await;
    line.outcome = Some(result.as_ref().map(drop).map_err(Status::clone));
    result
}

/// Written when dropped, because a change can go ahead after its caller has hung up.
struct AuditLine<'a> {
    user: &'a str,
    change: &'a str,
    outcome: Option<Result<(), Status>>,
}

impl Drop for AuditLine<'_> {
    fn drop(&mut self) {
        let Self { user, change, outcome } = self;
        match outcome {
            Some(Ok(())) => tracing::info!(target: "triply::audit", ?user, ?change),
            Some(Err(status)) if status.code() != Code::Unavailable => {
                tracing::info!(target: "triply::audit", ?user, ?change, refusal = ?status.message());
            }
            _ => tracing::info!(target: "triply::audit", ?user, ?change, outcome = "unknown"),
        }
    }
}

#[tonic::async_trait]
impl RaftAdmin for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Answer<Report> {
        caller(&request)?;
        Ok(Response::new(self.0.local.report().await))
    }

    async fn list_members(&self, request: Request<ListMembersRequest>) -> Answer<Members> {
        caller(&request)?;
        Ok(Response::new(self.0.surveyor.survey_quickly().await))
    }

    async fn bootstrap(&self, request: Request<BootstrapRequest>) -> Answer<BootstrapResponse> {
        let (caller, request) = (caller(&request)?, request.into_inner());
        as_admin(&caller, "raft bootstrap", self.0.membership.bootstrap(request.replicas)).await?;
        Ok(Response::new(BootstrapResponse {}))
    }

    async fn add(&self, request: Request<AddRequest>) -> Answer<AddResponse> {
        let (caller, AddRequest { replica, replace }) = (caller(&request)?, request.into_inner());
        let replica = replica.unwrap_or_default();
        let verb = if replace { "replace" } else { "add" };
        let change = format!("raft {verb} {} at {}", replica.name, replica.api_address);
        let name = replica.name.clone();
        as_admin(&caller, &change, self.0.membership.add(replica, replace)).await?;
        self.announce(caller, if replace { AdminAction::Replace } else { AdminAction::Add }, &name);
        Ok(Response::new(AddResponse {}))
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> Answer<PromoteResponse> {
        let (caller, name) = (caller(&request)?, &request.get_ref().name);
        as_admin(&caller, &format!("raft promote {name}"), self.0.membership.promote(name)).await?;
        self.announce(caller, AdminAction::Promote, name);
        Ok(Response::new(PromoteResponse {}))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Answer<RemoveResponse> {
        let (caller, name) = (caller(&request)?, &request.get_ref().name);
        let change = format!("raft remove {name}");
        let removed = as_admin(&caller, &change, self.0.membership.remove(name)).await?;
        if removed {
            self.announce(caller, AdminAction::Remove, name);
        }
        Ok(Response::new(RemoveResponse { removed }))
    }

    async fn transfer(&self, request: Request<TransferRequest>) -> Answer<TransferResponse> {
        let (caller, to) = (caller(&request)?, request.get_ref().to.as_deref());
        let change = format!("raft transfer to {}", to.unwrap_or("any voter"));
        let transfer = self.0.transfer.run(to);
        let leader = match caller.role {
            // A replica asks for itself when `yarn rmadmin -transitionToActive` names it.
            Role::Replica => audited(&caller, &change, transfer).await?,
            _ => {
                let leader = as_admin(&caller, &change, transfer).await?;
                self.announce(caller, AdminAction::Transfer, &leader);
                leader
            }
        };
        Ok(Response::new(TransferResponse { leader }))
    }

    async fn checkpoint(&self, request: Request<CheckpointRequest>) -> Answer<CheckpointResponse> {
        let checkpoint = checkpoint::propose(&self.0.proposer).err_into();
        let index = as_admin(&caller(&request)?, "raft verify", checkpoint).await?;
        Ok(Response::new(CheckpointResponse { index }))
    }

    type SaveSnapshotStream = BoxStream<'static, Result<SnapshotChunk, Status>>;

    async fn save_snapshot(
        &self,
        request: Request<SaveSnapshotRequest>,
    ) -> Answer<Self::SaveSnapshotStream> {
        let snapshot =
            as_admin(&caller(&request)?, "raft snapshot save", self.fresh_snapshot()).await?;
        let chunks = snapshot.into_chunks().map(|data| Ok(SnapshotChunk { data }));
        Ok(Response::new(stream::iter(chunks).boxed()))
    }
}

impl Service {
    fn announce(&self, caller: Identity, action: AdminAction, member: &str) {
        let change = AdminChange { user: caller.name, action, member: member.to_owned() };
        // The host need not listen.
        _ = self.0.admin_changes.send(change);
    }

    /// A snapshot with every write that was acknowledged before the call.
    async fn fresh_snapshot(&self) -> Result<Snapshot, Status> {
        let index = checkpoint::propose(&self.0.proposer).await?;
        let built = checkpoint::until_snapshot_covers(&self.0.local, index);
        let built = tokio::time::timeout(SNAPSHOT_TIMEOUT, built).await;
        built.map_err(|_| Status::deadline_exceeded("the leader did not finish its snapshot"))?;
        let path = self.0.local.folder.snapshot.path().to_owned();
        let read = tokio::task::spawn_blocking(move || Snapshot::read(&path)).await;
        Ok(read.map_err(std::io::Error::from)?.map_err(|error| self.0.local.halt.file(error))?)
    }
}
