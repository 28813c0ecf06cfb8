//! Trees of files that a user has made, and that may therefore have any depth, modes and names.
//!
//! `std::fs::remove_dir_all` recurses and keeps a folder open for each level, and `walkdir` builds
//! paths that outgrow the kernel's limit. This walk keeps three folders open at most, follows no link, stays
//! on one file system, and visits each entry once.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, chmodat, fstat, openat, statat, unlinkat,
};
use rustix::io::Errno;

const NO_LINK: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const FOLDER: OFlags = NO_LINK.union(OFlags::DIRECTORY);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The lengths of its plain files, holes included.
    pub bytes: u64,
    /// The same, without the holes.
    pub stored_bytes: u64,
    /// Of every kind, with the root.
    pub entries: u64,
}

/// One name of a plain file.
#[derive(Clone, Copy)]
pub struct PlainFile {
    pub device: u64,
    pub inode: u64,
    /// How many it has in all, in the tree or outside it.
    pub names: u64,
    pub stored_bytes: u64,
}

/// Removes whatever is at `path`, if anything. It goes on past a fault, and returns the first.
pub fn remove(path: &Path) -> io::Result<()> {
    walk(path, &mut Remover)
}

/// Measures what can be read of a tree, and stops once it has seen more than `max_entries`.
pub fn measure(path: &Path, max_entries: u64) -> Size {
    // The tree may be in use, so parts of it may vanish or be closed.
    measure_each(path, max_entries, drop).0
}

/// The same, which also shows each plain file to `see`, and gives the first fault.
pub fn measure_each(
    path: &Path,
    max_entries: u64,
    see: impl FnMut(PlainFile),
) -> (Size, io::Result<()>) {
    let mut measurer = Measurer { size: Size::default(), max_entries, see };
    let walked = walk(path, &mut measurer);
    (measurer.size, walked)
}

/// Opens the plain file `name`, below `folders` in `root`. It follows no link from `root` down, and
/// does not wait for a pipe.
pub fn open_file(root: &Path, folders: &[&str], name: &str) -> io::Result<File> {
    let folder = open_folder_of(root, folders, name)?;
    let file = File::from(openat(&folder, name, NO_LINK | OFlags::NONBLOCK, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_plain()) }
}

/// Removes the file or the link `name`, which it reaches as [`open_file`] does.
pub fn remove_file(root: &Path, folders: &[&str], name: &str) -> io::Result<()> {
    Ok(unlinkat(open_folder_of(root, folders, name)?, name, AtFlags::empty())?)
}

fn open_folder_of(root: &Path, folders: &[&str], name: &str) -> io::Result<OwnedFd> {
    if folders.iter().chain([&name]).any(|part| part.contains('/') || *part == "..") {
        return Err(not_plain());
    }
    let mut folder = openat(CWD, root, FOLDER, Mode::empty())?;
    for inner in folders {
        folder = openat(&folder, *inner, FOLDER, Mode::empty())?;
    }
    Ok(folder)
}

fn not_plain() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "it is not a plain file in its folder")
}

trait Visitor {
    /// Sees each entry. A folder is seen before its contents.
    fn visit(&mut self, parent: BorrowedFd, name: &CStr, stat: &Stat) -> Result<(), Errno>;

    /// Sees a folder again, after its contents.
    fn leave(&mut self, _parent: BorrowedFd, _name: &CStr) -> Result<(), Errno> {
        Ok(())
    }

    fn is_done(&self) -> bool {
        false
    }
}

struct Remover;

impl Visitor for Remover {
    fn visit(&mut self, parent: BorrowedFd, name: &CStr, stat: &Stat) -> Result<(), Errno> {
        if !is_folder(stat) {
            return unlinkat(parent, name, AtFlags::empty());
        }
        // Root needs no such rights. It must not ask either, as `chmod` would follow a link that
        // took the folder's place.
        let is_closed = !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU);
        if is_closed && !nix::unistd::geteuid().is_root() {
            chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
        }
        Ok(())
    }

    fn leave(&mut self, parent: BorrowedFd, name: &CStr) -> Result<(), Errno> {
        unlinkat(parent, name, AtFlags::REMOVEDIR)
    }
}

struct Measurer<F> {
    size: Size,
    max_entries: u64,
    see: F,
}

impl<F: FnMut(PlainFile)> Visitor for Measurer<F> {
    fn visit(&mut self, _: BorrowedFd, _: &CStr, stat: &Stat) -> Result<(), Errno> {
        self.size.entries += 1;
        if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile {
            let length = stat.st_size.unsigned_abs();
            let stored = length.min(stat.st_blocks.unsigned_abs().saturating_mul(512));
            self.size.bytes = self.size.bytes.saturating_add(length);
            self.size.stored_bytes = self.size.stored_bytes.saturating_add(stored);
            let (device, inode, names) = (stat.st_dev, stat.st_ino, stat.st_nlink as _);
            (self.see)(PlainFile { device, inode, names, stored_bytes: stored });
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.size.entries > self.max_entries
    }
}

/// A folder on the way from the root to the one that is open.
struct Level {
    name: CString,
    inode: u64,
    /// The folders in it that have yet to be entered.
    pending: Vec<CString>,
}

struct Walk<'a, V> {
    visitor: &'a mut V,
    device: u64,
    first_fault: Option<Errno>,
}

fn walk(path: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the path does not end in a name"));
    };
    let name = CString::new(name.as_bytes())?;
    // The way to the root is the caller's, and may lead through links.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let parent = match openat(CWD, Path::new(".").join(parent), flags, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
        opened => opened?,
    };
    let mut walk = Walk { visitor, device: fstat(&parent)?.st_dev, first_fault: None };
    walk.run(parent, name)?;
    walk.first_fault.map_or(Ok(()), |fault| Err(fault.into()))
}

impl<V: Visitor> Walk<'_, V> {
    fn run(&mut self, mut open: OwnedFd, root: CString) -> io::Result<()> {
        let mut level =
            Level { name: CString::default(), inode: fstat(&open)?.st_ino, pending: Vec::new() };
        self.visit(open.as_fd(), &root, &mut level);
        let mut above = Vec::new();
        while !self.visitor.is_done() {
            if let Some(name) = level.pending.pop() {
                let entered = self.enter(open.as_fd(), name);
                if let Some((folder, inner)) = self.note(entered) {
                    above.push(std::mem::replace(&mut level, inner));
                    open = folder;
                }
            } else if let Some(outer) = above.pop() {
                open = self.climb(&open, &outer)?;
                let left = self.visitor.leave(open.as_fd(), &level.name);
                self.note(left);
                level = outer;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Opens a folder, and visits its entries.
    fn enter(&mut self, parent: BorrowedFd, name: CString) -> Result<(OwnedFd, Level), Errno> {
        let folder = openat(parent, &name, FOLDER, Mode::empty())?;
        // Looking up "." fails unless the folder can be searched, which the way back needs too.
        let stat = statat(&folder, c".", AtFlags::empty())?;
        if stat.st_dev != self.device {
            return Err(Errno::XDEV);
        }
        let mut level = Level { name, inode: stat.st_ino, pending: Vec::new() };
        for entry in Dir::read_from(&folder)? {
            let Some(entry) = self.note(entry) else { break };
            if ![c".", c".."].contains(&entry.file_name()) {
                self.visit(folder.as_fd(), entry.file_name(), &mut level);
            }
            if self.visitor.is_done() {
                break;
            }
        }
        Ok((folder, level))
    }

    fn visit(&mut self, parent: BorrowedFd, name: &CStr, level: &mut Level) {
        let Some(stat) = self.note(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)) else { return };
        let visited = self.visitor.visit(parent, name, &stat);
        self.note(visited);
        if is_folder(&stat) {
            level.pending.push(name.to_owned());
        }
    }

    /// Opens the folder above. If the tree was moved meanwhile, that could be any folder at all.
    fn climb(&self, open: &OwnedFd, expected: &Level) -> io::Result<OwnedFd> {
        let outer = openat(open, c"..", FOLDER | OFlags::PATH, Mode::empty())?;
        let stat = fstat(&outer)?;
        if (stat.st_dev, stat.st_ino) != (self.device, expected.inode) {
            return Err(io::Error::other("a folder in it was moved meanwhile"));
        }
        Ok(outer)
    }

    /// Keeps the first fault. An entry that has vanished is none.
    fn note<T>(&mut self, result: Result<T, Errno>) -> Option<T> {
        let fault = result.as_ref().err().copied().filter(|fault| *fault != Errno::NOENT);
        self.first_fault = self.first_fault.or(fault);
        result.ok()
    }
}

fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use rustix::fs::mkdirat;

    use super::*;

    #[test]
    fn a_tree_deeper_than_any_stack_is_measured_and_removed() {
        const DEPTH: u64 = 20_000;
        // In memory, as a disk may take milliseconds to free each folder.
        let parent = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut folder = OwnedFd::from(File::open(&parent).unwrap());
        for _ in 0..DEPTH {
            mkdirat(&folder, "d", Mode::RWXU).unwrap();
            folder = openat(&folder, "d", FOLDER, Mode::empty()).unwrap();
        }
        let file = openat(folder, "f", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap();
        File::from(file).set_len(5).unwrap();

        let root = parent.path().join("d");
        assert_eq!(
            measure(&root, u64::MAX),
            Size { bytes: 5, stored_bytes: 0, entries: DEPTH + 1 }
        );
        assert_eq!(measure(&root, 10).entries, 11);
        remove(&root).unwrap();
        assert!(!root.exists());
    }

    #[test]
    fn odd_entries_go_and_what_links_lead_to_stays() {
        let parent = tempfile::tempdir().unwrap();
        let [root, outside, link] =
            ["root", "outside", "link"].map(|name| parent.path().join(name));
        let inner = root.join(OsStr::from_bytes(b"\xff\n"));
        fs::create_dir_all(&inner).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "kept").unwrap();
        fs::hard_link(outside.join("kept"), inner.join("hard")).unwrap();
        symlink(&outside, root.join("soft")).unwrap();
        symlink(&outside, &link).unwrap();
        nix::unistd::mkfifo(&root.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        UnixListener::bind(root.join("socket")).unwrap();

        assert_eq!(measure(&root, u64::MAX), Size { bytes: 4, stored_bytes: 4, entries: 6 });
        assert!(open_file(&outside, &[], "kept").is_ok());
        assert!(open_file(&link, &[], "kept").is_err());
        assert!(open_file(&root, &["soft"], "kept").is_err());
        assert!(open_file(&root, &["..", "outside"], "kept").is_err());
        assert!(["pipe", "socket", ""].iter().all(|name| open_file(&root, &[], name).is_err()));

        for folder in [&inner, &root] {
            rustix::fs::chmod(folder, Mode::empty()).unwrap();
        }
        for path in [&root, &link, &root, &root.join("absent")] {
            remove(path).unwrap();
        }
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(outside.join("kept")).unwrap(), "kept");
    }

    #[test]
    fn a_walk_does_not_climb_out_of_a_folder_that_was_moved() {
        /// Moves `root/inner` to `elsewhere` once the walk is inside it.
        struct Mover<'a>(&'a Path);

        impl Visitor for Mover<'_> {
            fn visit(&mut self, _: BorrowedFd, name: &CStr, _: &Stat) -> Result<(), Errno> {
                if name == c"file" {
                    fs::rename(self.0.join("root/inner"), self.0.join("elsewhere/inner")).unwrap();
                }
                Ok(())
            }
        }

        let parent = tempfile::tempdir().unwrap();
        for folder in ["root/inner", "elsewhere"] {
            fs::create_dir_all(parent.path().join(folder)).unwrap();
        }
        fs::write(parent.path().join("root/inner/file"), "").unwrap();
        let error = walk(&parent.path().join("root"), &mut Mover(parent.path())).unwrap_err();
        assert!(error.to_string().contains("was moved"), "{error}");
    }
}
