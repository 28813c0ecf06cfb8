//! openraft's calls to another replica.

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use tokio::task::block_in_place;
use tonic::Status;

use super::commit_notices;
use super::connections::{Client, Peers, Traffic};
use super::unanswered::Unanswered;
use crate::internal::{self as pb, Empty};
use crate::store::SnapshotData;
use crate::types::{FolderId, Types, Vote};
use crate::v1;

type RpcResult<T> = Result<T, RPCError<Types>>;
type Appended<'a> = BoxStream<'a, RpcResult<AppendResult<Types>>>;

pub(crate) struct Link {
    peers: Peers,
    to: v1::Replica,
    appends_on: Traffic,
}

impl openraft::RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, _: FolderId, to: &v1::Replica) -> Link {
        Link { peers: self.clone(), to: to.clone(), appends_on: Traffic::Log }
    }

    async fn new_heartbeat_client(&mut self, _: FolderId, to: &v1::Replica) -> Link {
        Link { peers: self.clone(), to: to.clone(), appends_on: Traffic::Control }
    }
}

/// openraft backs off after this kind of error only.
fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::new(&status)
}

impl Link {
    fn client(&self, traffic: Traffic) -> Result<Client, Unreachable<Types>> {
        self.peers.client(&self.to, traffic).map_err(unreachable)
    }

    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> RpcResult<VoteResponse<Types>> {
        let request = pb::VoteRequest {
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            handover: request.leadership_transfer_from.is_some(),
        };
        let answer =
            self.client(Traffic::Control)?.request_vote(request).await.map_err(unreachable)?;
        let pb::VoteResponse { vote, last, granted } = answer.into_inner();
        Ok(VoteResponse::new(Vote::from(vote.unwrap_or_default()), last.map(Into::into), granted))
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        offered: SnapshotOf<Types, SnapshotData>,
    ) -> Result<Vote, Status> {
        let mut client = self.peers.client(&self.to, Traffic::Snapshot)?;
        // The file is not read for a follower that is down.
        client.survey(Empty {}).await?;
        let snapshot = block_in_place(|| offered.snapshot.load());
        let snapshot = snapshot.map_err(|error| self.peers.halt.file(error))?;
        if snapshot.meta() != offered.meta {
            return Err(Status::unavailable("a later snapshot has replaced this one"));
        }
        let part = move |data| pb::SnapshotPart { vote: Some(vote.into()), data };
        let answer =
            client.install_snapshot(stream::iter(snapshot.into_chunks().map(part))).await?;
        Ok(answer.into_inner().into())
    }
}

impl NetStreamAppend<Types> for Link {
    /// openraft's own deadline is too short for a large entry or a slow disk. The connection's
    /// keep-alive probes end the stream if the follower is gone.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<Appended<'s>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = requests.map(pb::AppendRequest::from);
        async move {
            let client = self.client(self.appends_on)?;
            let answers = if self.appends_on == Traffic::Control {
                let send = move |request| {
                    let mut client = client.clone();
                    async move { Ok(client.heartbeat(request).await?.into_inner()) }
                };
                requests.then(send).boxed()
            } else {
                let unanswered = Unanswered::default();
                let requests = unanswered.count(commit_notices::merge(requests));
                let answers = stream::once(open_stream(client, requests));
                unanswered.limit(answers.try_flatten().boxed(), self.peers.append_timeout).boxed()
            };
            Ok(answers.map_ok(Into::into).map_err(|status| unreachable(status).into()).boxed())
        }
        .boxed()
    }
}

async fn open_stream(
    mut client: Client,
    requests: impl Stream<Item = pb::AppendRequest> + Send + Unpin + 'static,
) -> Result<BoxStream<'static, Result<pb::AppendResponse, Status>>, Status> {
    // openraft backs off by holding a request back, so nothing may be tried before there is one.
    let (Some(first), rest) = requests.into_future().await else {
        return Ok(stream::empty().boxed());
    };
    // The transport would go on polling the requests after the answers are dropped, and take
    // entries away from the stream that openraft opens next.
    let (requests, abort) = stream::abortable(stream::iter([first]).chain(rest));
    let abort = AbortOnDrop(abort);
    Ok(client.append(requests).await?.into_inner().inspect(move |_| _ = &abort).boxed())
}

struct AbortOnDrop(stream::AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl NetVote<Types> for Link {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, true).await
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
        }
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let request = pb::HandOverRequest {
            from: Some((*request.from_leader()).into()),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        self.client(Traffic::Control)?.hand_over(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
