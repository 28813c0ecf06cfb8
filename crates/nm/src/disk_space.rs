//! Ends containers whose files outgrow the disk space that they were granted.
//!
//! A container has a working folder of its own, but also writes to its application's folders, where
//! nothing says which container made a file. Those shared files must fit in what the application's
//! containers leave unused, and in what its ended containers have left to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use triply_proto::v1::{ApplicationId, ContainerId, Exit};
use triply_storage::tree;
use triply_text::Memory;

use crate::diagnostics::EXCESS_FILES;
use crate::disks::application_folder;
use crate::ledger::{Container, DISK_SPACE, Ledger};
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as the last check, which bounds its cost.
const PAUSE_FACTOR: u32 = 4;
/// Of one application on one node.
const MAX_ENTRIES: u64 = 1_000_000;

/// What one application has on the node's disks.
#[derive(Default)]
struct Files {
    /// In the working folders of the containers that have a grant.
    own_bytes: BTreeMap<ContainerId, u64>,
    shared_bytes: u64,
    entries: u64,
}

pub async fn run(node: Arc<Node>) {
    loop {
        node.until(|ledger| limited(ledger).next().is_some()).await;
        let began = Instant::now();
        node.blocking(check_all).await;
        tokio::time::sleep(INTERVAL.max(began.elapsed() * PAUSE_FACTOR)).await;
    }
}

fn limited(ledger: &Ledger) -> impl Iterator<Item = &Container> {
    ledger.live().filter(|container| container.size.get(DISK_SPACE) > 0)
}

fn check_all(node: &Node) {
    let ids: BTreeSet<_> =
        node.read(|ledger| limited(ledger).map(|container| container.id.application()).collect());
    for id in ids {
        check(node, id);
    }
}

fn check(node: &Node, id: ApplicationId) -> Option<()> {
    let (user, left_mb) =
        node.read(|ledger| ledger.application(id).map(|it| (it.user.clone(), it.left_disk_mb)))?;
    let mut files = Files::default();
    for dir in node.local_disks.all() {
        files.measure(node, &application_folder(dir, &user, id));
    }
    node.update(|ledger| {
        // What was left since the measuring began may be for files that it did not see.
        ledger.take_back_disk(id, left_mb.saturating_sub(files.shared_bytes.div_ceil(1 << 20)));
        let own = limited(ledger).filter(|container| container.id.application() == id);
        let grants = own.map(|container| (container.id, container.size.get(DISK_SPACE))).collect();
        for (container, cause) in files.excesses(&grants, ledger.application(id)?.left_disk_mb) {
            let diagnostics = format!("The container was killed because {cause}.");
            ledger.stop_if_live(container, Exit::new(EXCESS_FILES, diagnostics));
        }
        Some(())
    })
}

impl Files {
    fn measure(&mut self, node: &Node, application_folder: &Path) {
        for entry in fs::read_dir(application_folder).into_iter().flatten().flatten() {
            let Some(room) = MAX_ENTRIES.checked_sub(self.entries) else { return };
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let grant_of = |id| node.read(|it| Some(it.container(id)?.size.get(DISK_SPACE)));
            let total = match id.zip(id.and_then(grant_of)) {
                Some((_, 0)) => continue,
                Some((id, _)) => self.own_bytes.entry(id).or_default(),
                None => &mut self.shared_bytes,
            };
            let size = tree::measure(&entry.path(), room);
            *total = total.saturating_add(size.stored_bytes);
            self.entries += size.entries;
        }
    }

    /// The containers that must end, each with the cause. Grants are in MiB.
    fn excesses(
        &self,
        grants: &BTreeMap<ContainerId, u64>,
        left_mb: u64,
    ) -> Vec<(ContainerId, String)> {
        if self.entries > MAX_ENTRIES {
            let cause = format!("its application has over {MAX_ENTRIES} files on the node");
            return grants.keys().map(|id| (*id, cause.clone())).collect();
        }
        let (mut excesses, mut unused_mb) = (Vec::new(), left_mb);
        for (&id, &granted_mb) in grants {
            let used_mb = self.own_bytes.get(&id).map_or(0, |bytes| bytes.div_ceil(1 << 20));
            if used_mb > granted_mb {
                let (used, granted) = (Memory(used_mb), Memory(granted_mb));
                let cause = format!("its files take {used}, and its `{DISK_SPACE}` is {granted}");
                excesses.push((id, cause));
            } else {
                unused_mb = unused_mb.saturating_add(granted_mb - used_mb);
            }
        }
        // Any of them may be the writer, and the files would stay if only one were ended.
        let shared_mb = self.shared_bytes.div_ceil(1 << 20);
        if excesses.is_empty() && shared_mb > unused_mb {
            let (shared, room) = (Memory(shared_mb), Memory(unused_mb));
            let cause = format!(
                "its application's files in LOCAL_DIRS take {shared}, and its containers' \
                 `{DISK_SPACE}` on the node leaves {room} for them"
            );
            excesses.extend(grants.keys().map(|id| (*id, cause.clone())));
        }
        excesses
    }
}
