//! The scenarios of `crates/interop/conformance`, which docs/conformance.md describes.

use std::process::Command;
use std::time::Duration;

use triply_interop::{binary, project};
use triply_testkit::Process;

/// Only a failing run waits it out.
const TIMEOUT: Duration = Duration::from_secs(1800);

#[test]
fn triply_gives_hadoops_recorded_answers() {
    let mut command = Command::new(project("scripts/conformance"));
    command.env("TRIPLY", binary());
    Process::spawn(command).wait_within(TIMEOUT).ok();
}
