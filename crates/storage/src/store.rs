//! The few operations that Triply needs, on HDFS or on the local file system.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hdfs_native::client::FileStatus;
use hdfs_native::sync::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::hdfs::{Hdfs, Login, brief, connect};
use crate::tree;

/// What is made in such a folder takes the folder's group, as everything does in HDFS.
const PASSES_GROUP_ON: u32 = 0o2000;

/// The URL of a folder that is given by URL, or by a path from `base`.
pub fn locate(text: &str, base: &Path) -> Result<Url> {
    let text = text.trim();
    ensure!(!text.is_empty(), "it is empty; give a folder or an hdfs: URL");
    let url = match Url::parse(text) {
        Err(url::ParseError::RelativeUrlWithoutBase) => {
            let path = std::path::absolute(base.join(text))?;
            Url::from_file_path(path).ok().context("that is not a path")?
        }
        parsed => parsed.with_context(|| format!("{text:?} is not a URL"))?,
    };
    match url.scheme() {
        "hdfs" | "viewfs" => Ok(url),
        "file" if url.host().is_none() => Ok(url),
        _ => bail!("{text:?} is neither a folder on this host nor an hdfs: or viewfs: URL"),
    }
}

#[allow(clippy::large_enum_variant, reason = "a process has one or two")]
pub enum Store {
    Local,
    Hdfs(Hdfs),
}

pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    /// A name on HDFS, and a uid on a local file system.
    pub owner: String,
    pub modified_ms: u64,
    pub mode: u32,
    pub length: u64,
}

pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

pub enum Output {
    Local(File),
    Hdfs(Box<FileWriter>),
}

impl Store {
    /// The store that `url` names, and the path there. Name services come from `HADOOP_CONF_DIR`.
    pub fn open(url: &Url, login: Login) -> Result<(Self, String)> {
        let path = percent_decode_str(url.path()).decode_utf8()?.into_owned();
        if url.scheme() == "file" {
            return Ok((Self::Local, path));
        }
        Ok((Self::Hdfs(connect(url, login)?), path))
    }

    /// Whether it asks for proof, so that nobody can act for a user by giving that user's name.
    pub fn is_kerberized(&self) -> bool {
        matches!(self, Self::Hdfs(Hdfs { is_kerberized: true, .. }))
    }

    pub fn find(&self, path: &str) -> Result<Option<Entry>> {
        match self {
            Self::Local => match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                found => Ok(Some(Entry::local(Path::new(path), &found?))),
            },
            Self::Hdfs(Hdfs { client, .. }) => match client.get_file_info(path) {
                Err(HdfsError::FileNotFound(_)) => Ok(None),
                found => Ok(Some(found.map_err(brief)?.into())),
            },
        }
    }

    /// Nothing if there is no such folder.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        match self {
            Self::Local => match fs::read_dir(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                entries => {
                    let describe = |entry: fs::DirEntry| {
                        Some(Entry::local(&entry.path(), &entry.metadata().ok()?))
                    };
                    Ok(entries?
                        .filter_map(|entry| entry.map(describe).transpose())
                        .collect::<io::Result<_>>()?)
                }
            },
            Self::Hdfs(Hdfs { client, .. }) => match client.list_status(folder, false) {
                Err(HdfsError::FileNotFound(_)) => Ok(Vec::new()),
                entries => Ok(entries.map_err(brief)?.into_iter().map(Entry::from).collect()),
            },
        }
    }

    /// HDFS leaves out a last block that is still open.
    pub fn read(&self, path: &str) -> Result<Box<dyn Input>> {
        Ok(match self {
            Self::Local => Box::new(File::open(path)?),
            Self::Hdfs(Hdfs { client, .. }) => Box::new(client.read(path).map_err(brief)?),
        })
    }

    /// Replaces any file that is there.
    pub(crate) fn create(&self, path: &str, mode: u32) -> Result<Output> {
        Ok(match self {
            Self::Local => {
                // It may be a link, or a dying process may still write to it.
                fs::remove_file(path).ok();
                Output::Local(File::options().write(true).create_new(true).mode(mode).open(path)?)
            }
            Self::Hdfs(Hdfs { client, .. }) => {
                let options = WriteOptions::default().permission(mode).overwrite(true);
                Output::Hdfs(client.create(path, options).map_err(brief)?.into())
            }
        })
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        match self {
            Self::Local => Ok(fs::rename(from, to)?),
            Self::Hdfs(Hdfs { client, .. }) => client.rename(from, to, true).map_err(brief),
        }
    }

    /// Removes a file, or a folder with all that it holds.
    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        match self {
            Self::Local => Ok(tree::remove(Path::new(path))?),
            Self::Hdfs(Hdfs { client, .. }) => client.delete(path, true).map(drop).map_err(brief),
        }
    }

    /// Makes a folder in which anyone may make one, and nobody may remove another's.
    pub(crate) fn make_common_folder(&self, path: &str) -> Result<()> {
        match self {
            Self::Local => {
                fs::create_dir_all(path)?;
                Ok(fs::set_permissions(path, Permissions::from_mode(0o1777 | PASSES_GROUP_ON))?)
            }
            Self::Hdfs(Hdfs { client, .. }) => {
                // `mkdirs` drops the sticky bit.
                client.mkdirs(path, 0o777, true).map_err(brief)?;
                client.set_permission(path, 0o1777).map_err(brief)
            }
        }
    }

    /// Makes a folder for the caller, and for its parent's group if it inherits that.
    pub(crate) fn make_own_folder(&self, path: &str) -> Result<()> {
        match self {
            Self::Local => {
                let parent = fs::metadata(Path::new(path).parent().context("it is the root")?)?;
                let mode = if parent.mode() & PASSES_GROUP_ON == 0 { 0o700 } else { 0o770 };
                DirBuilder::new().recursive(true).mode(mode).create(path)?;
                let is_own = fs::symlink_metadata(path)?.uid() == nix::unistd::geteuid().as_raw();
                ensure!(is_own, "it belongs to another account, which could read the logs");
                Ok(())
            }
            Self::Hdfs(Hdfs { client, .. }) => client.mkdirs(path, 0o770, true).map_err(brief),
        }
    }
}

impl Entry {
    fn local(path: &Path, metadata: &Metadata) -> Self {
        let modified_ms = metadata.mtime().saturating_mul(1000) + metadata.mtime_nsec() / 1_000_000;
        Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            is_folder: metadata.is_dir(),
            owner: metadata.uid().to_string(),
            modified_ms: modified_ms.try_into().unwrap_or(0),
            mode: metadata.mode(),
            length: metadata.len(),
        }
    }
}

impl From<FileStatus> for Entry {
    fn from(status: FileStatus) -> Self {
        let name = status.path.rsplit('/').next().unwrap_or_default().to_owned();
        Self {
            name,
            is_folder: status.isdir,
            owner: status.owner,
            modified_ms: status.modification_time,
            mode: status.permission.into(),
            length: status.length as u64,
        }
    }
}

impl Output {
    /// Returns once the file would outlast this host.
    pub(crate) fn close(self) -> Result<()> {
        match self {
            Self::Local(file) => Ok(file.sync_all()?),
            Self::Hdfs(mut file) => file.close().map_err(brief),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local(file) => file.write(bytes),
            Self::Hdfs(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_a_url_or_a_path() {
        let url = |text| locate(text, Path::new("/etc/triply")).map(String::from).ok();
        assert_eq!(url(" HDFS://prod/app-logs ").unwrap(), "hdfs://prod/app-logs");
        assert_eq!(url("app logs#1").unwrap(), "file:///etc/triply/app%20logs%231");
        assert_eq!(url("/mnt/logs").unwrap(), "file:///mnt/logs");
        assert_eq!(["", "s3a://bucket/logs", "file://host/logs"].map(url), [None, None, None]);
    }
}
