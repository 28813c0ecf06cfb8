//! What a job is, and how it travels to its master.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use triply_client::{Application, Launch, Resources};
use triply_config::ByteSize;
use triply_proto::limits::LAUNCH_BYTES;

use crate::Usage;

const KIND: &str = triply_model::NATIVE_KIND;
/// The node puts this in double quotes, as YARN does, so one level of escapes is used up there.
const MASTER_COMMAND: &str = r#"exec \"\$TRIPLY_BIN\" task-master"#;
const MASTER_MEMORY_MB: u64 = 256;
pub(super) const JOB_FILE: &str = "job.json";
/// For the names, the command line and the framing around a launch's files.
const LAUNCH_OVERHEAD: usize = 16 << 10;

/// The master reads this on a node that may run another version: a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    pub tasks: u32,
    /// Of each task, by resource name.
    #[serde(with = "by_name")]
    pub size: Resources,
    pub retries: u32,
    pub gang: bool,
    pub label: Option<String>,
    /// As the submitter names them. A task sees the last part of each.
    pub files: Vec<PathBuf>,
}

impl Job {
    pub fn application(&self, name: &str) -> anyhow::Result<Application> {
        let mut application = Application::new(name, self.master()?, master_size()).kind(KIND);
        if let Some(label) = &self.label {
            application = application.label(label);
        }
        if self.gang {
            application = application.gang(self.tasks, self.size.clone());
        }
        Ok(application)
    }

    fn master(&self) -> anyhow::Result<Launch> {
        let description = serde_json::to_vec(self).context("a --file path is not UTF-8")?;
        let mut room = LAUNCH_BYTES.saturating_sub(description.len() + LAUNCH_OVERHEAD);
        let mut launch = Launch::shell(MASTER_COMMAND).file(JOB_FILE, description);
        let mut names = BTreeSet::new();
        for (index, path) in self.files.iter().enumerate() {
            let content = read_within(path, room)?;
            let name = name_in_task(path)?;
            if !names.insert(name) {
                bail!(Usage(format!("two files are named {name}, but a task has one folder")));
            }
            room -= content.len();
            launch = launch.file(name_in_master(index), content);
        }
        Ok(launch)
    }
}

pub(super) fn master_size() -> Resources {
    Resources::new(MASTER_MEMORY_MB, 1)
}

/// Numbered, so that no user's file can clash with the master's own.
pub(super) fn name_in_master(index: usize) -> String {
    format!("file-{index}")
}

pub(super) fn name_in_task(path: &Path) -> anyhow::Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.with_context(|| format!("{} does not name a file", path.display()))
}

fn read_within(path: &Path, room: usize) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    if path.is_dir() {
        bail!("{shown} is a folder; pack it with tar, and unpack it in the command");
    }
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content))
        .with_context(|| format!("cannot read {shown}"))?;
    if content.len() > room {
        bail!(
            "{shown} is too large: files travel inside the submission, which holds {} in all\n\
             Put it where the nodes can read it (a shared folder, HDFS or a web server), and have \
             the command fetch it from there.",
            ByteSize(LAUNCH_BYTES as u64)
        );
    }
    Ok(content)
}

mod by_name {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};
    use triply_client::Resources;

    pub fn serialize<S: Serializer>(size: &Resources, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(size.iter())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Resources, D::Error> {
        let mut size = Resources::default();
        for (name, amount) in BTreeMap::<String, u64>::deserialize(from)? {
            size.set(&name, amount);
        }
        Ok(size)
    }
}
