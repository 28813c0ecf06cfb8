//! One connection's conversation: who is calling, and the answer to each frame. It blocks on disks,
//! and knows nothing of sockets. Spark's counterpart is `ExternalBlockHandler`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use prost::Message;
use triply_net::listener::Peer;
use triply_proto::limits::cut;
use triply_proto::v1::ApplicationId;

use super::auth_engine::{self, AuthMessage};
use super::blocks::{Block, Executor, MapOutput, Segment};
use super::cipher::Cipher;
use super::gate::Gate;
use super::messages::{self, Action, Call, ChunkId, Request};
use super::registry::{Application, Registry};
use super::sasl::{self, Sasl};

/// A refusal may quote what the caller sent.
const REFUSAL_BYTES: usize = 1 << 10;
const MAX_DIRS_ANSWER_BYTES: usize = 4 << 20;
/// What a stream takes besides its blocks and its executor's paths.
const STREAM_BYTES: usize = 512;

pub struct Session {
    registry: Arc<Registry>,
    gate: Arc<Gate>,
    peer: Peer,
    sasl: Sasl,
    /// The one application for which the connection acts, and its user.
    admitted: Option<(ApplicationId, String)>,
    /// The auth engine's challenge could be a replay. Only an encrypted request shows that it is not.
    awaits_proof: bool,
    /// A stream belongs to its connection, so no other can name it.
    streams: BTreeMap<i64, Stream>,
    streams_opened: i64,
    stream_bytes: usize,
    /// The files that were read last, and for which stream.
    last_output: (i64, Option<MapOutput>),
}

/// Blocks that a call has named, and that the client then asks for in order.
struct Stream {
    executor: Executor,
    blocks: Vec<Block>,
}

#[derive(Default)]
pub struct Reply {
    pub frame: Vec<u8>,
    pub body: Option<Segment>,
    pub then: Then,
}

#[derive(Default)]
pub enum Then {
    #[default]
    GoOn,
    /// All that follows this reply, in both directions.
    Encrypt(Cipher),
    /// So many bytes of the request.
    Discard(u64),
    HangUp,
}

impl Session {
    pub fn new(registry: Arc<Registry>, gate: Arc<Gate>, peer: Peer) -> Self {
        Self {
            registry,
            gate,
            peer,
            sasl: Sasl::default(),
            admitted: None,
            awaits_proof: false,
            streams: BTreeMap::new(),
            streams_opened: 0,
            stream_bytes: 0,
            last_output: (0, None),
        }
    }

    /// Known once the caller has been admitted, and is no replay.
    pub fn user(&self) -> Option<&str> {
        self.admitted.as_ref().filter(|_| !self.awaits_proof).map(|(_, user)| user.as_str())
    }

    pub fn held_bytes(&self) -> usize {
        self.stream_bytes
    }

    /// Fails if the frame is no request at all.
    pub fn answer(&mut self, frame: &[u8]) -> Result<Reply> {
        let mut reply = Reply::default();
        match Request::parse(frame)? {
            // As with Spark's own service, the client may then fall back to SASL on this connection.
            Request::Call { id, body: [auth_engine::RETIRED_TAG, ..] } => {
                let reason = "spark.network.crypto.enabled needs Spark 3.1.3 or later; use SASL";
                reply.frame = messages::call_failure(id, reason);
            }
            Request::Call { id, body } => {
                let answered = match body.first() {
                    Some(&(auth_engine::TAG | sasl::TAG)) => self.authenticate(body),
                    _ => self.call(body).map(|answer| (answer, Then::GoOn)),
                };
                (reply.frame, reply.then) = match answered {
                    Ok((answer, then)) => (messages::call_success(id, &answer), then),
                    Err(error) => {
                        let then = if self.admitted.is_some() { Then::GoOn } else { Then::HangUp };
                        (messages::call_failure(id, &refusal(&error)), then)
                    }
                };
            }
            Request::Chunk(id) => match self.chunk(id) {
                Ok(segment) => {
                    (reply.frame, reply.body) = (id.success(segment.length), Some(segment))
                }
                Err(error) => reply.frame = id.failure(&refusal(&error)),
            },
            Request::Push { id, following } => {
                (reply.frame, reply.then) = (messages::push_failure(id), Then::Discard(following));
            }
            Request::OneWay => {}
        }
        self.awaits_proof = matches!(reply.then, Then::Encrypt(Cipher::Undecided(_)));
        Ok(reply)
    }

    fn authenticate(&mut self, body: &[u8]) -> Result<(Vec<u8>, Then)> {
        ensure!(self.admitted.is_none(), "this connection has been admitted already");
        let (application, answer, cipher) = if body[0] == auth_engine::TAG {
            let challenge = AuthMessage::parse(body)?;
            let application = self.application_with_secret(challenge.application)?;
            let (answer, keys) = challenge.answer(&application.secret)?;
            (application, answer, Cipher::Undecided(keys))
        } else {
            let (name, token) = sasl::parse(body)?;
            let application = self.application_with_secret(name)?;
            if token.is_empty() {
                return Ok((self.sasl.challenge(), Then::GoOn));
            }
            let (answer, layer) = self.sasl.verify(token, &application.secret)?;
            (application, answer, layer.map_or(Cipher::None, |layer| Cipher::Sasl(layer.into())))
        };
        self.admitted = Some((application.id, application.user));
        Ok((answer, Then::Encrypt(cipher)))
    }

    fn application_with_secret(&self, name: &str) -> Result<Application> {
        let application = self.registry.application(name)?;
        ensure!(!application.secret.is_empty(), "{name} did not give this node a secret");
        Ok(application)
    }

    fn admit(&mut self, name: &str) -> Result<ApplicationId> {
        if let Some((id, _)) = self.admitted {
            ensure!(
                id.to_string() == name,
                "Client for {id} not authorized for application {name}."
            );
            return Ok(id);
        }
        let application = self.registry.application(name)?;
        self.gate.admit(&application, self.peer)?;
        self.admitted = Some((application.id, application.user));
        Ok(application.id)
    }

    fn call(&mut self, body: &[u8]) -> Result<Vec<u8>> {
        let Call { application: name, action } = Call::parse(body)?;
        let application = self.admit(name)?;
        let registry = self.registry.clone();
        let find = |executor| registry.executor(application, executor);
        Ok(match action {
            Action::Register { executor, dirs, sub_dirs } => {
                let folders = registry.application(name)?.folders;
                registry.register(
                    application,
                    executor,
                    &Executor::new(&dirs, sub_dirs, &folders)?,
                )?;
                Vec::new()
            }
            Action::Open { executor, blocks } => {
                self.open(Stream { executor: find(executor)?, blocks })?
            }
            Action::Remove { executor, files } => {
                let executor = find(executor)?;
                messages::blocks_removed(files.iter().filter(|name| executor.remove(name)).count())
            }
            Action::GetDirs { executors } => {
                let executors = Vec::from_iter(BTreeSet::from_iter(executors));
                let (mut dirs, mut bytes) = (Vec::new(), 0);
                for id in &executors {
                    let executor = find(id)?;
                    bytes += executor.encoded_len();
                    ensure!(bytes <= MAX_DIRS_ANSWER_BYTES, "ask about fewer executors at a time");
                    dirs.push(executor.paths());
                }
                messages::local_dirs(&executors, &dirs)
            }
            Action::Diagnose { executor, block, checksum, algorithm } => {
                messages::corruption_cause(
                    find(executor)?.diagnose(block, checksum, algorithm) as u8
                )
            }
        })
    }

    fn open(&mut self, stream: Stream) -> Result<Vec<u8>> {
        ensure!(!stream.blocks.is_empty(), "the request names no block");
        self.streams_opened += 1;
        self.stream_bytes += stream.bytes();
        let handle = messages::stream_handle(self.streams_opened, stream.blocks.len());
        self.streams.insert(self.streams_opened, stream);
        Ok(handle)
    }

    /// A stream ends when its last block is asked for.
    fn chunk(&mut self, id: ChunkId) -> Result<Segment> {
        let stream = self.streams.get(&id.stream).context("this connection has no such stream")?;
        let block = stream.blocks.get(id.index as usize).context("the stream has no such block")?;
        if self.last_output.0 != id.stream {
            self.last_output = (id.stream, None);
        }
        let found = stream.executor.find(*block, &mut self.last_output.1);
        if id.index as usize + 1 == stream.blocks.len() {
            self.stream_bytes -= stream.bytes();
            self.streams.remove(&id.stream);
            self.last_output.1 = None;
        }
        found
    }
}

impl Stream {
    fn bytes(&self) -> usize {
        // A path takes more room in memory than on disk, as each of its parts is a string.
        STREAM_BYTES + 4 * self.executor.encoded_len() + self.blocks.capacity() * size_of::<Block>()
    }
}

fn refusal(error: &anyhow::Error) -> String {
    let mut text = format!("{error:#}");
    cut(&mut text, REFUSAL_BYTES);
    text
}
