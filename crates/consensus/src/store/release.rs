//! Giving back the space of a large file that has been replaced.
//!
//! Freed all at once, it holds up the log's syncs: on ext4 with `discard`, by 50 ms for 140 MB.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

const STEP_BYTES: u64 = 4 << 20;
/// From Linux's `fcntl.h`. The crate `libc` lacks it.
const F_SETSIG: i32 = 10;

/// Shortens `file` step by step, unless anybody else could still read it, as a backup may.
/// It must be open for writing.
pub(super) fn release_gradually(file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.nlink() > 0 || is_open_elsewhere(file) {
        return Ok(());
    }
    for steps_left in (1..metadata.len().div_ceil(STEP_BYTES)).rev() {
        file.set_len(steps_left * STEP_BYTES)?;
        file.sync_data()?;
    }
    Ok(())
}

/// The kernel grants a write lease only to a file's sole opener. This is also true on a file
/// system that does not support leases.
#[allow(unsafe_code, reason = "neither the standard library nor `nix` wraps leases")]
fn is_open_elsewhere(file: &File) -> bool {
    // SAFETY: these commands take no pointer, and `file` keeps the descriptor open.
    let set = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // An open during the lease raises a signal. SIGURG is ignored, where SIGIO would end the process.
    !(set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    const BYTES: u64 = 3 * STEP_BYTES + 1;

    /// What is left of a file that was deleted and released after `prepare`.
    fn bytes_left<T>(prepare: impl FnOnce(&Path) -> T) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("snapshot");
        let file = File::create(&path).unwrap();
        file.set_len(BYTES).unwrap();
        let _kept = prepare(&path);
        fs::remove_file(&path).unwrap();
        release_gradually(&file).unwrap();
        file.metadata().unwrap().len()
    }

    #[test]
    fn a_file_shrinks_unless_it_is_being_read_or_has_another_name() {
        assert_eq!(bytes_left(|_| ()), STEP_BYTES);
        assert_eq!(bytes_left(|path| File::open(path).unwrap()), BYTES);
        assert_eq!(
            bytes_left(|path| fs::hard_link(path, path.with_extension("old")).unwrap()),
            BYTES
        );
    }

    #[test]
    fn an_open_during_the_check_does_not_end_the_process() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::thread::scope(|threads| {
            let checks =
                threads.spawn(|| (0..20_000).filter(|_| is_open_elsewhere(file.as_file())).count());
            while !checks.is_finished() {
                File::open(file.path()).unwrap();
            }
        });
        assert!(!is_open_elsewhere(file.as_file()));
    }
}
