//! Writing what is left of an application's logs at its end.

use std::cell::RefCell;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};

use prost::Message;
use triply_hadoop::logs::{Log, LogFilter, Writer};
use triply_proto::v1::{ContainerId, LogFile, LogPatterns};
use triply_storage::INCOMPLETE;

use super::job::Remainder;
use crate::logs::{Listing, LogFolder, MAX_FILES};

impl Remainder {
    pub fn write(&self, writer: &mut Writer<impl Write>) -> io::Result<()> {
        let patterns = LogPatterns::decode(&*self.patterns)?;
        let filter = LogFilter::new(&patterns).map_err(io::Error::other)?;
        for (id, folder) in &self.folders {
            self.write_container(writer, *id, &LogFolder(folder.clone()), &filter)?;
        }
        Ok(())
    }

    /// The files to upload, and how much of the end of each.
    pub fn choose(&self, folder: &LogFolder, filter: &LogFilter) -> (Listing, Vec<u64>) {
        let mut listing = folder.list(MAX_FILES);
        listing.files.retain(|file| filter.takes_at_the_end(&file.name));
        if self.stamp.is_some() {
            folder.find_starts(&mut listing.files);
        }
        let lengths = share_out(&listing.files, self.max_bytes);
        (listing, lengths)
    }

    /// If anything is left out, a last file named [`INCOMPLETE`] says what.
    fn write_container(
        &self,
        writer: &mut Writer<impl Write>,
        id: ContainerId,
        folder: &LogFolder,
        filter: &LogFilter,
    ) -> io::Result<()> {
        let (Listing { files, incomplete }, lengths) = self.choose(folder, filter);
        let reasons = RefCell::new(Vec::from_iter(incomplete));
        let open = |(LogFile { name, size, start, .. }, length): (LogFile, u64)| {
            let mut file = match folder.open(&name) {
                // Its container has made it unreadable, which must not cost the other logs.
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    reasons.borrow_mut().push(format!("{name:?} cannot be read: {cause}"));
                    return Ok(None);
                }
                opened => opened?,
            };
            if length < size - start {
                let reason =
                    format!("only the last {length} of the {size} bytes of {name:?} are kept");
                reasons.borrow_mut().push(reason);
            }
            file.seek(SeekFrom::Start(size - length))?;
            Ok(Some(Log { name, size: length, content: Box::new(file) as Box<dyn Read> }))
        };
        let explanation = std::iter::once_with(|| {
            let text = reasons.borrow().join("\n");
            let size = text.len() as u64;
            let content: Box<dyn Read> = Box::new(Cursor::new(text));
            Ok((size > 0).then(|| Log { name: INCOMPLETE.into(), size, content }))
        });
        let logs = files.into_iter().zip(lengths).map(open).chain(explanation);
        writer.add_container(id, logs.filter_map(io::Result::transpose))
    }
}

/// How much of each file fits in `max_bytes`. The small ones stay whole, and the rest share equally.
fn share_out(files: &[LogFile], max_bytes: u64) -> Vec<u64> {
    let length = |index: usize| files[index].size - files[index].start;
    let mut smallest_first: Vec<_> = (0..files.len()).collect();
    smallest_first.sort_by_key(|index| length(*index));
    let (mut lengths, mut room) = (vec![0; files.len()], max_bytes);
    for (served, index) in smallest_first.into_iter().enumerate() {
        lengths[index] = length(index).min(room / (files.len() - served) as u64);
        room -= lengths[index];
    }
    lengths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_files_are_cut() {
        let files = [u64::MAX, 3, 60, 0].map(|size| LogFile { size, ..LogFile::default() });
        assert_eq!(share_out(&files, 103), [50, 3, 50, 0]);
        assert_eq!(share_out(&files[1..], 63), [3, 60, 0]);
    }
}
