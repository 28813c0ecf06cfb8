//! The applications that use the service, and their executors.
//!
//! It lives in files and nothing is cached. So it outlasts the process, takes no memory, and can be
//! shared by the nodes of one host, to which Spark gives one port. Each application has a folder:
//!
//! | File | Holds |
//! |---|---|
//! | `nodes/PORT` | What the node with that port knows: the user, the secret and its own folders |
//! | `executors/ID` | Where that executor keeps its blocks. The id is in hex |

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prost::Message;
use triply_proto::v1::ApplicationId;

use super::blocks::Executor;
use crate::auxiliary::service::Client;
use crate::disks::{entries_named, remove_tree};
use crate::record::{seal, unseal};

/// Of one application, over its life.
const MAX_EXECUTORS: usize = 20_000;
const MAX_EXECUTOR_BYTES: usize = 16 << 10;
const MAX_ID_BYTES: usize = 100;

pub struct Registry {
    folder: PathBuf,
    /// Names this node among those that share the folder.
    node_port: u16,
}

pub struct Application {
    pub id: ApplicationId,
    pub user: String,
    /// Empty if it does not authenticate.
    pub secret: Vec<u8>,
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, PartialEq, Message)]
struct NodeEntry {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(bytes = "vec", tag = "2")]
    secret: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    folders: Vec<String>,
}

impl Registry {
    pub fn new(folder: PathBuf, node_port: u16) -> Self {
        Self { folder, node_port }
    }

    pub fn join(&self, client: &Client, secret: Vec<u8>) -> Result<()> {
        let folders = client.folders.iter().map(|folder| folder.display().to_string()).collect();
        let entry = NodeEntry { user: client.user.clone(), secret, folders };
        let file = self.nodes_of(client.id).join(self.node_port.to_string());
        if read(&file).as_ref() == Some(&entry) {
            return Ok(());
        }
        for folder in [self.nodes_of(client.id), self.executors_of(client.id)] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.with_context(|| format!("cannot make {folder:?}"))?;
        }
        write(&file, &entry)
    }

    /// The last node to leave removes the rest.
    pub fn leave(&self, id: ApplicationId) {
        fs::remove_file(self.nodes_of(id).join(self.node_port.to_string())).ok();
        if entries_named::<u16>(&self.nodes_of(id)).next().is_none() {
            remove_tree(&self.folder.join(id.to_string()));
        }
    }

    pub fn applications(&self) -> Vec<ApplicationId> {
        entries_named(&self.folder).map(|(id, _)| id).collect()
    }

    pub fn application(&self, id: &str) -> Result<Application> {
        let id = id.parse().ok().context("the caller gave no application's id")?;
        let mut files: Vec<_> =
            entries_named::<u16>(&self.nodes_of(id)).map(|(_, it)| it).collect();
        // A new attempt may bring a new secret, and not to every node.
        files.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
        let mut entries: Vec<NodeEntry> = files.iter().filter_map(|file| read(file)).collect();
        let folders = entries.iter().flat_map(|entry| &entry.folders).map(PathBuf::from).collect();
        let NodeEntry { user, secret, .. } = entries.pop().with_context(|| {
            format!("{id} is over, or has had no container here that asked for `spark_shuffle`")
        })?;
        Ok(Application { id, user, secret, folders })
    }

    /// A later attempt's executor takes the place of an earlier one's with the same id.
    pub fn register(
        &self,
        application: ApplicationId,
        id: &str,
        executor: &Executor,
    ) -> Result<()> {
        ensure!(
            (1..=MAX_ID_BYTES).contains(&id.len()) && executor.encoded_len() <= MAX_EXECUTOR_BYTES,
            "an executor's id may take {MAX_ID_BYTES} bytes, and its folders {MAX_EXECUTOR_BYTES}"
        );
        let folder = self.executors_of(application);
        ensure!(
            fs::read_dir(&folder)?.count() < MAX_EXECUTORS,
            "{application} has reached the limit of {MAX_EXECUTORS} executors on one host"
        );
        write(&folder.join(hex::encode(id)), executor)
    }

    pub fn executor(&self, application: ApplicationId, id: &str) -> Result<Executor> {
        read(&self.executors_of(application).join(hex::encode(id))).with_context(|| {
            format!("Executor is not registered (appId={application}, execId={id})")
        })
    }

    fn nodes_of(&self, id: ApplicationId) -> PathBuf {
        self.folder.join(id.to_string()).join("nodes")
    }

    fn executors_of(&self, id: ApplicationId) -> PathBuf {
        self.folder.join(id.to_string()).join("executors")
    }
}

fn read<M: Message + Default>(file: &Path) -> Option<M> {
    M::decode(unseal(&fs::read(file).ok()?)?).ok()
}

/// Readers see the old content or the new. It is not synced: Spark computes lost output again.
fn write(file: &Path, message: &impl Message) -> Result<()> {
    let draft = file.with_file_name(format!("draft-{:016x}", rand::random::<u64>()));
    fs::write(&draft, seal(message.encode_to_vec()))
        .and_then(|()| fs::rename(&draft, file))
        .with_context(|| format!("cannot write {file:?}"))
}
