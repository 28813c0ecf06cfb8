//! What a container holds besides its size, and what becomes of that when it ends.

use triply_proto::v1::{ApplicationId, ContainerId};

use super::Ledger;

/// The named resource for disk space, in MiB.
pub const DISK_SPACE: &str = "disk-mb";

impl Ledger {
    pub fn held_devices(&self) -> Vec<&String> {
        self.live().flat_map(|container| &container.devices).collect()
    }

    /// The application's shared files no longer need this much of what was left to them.
    pub fn take_back_disk(&mut self, id: ApplicationId, mb: u64) {
        if mb > 0 {
            self.change_application(id, |it| it.left_disk_mb = it.left_disk_mb.saturating_sub(mb));
        }
    }

    /// Files such as a shuffle's outlive the container that wrote them, so its disk space stays
    /// with its application. Otherwise they would be held against the containers that remain.
    pub(super) fn release_holdings(&mut self, id: ContainerId) {
        let released = self.change_live(id, |container| {
            container.devices.clear();
            container.size.get(DISK_SPACE)
        });
        if let Some(mb @ 1..) = released {
            self.change_application(id.application(), |application| {
                application.left_disk_mb = application.left_disk_mb.saturating_add(mb);
            });
        }
    }
}
