//! Ends containers whose files outgrow the disk space that they were granted.
//!
//! A container has a working folder of its own, but also writes to its application's folders, where
//! nothing says which container made a file. Those shared files must fit in what the application's
//! containers leave unused, and in what its ended containers have left to them. While a container
//! with no limit runs, they could all be its files, and so are held against nobody.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use triply_proto::v1::{ApplicationId, ContainerId, Exit};
use triply_storage::tree::{self, PlainFile};
use triply_text::Memory;

use crate::diagnostics::EXCESS_FILES;
use crate::disks::application_folder;
use crate::ledger::{ANY_AMOUNT, Container, DISK_SPACE, Ledger};
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as the last check, which bounds its cost.
const PAUSE_FACTOR: u32 = 4;
/// Of one application on one node.
const MAX_ENTRIES: u64 = 1_000_000;

/// What one application may have on the node's disks, in MiB.
#[derive(PartialEq)]
struct Allowance {
    /// Of its live containers. Zero is no limit.
    grants: BTreeMap<ContainerId, u64>,
    left_mb: u64,
    /// Changes if a container comes and goes, which the grants would not show.
    launched: u64,
}

/// What it has there.
#[derive(Default)]
struct Files {
    /// By the container in whose working folder they lie. The rest are shared.
    bytes: BTreeMap<Option<ContainerId>, u64>,
    /// While the walk lasts, by device and inode.
    seen: HashMap<(u64, u64), SeenFile>,
    entries: u64,
    /// Some could not be read, or were moved during the walk.
    is_partial: bool,
}

struct SeenFile {
    owner: Option<ContainerId>,
    bytes: u64,
    unseen_names: u64,
}

/// What a walk has shown to be due.
struct Verdict {
    /// The containers that must end, each with the cause.
    excesses: BTreeMap<ContainerId, String>,
    /// How much of what was left to the shared files they may still need.
    needed_mb: u64,
}

pub async fn run(node: Arc<Node>) {
    loop {
        node.until(|ledger| limited(ledger).next().is_some()).await;
        let began = Instant::now();
        node.blocking(check_all).await;
        tokio::time::sleep(INTERVAL.max(began.elapsed() * PAUSE_FACTOR)).await;
    }
}

/// Measures what earlier containers have left, before this one's files can pass for theirs.
pub async fn make_way(node: &Arc<Node>, id: ContainerId) {
    let application = id.application();
    let is_due = |ledger: &Ledger| {
        ledger.container(id).is_some_and(is_limited)
            && ledger.application(application).is_some_and(|it| it.left_disk_mb == ANY_AMOUNT)
    };
    if node.read(is_due) {
        node.blocking(move |node| check(node, application)).await;
    }
}

fn is_limited(container: &Container) -> bool {
    container.size.get(DISK_SPACE) > 0
}

fn limited(ledger: &Ledger) -> impl Iterator<Item = &Container> {
    ledger.live().filter(|container| is_limited(container))
}

fn check_all(node: &Node) {
    let ids: BTreeSet<_> =
        node.read(|ledger| limited(ledger).map(|container| container.id.application()).collect());
    for id in ids {
        check(node, id);
    }
}

/// A walk takes time, in which files come and go. So only what two walks agree on is done.
fn check(node: &Node, id: ApplicationId) -> Option<()> {
    let (user, allowance) =
        node.read(|it| Some((it.application(id)?.user.clone(), Allowance::of(it, id)?)))?;
    let walk = || {
        let mut files = Files::default();
        for dir in node.local_disks.all() {
            let is_known = |id| node.read(|ledger| ledger.container(id).is_some());
            files.measure(&application_folder(dir, &user, id), &allowance, is_known);
        }
        files.add_up();
        files
    };
    let first = allowance.judge(&walk());
    if first.excesses.is_empty() && first.needed_mb >= allowance.left_mb {
        return None;
    }
    let files = walk();
    node.update(|ledger| {
        // A container that has started or ended since then has brought more room.
        let now = Allowance::of(ledger, id)?;
        let second = now.judge(&files);
        if now == allowance {
            ledger.take_back_disk(id, first.needed_mb.max(second.needed_mb));
        }
        for (container, cause) in second.excesses {
            if first.excesses.contains_key(&container) {
                let diagnostics = format!("The container was killed because {cause}.");
                ledger.stop_if_live(container, Exit::new(EXCESS_FILES, diagnostics));
            }
        }
        Some(())
    })
}

impl Allowance {
    fn of(ledger: &Ledger, id: ApplicationId) -> Option<Self> {
        let application = ledger.application(id)?;
        let own = ledger.live().filter(|container| container.id.application() == id);
        Some(Self {
            grants: own.map(|container| (container.id, container.size.get(DISK_SPACE))).collect(),
            left_mb: application.left_disk_mb,
            launched: application.launched,
        })
    }

    fn limits(&self) -> impl Iterator<Item = (ContainerId, u64)> {
        self.grants.iter().map(|(id, mb)| (*id, *mb)).filter(|(_, mb)| *mb > 0)
    }

    fn limits_shared_files(&self) -> bool {
        self.grants.values().all(|mb| *mb > 0)
    }

    fn judge(&self, files: &Files) -> Verdict {
        let all_for = |cause: String| self.limits().map(|(id, _)| (id, cause.clone())).collect();
        if files.entries > MAX_ENTRIES {
            let cause = format!("its application has over {MAX_ENTRIES} files on the node");
            return Verdict { excesses: all_for(cause), needed_mb: ANY_AMOUNT };
        }
        let bytes_of = |owner| files.bytes.get(&owner).copied().unwrap_or(0);
        // Rounded down, as the node puts a few small files in each working folder itself.
        let mb_of = |owner| bytes_of(owner) >> 20;
        let (mut excesses, mut room_mb) = (BTreeMap::new(), self.left_mb);
        for (id, granted_mb) in self.limits() {
            let used_mb = mb_of(Some(id));
            if used_mb > granted_mb {
                let (used, granted) = (Memory(used_mb), Memory(granted_mb));
                let cause = format!("its files take {used}, and its `{DISK_SPACE}` is {granted}");
                excesses.insert(id, cause);
            }
            room_mb = room_mb.saturating_add(granted_mb.saturating_sub(used_mb));
        }
        if !self.limits_shared_files() {
            return Verdict { excesses, needed_mb: ANY_AMOUNT };
        }
        let shared_mb = mb_of(None);
        // Any of them may be the writer, and the files would stay if only one were ended.
        if excesses.is_empty() && shared_mb > room_mb {
            let (shared, room) = (Memory(shared_mb), Memory(room_mb));
            excesses = all_for(format!(
                "its application's files in LOCAL_DIRS take {shared}, and its containers' \
                 `{DISK_SPACE}` on the node leaves {room} for them"
            ));
        }
        let whole_mb = bytes_of(None).div_ceil(1 << 20);
        Verdict { excesses, needed_mb: if files.is_partial { ANY_AMOUNT } else { whole_mb } }
    }
}

impl Files {
    /// `is_known` says whether the node has a record of a container.
    fn measure(
        &mut self,
        application_folder: &Path,
        allowance: &Allowance,
        is_known: impl Fn(ContainerId) -> bool,
    ) {
        let entries = fs::read_dir(application_folder);
        self.is_partial |= entries.as_ref().is_err_and(|cause| cause.kind() != ErrorKind::NotFound);
        for entry in entries.into_iter().flatten().flatten() {
            let Some(room) = MAX_ENTRIES.checked_sub(self.entries) else { return };
            let name = entry.file_name();
            let owner = name.to_str().and_then(|name| name.parse().ok()).filter(|id| is_known(*id));
            let counts = match owner {
                Some(id) => allowance.grants.get(&id).is_some_and(|mb| *mb > 0),
                None => allowance.limits_shared_files(),
            };
            if counts {
                let (size, walked) =
                    tree::measure_each(&entry.path(), room, |file| self.note(owner, file));
                self.entries += size.entries;
                self.is_partial |= walked.is_err();
            }
        }
    }

    /// A file counts once, however many names it has, and even if it is moved ahead of the walk.
    fn note(&mut self, owner: Option<ContainerId>, file: PlainFile) {
        let new = SeenFile { owner, bytes: file.stored_bytes, unseen_names: file.names };
        let seen = self.seen.entry((file.device, file.inode)).or_insert(new);
        seen.unseen_names = seen.unseen_names.saturating_sub(1);
        if seen.owner != owner {
            seen.owner = None;
        }
    }

    /// A file with a name elsewhere, as in the node's cache, would take its space in any case.
    fn add_up(&mut self) {
        for file in std::mem::take(&mut self.seen).into_values().filter(|it| it.unseen_names == 0) {
            let total = self.bytes.entry(file.owner).or_default();
            *total = total.saturating_add(file.bytes);
        }
    }
}
