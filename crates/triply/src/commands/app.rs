//! `triply app`: looking at applications, and changing them.

use anyhow::ensure;
use futures::TryStreamExt;
use serde_json::{Value, json};
use triply_client::rpc::RpcClient;
use triply_proto::v1::{
    ApplicationId, ApplicationReport, ApplicationState, AttemptReport, ContainerReport,
    GetApplicationRequest, GetApplicationResponse, GetSettingsRequest, KillApplicationRequest,
    ListApplicationsRequest, TimeRange, UpdateApplicationRequest,
};

use crate::figures::{self, age, count, facts};
use crate::output::Table;
use crate::{Global, moment, output, pages};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the applications that have not ended, newest first
    List(List),
    /// Show an application, with its attempts and containers
    Status {
        #[arg(value_name = "APP")]
        id: ApplicationId,
    },
    /// Say what an application is waiting for, or how it ended
    Why {
        #[arg(value_name = "APP")]
        id: ApplicationId,
    },
    /// End an application, and stop its containers
    Kill {
        #[arg(value_name = "APP")]
        id: ApplicationId,
        /// Added to its diagnostics
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Move an application to another queue, with its containers
    Move {
        #[arg(value_name = "APP")]
        id: ApplicationId,
        queue: String,
    },
    /// Change an application's priority within its queue; higher goes first
    Priority {
        #[arg(value_name = "APP")]
        id: ApplicationId,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
}

#[derive(clap::Args)]
pub struct List {
    /// Include those that have ended
    #[arg(short, long)]
    all: bool,
    /// Only those in this queue
    #[arg(long, value_name = "Q")]
    queue: Option<String>,
    /// Only those of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those that had not ended by this date, time or age, such as 2026-03-01, 03:12 or 2h;
    /// implies --all
    #[arg(long, value_name = "T", value_parser = moment::parse)]
    since: Option<u64>,
    /// Only those that were submitted by this date, time or age; implies --all
    #[arg(long, value_name = "T", value_parser = moment::parse)]
    until: Option<u64>,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let cluster = global.connect()?;
        let (id, describe): (_, fn(&ApplicationReport) -> String) = match self {
            Self::List(list) => return list.run(&cluster, global).await,
            Self::Status { id } => {
                let answer = pages::details(&cluster, id).await?;
                if answer.application.restricted {
                    output::note(format!(
                        "details are left out: {}",
                        pages::restriction(&answer.application)
                    ));
                }
                return global.print(&details(&answer), |_| details_in_words(&answer));
            }
            Self::Why { id } => {
                let report = get_report(&cluster, id).await?;
                ensure!(!report.restricted, "access denied: {}", pages::restriction(&report));
                return global.print(&summary(&report), |_| why(&report));
            }
            Self::Kill { id, reason } => {
                cluster
                    .call(KillApplicationRequest { id, reason: reason.unwrap_or_default() })
                    .await?;
                (id, |app| match app.state() {
                    ApplicationState::Killed => format!("{} is killed", app.id),
                    _ => format!("{} had already ended: {}", app.id, app.final_status()),
                })
            }
            Self::Move { id, queue } => {
                let queue = Some(queue);
                cluster.call(UpdateApplicationRequest { id, queue, priority: None }).await?;
                (id, |app| format!("{} is in {}", app.id, app.queue))
            }
            Self::Priority { id, priority } => {
                let priority = Some(priority);
                cluster.call(UpdateApplicationRequest { id, queue: None, priority }).await?;
                (id, |app| format!("{} has priority {}", app.id, app.priority))
            }
        };
        let report = get_report(&cluster, id).await?;
        global.print(&summary(&report), |_| describe(&report))
    }
}

async fn get_report(cluster: &RpcClient, id: ApplicationId) -> anyhow::Result<ApplicationReport> {
    Ok(cluster.call(GetApplicationRequest { id, ..Default::default() }).await?.application)
}

impl List {
    async fn run(self, cluster: &RpcClient, global: &Global) -> anyhow::Result<()> {
        moment::check_period(self.since, self.until)?;
        let all = self.all || self.since.is_some() || self.until.is_some();
        let live = [ApplicationState::Accepted.into(), ApplicationState::Running.into()];
        let request = ListApplicationsRequest {
            states: if all { Vec::new() } else { live.to_vec() },
            queues: self.queue.into_iter().collect(),
            ended_below_queues: true,
            users: self.user.into_iter().collect(),
            submitted: self.until.map(|end_ms| TimeRange { begin_ms: 0, end_ms }),
            ..Default::default()
        };
        // The request's own filter, `finished`, would leave out those that still run.
        let is_recent = |app: &ApplicationReport| {
            app.finished_ms.zip(self.since).is_none_or(|(finished_ms, since)| finished_ms >= since)
        };
        let pages = pages::pages(cluster, request)
            .map_ok(|page| page.applications.into_iter().filter(is_recent).collect::<Vec<_>>());
        let header = [
            "ID",
            "USER",
            "QUEUE",
            "STATE",
            "PROGRESS",
            "ALLOCATED",
            "GIB-HOURS",
            "VCORE-HOURS",
            "AGE",
            "NAME",
        ];
        global.print_list(pages, summary, header, row).await?;
        if self.since.is_some() || self.until.is_some() {
            // The list is out, so a failure to find out only adds the note.
            if may_have_forgotten(cluster, self.since.unwrap_or(0)).await.unwrap_or(true) {
                output::note(
                    "note: the cluster remembers only the latest applications to end, so some of this period's may be missing; `triply events` and `triply usage` reach further back",
                );
            }
        }
        Ok(())
    }
}

/// Whether the cluster remembers as many ended applications as it can, and none from before then.
async fn may_have_forgotten(cluster: &RpcClient, since_ms: u64) -> anyhow::Result<bool> {
    let ended_by = |end_ms| ListApplicationsRequest {
        finished: Some(TimeRange { begin_ms: 0, end_ms }),
        limit: Some(1),
        ..Default::default()
    };
    if cluster.call(ended_by(since_ms)).await?.total > 0 {
        return Ok(false);
    }
    let room = cluster.call(GetSettingsRequest {}).await?.settings.finished_applications;
    Ok(cluster.call(ended_by(u64::MAX)).await?.total >= room)
}

pub fn summary(app: &ApplicationReport) -> Value {
    json!({
        "id": app.id,
        "name": app.name,
        "kind": app.kind,
        "user": app.user,
        "queue": app.queue,
        "priority": app.priority,
        "state": app.state().word(),
        "final_status": app.final_status().word(),
        "progress": (f64::from(app.progress) * 1000.0).round() / 1000.0,
        "attempts": app.attempt.id.number,
        "allocated": figures::resources(&app.allocated),
        "running_containers": app.running_containers,
        "pending_containers": app.pending_containers,
        "memory_mb_seconds": app.memory_mb_seconds,
        "vcore_seconds": app.vcore_seconds,
        "submitted_ms": app.submitted_ms,
        "finished_ms": app.finished_ms,
        "waiting": app.waiting,
        "diagnostics": app.diagnostics,
        "restricted": app.restricted,
    })
}

fn details(answer: &GetApplicationResponse) -> Value {
    let attempt = |attempt: &AttemptReport| {
        json!({
            "id": attempt.id,
            "state": attempt.state().word(),
            "container": attempt.master_container,
            "node": attempt.master_node.as_ref().map(|node| &node.id),
            "diagnostics": attempt.diagnostics,
        })
    };
    let container = |container: &ContainerReport| {
        json!({
            "id": container.id,
            "node": container.node.id,
            "state": container.state().word(),
            "size": figures::resources(&container.size),
            "exit_status": container.exit.as_ref().map(|exit| exit.status),
            "diagnostics": container.exit.as_ref().map_or("", |exit| &exit.diagnostics),
        })
    };
    let mut value = summary(&answer.application);
    value["used"] = figures::usage(&answer.used);
    value["tracking_url"] = json!(tracking_url(&answer.application));
    value["log_aggregation"] = json!(answer.application.log_aggregation().word());
    value["masters"] = answer.attempts.iter().map(attempt).collect();
    value["containers"] = answer.containers.iter().map(container).collect();
    value
}

fn row(app: &ApplicationReport) -> [String; 10] {
    let ended = app.state().is_final();
    [
        app.id.to_string(),
        app.user.clone(),
        app.queue.clone(),
        // FINISHED alone would pass for success.
        if ended { app.final_status().word() } else { app.state().word() }.to_owned(),
        percent(app),
        if app.allocated.is_zero() { "-".into() } else { app.allocated.to_string() },
        figures::hours(app.memory_mb_seconds as f64 / 1024.0),
        figures::hours(app.vcore_seconds as f64),
        age(app.submitted_ms),
        app.name.clone(),
    ]
}

fn details_in_words(answer: &GetApplicationResponse) -> String {
    let app = &answer.application;
    let while_live = |text: String| if app.state().is_final() { String::new() } else { text };
    let facts = facts([
        ("Id", app.id.to_string()),
        ("Name", app.name.clone()),
        ("Kind", app.kind.clone()),
        ("User", app.user.clone()),
        ("Queue", format!("{}, priority {}", app.queue, app.priority)),
        ("Label", app.partition.clone()),
        ("State", app.state().to_string()),
        ("Final status", app.final_status().to_string()),
        ("Progress", percent(app)),
        ("Submitted", format!("{} ago", age(app.submitted_ms))),
        ("Ended", app.finished_ms.map(|ms| format!("{} ago", age(ms))).unwrap_or_default()),
        ("Attempt", format!("{}, {}", app.attempt.id.number, app.attempt.state())),
        ("Allocated", while_live(app.allocated.to_string())),
        ("Used", while_live(figures::usage_in_words(&answer.used))),
        (
            "Usage",
            format!("{} MiB-seconds, {} vcore-seconds", app.memory_mb_seconds, app.vcore_seconds),
        ),
        ("Pending", while_live(count(app.pending_containers, "container"))),
        ("Page", tracking_url(app).unwrap_or_default().to_owned()),
        ("Diagnostics", app.diagnostics.clone()),
    ]);
    if answer.containers.is_empty() {
        return facts;
    }
    let mut table = Table::new(["CONTAINER", "NODE", "SIZE", "STATE", "EXIT"]);
    for container in &answer.containers {
        let exit = container.exit.as_ref().map(|exit| {
            format!("{} {}", exit.status, exit.diagnostics.lines().next().unwrap_or_default())
        });
        let ContainerReport { id, node, size, .. } = container;
        let state = container.state().to_string();
        table.row([
            id.to_string(),
            node.id.to_string(),
            size.to_string(),
            state,
            exit.unwrap_or_default(),
        ]);
    }
    format!("{facts}\n\n{table}")
}

fn why(app: &ApplicationReport) -> String {
    let id = app.id;
    if app.state().is_final() {
        format!("{id} has ended as {}\n{}", app.final_status(), app.diagnostics).trim_end().into()
    } else if !app.waiting.is_empty() {
        app.waiting.join("\n")
    } else if app.state() == ApplicationState::Accepted {
        format!("{id} waits for its master to start and register (it is {})", app.attempt.state())
    } else {
        format!("nothing holds {id} back: it has {}", count(app.running_containers, "container"))
    }
}

fn percent(app: &ApplicationReport) -> String {
    format!("{:.0}%", app.progress * 100.0)
}

fn tracking_url(app: &ApplicationReport) -> Option<&str> {
    Some(app.attempt.endpoint.as_ref()?.tracking_url.as_str()).filter(|url| !url.is_empty())
}
