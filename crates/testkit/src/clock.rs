//! A wall clock that can be moved, by the library in `clock.c`. The machine's clock is untouched.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Process;

/// The wall clock of every process that is given its [`Self::environment`].
pub struct Clock {
    folder: PathBuf,
    /// The offset in seconds, and a count of the readings since it was set.
    words: File,
}

impl Clock {
    /// Builds the library in `folder`. Building Triply needs a C compiler too, so there is one.
    pub fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("clock.c"), include_str!("clock.c"))?;
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-o", "clock.so", "clock.c", "-ldl"])
            .current_dir(folder);
        Process::spawn(compiler).wait().ok();
        let words = File::create_new(folder.join("words"))?;
        words.set_len(16)?;
        Ok(Self { folder: folder.into(), words })
    }

    pub fn environment(&self) -> [(&'static str, String); 2] {
        let path = |name| self.folder.join(name).display().to_string();
        [("LD_PRELOAD", path("clock.so")), ("SHIFTED_CLOCK", path("words"))]
    }

    pub fn set_offset(&self, seconds: i64) -> io::Result<()> {
        self.words.write_all_at(&[seconds, 0].map(i64::to_ne_bytes).concat(), 0)
    }

    /// How often the time has been read since the offset was set, unless that is zero.
    pub fn readings(&self) -> io::Result<i64> {
        let mut count = [0; 8];
        self.words.read_exact_at(&mut count, 8)?;
        Ok(i64::from_ne_bytes(count))
    }
}
