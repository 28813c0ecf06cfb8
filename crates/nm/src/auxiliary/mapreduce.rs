//! The `mapreduce_shuffle` service. A caller proves itself with its job's secret, from any host.
//!
//! Hadoop's counterpart is `ShuffleHandler`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;
use triply_hadoop::shuffle::{JobSecret, Part, SERVICE, VERSION_HEADERS, application_of, metadata};
use triply_net::blocking::spawn_in_turn;
use triply_proto::v1::ApplicationId;
use triply_storage::tree;

use super::budget::Budget;
use super::service::{AuxService, Client};
use super::turns::Turns;
use crate::config::Config;

const MAX_REPLIES: usize = 1024;
const MAX_MAPS: usize = 1000;
/// Enough for a million reducers.
const MAX_INDEX_BYTES: u64 = 24 << 20;
const CHUNK_BYTES: usize = 128 << 10;
/// A reducer that reads nothing for this long loses its reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

type Refusal = (StatusCode, String);

pub struct MapReduceShuffle {
    /// It is served at the node's HTTP port.
    port: u16,
    /// Each with its data, which holds the job's secret.
    jobs: Mutex<BTreeMap<ApplicationId, (Client, Bytes)>>,
    /// Reducers that stall must leave room for other users' jobs.
    replies: Arc<Budget>,
    searches: Arc<Turns>,
}

impl MapReduceShuffle {
    pub fn new(config: &Config) -> Self {
        Self {
            port: config.listen.http_port,
            jobs: Mutex::default(),
            replies: Budget::new(MAX_REPLIES),
            searches: Turns::new(),
        }
    }

    /// The job, and the node's answer to the caller's proof.
    fn authenticate(
        &self,
        id: ApplicationId,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<(Client, String), Refusal> {
        let prove = |(job, data): (Client, Bytes)| {
            let (target, proof) =
                (uri.path_and_query()?.as_str(), headers.get("urlhash")?.to_str().ok()?);
            Some((job, JobSecret::parse(data).ok()?.reply_hash(self.port, target, proof)?))
        };
        let known = self.jobs.lock().get(&id).cloned();
        let reason = || format!("`UrlHash` is wrong, or this node holds no output of {id}");
        known.and_then(prove).ok_or_else(|| (StatusCode::UNAUTHORIZED, reason()))
    }
}

impl AuxService for MapReduceShuffle {
    fn name(&self) -> &'static str {
        SERVICE
    }

    fn metadata(&self) -> Bytes {
        metadata(self.port)
    }

    fn initialize(&self, client: Client, data: &Bytes) -> Result<()> {
        self.jobs.lock().insert(client.id, (client, data.clone()));
        Ok(())
    }

    fn stop(&self, id: ApplicationId) {
        self.jobs.lock().remove(&id);
    }

    fn routes(self: Arc<Self>) -> Router {
        Router::new().route("/mapOutput", get(map_output)).with_state(self)
    }
}

async fn map_output(
    State(shuffle): State<Arc<MapReduceShuffle>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let proved = Request::parse(&uri, &headers).and_then(|request| {
        Ok((shuffle.authenticate(request.application, &uri, &headers)?, request))
    });
    let ((job, reply_hash), request) = match proved {
        Ok(proved) => proved,
        Err((status, reason)) => return (status, VERSION_HEADERS, reason).into_response(),
    };
    let Some(permit) = shuffle.replies.take(&job.user, 1) else {
        // Hadoop reads this header as milliseconds.
        return (StatusCode::TOO_MANY_REQUESTS, VERSION_HEADERS, [("retry-after", "1000")])
            .into_response();
    };
    let turn = shuffle.searches.take(&job.user).await;
    let search = spawn_in_turn(turn, move || request.find_outputs(&job.folders));
    let outputs = match search.await.unwrap_or_else(|ended| Err(ended.into())) {
        Ok(outputs) => outputs,
        Err(error) => {
            let reason = format!("{error:#}");
            return (StatusCode::INTERNAL_SERVER_ERROR, VERSION_HEADERS, reason).into_response();
        }
    };

    let length: u64 =
        outputs.iter().map(|output| output.header.len() as u64 + output.part.length).sum();
    let (sender, mut chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        if let Err(error) = send(outputs, sender).await {
            tracing::debug!("a reply of the shuffle was cut short: {error:#}");
        }
        drop(permit);
    });
    let headers = [("replyhash", reply_hash), ("content-length", length.to_string())];
    let body = Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)));
    (VERSION_HEADERS, headers, body).into_response()
}

async fn send(outputs: Vec<MapOutput>, reply: mpsc::Sender<io::Result<Bytes>>) -> Result<()> {
    for MapOutput { header, part, data } in outputs {
        reply.send_timeout(Ok(header.into()), STALL_TIMEOUT).await?;
        let file = spawn_blocking(move || {
            let mut file = data.open()?;
            file.seek(SeekFrom::Start(part.offset))?;
            anyhow::Ok(tokio::fs::File::from_std(file))
        });
        let mut chunks = ReaderStream::with_capacity(file.await??.take(part.length), CHUNK_BYTES);
        while let Some(chunk) = chunks.next().await {
            reply.send_timeout(Ok(chunk?), STALL_TIMEOUT).await?;
        }
    }
    Ok(())
}

struct Request {
    application: ApplicationId,
    reducer: u32,
    maps: Vec<String>,
}

struct MapOutput {
    header: Vec<u8>,
    part: Part,
    data: TaskFile,
}

impl Request {
    fn parse(uri: &Uri, headers: &HeaderMap) -> Result<Self, Refusal> {
        let bad = |reason: &str| (StatusCode::BAD_REQUEST, reason.to_owned());
        let is_sent =
            |(name, value): &(&str, &str)| headers.get(*name).is_some_and(|sent| sent == value);
        if !VERSION_HEADERS.iter().all(is_sent) {
            return Err(bad("the headers `name` and `version` must be `mapreduce` and `1.0.0`"));
        }
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let values =
            |key: &'static str| query.filter(move |(name, _)| name == key).map(|(_, value)| value);
        let application = values("job").next().and_then(|job| application_of(&job));
        let reducer = values("reduce").next().and_then(|number| number.parse().ok());
        let maps: Vec<_> = values("map")
            .flat_map(|list| list.split(',').map(String::from).collect::<Vec<_>>())
            .collect();
        let is_plain =
            |map: &String| !map.is_empty() && !map.starts_with('.') && !map.contains('/');
        if !(1..=MAX_MAPS).contains(&maps.len()) || !maps.iter().all(is_plain) {
            return Err(bad(&format!("`map` must list from 1 to {MAX_MAPS} ids of maps")));
        }
        Ok(Self {
            application: application.ok_or_else(|| bad("`job` must be a job's id"))?,
            reducer: reducer.ok_or_else(|| bad("`reduce` must be a number"))?,
            maps,
        })
    }

    /// This blocks.
    fn find_outputs(&self, folders: &[PathBuf]) -> Result<Vec<MapOutput>> {
        let find = |map: &String| {
            let index = TaskFile::find(folders, map, "file.out.index")?.open()?;
            let index_bytes = index.metadata()?.len();
            ensure!(index_bytes <= MAX_INDEX_BYTES, "its index is too large");
            let part = Part::find(index, index_bytes, self.reducer)?
                .context("its index is damaged, or has no such reducer")?;
            let data = TaskFile::find(folders, map, "file.out")?;
            let size = data.open()?.metadata()?.len();
            ensure!(
                part.offset.saturating_add(part.length) <= size,
                "it is shorter than its index says"
            );
            Ok(MapOutput { header: part.header(map), part, data })
        };
        self.maps
            .iter()
            .map(|map| find(map).with_context(|| format!("the output of {map:?}")))
            .collect()
    }
}

/// A file of one map, in an application's folder, where any name may be a link to anything.
struct TaskFile {
    application_folder: PathBuf,
    map: String,
    name: &'static str,
}

impl TaskFile {
    fn find(folders: &[PathBuf], map: &str, name: &'static str) -> Result<Self> {
        let within =
            |folder: &PathBuf| Self { application_folder: folder.clone(), map: map.into(), name };
        let found = folders.iter().map(within).find(|file| file.open().is_ok());
        found.with_context(|| format!("this node has no {name} that is the job's own plain file"))
    }

    /// The owners must match, or a hard link would let a user read with the node's rights.
    fn open(&self) -> Result<File> {
        let file = tree::open_file(&self.application_folder, &["output", &self.map], self.name)?;
        let owner = self.application_folder.metadata()?.uid();
        ensure!(file.metadata()?.uid() == owner, "it is not the job's own file");
        Ok(file)
    }
}
