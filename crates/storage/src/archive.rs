//! The folder of aggregated logs, laid out as Hadoop's `yarn.nodemanager.remote-app-log-dir`.

use std::io;

use anyhow::{Context, Result, ensure};
use triply_hadoop::logs::{BUCKETS, UNFINISHED, file_name_of, folder_of, parse_file_name};
use triply_proto::v1::{ApplicationId, NodeId};
use url::Url;

use crate::hdfs::Login;
use crate::store::{Entry, Input, Output, Store};

/// A container's logs hold a file of this name if some were left out or cut. It says why.
pub const INCOMPLETE: &str = "triply.incomplete";
/// A file whose name begins with this says, by its modification time, when old logs were removed.
const SWEEP_MARK: &str = ".swept";

pub struct Archive {
    store: Store,
    root: String,
}

/// What one node uploaded of one application, at one time.
pub struct NodeFile {
    pub node: NodeId,
    /// Orders the files of a node that uploaded while the application ran.
    pub stamp: Option<u64>,
    pub path: String,
    pub modified_ms: u64,
}

impl NodeFile {
    /// Whether it is from a roll, and so holds what the node no longer does.
    pub fn is_roll_up_to(&self, last_roll: u64) -> bool {
        self.stamp.is_some_and(|stamp| stamp <= last_roll)
    }
}

impl Archive {
    pub fn open(url: &Url, login: Login) -> Result<Self> {
        let (store, root) = Store::open(url, login)?;
        Ok(Self { store, root: root.trim_end_matches('/').to_owned() })
    }

    pub fn is_kerberized(&self) -> bool {
        self.store.is_kerberized()
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.store.find(&self.path(""))?.is_some())
    }

    /// Makes the archive's own folder, unless an operator or another node has.
    pub fn prepare(&self) -> Result<()> {
        if !self.exists()? {
            self.store.make_common_folder(&self.root).context("cannot make the folder")?;
        }
        Ok(())
    }

    /// Writes a node's file. It appears whole or not at all, in place of any with its stamp.
    pub fn publish(
        &self,
        user: &str,
        application: ApplicationId,
        node: &NodeId,
        stamp: Option<u64>,
        write: impl FnOnce(&mut Output) -> io::Result<()>,
    ) -> Result<()> {
        // The HDFS client leaves a silent NameNode only for a read, as a write may have been made.
        ensure!(self.exists()?, "the folder is gone");
        let mut folder = self.root.clone();
        for name in below_root(user, application)?.split('/') {
            folder = format!("{folder}/{name}");
            self.store.make_own_folder(&folder).with_context(|| format!("cannot use {folder}"))?;
        }
        let path = format!("{folder}/{}", file_name_of(node, stamp));
        // Without the stamp, so that failed uploads leave one file at most.
        let unfinished = format!("{folder}/{}{UNFINISHED}", file_name_of(node, None));
        let mut output = self.store.create(&unfinished, 0o640)?;
        write(&mut output)?;
        output.close()?;
        self.store.rename(&unfinished, &path)
    }

    /// An application's finished files, by node, and each node's oldest first.
    pub fn files(&self, user: &str, application: ApplicationId) -> Result<Vec<NodeFile>> {
        let folder = self.path(&below_root(user, application)?);
        let file = |Entry { name, modified_ms, .. }| {
            let (node, stamp) = parse_file_name(&name)?;
            Some(NodeFile { node, stamp, path: format!("{folder}/{name}"), modified_ms })
        };
        let mut files: Vec<_> = self.store.list(&folder)?.into_iter().filter_map(file).collect();
        files.sort_by(|a, b| (&a.node, a.stamp).cmp(&(&b.node, b.stamp)));
        Ok(files)
    }

    /// For a node that has just uploaded: removes all but `max_files` of its own files, and those of
    /// any node from before a cutoff, which follows from the time of its upload by the archive's clock.
    ///
    /// A sweep cannot do this, as it would have to look into every application's folder.
    pub fn prune(
        &self,
        user: &str,
        application: ApplicationId,
        node: &NodeId,
        max_files: Option<usize>,
        cutoff_ms: impl FnOnce(u64) -> u64,
    ) -> Result<()> {
        let files = self.files(user, application)?;
        let own: Vec<_> = files.iter().filter(|file| file.node == *node).collect();
        let Some(newest) = own.last() else { return Ok(()) };
        let cutoff_ms = cutoff_ms(newest.modified_ms);
        let surplus = own[..max_files.map_or(0, |max| own.len().saturating_sub(max))].iter();
        let expired = files.iter().filter(|file| file.modified_ms < cutoff_ms);
        expired.chain(surplus.copied()).try_for_each(|file| self.store.remove(&file.path))
    }

    /// `None` if it has expired since it was listed.
    pub fn read(&self, file: &NodeFile) -> Result<Option<Box<dyn Input>>> {
        match self.store.read(&file.path) {
            Err(_) if matches!(self.store.find(&file.path), Ok(None)) => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub fn users(&self) -> Result<Vec<String>> {
        Ok(self.folders_in("")?.map(|folder| folder.name).collect())
    }

    /// Claims the next sweep, unless a node has swept within `interval_ms`. Returns the present time
    /// by the archive's clock.
    ///
    /// Any user can make files in the archive's folder. So the name of a mark ends in a `nonce` that
    /// nobody can guess, and only the marks of the caller's own account count.
    pub fn claim_sweep(&self, interval_ms: u64, nonce: u64) -> Result<Option<u64>> {
        let name = format!("{SWEEP_MARK}-{nonce:016x}");
        self.store.create(&self.path(&name), 0o644)?.close()?;
        let own = self.store.find(&self.path(&name))?.context("its new mark was removed")?;

        let mut marks = self.store.list(&self.path(""))?;
        marks
            .retain(|it| it.name.starts_with(SWEEP_MARK) && it.owner == own.owner && !it.is_folder);
        let (recent, stale): (Vec<_>, Vec<_>) = marks
            .into_iter()
            .partition(|mark| mark.modified_ms.abs_diff(own.modified_ms) < interval_ms);
        // Of nodes that claim at the same moment, the first sweeps.
        if recent.iter().any(|mark| mark.name != name && mark.modified_ms <= own.modified_ms) {
            self.store.remove(&self.path(&name))?;
            return Ok(None);
        }
        for mark in stale {
            self.store.remove(&self.path(&mark.name))?;
        }
        Ok(Some(own.modified_ms))
    }

    /// Removes those of a user's applications that have had no upload since `cutoff_ms`.
    pub fn sweep(&self, user: &str, cutoff_ms: u64) -> Result<()> {
        for bucket in self.folders_in(&format!("{user}/{BUCKETS}"))? {
            let bucket = format!("{user}/{BUCKETS}/{}", bucket.name);
            for Entry { name, modified_ms, .. } in self.folders_in(&bucket)? {
                if modified_ms < cutoff_ms && name.parse::<ApplicationId>().is_ok() {
                    self.store.remove(&self.path(&format!("{bucket}/{name}")))?;
                }
            }
        }
        Ok(())
    }

    fn folders_in(&self, folder: &str) -> Result<impl Iterator<Item = Entry> + use<>> {
        Ok(self.store.list(&self.path(folder))?.into_iter().filter(|entry| entry.is_folder))
    }

    fn path(&self, below_root: &str) -> String {
        format!("{}/{below_root}", self.root)
    }
}

fn below_root(user: &str, application: ApplicationId) -> Result<String> {
    let is_fit = !user.is_empty() && !user.starts_with('.') && !user.contains('/');
    ensure!(is_fit, "the user {user:?} cannot have a folder of that name");
    Ok(format!("{user}/{}", folder_of(application)))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, SystemTime, UNIX_EPOCH};

    use tempfile::TempDir;

    use super::*;

    fn archive() -> (TempDir, Archive) {
        let parent = tempfile::tempdir().unwrap();
        let archive =
            Archive::open(&crate::locate("logs", parent.path()).unwrap(), Login::Process).unwrap();
        archive.prepare().unwrap();
        (parent, archive)
    }

    fn application(sequence: u32) -> ApplicationId {
        ApplicationId { cluster_timestamp: 7, sequence }
    }

    fn publish(archive: &Archive, user: &str, sequence: u32, text: Option<&str>) -> Result<()> {
        let node = "host:8041".parse()?;
        archive.publish(user, application(sequence), &node, None, |output| {
            output.write_all(text.ok_or(io::ErrorKind::BrokenPipe)?.as_bytes())
        })
    }

    #[test]
    fn a_file_appears_whole_or_not_at_all() {
        let (parent, archive) = archive();
        publish(&archive, "ann", 10_042, None).unwrap_err();
        assert!(archive.files("ann", application(10_042)).unwrap().is_empty());
        publish(&archive, "ann", 10_042, Some("first")).unwrap();
        publish(&archive, "ann", 10_042, Some("again")).unwrap();

        let folder = parent.path().join("logs/ann/bucket-logs-tfile/0042/application_7_10042");
        assert_eq!(fs::read_to_string(folder.join("host_8041")).unwrap(), "again");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(folder.metadata().unwrap().mode() & 0o007, 0, "others can read it");
    }

    #[test]
    fn a_running_application_loses_its_oldest_files() {
        let (_parent, archive) = archive();
        let (id, [own, other]) =
            (application(1), ["own:1", "other:1"].map(|it| it.parse().unwrap()));
        let stamps = [70_000, 80_000, 900_000].map(|stamp| (&own, stamp));
        for (node, stamp) in [(&other, 66_000), (&other, 77_000)].into_iter().chain(stamps) {
            archive.publish("ann", id, node, Some(stamp), |_| Ok(())).unwrap();
        }
        let files = archive.files("ann", id).unwrap();
        File::open(&files[0].path).unwrap().set_modified(UNIX_EPOCH).unwrap();

        archive.prune("ann", id, &own, Some(2), |newest_ms| newest_ms - 60_000).unwrap();
        let left = archive.files("ann", id).unwrap().into_iter().filter_map(|file| file.stamp);
        assert_eq!(Vec::from_iter(left), [77_000, 80_000, 900_000]);
    }

    #[test]
    fn a_users_name_stays_inside_the_archive() {
        let (_parent, archive) = archive();
        for user in ["", "..", "ann/../..", SWEEP_MARK] {
            assert!(publish(&archive, user, 1, Some("")).is_err(), "{user}");
        }
    }

    #[test]
    fn one_node_sweeps_in_each_interval_whatever_else_is_in_the_folder() {
        let (parent, archive) = archive();
        let root = parent.path().join("logs");
        fs::create_dir(root.join(SWEEP_MARK)).unwrap();
        let claims = |nonce| archive.claim_sweep(3_600_000, nonce).unwrap().is_some();
        assert_eq!([1, 2].map(claims), [true, false]);

        // A mark from the future is left by a clock that has since been set back.
        let two_hours = Duration::from_secs(7200);
        let times = [SystemTime::now() - two_hours, SystemTime::now() + two_hours];
        for (last, time) in (1..).zip(times) {
            let mark = File::open(root.join(format!("{SWEEP_MARK}-{last:016x}"))).unwrap();
            mark.set_modified(time).unwrap();
            assert!(claims(last + 1));
        }
        assert_eq!(fs::read_dir(root).unwrap().count(), 2, "only the folder and one mark stay");
    }

    #[test]
    fn a_sweep_removes_only_old_applications() {
        let (parent, archive) = archive();
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let day_ms = 86_400_000;
        for sequence in [1, 2] {
            publish(&archive, "ann", sequence, Some("")).unwrap();
        }
        let notes = parent.path().join("logs/ann/bucket-logs-tfile/0001/notes");
        fs::create_dir(&notes).unwrap();
        for old in [&notes, &notes.with_file_name("application_7_0001")] {
            File::open(old).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1)).unwrap();
        }

        assert_eq!(archive.users().unwrap(), ["ann"]);
        archive.sweep("ann", now_ms - day_ms).unwrap();
        let left =
            [1, 2].map(|sequence| archive.files("ann", application(sequence)).unwrap().len());
        assert_eq!((left, notes.exists()), ([0, 1], true));
    }
}
