//! What a container holds besides its size, and what becomes of that when it ends.

use triply_proto::v1::{ApplicationId, ContainerId, Exit, Resources};

use super::{Device, Key, Ledger};
use crate::devices::GPU;
use crate::diagnostics::EXCESS_FILES;

/// The named resource for disk space, in MiB.
pub const DISK_SPACE: &str = "disk-mb";
/// The disk space of a container that has no limit.
pub const ANY_AMOUNT: u64 = u64::MAX;

impl Ledger {
    pub fn note_gpus(&mut self, count: u64) {
        self.membership.gpus = Some(count);
        self.touch(Key::Membership);
    }

    /// What the node may admit. A grant of GPUs that it has just found can arrive before the
    /// ResourceManager's answer that counts them.
    pub(super) fn capacity(&self) -> Resources {
        let mut capacity = self.membership.capacity.clone();
        capacity.set(GPU, capacity.get(GPU).max(self.membership.gpus.unwrap_or(0)));
        capacity
    }

    /// Gives a live container `count` devices of the pool that no other holds, if there are as many.
    pub fn hold_devices(
        &mut self,
        id: ContainerId,
        pool: &[Device],
        count: usize,
    ) -> Option<Vec<Device>> {
        let taken: Vec<_> = self.live().flat_map(|container| &container.devices).collect();
        let free = pool.iter().filter(|device| !taken.iter().any(|it| it.may_be(device)));
        let picked = free.cloned().collect::<Vec<_>>().get(..count)?.to_vec();
        self.change_live(id, |container| container.devices = picked.clone())?;
        Some(picked)
    }

    /// The application's shared files need no more than this of what was left to them.
    pub fn take_back_disk(&mut self, id: ApplicationId, needed_mb: u64) {
        if self.application(id).is_some_and(|it| it.left_disk_mb > needed_mb) {
            self.change_application(id, |it| it.left_disk_mb = needed_mb);
        }
    }

    /// Files such as a shuffle's outlive the container that wrote them, so its disk space stays
    /// with its application. Otherwise they would be held against the containers that remain.
    pub(super) fn release_holdings(&mut self, id: ContainerId, exit: &Exit) {
        let granted_mb = self.change_live(id, |container| {
            container.devices.clear();
            container.size.get(DISK_SPACE)
        });
        let Some(granted_mb) = granted_mb else { return };
        let was_within_a_limit = granted_mb > 0 && exit.status != EXCESS_FILES;
        let mb = if was_within_a_limit { granted_mb } else { ANY_AMOUNT };
        if self.application(id.application()).is_some_and(|it| it.left_disk_mb < ANY_AMOUNT) {
            self.change_application(id.application(), |application| {
                application.left_disk_mb = application.left_disk_mb.saturating_add(mb);
            });
        }
    }
}
