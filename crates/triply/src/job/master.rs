//! The ApplicationMaster that runs a job's tasks. What it prints, `run` passes on to the user.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use triply_client::{
    Container, ContainerId, Demand, Error, ErrorKind, Event, FinalStatus, Launch, Master,
    Registration,
};
use triply_proto::v1::Exit;

use super::journal::{self, Journal};
use super::spec::{Fetched, JOB_FILE, Job, name_in_master};
use super::tasks::{Tasks, Verdict};
use crate::output;

/// Each start holds its own copy of the job's files, and the master's container is small.
const STARTING_BYTES: usize = 16 << 20;
const MOST_STARTING: usize = 512;

struct TaskMaster {
    master: Master,
    demand: Demand,
    launch: Launch,
    tasks: Tasks,
    journal: Journal,
    starts: JoinSet<(ContainerId, Result<(), Error>)>,
    /// A start on a dead node keeps its permit while it retries, so it is ended with its container.
    start_of: BTreeMap<ContainerId, AbortHandle>,
    start_permits: Arc<Semaphore>,
}

pub async fn run() -> anyhow::Result<()> {
    let registration = Registration::from_env()?;
    let job: Job = serde_json::from_slice(&read(JOB_FILE)?)?;
    let (launch, launch_bytes) = task_launch(&job)?;
    let demand = Demand::new(job.size.clone());
    let mut this = TaskMaster {
        master: registration.register().await?,
        demand: if job.gang { demand.gang() } else { demand },
        launch,
        tasks: Tasks::new(&job),
        journal: Journal::create()?,
        starts: JoinSet::new(),
        start_of: BTreeMap::new(),
        start_permits: Semaphore::new((STARTING_BYTES / launch_bytes).clamp(1, MOST_STARTING))
            .into(),
    };
    this.master.ask(&this.demand, job.tasks);
    let (status, diagnostics) = match this.work().await? {
        Ok(summary) => (FinalStatus::Succeeded, summary),
        Err(summary) => (FinalStatus::Failed, summary),
    };
    Ok(this.master.finish(status, diagnostics).await?)
}

/// What every task's launch has in common, and roughly its size.
fn task_launch(job: &Job) -> anyhow::Result<(Launch, usize)> {
    let mut launch = Launch::command(&job.command).env("TRIPLY_TASK_COUNT", job.tasks.to_string());
    let mut bytes = 1 + job.command.iter().map(|word| word.len()).sum::<usize>();
    for (index, path) in job.files.iter().enumerate() {
        let name = path.rsplit('/').next().unwrap_or_default();
        launch = match job.fetched.get(name) {
            Some(Fetched { url, is_archive: true }) => launch.unpack(name, url),
            Some(Fetched { url, is_archive: false }) => launch.download(name, url),
            None => {
                let content = read(&name_in_master(index))?;
                bytes += content.len();
                launch.file(name, content)
            }
        };
    }
    Ok((launch, bytes))
}

fn read(name: &str) -> anyhow::Result<Vec<u8>> {
    fs::read(name).with_context(|| format!("cannot read {name}"))
}

impl TaskMaster {
    async fn work(&mut self) -> anyhow::Result<Result<String, String>> {
        loop {
            if let Some(result) = self.tasks.result() {
                return Ok(result);
            }
            tokio::select! {
                event = self.master.next_event() => match event {
                    Ok(event) => self.handle(event),
                    // Another attempt would only be told the same.
                    Err(error) if matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Denied) => {
                        return Ok(Err(error.to_string()));
                    }
                    Err(error) => return Err(error.into()),
                },
                Some(joined) = self.starts.join_next() => match joined {
                    Ok((_, Ok(()))) => {}
                    Ok((container, Err(error))) => self.abandon(container, &error),
                    Err(error) if error.is_cancelled() => {}
                    Err(error) => return Err(error.into()),
                },
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Granted(container) => self.start(&container),
            Event::Completed(completion) => {
                self.start_of.remove(&completion.id).iter().for_each(AbortHandle::abort);
                let exit = Exit::new(completion.exit_status, completion.diagnostics);
                let Some((task, verdict)) = self.tasks.ended(completion.id, &exit) else { return };
                self.journal.record(task, verdict.event(), completion.id);
                if let Verdict::Again(why) = verdict {
                    // A full log disk is no reason to fail the job.
                    let _ = output::line(format!("{why}; running it again"));
                    self.master.ask(&self.demand, 1);
                }
                self.master.set_progress(self.tasks.progress());
            }
            // A task cannot save its work, so one that is warned may as well try to finish.
            _ => {}
        }
    }

    fn start(&mut self, container: &Container) {
        let id = container.id();
        let Some(index) = self.tasks.assign(id) else { return self.master.release(id) };
        self.journal.record(index, journal::Event::Started, id);
        let launch = self.launch.clone().env("TRIPLY_TASK_INDEX", index.to_string());
        let (start, permits) = (self.master.start(container, launch), self.start_permits.clone());
        let handle = self.starts.spawn(async move {
            let _permit = permits.acquire().await;
            (id, start.await)
        });
        self.start_of.insert(id, handle);
    }

    /// The task may have started after all, so it runs again only once its container has ended.
    fn abandon(&mut self, container: ContainerId, error: &Error) {
        if error.kind() != ErrorKind::Unavailable {
            self.tasks.refused(container, error.to_string());
        }
        self.master.release(container);
    }
}
