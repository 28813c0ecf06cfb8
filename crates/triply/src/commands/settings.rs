//! `triply settings`: the `[cluster]` table that is in force.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use triply_proto::v1::{ApplySettingsRequest, GetSettingsRequest};
use triply_rm::config::ClusterSettings;

use crate::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the settings in force, as a file that `apply` takes
    Show,
    /// Replace the settings with a file's `[cluster]` table; keys that it omits take their defaults
    Apply {
        /// An rm.toml, or a file with that table alone
        file: PathBuf,
        /// Show what would change, and stop there
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::Show => show(global).await,
            Self::Apply { file, dry_run } => apply(&file, dry_run, global).await,
        }
    }
}

async fn show(global: &Global) -> anyhow::Result<()> {
    let answer = global.connect()?.call(GetSettingsRequest {}).await?;
    let settings = ClusterSettings::from(answer.settings);
    let file = toml::Table::from_iter([("cluster".to_owned(), toml::Value::try_from(&settings)?)]);
    let summary = json!({
        "revision": answer.revision,
        "cluster": settings,
        "included_nodes": answer.included_nodes,
        "excluded_nodes": answer.excluded_nodes,
    });
    global.print(&summary, |_| {
        format!("# Revision {}\n{}", answer.revision, file.to_string().trim_end())
    })
}

async fn apply(path: &Path, dry_run: bool, global: &Global) -> anyhow::Result<()> {
    let new = ClusterSettings::load(path).context("nothing changed")?;
    let cluster = global.connect()?;
    let old = cluster.call(GetSettingsRequest {}).await?;
    let changes = ClusterSettings::from(old.settings).changes_to(&new);

    let mut revision = old.revision;
    if !dry_run && !changes.is_empty() {
        // The revision makes sure that the difference shown is the one that is applied.
        let request =
            ApplySettingsRequest { settings: (&new).into(), expected_revision: Some(revision) };
        revision = match cluster.call(request).await {
            Ok(response) => response.revision,
            Err(status) if triply_net::failover::is_retryable(&status) => {
                return Err(status)
                    .context("the settings may or may not have changed; apply them again");
            }
            Err(status) => return Err(status).context("nothing changed"),
        };
    }
    let outcome = if changes.is_empty() {
        format!("No difference; revision {revision} is still active.")
    } else if dry_run {
        format!("Nothing changed; revision {revision} is still active.")
    } else {
        format!("Revision {revision} is now active.")
    };
    let summary = json!({ "revision": revision, "changes": changes });
    global.print(&summary, |_| [&changes[..], &[outcome]].concat().join("\n"))
}
