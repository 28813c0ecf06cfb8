//! The helper process that works in the archive.

use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use prost::Message;
use triply_hadoop::logs::{self, Log, Writer};
use triply_proto::v1::Acl;
use triply_storage::{Archive, Login, NodeFile, Output};
use url::Url;

use super::job::{Job, Moved, Retention, Subject, Task, Work};
use super::pieces;
use super::reading::{MovedFile, print_piece};
use crate::account::Account;
use crate::config::Containers;
use crate::hdfs_login::{explain_missing_token, use_tokens};

/// The work of [`crate::helper::Helper::LogUploader`].
pub fn serve() -> Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let Job { archive, accounts, keytab, work } = serde_json::from_reader(io::stdin().lock())?;
    let url = Url::parse(&archive)?;
    let as_node = || {
        let archive = Archive::open(&url, keytab.as_ref().map_or(Login::Process, Login::Keytab))?;
        archive.prepare().context("as the node itself")?;
        anyhow::Ok(archive)
    };
    match work {
        Work::For(subject, task) => {
            use_tokens(&subject.tokens)?;
            let archive = Archive::open(&url, Login::User(&subject.user))?;
            if !archive.exists().map_err(explain_missing_token)? {
                as_node()?;
            }
            Account::for_user(&subject.account_name, &accounts)?.assume()?;
            // A change of account clears it.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            subject.perform(task, &archive).map_err(explain_missing_token)
        }
        Work::Sweep { interval_ms, retain_ms, now_ms } => {
            use_tokens(&[])?;
            let as_node = as_node()?;
            let claim = as_node.claim_sweep(interval_ms, rand::random())?;
            let Some(archive_now_ms) = claim else { return Ok(()) };
            sweep(&url, &as_node, &accounts, cutoff_ms(now_ms, archive_now_ms, retain_ms))
        }
    }
}

/// A clock that is ahead would make new logs look old, so the slower one judges.
fn cutoff_ms(node_now_ms: u64, archive_now_ms: u64, retain_ms: u64) -> u64 {
    node_now_ms.min(archive_now_ms).saturating_sub(retain_ms)
}

/// One user's trouble does not stop the others' logs from going.
fn sweep(url: &Url, as_node: &Archive, accounts: &Containers, cutoff_ms: u64) -> Result<()> {
    let sweep_user = |user: &str| {
        if as_node.is_kerberized() {
            let remedy = "the node's principal must be in the archive's group";
            return as_node.sweep(user, cutoff_ms).context(remedy);
        }
        // HDFS needs only the user's name.
        let account =
            Account::for_user(user, accounts).unwrap_or_else(|_| Account::public(accounts));
        account.act(|| Archive::open(url, Login::User(user))?.sweep(user, cutoff_ms))
    };
    let fault = |user: String| Some(format!("those of {user:?}: {:#}", sweep_user(&user).err()?));
    let faults: Vec<_> = as_node.users()?.into_iter().filter_map(fault).collect();
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

impl Subject {
    fn perform(&self, task: Task, archive: &Archive) -> Result<()> {
        match task {
            Task::Finish(remainder) => {
                self.publish(archive, remainder.stamp, |writer| remainder.write(writer))?;
                if remainder.stamp.is_some() {
                    // The logs are there, and a sweep will take what this leaves.
                    self.prune(archive, remainder.retention).ok();
                }
                Ok(())
            }
            Task::Roll { stamp, pieces, retention } => {
                let pieces = pieces::open(pieces)?;
                if pieces.is_empty() {
                    return Ok(());
                }
                self.publish(archive, Some(stamp), |writer| pieces::write(&pieces, writer))?;
                pieces::release(&pieces).context("uploaded logs stay on the node too")?;
                self.prune(archive, retention).context("cannot remove its old logs")
            }
            Task::List(moved) => {
                let mut files = Vec::new();
                self.read(archive, moved, |file, Log { name, size, .. }| {
                    files.push(MovedFile { name, size, modified_ms: file.modified_ms });
                    Ok(())
                })?;
                Ok(serde_json::to_writer(io::stdout().lock(), &MovedFile::joined(files))?)
            }
            Task::Print { moved, name, size } => {
                let mut output = BufWriter::new(io::stdout().lock());
                self.read(archive, moved, |file, log| {
                    if log.name != name {
                        return Ok(());
                    }
                    print_piece(moved.container, file, log, size, &mut output)
                })?;
                Ok(output.flush()?)
            }
        }
    }

    fn publish(
        &self,
        archive: &Archive,
        stamp: Option<u64>,
        write: impl FnOnce(&mut Writer<BufWriter<&mut Output>>) -> io::Result<()>,
    ) -> Result<()> {
        archive.publish(&self.folder, self.application, &self.node, stamp, |output| {
            let view_acl = Acl::decode(&*self.view_acl)?;
            let mut writer = Writer::new(BufWriter::new(output), &self.user, &view_acl)?;
            write(&mut writer)?;
            writer.finish()?.into_inner()?;
            Ok(())
        })
    }

    fn prune(&self, archive: &Archive, retention: Retention) -> Result<()> {
        let Retention { max_files, retain_ms, now_ms } = retention;
        if max_files.is_none() && retain_ms.is_none() {
            return Ok(());
        }
        let cutoff =
            |archive_now_ms| cutoff_ms(now_ms, archive_now_ms, retain_ms.unwrap_or(u64::MAX));
        archive.prune(&self.folder, self.application, &self.node, max_files, cutoff)
    }

    /// Shows each piece that has been moved, oldest first.
    fn read(
        &self,
        archive: &Archive,
        moved: Moved,
        mut visit: impl FnMut(&NodeFile, Log<&mut dyn Read>) -> io::Result<()>,
    ) -> Result<()> {
        for file in archive.files(&self.folder, self.application)? {
            if file.node == self.node && file.is_roll_up_to(moved.last_roll) {
                let Some(input) = archive.read(&file)? else { continue };
                logs::read(input, |id| id == moved.container, |_, log| visit(&file, log))?;
            }
        }
        Ok(())
    }
}
