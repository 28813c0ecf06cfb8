//! The `triply` that a host runs: a link, so that an upgrade changes what its next start runs.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Program(PathBuf);

impl Program {
    pub fn install(folder: &Path, binary: &Path) -> io::Result<Self> {
        let program = Self(folder.join("triply"));
        program.replace(binary)?;
        Ok(program)
    }

    /// By a rename, since a client may be starting it at any moment.
    pub fn replace(&self, binary: &Path) -> io::Result<()> {
        let draft = self.0.with_extension("new");
        symlink(binary, &draft)?;
        std::fs::rename(draft, &self.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}
