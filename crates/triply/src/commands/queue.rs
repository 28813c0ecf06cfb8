//! `triply queue`: looking at the queues, and replacing them from a file.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};
use triply_config::Memory;
use triply_config::queues::{QueueFile, write_amount};
use triply_proto::v1::{
    ApplyQueuesRequest, GetQueuesRequest, QueueConfig, QueueReport, QueueSpec, Resources,
    SchedulingPolicy,
};
use triply_state::Queues;
use triply_state::queues::{Factor, Percent, WHOLE};

use crate::output::{self, Table};
use crate::{Global, figures};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues, with what each is due, holds and wants
    List,
    /// Read a queue file and show what it gives each queue; needs no cluster
    Check {
        /// A capacity-scheduler.xml, a fair-scheduler.xml or Triply's TOML
        file: PathBuf,
    },
    /// Replace the cluster's queues with those of a file, all at once
    Apply {
        /// A capacity-scheduler.xml, a fair-scheduler.xml or Triply's TOML
        file: PathBuf,
        /// Show the difference and have the cluster check it, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the cluster's queues, or those of a file, as Triply's TOML
    Export { file: Option<PathBuf> },
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::List => list(global).await,
            Self::Check { file } => {
                let file = read(&file, global)?;
                let declared = Declared::new(&file.config)?;
                global.print(&declared.summary(&file.warnings), |_| declared.in_words())
            }
            Self::Apply { file, dry_run } => apply(&file, dry_run, global).await,
            Self::Export { file } => {
                let config = match file {
                    Some(file) => read(&file, global)?.config,
                    None => global.connect()?.call(GetQueuesRequest::default()).await?.config,
                };
                let toml = triply_config::queues::to_toml(&config)?;
                global.print(&json!({ "toml": toml }), |_| toml.trim_end())
            }
        }
    }
}

fn read(path: &Path, global: &Global) -> anyhow::Result<QueueFile> {
    let file = triply_config::queues::read(path)?;
    if !global.json {
        file.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        if !file.site_keys.is_empty() {
            output::note(format!("from yarn-site.xml: {}", file.site_keys.join(", ")));
        }
    }
    Ok(file)
}

async fn apply(path: &Path, dry_run: bool, global: &Global) -> anyhow::Result<()> {
    let QueueFile { config, warnings, .. } = read(path, global).context("nothing changed")?;
    let cluster = global.connect()?;
    let old = cluster.call(GetQueuesRequest::default()).await?;
    let changes = triply_config::queues::differences(&old.config, &config)?;
    let mut summary = Declared::new(&config)?.summary(&warnings);

    // The revision makes sure that the difference shown is the one that is applied.
    let request = ApplyQueuesRequest { config, expected_revision: Some(old.revision), dry_run };
    let revision = match cluster.call(request).await {
        Ok(response) => response.revision,
        Err(status) if triply_net::failover::is_retryable(&status) => {
            return Err(status).context("the queues may or may not have changed; apply them again");
        }
        Err(status) => return Err(status).context("nothing changed"),
    };
    summary["changes"] = json!(changes);
    summary["revision"] = json!(revision);
    let outcome = match (revision != old.revision, changes.is_empty()) {
        (true, _) => format!("Revision {revision} is now active."),
        (false, true) => format!("No difference; revision {revision} is still active."),
        (false, false) => {
            format!("The cluster would accept this; revision {revision} is still active.")
        }
    };
    global.print(&summary, |_| [&changes[..], &[outcome]].concat().join("\n"))
}

async fn list(global: &Global) -> anyhow::Result<()> {
    let answer = global.connect()?.call(GetQueuesRequest::default()).await?;
    let summary = json!({
        "policy": policy_name(&answer.config),
        "revision": answer.revision,
        "warnings": [],
        "queues": answer.queues.iter().map(live_summary).collect::<Vec<_>>(),
    });
    global.print(&summary, |_| {
        let header = [
            "QUEUE",
            "STATE",
            "SHARE",
            "DUE",
            "MAXIMUM",
            "ALLOCATED",
            "PENDING",
            "RUNNING",
            "WAITING",
        ];
        let mut table = Table::new(header);
        let memory = |amount: &Resources| Memory(amount.memory_mb).to_string();
        for queue in &answer.queues {
            table.row([
                queue.path.clone(),
                state_name(queue).to_owned(),
                Percent(queue.guaranteed_ppm).to_string(),
                memory(&queue.fair_share),
                memory(&queue.maximum),
                memory(&queue.allocated),
                memory(&queue.pending),
                queue.running_applications.to_string(),
                queue.waiting_applications.to_string(),
            ]);
            for (label, share) in &queue.by_label {
                table.row([
                    format!("  on {label} nodes"),
                    String::new(),
                    String::new(),
                    memory(&share.guaranteed),
                    memory(&share.maximum),
                    memory(&share.allocated),
                    memory(&share.pending),
                    String::new(),
                    String::new(),
                ]);
            }
        }
        format!("{table}\nRevision {}. {}", answer.revision, settings_in_words(&answer.config))
    })
}

fn live_summary(queue: &QueueReport) -> Value {
    let by_label = queue.by_label.iter().map(|(label, share)| {
        let share = json!({
            "guaranteed": figures::resources(&share.guaranteed),
            "maximum": figures::resources(&share.maximum),
            "allocated": figures::resources(&share.allocated),
            "pending": figures::resources(&share.pending),
        });
        (label, share)
    });
    json!({
        "path": queue.path,
        "leaf": queue.leaf,
        "guaranteed_percent": percent(queue.guaranteed_ppm),
        "weight": queue.weight_ppm.map(factor),
        "state": state_name(queue),
        "guaranteed": figures::resources(&queue.guaranteed),
        "fair_share": figures::resources(&queue.fair_share),
        "maximum": figures::resources(&queue.maximum),
        "allocated": figures::resources(&queue.allocated),
        "pending": figures::resources(&queue.pending),
        "reserved": figures::resources(&queue.reserved),
        "running_applications": queue.running_applications,
        "waiting_applications": queue.waiting_applications,
        "by_label": by_label.collect::<Value>(),
    })
}

/// The queues of a file, each with its part of a busy cluster where that is known without one.
struct Declared<'a> {
    config: &'a QueueConfig,
    queues: Queues,
    shares: Vec<Option<u64>>,
}

impl<'a> Declared<'a> {
    fn new(config: &'a QueueConfig) -> anyhow::Result<Self> {
        let mut queues = Queues::default();
        queues.configure(config.into())?;
        let shares = triply_scheduler::steady_shares(&queues);
        let shares = config.queues.iter().map(|spec| *shares.get(&spec.path)?).collect();
        Ok(Self { config, queues, shares })
    }

    fn weight_ppm(&self, spec: &QueueSpec) -> Option<u64> {
        let usual = (self.config.policy() == SchedulingPolicy::Fair).then_some(WHOLE);
        spec.settings.share.weight_ppm.or(usual)
    }

    fn summary(&self, warnings: &[String]) -> Value {
        let queue = |(spec, share): (&QueueSpec, &Option<u64>)| {
            json!({
                "path": spec.path,
                "leaf": self.queues.is_leaf(&spec.path),
                "guaranteed_percent": share.map(percent),
                "weight": self.weight_ppm(spec).map(factor),
            })
        };
        json!({
            "policy": policy_name(self.config),
            "counts_vcores": self.config.count_vcores,
            "warnings": warnings,
            "queues": self.config.queues.iter().zip(&self.shares).map(queue).collect::<Vec<_>>(),
        })
    }

    fn in_words(&self) -> String {
        let mut table =
            Table::new(["QUEUE", "OF THE CLUSTER", "GUARANTEED", "WEIGHT", "MAXIMUM", "NOTE"]);
        for (spec, share) in self.config.queues.iter().zip(&self.shares) {
            let stopped = self.queues.settings(&spec.path).stopped.then_some("stopped");
            let automatic = spec.template.is_some().then_some("has automatic queues");
            let cells = [
                spec.path.clone(),
                share.map(|ppm| Percent(ppm).to_string()).unwrap_or_default(),
                write_amount(&spec.settings.share.guaranteed),
                self.weight_ppm(spec).map(|ppm| Factor(ppm).to_string()).unwrap_or_default(),
                write_amount(&spec.settings.share.maximum),
                stopped.or(automatic).unwrap_or_default().to_owned(),
            ];
            table.row(cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }));
        }
        format!("{table}\n{}", settings_in_words(self.config))
    }
}

fn settings_in_words(config: &QueueConfig) -> String {
    format!(
        "Policy: {}. Preemption is {}. Vcores are {}.",
        policy_name(config),
        if config.preemption.is_some() { "on" } else { "off" },
        if config.count_vcores { "counted" } else { "not counted: placement ignores CPU" }
    )
}

fn policy_name(config: &QueueConfig) -> String {
    config.policy().as_str_name().trim_start_matches("SCHEDULING_POLICY_").to_lowercase()
}

fn state_name(queue: &QueueReport) -> &'static str {
    queue.state().as_str_name().trim_start_matches("QUEUE_STATE_")
}

fn factor(ppm: u64) -> f64 {
    ppm as f64 / WHOLE as f64
}

fn percent(ppm: u64) -> f64 {
    factor(ppm * 100)
}
