//! A protobuf message as a file that says what it is, in which format, and whether it is intact.
//!
//! The layout never changes, so that any build can tell a newer file from a damaged one: 8 bytes
//! of magic, a CRC-32 of all that follows, the format (`u32`), the message's length (`u64`), the
//! message, and any padding. Numbers are big-endian.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::error::FileError;

/// The format that this build writes, and the newest that it reads.
pub(super) const FORMAT: u32 = 1;

const HEADER_BYTES: usize = 24;
/// A large file is synced in pieces of this size, because a sync of the log may have to wait for
/// whatever is unsynced on the same file system.
const UNSYNCED_BYTES: usize = 1 << 20;

pub(super) struct Envelope {
    pub magic: &'static [u8; 8],
    pub what: &'static str,
    pub padded_to: usize,
}

impl Envelope {
    /// Takes an encoded message, and its memory.
    pub fn seal(&self, message: Vec<u8>) -> Bytes {
        self.seal_as(FORMAT, message)
    }

    pub(super) fn seal_as(&self, format: u32, mut file: Vec<u8>) -> Bytes {
        let mut header = self.magic.to_vec();
        header.put_u32(0);
        header.put_u32(format);
        header.put_u64(file.len() as u64);
        file.splice(..0, header);
        file.resize(file.len().max(self.padded_to), 0);
        let checksum = crc32fast::hash(&file[12..]);
        file[8..12].copy_from_slice(&checksum.to_be_bytes());
        file.into()
    }

    pub fn unseal<M: Message + Default>(&self, path: &Path, file: Bytes) -> Result<M, FileError> {
        if file.len() < HEADER_BYTES || !file.starts_with(self.magic) {
            return Err(FileError::damaged(path, format!("it does not begin like {}", self.what)));
        }
        let mut rest = file.slice(self.magic.len()..);
        if rest.get_u32() != crc32fast::hash(&rest) {
            return Err(FileError::damaged(path, "its checksum is wrong"));
        }
        let format = rest.get_u32();
        if format > FORMAT {
            return Err(FileError::Newer { file: path.into(), format, supported: FORMAT });
        }
        let length = rest.get_u64() as usize;
        rest.truncate(length);
        M::decode(rest).map_err(|error| FileError::damaged(path, error))
    }
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<Bytes>, FileError> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(|bytes| Some(bytes.into())).map_err(FileError::at(path)),
    }
}

/// Replaces `path` durably, all at once, with a file that only its owner can read.
pub(super) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    use std::os::unix::fs::OpenOptionsExt;

    let draft = path.with_added_extension("partial");
    let write = || {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        for (index, piece) in bytes.chunks(UNSYNCED_BYTES).enumerate() {
            if index > 0 {
                file.sync_data()?;
            }
            file.write_all(piece)?;
        }
        file.sync_all()?;
        std::fs::rename(&draft, path)?;
        File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()
    };
    // A failed draft is removed, since it would take up space on a disk that may be full.
    write().inspect_err(|_| _ = std::fs::remove_file(&draft)).map_err(FileError::at(path))
}
