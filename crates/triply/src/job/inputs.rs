//! The files and archives that a job's tasks find in their folder, and how each gets there.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use triply_client::Upload;
use triply_config::ByteSize;
use triply_proto::limits::LAUNCH_BYTES;

use crate::Usage;

const URL_SCHEMES: [&str; 5] = ["file", "hdfs", "viewfs", "http", "https"];
/// Those that a node unpacks.
const ARCHIVE_SUFFIXES: [&str; 5] = [".tar.gz", ".tgz", ".tar", ".zip", ".jar"];

/// One `--file` or `--archive`.
pub struct Input {
    /// In a task's folder.
    pub(super) name: String,
    pub(super) is_archive: bool,
    source: Source,
}

enum Source {
    Local(PathBuf),
    Url(String),
}

/// How an input reaches the nodes.
pub(super) enum Carriage {
    /// Inside the submission, and inside each task's launch.
    Inline(Vec<u8>),
    Uploaded(Upload),
    Fetched(String),
}

impl Input {
    pub fn file(written: &Path) -> anyhow::Result<Self> {
        Self::new(written, false)
    }

    pub fn archive(written: &Path) -> anyhow::Result<Self> {
        Self::new(written, true)
    }

    /// As in Hadoop, `#NAME` gives it another name. A file's own name may hold a `#` too.
    fn new(written: &Path, is_archive: bool) -> anyhow::Result<Self> {
        let renamed = written.to_str().and_then(|text| text.rsplit_once('#'));
        let (path, alias) = match renamed.filter(|_| !written.exists()) {
            Some((path, alias)) => (Path::new(path), Some(alias)),
            None => (written, None),
        };
        let nameless = || Usage(format!("{} does not name a file", written.display()));
        let (source, own_name) = match path.to_str().filter(|text| text.contains("://")) {
            Some(url) => (Source::Url(url.to_owned()), name_in_url(url)?),
            None => {
                let name = path.file_name().and_then(|name| name.to_str()).ok_or_else(nameless)?;
                (Source::Local(path.to_owned()), name.to_owned())
            }
        };
        let is_packed = ARCHIVE_SUFFIXES.iter().any(|it| own_name.to_lowercase().ends_with(it));
        if is_archive && !is_packed {
            let (path, suffixes) = (path.display(), ARCHIVE_SUFFIXES.join(", "));
            bail!(Usage(format!(
                "{path} cannot be unpacked: its name must end in one of {suffixes}"
            )));
        }
        let name = alias.map_or(own_name, str::to_owned);
        ensure!(Path::new(&name).file_name() == Some(name.as_ref()), nameless());
        Ok(Self { name, is_archive, source })
    }

    /// A local file travels inline if it fits in `room`.
    pub(super) fn carriage(&self, room: usize) -> anyhow::Result<Carriage> {
        let path = match &self.source {
            Source::Url(url) => return Ok(Carriage::Fetched(url.clone())),
            Source::Local(path) => path,
        };
        let shown = path.display();
        ensure!(
            !path.is_dir(),
            "{shown} is a folder; pack it with tar, and give that to --archive"
        );
        if self.is_archive {
            return Ok(Carriage::Uploaded(Upload::open(path)?));
        }
        let mut content = Vec::new();
        File::open(path)
            .and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content))
            .with_context(|| format!("cannot read {shown}"))?;
        if content.len() <= room {
            return Ok(Carriage::Inline(content));
        }
        ensure!(
            path.is_file(),
            "{shown} is too large: pipes and devices may give {} in all; copy it to a file first",
            ByteSize(LAUNCH_BYTES as u64)
        );
        Ok(Carriage::Uploaded(Upload::open(path)?))
    }
}

fn name_in_url(text: &str) -> Result<String, Usage> {
    let url = url::Url::parse(text).ok().filter(|url| URL_SCHEMES.contains(&url.scheme()));
    let url = url.ok_or_else(|| {
        Usage(format!("nodes cannot fetch {text}: use a URL of {}", URL_SCHEMES.join(", ")))
    })?;
    let last = url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    Ok(percent_decode_str(last).decode_utf8_lossy().into_owned())
}
