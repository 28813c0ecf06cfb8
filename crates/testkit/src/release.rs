//! The programs of the latest release, which `scripts/build-released` builds.

use std::env;
use std::path::{Path, PathBuf};

#[track_caller]
pub fn released(program: &str) -> PathBuf {
    let folder = env::var_os("TRIPLY_RELEASED")
        .expect("TRIPLY_RELEASED must name the folder that `scripts/build-released` prints");
    Path::new(&folder).join(program)
}
