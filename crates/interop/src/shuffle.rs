//! Running the programs in `jobs/shuffle`, which use Spark's own client and server for shuffles.

use std::path::Path;
use std::process::Command;

use crate::{framework, java};

/// Spark's secrets are this long, which matters: its SASL breaks a long password into lines.
pub const SECRET: &str = "8c1f0d6e5b7a49c3a2e4f6081b3d5f7a9c0e2d4b6f8a1c3e5d7f9b0a2c4e6d81";

/// Runs `class` in `folder` with the jars of the framework `spark`.
pub fn program(spark: &str, flags: &[&str], class: &str, folder: &Path) -> Command {
    let jars = |name| framework(name).join("jars/*").display().to_string();
    let classpath = format!("{}:{}", java::jar("shuffle", &jars("spark")).display(), jars(spark));
    let mut command = Command::new(java::home().join("bin/java"));
    // Netty needs these for its direct buffers, and Spark's own scripts pass them too.
    command.args(
        ["java.nio", "sun.nio.ch"].map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")),
    );
    command.args(flags).args(["-cp", &classpath, class]).current_dir(folder);
    command
}
