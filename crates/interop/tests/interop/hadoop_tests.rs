//! The tests of Hadoop's own YARN client, unmodified. docs/conformance.md says how they reach Triply.

use std::process::Command;
use std::time::Duration;

use triply_interop::{binary, project};
use triply_testkit::Process;

/// Only a failing run waits it out.
const TIMEOUT: Duration = Duration::from_secs(3600);

#[test]
#[ignore = "scripts/test ecosystem"]
fn each_passes_on_triply_or_is_in_the_table_of_differences() {
    let mut command = Command::new(project("scripts/hadoop-tests"));
    command.env("TRIPLY", binary());
    print!("{}", Process::spawn(command).wait_within(TIMEOUT).ok());
}
