//! The peer port.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, VoteRequest,
};
use prost::Message;
use tokio::task::block_in_place;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};
use triply_tls::{Identity, Role};

use super::ROUTE_HEADER;
use crate::internal::peer_v1_server::{PeerV1, PeerV1Server};
use crate::internal::{self as pb, Empty, Route};
use crate::node::Node;
use crate::store::{MAX_SNAPSHOT_BYTES, Snapshot, SnapshotData};
use crate::types::{Types, Vote};
use crate::{Fatal, MAX_ENTRY_BYTES, Unavailable};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) async fn serve(node: Arc<Node>, listener: std::net::TcpListener) {
    let gate = node.clone();
    let service =
        PeerV1Server::new(Service(node.clone())).max_decoding_message_size(2 * MAX_ENTRY_BYTES);
    let service = InterceptedService::new(service, move |request| admit(&gate, request));
    let serving = async {
        listener.set_nonblocking(true)?;
        let incoming = node.peers.tls.incoming_peers(tokio::net::TcpListener::from_std(listener)?);
        tonic::transport::Server::builder()
            // Frees the calls of a peer that vanished.
            .http2_keepalive_interval(Some(Duration::from_secs(10)))
            .serve_with_incoming(service, incoming)
            .await
            .map_err(std::io::Error::other)
    };
    if let Err(error) = serving.await {
        node.halt.raise(Fatal::Internal(format!("its port failed: {error}")));
    }
}

/// Admits only replicas of this cluster that mean this very data folder. A replica that lost its
/// folder has a new id, and so never votes or acknowledges in the name of the old one.
fn admit(node: &Node, request: Request<()>) -> Result<Request<()>, Status> {
    if Identity::of(&request).is_none_or(|caller| caller.role != Role::Replica) {
        return Err(Status::permission_denied("this port needs a replica's certificate"));
    }
    let header = request.metadata().get_bin(ROUTE_HEADER).and_then(|value| value.to_bytes().ok());
    let route = header.and_then(|bytes| Route::decode(bytes).ok());
    let route = route.ok_or_else(|| Status::invalid_argument("the call has no route"))?;
    let record = node.folder.record.get();
    if record.former_cluster_ids.contains(&route.cluster_id) {
        return Err(Status::aborted("the cluster was recovered or restored without the caller"));
    }
    if route.folder_id != record.folder_id {
        let name = &record.name;
        let problem = format!("{name} has a new data folder; run `triply raft replace {name}`");
        return Err(Status::failed_precondition(problem));
    }
    // Only a bootstrap or an add can have told the caller the id of an unclaimed folder.
    node.join(route.cluster_id)?;
    Ok(request)
}

fn stopping(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

struct Service(Arc<Node>);

impl Node {
    fn decode_append(
        &self,
        request: pb::AppendRequest,
    ) -> Result<AppendEntriesRequest<Types>, Status> {
        request.try_into().map_err(|error| stopping(self.halt.unreadable(error)))
    }

    fn answer_append(&self, leader: Vote, result: AppendResult<Types>) -> pb::AppendResponse {
        if !matches!(result, Err(AppendError::HigherVote(_))) {
            self.standing.heard_from(leader.leader_id.voted_for);
        }
        result.into()
    }
}

#[tonic::async_trait]
impl PeerV1 for Service {
    type AppendStream = BoxStream<'static, Result<pb::AppendResponse, Status>>;

    async fn append(
        &self,
        request: Request<Streaming<pb::AppendRequest>>,
    ) -> Answer<Self::AppendStream> {
        // All the requests on a stream come from one leader in one term.
        let leader = Arc::new(std::sync::OnceLock::new());
        let (node, sender) = (self.0.clone(), leader.clone());
        let requests = request.into_inner().scan((), move |(), request| {
            let request = request.and_then(|request| node.decode_append(request)).ok();
            future::ready(request.inspect(|request| _ = sender.set(request.vote)))
        });
        let node = self.0.clone();
        let answers = self.0.raft.stream_append(requests).map_err(stopping).map_ok(move |result| {
            node.answer_append(*leader.get().expect("an answer follows a request"), result)
        });
        Ok(Response::new(answers.boxed()))
    }

    /// openraft answers without waiting for entries that are still being synced, so a slow disk
    /// does not cost the leader its quorum.
    async fn heartbeat(&self, request: Request<pb::AppendRequest>) -> Answer<pb::AppendResponse> {
        let request = self.0.decode_append(request.into_inner())?;
        let leader = request.vote;
        let result = self.0.raft.append_entries(request).await.map_err(stopping)?;
        Ok(Response::new(self.0.answer_append(leader, result)))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteResponse> {
        let pb::VoteRequest { vote, last, pre_vote, handover } = request.into_inner();
        let vote = Vote::from(vote.unwrap_or_default());
        // openraft wants the vote of the leader that asked for the election. That leader's term is
        // the one before the candidate's, and a term has one leader.
        let followed = self.0.metrics().vote;
        let asked_by_followed = handover && followed.leader_id.term + 1 == vote.leader_id.term;
        let request = VoteRequest {
            vote,
            last_log_id: last.map(Into::into),
            leadership_transfer_from: asked_by_followed.then_some(followed),
        };
        let raft = &self.0.raft;
        let answer = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let answer = answer.map_err(stopping)?;
        Ok(Response::new(pb::VoteResponse {
            vote: Some(answer.vote.into()),
            last: answer.last_log_id.map(Into::into),
            granted: answer.vote_granted,
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotPart>>,
    ) -> Answer<pb::Vote> {
        let (mut parts, mut file, mut vote) = (request.into_inner(), Vec::new(), None);
        while let Some(part) = parts.message().await? {
            if file.len() + part.data.len() > MAX_SNAPSHOT_BYTES {
                return Err(Status::resource_exhausted("a snapshot may be up to 4 GiB"));
            }
            file.extend_from_slice(&part.data);
            vote = part.vote;
        }
        let snapshot =
            block_in_place(|| Snapshot::parse(Path::new("the leader's snapshot"), file.into()));
        let snapshot = snapshot.map_err(|error| Status::data_loss(error.to_string()))?;
        let meta = snapshot.meta();
        tracing::info!(index = meta.last_log_id.map(|id| id.index), "catching up by snapshot");
        let snapshot =
            openraft::Snapshot { meta, snapshot: SnapshotData::Received(snapshot.into()) };
        let install = self.0.raft.install_full_snapshot(vote.unwrap_or_default().into(), snapshot);
        Ok(Response::new(install.map_err(stopping).await?.vote.into()))
    }

    async fn hand_over(&self, request: Request<pb::HandOverRequest>) -> Answer<Empty> {
        let pb::HandOverRequest { from, to, last } = request.into_inner();
        let request =
            TransferLeaderRequest::new(from.unwrap_or_default().into(), to, last.map(Into::into));
        let outcome = self.0.raft.handle_transfer_leader(request).await.map_err(stopping)?;
        outcome.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(Empty {}))
    }

    async fn read_index(&self, _: Request<Empty>) -> Answer<pb::ReadIndexResponse> {
        let index = self.0.confirm_commit_index().await.ok_or(Unavailable::NoQuorum)?;
        Ok(Response::new(pb::ReadIndexResponse { index }))
    }

    async fn survey(&self, _: Request<Empty>) -> Answer<pb::SurveyResponse> {
        Ok(Response::new(self.0.survey_response()))
    }

    async fn hold(&self, _: Request<Empty>) -> Answer<Empty> {
        future::pending().await
    }
}
