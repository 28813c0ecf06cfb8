//! YARN's exit statuses for a container that did not simply exit.

/// Released, expired, or lost with its node.
pub const ABORTED: i32 = -100;
pub const DISKS_FAILED: i32 = -101;
pub const PREEMPTED: i32 = -102;
pub const EXCEEDED_VIRTUAL_MEMORY: i32 = -103;
pub const EXCEEDED_PHYSICAL_MEMORY: i32 = -104;
pub const STOPPED_BY_MASTER: i32 = -105;
pub const STOPPED_BY_RESOURCE_MANAGER: i32 = -106;
pub const APPLICATION_OVER: i32 = -107;
/// There is no status, as when a container could not be launched.
pub const INVALID: i32 = -1000;

/// The cluster ended the container, so this is not held against the application.
pub fn is_blameless(status: i32) -> bool {
    matches!(status, ABORTED | DISKS_FAILED | PREEMPTED | STOPPED_BY_RESOURCE_MANAGER)
}

/// The container went wrong, rather than finished or was told to stop.
pub fn is_failure(status: i32) -> bool {
    !(matches!(status, 0 | STOPPED_BY_MASTER | APPLICATION_OVER) || is_blameless(status))
}
