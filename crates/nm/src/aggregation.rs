//! Log aggregation: uploading finished applications' logs to the archive, and removing old ones.
//!
//! A helper process does both, with the rights of the user whose logs they are. Hadoop's
//! counterparts are `AppLogAggregatorImpl` and `AggregatedLogDeletionService`.

use std::cell::RefCell;
use std::io::{self, BufWriter, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use triply_hadoop::logs::{Log, Writer};
use triply_proto::v1::{Acl, ApplicationId, ContainerId, LogFile, NodeId};
use triply_storage::{Archive, INCOMPLETE, Output};
use url::Url;

use crate::account::Account;
use crate::clock::{CautiousClock, Reading};
use crate::config::Containers;
use crate::helper::{Helper, complete};
use crate::ledger::Application;
use crate::logs::{Listing, LogFolder, MAX_FILES, missing_folders};
use crate::node::Node;

static UPLOADS: Semaphore = Semaphore::const_new(8);
/// An upload that keeps failing is given up after this, or after `logs.retain` if that is shorter.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// An upload may take [`UPLOAD_TIMEOUT`], and a second more for each of these.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);

#[derive(Serialize, Deserialize)]
struct Job {
    archive: String,
    accounts: Containers,
    work: Work,
}

#[derive(Serialize, Deserialize)]
enum Work {
    Upload(Upload),
    Sweep { interval_ms: u64, retain_ms: u64, now_ms: u64 },
}

#[derive(Clone, Serialize, Deserialize)]
struct Upload {
    application: ApplicationId,
    node: NodeId,
    user: String,
    account_name: String,
    /// Encoded.
    view_acl: Vec<u8>,
    folders: Vec<(ContainerId, PathBuf)>,
    /// For each container.
    max_bytes: u64,
}

/// Whether all the logs reached the archive, if the node has one. It may be repeated at any point.
pub async fn upload(node: &Arc<Node>, application: &Application) -> Option<bool> {
    let archive = node.config.logs.archive.as_ref()?;
    let id = application.id;
    // A container that is ended for its logs has passed `logs.max_size`, and they should be whole.
    // But sparse files and hard links can claim any size in an instant.
    let max_bytes = node.config.logs.max_size.0.saturating_mul(2);
    let survey = move |node: &Node| {
        let (mut folders, mut bytes) = (Vec::new(), 0_u64);
        for (id, folder) in LogFolder::find_all(&node.log_disks, id) {
            let lengths = share_out(&folder.list(MAX_FILES).files, max_bytes);
            bytes = bytes.saturating_add(lengths.iter().sum());
            folders.push((id, folder.0));
        }
        (folders, bytes)
    };
    let (folders, bytes) = node.blocking(survey).await;
    let missing = missing_folders(application.launched, folders.len());
    if let Some(reason) = &missing {
        tracing::error!("cannot upload all the logs of {id}: {reason}");
    }
    if folders.is_empty() {
        return Some(missing.is_none());
    }
    let upload = Upload {
        application: id,
        node: node.id.clone(),
        user: application.user.clone(),
        account_name: application.account_name().to_owned(),
        view_acl: application.view_acl.encode_to_vec(),
        folders,
        max_bytes,
    };
    let limit = UPLOAD_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);

    let deadline = Instant::now() + UPLOAD_TIMEOUT.min(node.config.logs.retain);
    let mut pause = FIRST_PAUSE;
    loop {
        let attempt = async {
            let _permit = UPLOADS.acquire().await?;
            delegate(node, archive, Work::Upload(upload.clone()), limit).await
        };
        let Err(error) = attempt.await else { return Some(missing.is_none()) };
        if Instant::now() >= deadline {
            tracing::error!("gave up uploading the logs of {id} to {archive}: {error:#}");
            return Some(false);
        }
        tracing::warn!("cannot upload the logs of {id} to {archive} yet: {error:#}");
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Every node offers to sweep, and the archive lets about one do so in each interval.
pub async fn sweep_regularly(node: Arc<Node>) {
    let logs = &node.config.logs;
    let (Some(archive), Some(retain)) = (&logs.archive, logs.retain_archived) else { return };
    let interval = (retain / 10).clamp(Duration::from_secs(1), LONGEST_SWEEP_INTERVAL);
    let retain_ms = retain.as_millis().try_into().unwrap_or(u64::MAX);
    // By the time that a step is believed, every log from before it is due to go anyway.
    let mut clock = CautiousClock::new(retain, Reading::now());
    loop {
        sleep(interval.mul_f64(rand::random_range(0.0..2.0))).await;
        let now_ms = clock.now_ms(Reading::now());
        let sweep = Work::Sweep { interval_ms: interval.as_millis() as u64, retain_ms, now_ms };
        if let Err(error) = delegate(&node, archive, sweep, LONGEST_SWEEP_INTERVAL).await {
            tracing::warn!("cannot remove old logs from {archive}: {error:#}");
        }
    }
}

async fn delegate(node: &Node, archive: &str, work: Work, limit: Duration) -> Result<()> {
    let job = Job { archive: archive.into(), accounts: node.config.containers.clone(), work };
    let mut command = Helper::LogUploader.command(Path::new("/"));
    command.envs(&node.inherited);
    let input = serde_json::to_vec(&job)?;
    timeout(limit, complete(command, &input)).await.context("it took too long")?
}

/// The work of [`Helper::LogUploader`].
pub fn serve() -> Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let Job { archive, accounts, work } = serde_json::from_reader(io::stdin().lock())?;
    let url = Url::parse(&archive)?;
    let as_node = Archive::open(&url, None)?;
    as_node.prepare()?;
    match work {
        Work::Upload(upload) => {
            Account::for_user(&upload.account_name, &accounts)?.assume()?;
            // A change of account clears it.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            let Upload { application, node, user, .. } = &upload;
            let archive = Archive::open(&url, Some(user))?;
            archive.publish(
                accounts.archive_folder(&url, user, &upload.account_name),
                *application,
                node,
                |output| upload.write(output),
            )
        }
        Work::Sweep { interval_ms, retain_ms, now_ms } => {
            let claim = as_node.claim_sweep(interval_ms, rand::random())?;
            let Some(archive_now_ms) = claim else { return Ok(()) };
            // A clock that is ahead would make new logs look old, so the slower one judges.
            let cutoff_ms = now_ms.min(archive_now_ms).saturating_sub(retain_ms);
            sweep(&url, &as_node.users()?, &accounts, cutoff_ms)
        }
    }
}

/// One user's trouble does not stop the others' logs from going.
fn sweep(url: &Url, users: &[String], accounts: &Containers, cutoff_ms: u64) -> Result<()> {
    let fault = |user: &String| {
        // HDFS needs only the user's name.
        let account =
            Account::for_user(user, accounts).unwrap_or_else(|_| Account::public(accounts));
        let swept = account.act(|| Archive::open(url, Some(user))?.sweep(user, cutoff_ms));
        Some(format!("those of {user:?}: {:#}", swept.err()?))
    };
    let faults: Vec<_> = users.iter().filter_map(fault).collect();
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

impl Upload {
    fn write(&self, output: &mut Output) -> io::Result<()> {
        let view_acl = Acl::decode(&*self.view_acl)?;
        let mut writer = Writer::new(BufWriter::new(output), &self.user, &view_acl)?;
        for (id, folder) in &self.folders {
            self.write_container(&mut writer, *id, &LogFolder(folder.clone()))?;
        }
        writer.finish()?.into_inner()?;
        Ok(())
    }

    /// If anything is left out, a last file named [`INCOMPLETE`] says what.
    fn write_container(
        &self,
        writer: &mut Writer<impl Write>,
        id: ContainerId,
        folder: &LogFolder,
    ) -> io::Result<()> {
        let Listing { files, incomplete } = folder.list(MAX_FILES);
        let lengths = share_out(&files, self.max_bytes);
        let reasons = RefCell::new(Vec::from_iter(incomplete));
        let open = |(LogFile { name, size, .. }, length): (LogFile, u64)| {
            let mut file = match folder.open(&name) {
                // Its container has made it unreadable, which must not cost the other logs.
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    reasons.borrow_mut().push(format!("{name:?} cannot be read: {cause}"));
                    return Ok(None);
                }
                opened => opened?,
            };
            if length < size {
                let reason =
                    format!("only the last {length} of the {size} bytes of {name:?} are kept");
                reasons.borrow_mut().push(reason);
                file.seek(SeekFrom::Start(size - length))?;
            }
            Ok(Some(Log { name, size: length, content: Box::new(file) as Box<dyn Read> }))
        };
        let explanation = std::iter::once_with(|| {
            let text = reasons.borrow().join("\n");
            let size = text.len() as u64;
            let content: Box<dyn Read> = Box::new(Cursor::new(text));
            Ok((size > 0).then(|| Log { name: INCOMPLETE.into(), size, content }))
        });
        let logs = files.into_iter().zip(lengths).map(open).chain(explanation);
        writer.add_container(id, logs.filter_map(io::Result::transpose))
    }
}

/// How much of each file fits in `max_bytes`. The small ones stay whole, and the rest share equally.
fn share_out(files: &[LogFile], max_bytes: u64) -> Vec<u64> {
    let mut smallest_first: Vec<_> = (0..files.len()).collect();
    smallest_first.sort_by_key(|index| files[*index].size);
    let (mut lengths, mut room) = (vec![0; files.len()], max_bytes);
    for (served, index) in smallest_first.into_iter().enumerate() {
        lengths[index] = files[index].size.min(room / (files.len() - served) as u64);
        room -= lengths[index];
    }
    lengths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_files_are_cut() {
        let files = [u64::MAX, 3, 60, 0].map(|size| LogFile { size, ..LogFile::default() });
        assert_eq!(share_out(&files, 103), [50, 3, 50, 0]);
        assert_eq!(share_out(&files[1..], 63), [3, 60, 0]);
    }
}
