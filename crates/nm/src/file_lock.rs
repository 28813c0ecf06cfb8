//! Taking a lock that a process which was just killed, or a child of it, may still hold.

use std::fs::{File, TryLockError};
use std::io;
use std::thread::sleep;
use std::time::Instant;

use triply_net::listener::RELEASE_TIMEOUT;

/// False if another process keeps it. This blocks.
pub fn take(file: &File) -> io::Result<bool> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if began.elapsed() >= RELEASE_TIMEOUT => {
                return Ok(false);
            }
            Err(TryLockError::WouldBlock) => sleep(RELEASE_TIMEOUT / 100),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
    }
}
