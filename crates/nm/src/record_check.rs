//! Deciding, at a start, whether the record can be trusted.
//!
//! A node without its record ends its containers, so only proven damage may cost it. After a fault
//! of the machine, or with a newer format, the node does not start and the record stays.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::disks::remove_tree;
use crate::file_lock;
use crate::helper::Helper;
use crate::record::{DATABASE, Entries, NewerFormat, Record};

const TIMEOUT: Duration = Duration::from_secs(60);

enum Verdict {
    Sound,
    Damaged(String),
    /// sled does this on some damage, and any process may on a machine that is in trouble.
    CrashedOrHung(String),
}

/// Opens the record, or an empty one in place of one that is damaged.
pub async fn open_or_replace(folder: &Path) -> Result<(Record, Entries)> {
    let open = async {
        let database = folder.join(DATABASE);
        spawn_blocking(move || wait_until_unlocked(&database)).await??;
        if folder.try_exists()?
            && let Some(damage) = find_damage(folder).await?
        {
            let aside = folder.with_extension("damaged");
            tracing::warn!("discarding the record, which is now in {aside:?}: {damage}");
            remove_tree(&aside);
            fs::rename(folder, aside)?;
        }
        let folder = folder.to_owned();
        spawn_blocking(move || Record::open(&folder)).await?
    };
    open.await.with_context(|| format!("cannot open the record in {}", folder.display()))
}

/// A child of the last process can hold this lock after the folder's is free, and sled does not wait.
fn wait_until_unlocked(database: &Path) -> Result<()> {
    if database.is_file() {
        let file = File::open(database)?;
        ensure!(file_lock::take(&file)?, "another process has locked it; end that process first");
        file.unlock()?;
    }
    Ok(())
}

async fn find_damage(folder: &Path) -> Result<Option<String>> {
    let mut verdict = run_helper(folder).await?;
    if let Verdict::CrashedOrHung(how) = &verdict {
        // The record is to blame only if it fails again, though a new one beside it opens.
        let control = folder.with_extension("control");
        remove_tree(&control);
        let control_verdict = run_helper(&control).await;
        remove_tree(&control);
        if !matches!(control_verdict?, Verdict::Sound) {
            bail!("{how}, and an empty record fails too; check the disk and the machine's limits");
        }
        verdict = run_helper(folder).await?;
    }
    Ok(match verdict {
        Verdict::Sound => None,
        Verdict::Damaged(how) | Verdict::CrashedOrHung(how) => Some(how),
    })
}

async fn run_helper(folder: &Path) -> Result<Verdict> {
    let mut command = Helper::RecordCheck.command(folder);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let child = command.spawn().context("cannot start a helper process")?;
    let Ok(output) = timeout(TIMEOUT, child.wait_with_output()).await else {
        return Ok(Verdict::CrashedOrHung(format!("it did not open within {TIMEOUT:?}")));
    };
    let output = output?;
    let [damage, fault] = [&output.stdout, &output.stderr]
        .map(|printed| String::from_utf8_lossy(printed).trim().to_owned());
    Ok(match output.status.code() {
        Some(0) if damage.is_empty() => Verdict::Sound,
        Some(0) => Verdict::Damaged(damage),
        Some(1) => bail!(fault),
        _ => Verdict::CrashedOrHung(format!("opening it ended with {}: {fault}", output.status)),
    })
}

/// The work of [`Helper::RecordCheck`]. It prints any damage, and fails if it cannot tell.
pub fn serve(folder: &Path) -> Result<()> {
    match Record::open(folder) {
        Ok(_) => {}
        Err(error) if is_damage(&error) => println!("{error:#}"),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn is_damage(error: &anyhow::Error) -> bool {
    let io_error = match error.downcast_ref::<sled::Error>() {
        Some(sled::Error::Io(cause)) => Some(cause),
        // It was written by another version of sled.
        Some(sled::Error::Unsupported(_)) => return false,
        _ => error.downcast_ref::<io::Error>(),
    };
    match io_error {
        // The rest, such as a full disk, a lock or a lack of rights, say nothing of the record.
        Some(cause) => matches!(
            cause.kind(),
            ErrorKind::AlreadyExists
                | ErrorKind::InvalidData
                | ErrorKind::InvalidInput
                | ErrorKind::IsADirectory
                | ErrorKind::NotADirectory
                | ErrorKind::NotFound
                | ErrorKind::UnexpectedEof
        ),
        None => !error.is::<NewerFormat>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_open_elsewhere_is_not_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let _open = Record::open(folder.path()).unwrap();
        let error = serve(folder.path()).unwrap_err();
        assert!(format!("{error:#}").contains("could not acquire lock"), "{error:#}");
    }
}
