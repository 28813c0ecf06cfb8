//! A host's rack, from the site's script or table: Hadoop's `ScriptBasedMapping` and `TableMapping`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use triply_config::ConfigError;

use super::files::canonical_host;

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(5);
const SCRIPT_OUTPUT_BYTES: u64 = 4 << 10;
const SCRIPTS_AT_ONCE: usize = 8;

pub(crate) enum Topology {
    Script { path: PathBuf, turns: Semaphore },
    Table(Arc<Mutex<Table>>),
}

pub(crate) struct Table {
    path: PathBuf,
    /// The file is read again when this changes.
    modified: Option<SystemTime>,
    racks: BTreeMap<String, String>,
}

impl Topology {
    pub fn script(path: PathBuf) -> Result<Self, ConfigError> {
        // Absolute, so that a bare file name is not looked for on the PATH.
        let path =
            std::path::absolute(&path).map_err(|cause| ConfigError::invalid(&path, cause))?;
        nix::unistd::access(&path, nix::unistd::AccessFlags::X_OK)
            .map_err(|cause| ConfigError::invalid(&path, format!("it cannot be run: {cause}")))?;
        Ok(Self::Script { path, turns: Semaphore::new(SCRIPTS_AT_ONCE) })
    }

    pub fn table(path: PathBuf) -> Result<Self, ConfigError> {
        let table = Table { modified: modified(&path), racks: read_table(&path)?, path };
        Ok(Self::Table(Arc::new(Mutex::new(table))))
    }

    /// `None` if the table does not list the host. An error says why there is no answer.
    pub(super) async fn rack_of(
        &self,
        host: &str,
        addresses: &[String],
    ) -> Result<Option<String>, String> {
        // As in Hadoop, the address goes before the name.
        let mut names = addresses.to_vec();
        names.push(canonical_host(host));
        match self {
            Self::Script { path, turns } => {
                let _turn = turns.acquire().await;
                let rack = run_script(path, &names[0]).await;
                rack.map(Some).map_err(|cause| format!("{}: {cause}", path.display()))
            }
            Self::Table(table) => {
                let table = table.clone();
                let rack = spawn_blocking(move || table.lock().rack_of(&names)).await;
                rack.map_err(|cause| cause.to_string())?.map_err(|cause| cause.to_string())
            }
        }
    }
}

impl Table {
    fn rack_of(&mut self, names: &[String]) -> Result<Option<String>, ConfigError> {
        let modified = modified(&self.path);
        if modified != self.modified {
            self.racks = read_table(&self.path)?;
            self.modified = modified;
        }
        Ok(names.iter().find_map(|name| self.racks.get(name)).cloned())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

fn read_table(path: &Path) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut racks = BTreeMap::new();
    for (number, line) in (1..).zip(triply_config::read_text(path)?.lines()) {
        let at_line =
            |problem: String| ConfigError::invalid(path, format!("line {number}: {problem}"));
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        match words.collect::<Vec<_>>()[..] {
            [] => {}
            [host, rack] => {
                _ = racks.insert(canonical_host(host), parse_rack(rack).map_err(at_line)?)
            }
            _ => {
                return Err(at_line(
                    "write a host and its rack, such as `w1.example /rack1`".into(),
                ));
            }
        }
    }
    Ok(racks)
}

fn parse_rack(word: &str) -> Result<String, String> {
    triply_state::limits::check_rack(word).map_err(|cause| cause.to_string())?;
    match word.trim_end_matches('/') {
        rack if rack.starts_with('/') => Ok(rack.to_owned()),
        _ => Err(format!("{word:?} is not a rack; one looks like /rack1")),
    }
}

/// The host is the script's one argument. No shell sees it.
async fn run_script(path: &Path, host: &str) -> Result<String, String> {
    let mut command = Command::new(path);
    command.arg(host).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child =
        command.process_group(0).kill_on_drop(true).spawn().map_err(|cause| cause.to_string())?;
    let output = timeout(SCRIPT_TIMEOUT, output_of(&mut child)).await;
    // The script has an id until it is reaped, so this is never another's group.
    if let Some(group) = child.id() {
        _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL);
    }
    let output = output.map_err(|_| format!("it did not end within {SCRIPT_TIMEOUT:?}"))??;
    match output.split_whitespace().collect::<Vec<_>>()[..] {
        [rack] => parse_rack(rack),
        ref words => Err(format!("it printed {} words for one host", words.len())),
    }
}

async fn output_of(child: &mut Child) -> Result<String, String> {
    let mut output = Vec::new();
    let mut stdout =
        child.stdout.take().expect("the output is piped").take(SCRIPT_OUTPUT_BYTES + 1);
    stdout.read_to_end(&mut output).await.map_err(|cause| cause.to_string())?;
    if output.len() as u64 > SCRIPT_OUTPUT_BYTES {
        return Err(format!("it printed more than {SCRIPT_OUTPUT_BYTES} bytes"));
    }
    match child.wait().await.map_err(|cause| cause.to_string())? {
        status if status.success() => Ok(String::from_utf8_lossy(&output).into_owned()),
        status => Err(format!("it ended with {status}")),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_script_gets_the_host_as_text_and_is_bounded_in_time_and_output() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("topology");
        let cases = "case $1 in slow) sleep 60;; loud) yes;; bad) exit 3;; bare) echo r1;; *) echo \"/$1/\";; esac";
        fs::write(&path, format!("#!/bin/sh\n{cases}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let script = Topology::script(path).unwrap();

        assert_eq!(script.rack_of("$(true);x", &[]).await.unwrap().unwrap(), "/$(true);x");
        assert_eq!(
            script.rack_of("w1", &["192.0.2.1".into()]).await.unwrap().unwrap(),
            "/192.0.2.1"
        );
        let failures =
            [("slow", "within"), ("loud", "more than"), ("bad", ": 3"), ("bare", "not a rack")];
        for (host, words) in failures {
            let cause = script.rack_of(host, &[]).await.unwrap_err();
            assert!(cause.contains(words), "{cause}");
        }
    }

    #[tokio::test]
    async fn a_table_is_read_as_people_save_it_and_a_bad_line_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}# racks\r\nW1  /a # first\r\n\r\n192.0.2.2\t/b\r\n").unwrap();
        let table = Topology::table(file.path().into()).unwrap();
        assert_eq!(table.rack_of("w1", &[]).await, Ok(Some("/a".into())));
        assert_eq!(table.rack_of("w2", &["192.0.2.2".into()]).await, Ok(Some("/b".into())));
        assert_eq!(table.rack_of("w3", &[]).await, Ok(None));

        fs::write(&file, "w1 /a\nw2\n").unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(table.rack_of("w1", &[]).await.unwrap_err().contains("line 2"));
    }
}
