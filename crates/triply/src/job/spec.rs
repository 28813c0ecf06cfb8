//! What a job is, and how it travels to its master.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::bail;
use serde::{Deserialize, Serialize};
use triply_client::{Application, Launch, Resources, Upload};
use triply_proto::limits::LAUNCH_BYTES;

use super::inputs::{Carriage, Input};
use crate::Usage;

const KIND: &str = triply_model::NATIVE_KIND;
/// The node puts this in double quotes, as YARN does, so one level of escapes is used up there.
const MASTER_COMMAND: &str = r#"exec \"\$TRIPLY_BIN\" task-master"#;
const MASTER_MEMORY_MB: u64 = 256;
pub(super) const JOB_FILE: &str = "job.json";
/// For the command line and the framing of a launch, and for each input's names and URL.
const LAUNCH_OVERHEAD: usize = 16 << 10;
const INPUT_OVERHEAD: usize = 2 << 10;

/// The master reads this on a node that may run another version: a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    pub tasks: u32,
    /// Of each task, by resource name.
    #[serde(with = "by_name")]
    pub size: Resources,
    pub retries: u32,
    pub gang: bool,
    pub label: Option<String>,
    /// The inputs. A task sees the last part of each.
    pub files: Vec<String>,
    /// By name: those that a task's node fetches. The others come with the master. A master that is
    /// too old to read this fails for want of them.
    #[serde(default)]
    pub fetched: BTreeMap<String, Fetched>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub url: String,
    pub is_archive: bool,
}

impl Job {
    pub fn application(&self, name: &str, inputs: &[Input]) -> anyhow::Result<Application> {
        let (master, uploads) = self.clone().master(inputs)?;
        let application = Application::new(name, master, master_size()).kind(KIND);
        let mut application = uploads.into_iter().fold(application, Application::upload);
        if let Some(label) = &self.label {
            application = application.label(label);
        }
        if self.gang {
            application = application.gang(self.tasks, self.size.clone());
        }
        Ok(application)
    }

    fn master(mut self, inputs: &[Input]) -> anyhow::Result<(Launch, Vec<Upload>)> {
        let overhead = LAUNCH_OVERHEAD + inputs.len() * INPUT_OVERHEAD;
        let mut room = LAUNCH_BYTES.saturating_sub(serde_json::to_vec(&self)?.len() + overhead);
        let (mut launch, mut uploads) = (Launch::shell(MASTER_COMMAND), Vec::new());
        for (index, input @ Input { name, is_archive, .. }) in inputs.iter().enumerate() {
            if self.files.contains(name) {
                bail!(Usage(format!("two files are named {name}, but a task has one folder")));
            }
            self.files.push(name.clone());
            let url = match input.carriage(room)? {
                Carriage::Inline(content) => {
                    room -= content.len();
                    launch = launch.file(name_in_master(index), content);
                    continue;
                }
                Carriage::Uploaded(upload) => {
                    let url = upload.url();
                    uploads.push(upload);
                    url
                }
                Carriage::Fetched(url) => url,
            };
            self.fetched.insert(name.clone(), Fetched { url, is_archive: *is_archive });
        }
        Ok((launch.file(JOB_FILE, serde_json::to_vec(&self)?), uploads))
    }
}

pub(super) fn master_size() -> Resources {
    Resources::new(MASTER_MEMORY_MB, 1)
}

/// Numbered, so that no user's file can clash with the master's own.
pub(super) fn name_in_master(index: usize) -> String {
    format!("file-{index}")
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
