//! Logs that nodes have uploaded. They are read with the caller's own rights, as `yarn logs` does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use triply_proto::v1::{ApplicationId, NodeId};
use triply_storage::{Archive, INCOMPLETE, Login, NodeFile, locate};

use super::log::{Contents, Log, LogKey, Selection};

const READ_BYTES: u64 = 1 << 20;
/// A node that leaves files out of an upload says why, in a file named [`INCOMPLETE`].
const OMISSION_BYTES: u64 = 1 << 10;

/// One node's chosen logs, copied out of its files, in which one cannot seek to a line.
/// Pieces with one name make one log, in the order of their uploads.
pub struct Unpacked {
    pub contents: Contents,
    spool: Arc<File>,
    /// Where in the spool each log's pieces are.
    pieces: BTreeMap<LogKey, Vec<Range<u64>>>,
}

pub struct Search {
    pub archive: String,
    pub application: ApplicationId,
    /// The names under which its logs may be filed. Without any, every user's folder is tried.
    pub owners: Vec<String>,
    pub selection: Selection,
    /// Nodes that have been read, each with its last roll. Only what they have moved is wanted.
    pub at_hand: BTreeMap<NodeId, Option<u64>>,
}

/// Each node that has a file. One damaged file does not hide the others.
type Found = Vec<(NodeId, Result<Unpacked>)>;

impl Search {
    pub async fn run(self) -> Result<Found> {
        let context = format!("cannot read the archive {}", self.archive);
        tokio::task::spawn_blocking(move || self.unpack_all()).await?.context(context)
    }

    fn unpack_all(&self) -> Result<Found> {
        let archive = Archive::open(&locate(&self.archive, Path::new("."))?, Login::Process)?;
        let mut files = match &self.owners[..] {
            [owner] => archive.files(owner, self.application)?,
            owners => {
                let owners = if owners.is_empty() { archive.users()? } else { owners.to_vec() };
                let readable = |user: String| archive.files(&user, self.application).ok();
                owners.into_iter().filter_map(readable).flatten().collect()
            }
        };
        let spool = Arc::new(tempfile::tempfile().context("cannot make a temporary file")?);
        files.retain(|file| match self.at_hand.get(&file.node) {
            Some(last_roll) => last_roll.is_some_and(|last_roll| file.is_roll_up_to(last_roll)),
            None => true,
        });
        let unpack =
            |files: &[NodeFile]| (files[0].node.clone(), self.unpack(&archive, files, &spool));
        Ok(files.chunk_by(|a, b| a.node == b.node).map(unpack).collect())
    }

    /// `files` are one node's.
    fn unpack(&self, archive: &Archive, files: &[NodeFile], spool: &Arc<File>) -> Result<Unpacked> {
        let (contents, pieces) = Default::default();
        let mut unpacked = Unpacked { contents, spool: spool.clone(), pieces };
        let mut faults = Vec::new();
        for file in files {
            let added = unpacked.add(archive, file, &self.selection);
            faults.extend(added.with_context(|| format!("cannot read {}", file.path)).err());
        }
        if faults.len() == files.len() {
            return Err(faults.remove(0));
        }
        let Unpacked { contents, pieces, .. } = &mut unpacked;
        contents.omission = faults.first().map(|fault| format!("{fault:#}"));
        contents.last_roll = files.last().and_then(|file| file.stamp);
        contents.logs.extend(pieces.iter().map(|((container, name), pieces)| Log {
            container: *container,
            name: name.clone(),
            node: files[0].node.clone(),
            start: 0,
            size: pieces.iter().map(|piece| piece.end - piece.start).sum(),
            modified_ms: 0,
            finished: true,
        }));
        Ok(unpacked)
    }
}

impl Unpacked {
    fn add(&mut self, archive: &Archive, file: &NodeFile, selection: &Selection) -> Result<()> {
        let Some(input) = archive.read(file)? else { return Ok(()) };
        let wanted = |container| selection.includes_container(container);
        Ok(triply_hadoop::logs::read(input, wanted, |container, stored| {
            let omission = self.contents.containers.entry(container).or_default();
            if stored.name == INCOMPLETE {
                let mut why = Vec::new();
                stored.content.take(OMISSION_BYTES).read_to_end(&mut why)?;
                *omission = Some(String::from_utf8_lossy(&why).trim_end().to_owned());
            } else if selection.includes_file(&stored.name) {
                let start = (&*self.spool).stream_position()?;
                let length = io::copy(stored.content, &mut &*self.spool)?;
                self.pieces
                    .entry((container, stored.name))
                    .or_default()
                    .push(start..start + length);
            }
            Ok(())
        })?)
    }

    /// The first [`READ_BYTES`] of `range`.
    pub fn read(&self, log: &Log, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut data = vec![0; READ_BYTES.min(range.end - range.start) as usize];
        let (mut rest, mut skipped) = (&mut data[..], range.start);
        for piece in self.pieces.get(&log.key()).ok_or(io::ErrorKind::NotFound)? {
            let start = piece.end.min(piece.start + skipped);
            skipped -= start - piece.start;
            let length = rest.len().min((piece.end - start) as usize);
            let (part, after) = rest.split_at_mut(length);
            self.spool.read_exact_at(part, start)?;
            rest = after;
        }
        Ok(data)
    }
}
