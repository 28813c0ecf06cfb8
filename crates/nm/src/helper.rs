//! The node starts its own binary again for work that needs a process of its own.

use std::path::Path;
use std::pin::pin;
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use futures::{Stream, TryStreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

#[derive(Clone, Copy)]
pub enum Helper {
    /// Outlives the node, to write a container's output and learn its exit code.
    Supervisor,
    /// Downloads one resource, with a user's rights and no more.
    Fetcher,
    /// Opens the record first, so that a damaged file crashes this process and not the node.
    RecordCheck,
    /// Uploads a user's logs, or removes old ones, with that user's rights.
    LogUploader,
    /// Links resources into the working folder of a running container, with its user's rights.
    Linker,
}

impl Helper {
    pub const ALL: [Self; 5] =
        [Self::Supervisor, Self::Fetcher, Self::RecordCheck, Self::LogUploader, Self::Linker];

    /// Its `argv[0]`, by which a later version finds this version's supervisors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Supervisor => "triply-supervisor",
            Self::Fetcher => "triply-fetcher",
            Self::RecordCheck => "triply-record-check",
            Self::LogUploader => "triply-log-uploader",
            Self::Linker => "triply-linker",
        }
    }

    pub fn command(self, folder: &Path) -> Command {
        // This link works even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(self.name()).arg(folder).current_dir("/").process_group(0);
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }
}

/// Runs a helper to its end. Dropping the future kills it.
pub async fn complete(command: Command, input: &[u8]) -> Result<()> {
    complete_with(command, stream::iter([Ok(input)])).await
}

/// As [`complete`], with an input that arrives in parts. If one fails, the helper is killed.
pub async fn complete_with(
    mut command: Command,
    input: impl Stream<Item = Result<impl AsRef<[u8]>>>,
) -> Result<()> {
    command.stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start a helper process")?;
    let mut input = pin!(input);
    while let (Some(part), Some(stdin)) = (input.try_next().await?, &mut child.stdin) {
        // A helper that stops reading has failed, and the way it ends says why.
        if stdin.write_all(part.as_ref()).await.is_err() {
            break;
        }
    }
    let Output { status, stderr, .. } = child.wait_with_output().await?;
    match String::from_utf8_lossy(&stderr).trim() {
        _ if status.success() => Ok(()),
        "" => bail!("a helper process ended with {status}"),
        cause => bail!("{cause}"),
    }
}

/// Writes `input` to a helper's standard input, and closes it.
pub async fn hand_over(child: &mut Child, input: &[u8]) {
    if let Some(mut stdin) = child.stdin.take() {
        // A helper that stops reading has failed, and the way it ends says why.
        stdin.write_all(input).await.ok();
    }
}
