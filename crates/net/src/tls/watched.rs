//! A value that is made from files, and made again whenever one of them changes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::TlsError;

type Read<T> = Box<dyn Fn() -> Result<T, TlsError> + Send + Sync>;
/// Changes whenever its file does.
type Stamp = Option<(u64, u64, i64, i64)>;

/// While the files are unusable (half copied, say), the last good value stays in force.
pub(super) struct Watched<T> {
    files: Vec<PathBuf>,
    read: Read<T>,
    current: Mutex<(Vec<Stamp>, Arc<T>)>,
}

impl<T> Watched<T> {
    pub fn new(
        files: Vec<PathBuf>,
        read: impl Fn() -> Result<T, TlsError> + Send + Sync + 'static,
    ) -> Result<Self, TlsError> {
        let current = Mutex::new((stamps(&files), Arc::new(read()?)));
        Ok(Self { files, read: Box::new(read), current })
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn get(&self) -> Arc<T> {
        let mut current = self.current.lock();
        let stamps = stamps(&self.files);
        if stamps != current.0 {
            current.0 = stamps;
            match (self.read)() {
                Ok(value) => {
                    tracing::info!("the TLS files changed; new connections use them");
                    current.1 = Arc::new(value);
                }
                Err(error) => tracing::warn!("keeping the earlier TLS files: {error}"),
            }
        }
        current.1.clone()
    }
}

fn stamps(files: &[PathBuf]) -> Vec<Stamp> {
    let stamp = |path| {
        let file = fs::metadata(path).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    files.iter().map(stamp).collect()
}
