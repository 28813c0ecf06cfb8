//! A short run of the whole suite, and the planted bugs' fit with today's code.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

#[test]
fn a_short_run_keeps_every_promise() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("jepsen");
    let mut run = Command::new(env!("CARGO_BIN_EXE_triply-jepsen"));
    // Only root can cut a disk's power. CI runs as root, and so injects every fault.
    if !nix::unistd::geteuid().is_root() && std::env::var_os("CI").is_none() {
        run.arg("--except=power-cut-leader,power-cut-all");
    }
    let output = run.args(["--seed", "1", "--seconds", "30", "--dir"]).arg(&dir).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stderr}\n{stdout}");

    let summary: Value =
        serde_json::from_slice(&fs::read(dir.join("1/summary.json")).unwrap()).unwrap();
    assert_eq!(summary["passed"], true);
    assert!(fs::read_to_string(dir.join("1/report.html")).unwrap().contains("<svg"));
}

#[test]
fn a_run_that_cannot_partition_the_network_fails() {
    let (dir, tools) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    // An `nft` that does not work comes first on the path.
    symlink("/bin/false", tools.path().join("nft")).unwrap();
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
    let mut run = Command::new(env!("CARGO_BIN_EXE_triply-jepsen"));
    let output = run.env("PATH", path).arg("--dir").arg(dir.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("needs ip and nft"), "{stderr}");
}

#[test]
fn every_planted_bug_still_applies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let patches: Vec<_> = fs::read_dir(root.join("jepsen/planted")).unwrap().collect();
    assert!(patches.len() >= 6);
    for patch in patches.into_iter().map(|entry| entry.unwrap().path()) {
        let mut check = Command::new("git");
        check.args(["apply", "--check", "--unidiff-zero"]).arg(&patch).current_dir(root);
        assert!(
            check.status().unwrap().success(),
            "update {}: its line has changed",
            patch.display()
        );
    }
}
