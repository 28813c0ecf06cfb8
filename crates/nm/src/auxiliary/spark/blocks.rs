//! An executor's blocks on disk, laid out as Spark's `DiskBlockManager` does it.
//!
//! The application controls every name below its own folder. So no link is followed from there on,
//! and a file is read only if that folder's owner owns it too.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use triply_storage::tree;

const MAX_DEPTH: usize = 8;
/// A larger block is not read again to find out who corrupted it.
const MAX_DIAGNOSED_BYTES: u64 = 256 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Block {
    /// The partitions from `start` up to `end` of one map's output.
    Shuffle { shuffle: u32, map: i64, start: u32, end: u32 },
    /// A partition of a cached RDD.
    Rdd { rdd: u32, split: u32 },
}

/// Spark's `Cause`, in its order.
pub enum Corruption {
    Disk,
    Network,
    Unknown,
    None,
    UnsupportedAlgorithm,
}

/// Where one executor keeps its blocks. The registry stores this.
#[derive(Clone, PartialEq, Message)]
pub struct Executor {
    #[prost(message, repeated, tag = "1")]
    dirs: Vec<LocalDir>,
    #[prost(uint32, tag = "2")]
    sub_dirs: u32,
}

#[derive(Clone, PartialEq, Message)]
struct LocalDir {
    /// One of the application's own folders. Its path is the node's, and can be trusted.
    #[prost(string, tag = "1")]
    root: String,
    #[prost(string, repeated, tag = "2")]
    below: Vec<String>,
}

/// The part of a file that has yet to be sent.
pub struct Segment {
    pub file: Arc<File>,
    pub offset: u64,
    pub length: u64,
}

/// One map's two files. A request names its partitions one after another, so they are kept open.
pub struct MapOutput {
    id: (u32, i64),
    index: File,
    data: Arc<File>,
    data_bytes: u64,
}

impl Block {
    pub fn partition(shuffle: u32, map: i64, partition: u32) -> Self {
        Self::Shuffle { shuffle, map, start: partition, end: partition.saturating_add(1) }
    }

    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.splitn(5, '_').collect::<Vec<_>>()[..] {
            ["shuffle", shuffle, map, partition] => {
                Self::partition(shuffle.parse()?, map.parse()?, partition.parse()?)
            }
            ["rdd", rdd, split] => Self::Rdd { rdd: rdd.parse()?, split: split.parse()? },
            _ => bail!("only the blocks of shuffles and of RDDs are served, and not {name:?}"),
        })
    }
}

impl Executor {
    /// Each of `dirs` must lie in one of the application's `folders`.
    pub fn new(dirs: &[&str], sub_dirs: u32, folders: &[PathBuf]) -> Result<Self> {
        ensure!(!dirs.is_empty() && sub_dirs > 0, "an executor needs at least one folder");
        // Spark resolves the links in a path, and the site may have one above the folders.
        let resolved = folders.iter().filter_map(|folder| folder.canonicalize().ok());
        let roots: Vec<_> = resolved.chain(folders.iter().cloned()).collect();
        let locate = |dir: &&str| {
            let found = roots.iter().find_map(|root| LocalDir::within(root, Path::new(dir)));
            found.with_context(|| format!("{dir:?} is not within the application's `LOCAL_DIRS`"))
        };
        Ok(Self { dirs: dirs.iter().map(locate).collect::<Result<_>>()?, sub_dirs })
    }

    pub fn paths(&self) -> Vec<String> {
        let path = |dir: &LocalDir| [&[dir.root.clone()][..], &dir.below].concat().join("/");
        self.dirs.iter().map(path).collect()
    }

    /// `last` is the output that the caller read last, from this executor.
    pub fn find(&self, block: Block, last: &mut Option<MapOutput>) -> Result<Segment> {
        match block {
            Block::Rdd { rdd, split } => {
                let (file, length) = self.open(&format!("rdd_{rdd}_{split}"))?;
                Ok(Segment { file: Arc::new(file), offset: 0, length })
            }
            Block::Shuffle { shuffle, map, start, end } => {
                let output = match last.take().filter(|last| last.id == (shuffle, map)) {
                    Some(same) => same,
                    None => self.open_output(shuffle, map)?,
                };
                let found = last.insert(output).segment(start, end);
                found.with_context(|| format!("cannot find shuffle_{shuffle}_{map}_{start}"))
            }
        }
    }

    /// Whether there was such a file.
    pub fn remove(&self, name: &str) -> bool {
        self.at(name, |root, folders| tree::remove_file(root, folders, name)).is_ok()
    }

    /// Compares the checksum of what a reader got with the writer's, and with the block as it is now.
    pub fn diagnose(&self, block: Block, readers: i64, algorithm: &str) -> Corruption {
        if !["ADLER32", "CRC32"].contains(&algorithm) {
            return Corruption::UnsupportedAlgorithm;
        }
        match self.checksums(block, algorithm) {
            Ok((writers, present)) if writers != present => Corruption::Disk,
            Ok((writers, _)) if writers != readers as u64 => Corruption::Network,
            Ok(_) => Corruption::None,
            Err(_) => Corruption::Unknown,
        }
    }

    fn checksums(&self, block: Block, algorithm: &str) -> Result<(u64, u64)> {
        let Block::Shuffle { shuffle, map, start, .. } = block else { bail!("it has no checksum") };
        let (listed, _) = self.open(&format!("shuffle_{shuffle}_{map}_0.checksum.{algorithm}"))?;
        let mut segment = self.find(block, &mut None)?;
        ensure!(segment.length <= MAX_DIAGNOSED_BYTES, "it is too large");
        let (mut adler, mut crc) = (adler2::Adler32::new(), crc32fast::Hasher::new());
        while segment.length > 0 {
            let mut part = Vec::new();
            segment.read_into(&mut part, READ_BYTES)?;
            adler.write_slice(&part);
            crc.update(&part);
        }
        let present = if algorithm == "CRC32" { crc.finalize() } else { adler.checksum() };
        Ok((read_long(&listed, start)?, present.into()))
    }

    fn open_output(&self, shuffle: u32, map: i64) -> Result<MapOutput> {
        let (index, _) = self.open(&format!("shuffle_{shuffle}_{map}_0.index"))?;
        let (data, data_bytes) = self.open(&format!("shuffle_{shuffle}_{map}_0.data"))?;
        Ok(MapOutput { id: (shuffle, map), index, data: Arc::new(data), data_bytes })
    }

    /// The owners must match, or a hard link would let a user read with the node's rights.
    fn open(&self, name: &str) -> Result<(File, u64)> {
        let open = |root: &Path, folders: &[&str]| {
            let file = tree::open_file(root, folders, name)?;
            let metadata = file.metadata()?;
            ensure!(
                metadata.uid() == root.metadata()?.uid(),
                "it is not the application's own file"
            );
            Ok((file, metadata.len()))
        };
        self.at(name, open).with_context(|| format!("cannot open {name}"))
    }

    /// Gives `act` the folder to which `name` hashes: a root, and the way down from there.
    fn at<T>(&self, name: &str, act: impl FnOnce(&Path, &[&str]) -> T) -> T {
        let hash = java_hash(name).checked_abs().unwrap_or(0) as usize;
        let dir = &self.dirs[hash % self.dirs.len()];
        let sub_dir = format!("{:02x}", hash / self.dirs.len() % self.sub_dirs as usize);
        let folders: Vec<_> = dir.below.iter().chain([&sub_dir]).map(String::as_str).collect();
        act(Path::new(&dir.root), &folders)
    }
}

impl LocalDir {
    fn within(root: &Path, dir: &Path) -> Option<Self> {
        let plain = |part: Component| match part {
            Component::Normal(name) => name.to_str().map(String::from),
            _ => None,
        };
        let below: Vec<_> =
            dir.strip_prefix(root).ok()?.components().map(plain).collect::<Option<_>>()?;
        let root = root.to_str()?.to_owned();
        (below.len() <= MAX_DEPTH).then_some(Self { root, below })
    }
}

impl MapOutput {
    /// The index holds the offset at which each partition starts, and then the file's length.
    fn segment(&self, start: u32, end: u32) -> Result<Segment> {
        let (from, to) = (read_long(&self.index, start)?, read_long(&self.index, end)?);
        ensure!(from <= to && to <= self.data_bytes, "its index does not fit its data");
        Ok(Segment { file: self.data.clone(), offset: from, length: to - from })
    }
}

impl Segment {
    /// Appends its next bytes, `most` at most.
    pub fn read_into(&mut self, out: &mut Vec<u8>, most: usize) -> Result<()> {
        let (start, count) = (out.len(), self.length.min(most as u64));
        out.resize(start + count as usize, 0);
        self.file.read_exact_at(&mut out[start..], self.offset)?;
        self.advance(count);
        Ok(())
    }

    pub fn advance(&mut self, count: u64) {
        (self.offset, self.length) = (self.offset + count, self.length - count);
    }
}

fn read_long(file: &File, position: u32) -> Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 8 * u64::from(position)).context("it has no such partition")?;
    Ok(u64::from_be_bytes(bytes))
}

/// `String.hashCode`.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}
