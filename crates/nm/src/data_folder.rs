//! Noticing that the data folder was removed or replaced under a running node.
//!
//! Files that are open stay writable, so without this the node would go on with a record that no
//! later process can find, and with supervisors that cannot report.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};

pub struct DataFolder {
    /// Each stays open, so that no other file can take its inode number.
    files: Vec<(PathBuf, File)>,
    fault: OnceLock<String>,
}

impl DataFolder {
    pub fn watch(paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let open = |path: PathBuf| {
            let file = File::open(&path).with_context(|| format!("cannot open {path:?}"))?;
            Ok((path, file))
        };
        let files = paths.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { files, fault: OnceLock::new() })
    }

    /// Looks at the disk, and so blocks. A fault stands until the node restarts.
    pub fn check(&self) -> Option<&str> {
        let is_gone = |(path, file): &&(PathBuf, File)| match path.metadata() {
            Ok(now) => {
                file.metadata().is_ok_and(|was| (was.dev(), was.ino()) != (now.dev(), now.ino()))
            }
            Err(cause) => matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        if let Some((path, _)) = self.files.iter().find(is_gone) {
            self.fault.get_or_init(|| {
                format!("{path:?} in `data_dir` was removed while the node ran; restart the node")
            });
        }
        self.fault()
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }
}
