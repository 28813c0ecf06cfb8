//! `triply demo`: a job that runs through the death of the leader.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::Serialize;
use tempfile::TempDir;
use triply_client::{ApplicationId, Client, Config, Resources};
use triply_proto::v1::NewApplicationRequest;

use crate::dev::{LocalCluster, Options};
use crate::job::{self, Job};
use crate::{Global, output, signals};

const TASKS: u32 = 4;
const TASK_MEMORY_MB: u64 = 2048;
const POLL: Duration = Duration::from_millis(20);
const SAMPLE_TASK: &str = r#"
    echo "task $TRIPLY_TASK_INDEX starts in $CONTAINER_ID"
    sleep 2
    echo "task $TRIPLY_TASK_INDEX is done""#;
/// Runs the command, and then keeps its task alive until the failover is over. So even `true` is
/// running when the leader dies. `$0` is the folder in which the tasks and the demo meet.
const KEEP_ALIVE: &str = r#"
    : > "$0/$TRIPLY_TASK_INDEX"
    (exec -- "$@")
    status=$?
    while [ -d "$0" ]; do sleep 0.05; done
    exit $status"#;

#[derive(clap::Args)]
pub struct Args {
    /// What each task runs [default: a few lines of output, two seconds apart]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Takeover {
    killed_leader: String,
    new_leader: String,
    /// From just before SIGKILL to the next acknowledged write, for a client of the killed leader.
    gap_ms: u64,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    takeover: Takeover,
    tasks: u32,
    id: ApplicationId,
    final_status: &'static str,
    attempts: u32,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let interrupted = signals::interruption()?;
        tokio::select! {
            result = self.demonstrate(global) => result,
            () = interrupted => bail!("interrupted"),
        }
    }

    async fn demonstrate(self, global: &Global) -> anyhow::Result<()> {
        let options = Options::default();
        let (replicas, nodes) = (options.replicas, options.nodes);
        output::note(format!("Starting {replicas} replicas and {nodes} nodes on this machine"));
        let local = LocalCluster::start(&options).await?;
        let cluster = Config::load(local.client_config())?.connect()?;
        let meeting = TempDir::with_prefix("triply-demo-").context("cannot make a folder")?;
        let application = self.job(meeting.path()).application("demo", &[])?;
        let id = Client::from(cluster.clone()).submit(application).await?;
        output::note(format!("Running {TASKS} tasks as {id}"));

        let options = job::WatchOptions { json: global.json, buffer: false };
        let mut watching = pin!(job::watch(&cluster, id, TASKS, options));
        let takeover = tokio::select! {
            takeover = kill_leader(&local, meeting) => takeover?,
            ending = &mut watching => {
                ending?.check()?;
                bail!("the job ended before the leader could be killed");
            }
        };
        let ending = watching.await?;
        let report = &ending.report;
        let (final_status, attempts) = (report.final_status().word(), report.attempt.id.number);
        global.print(&Summary { takeover, tasks: TASKS, id, final_status, attempts }, in_words)?;
        ending.check()
    }

    fn job(self, meeting: &Path) -> Job {
        let mut command: Vec<OsString> = ["bash", "-c", KEEP_ALIVE].map(Into::into).into();
        command.push(meeting.into());
        if self.command.is_empty() {
            command.extend(["sh", "-c", SAMPLE_TASK].map(Into::into));
        }
        command.extend(self.command);
        Job { command, tasks: TASKS, size: Resources::new(TASK_MEMORY_MB, 1), ..Job::default() }
    }
}

/// Waits until every task has started. Dropping `meeting` afterwards lets them end.
async fn kill_leader(local: &LocalCluster, meeting: TempDir) -> anyhow::Result<Takeover> {
    while fs::read_dir(&meeting)?.count() < TASKS as usize {
        tokio::time::sleep(POLL).await;
    }
    let killed_leader = local.leader().await?;
    let leader = local.replicas.iter().find(|replica| replica.id == killed_leader);
    // The worst case: this client is connected to the leader, and to nothing else.
    let writer = Config::load(local.client_config())?.connect()?;
    writer.servers().prefer(&leader.context("the leader is none of this cluster's replicas")?.api);
    writer.call(NewApplicationRequest {}).await?;

    let killed_at = Instant::now();
    local.kill(&killed_leader)?;
    writer.call(NewApplicationRequest {}).await?;
    let gap_ms = killed_at.elapsed().as_micros().div_ceil(1000).try_into()?;
    Ok(Takeover { killed_leader, new_leader: local.leader().await?, gap_ms })
}

fn in_words(summary: &Summary) -> String {
    let Summary { takeover, tasks, final_status, attempts, .. } = summary;
    let Takeover { killed_leader, new_leader, gap_ms } = takeover;
    format!(
        "The leader, {killed_leader}, was killed with SIGKILL while {tasks} tasks ran.\n\
         {new_leader} took over. The next write was acknowledged {gap_ms} ms after the kill.\n\
         The job ended as {final_status}, on attempt {attempts}."
    )
}
