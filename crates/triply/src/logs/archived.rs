//! Logs that nodes have uploaded. They are read with the caller's own rights, as `yarn logs` does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use triply_proto::v1::{ApplicationId, NodeId};
use triply_storage::{Archive, INCOMPLETE, locate};

use super::log::{Contents, Log, LogKey, Selection};

const READ_BYTES: u64 = 1 << 20;
/// A node that leaves files out of an upload says why, in a file named [`INCOMPLETE`].
const OMISSION_BYTES: u64 = 1 << 10;

/// One node's chosen logs, copied out of its file, in which one cannot seek to a line.
pub struct Unpacked {
    pub contents: Contents,
    spool: Arc<File>,
    starts: BTreeMap<LogKey, u64>,
}

pub struct Search {
    pub archive: String,
    pub application: ApplicationId,
    /// Without it, every user's folder is tried.
    pub owner: Option<String>,
    pub selection: Selection,
    /// Nodes whose logs are at hand already.
    pub except: BTreeSet<NodeId>,
}

/// Each node that has a file. One damaged file does not hide the others.
type Found = Vec<(NodeId, Result<Unpacked>)>;

impl Search {
    pub async fn run(self) -> Result<Found> {
        let context = format!("cannot read the archive {}", self.archive);
        tokio::task::spawn_blocking(move || self.unpack_all()).await?.context(context)
    }

    fn unpack_all(&self) -> Result<Found> {
        let archive = Archive::open(&locate(&self.archive, Path::new("."))?, None)?;
        let files = match &self.owner {
            Some(owner) => archive.files(owner, self.application)?,
            None => {
                let readable = |user: String| archive.files(&user, self.application).ok();
                archive.users()?.into_iter().filter_map(readable).flatten().collect()
            }
        };
        let spool = Arc::new(tempfile::tempfile().context("cannot make a temporary file")?);
        let unpack = |(node, file): (NodeId, String)| {
            let unpacked = self.unpack(&archive, &file, &node, &spool);
            (node, unpacked.with_context(|| format!("cannot read {file}")))
        };
        Ok(files.into_iter().filter(|(node, _)| !self.except.contains(node)).map(unpack).collect())
    }

    fn unpack(
        &self,
        archive: &Archive,
        file: &str,
        node: &NodeId,
        spool: &Arc<File>,
    ) -> Result<Unpacked> {
        let (mut contents, mut starts) = (Contents::default(), BTreeMap::new());
        let wanted = |container| self.selection.includes_container(container);
        triply_hadoop::logs::read(archive.read(file)?, wanted, |container, stored| {
            let omission = contents.containers.entry(container).or_default();
            if stored.name == INCOMPLETE {
                let mut why = Vec::new();
                stored.content.take(OMISSION_BYTES).read_to_end(&mut why)?;
                *omission = Some(String::from_utf8_lossy(&why).trim_end().to_owned());
            } else if self.selection.includes_file(&stored.name) {
                let (name, size, node) = (stored.name, stored.size, node.clone());
                let log = Log { container, name, node, size, modified_ms: 0, finished: true };
                starts.insert(log.key(), (&**spool).stream_position()?);
                io::copy(stored.content, &mut &**spool)?;
                contents.logs.push(log);
            }
            Ok(())
        })?;
        Ok(Unpacked { contents, spool: spool.clone(), starts })
    }
}

impl Unpacked {
    /// The first part of `range`.
    pub fn read(&self, log: &Log, range: Range<u64>) -> io::Result<Vec<u8>> {
        let start = self.starts.get(&log.key()).ok_or(io::ErrorKind::NotFound)?;
        let mut data = vec![0; READ_BYTES.min(range.end - range.start) as usize];
        self.spool.read_exact_at(&mut data, start + range.start)?;
        Ok(data)
    }
}
