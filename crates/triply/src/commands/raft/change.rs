//! The commands that change who is a member, and who leads. Each can safely be run again.

use indicatif::{ProgressBar, ProgressStyle};
use triply_consensus::{Admin, Bootstrapped};

use crate::Global;
use crate::output::note;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Found the cluster, from the replicas in the client's file; does nothing if there is one
    Bootstrap,
    /// Add a replica that is running on an empty data folder, as an observer
    Add {
        /// Its API address (host:port)
        address: String,
        /// Give it a vote once it has caught up
        #[arg(long)]
        promote: bool,
    },
    /// Give an observer a vote, once it has caught up
    Promote { id: String },
    /// Remove a member, unless that would cost the quorum; its process then exits
    Remove { id: String },
    /// Take back, as a voter, a member that was restarted on an empty data folder or has moved
    Replace {
        id: String,
        /// Its API address (host:port), if it has moved
        #[arg(long)]
        address: Option<String>,
        /// Leave it an observer
        #[arg(long)]
        observer: bool,
    },
    /// Hand leadership to another voter
    Transfer {
        /// The new leader [default: the voter with the longest log]
        id: Option<String>,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let admin = &super::admin(global).await?;
        match self {
            Self::Bootstrap => note(match admin.bootstrap().await?.0 {
                Bootstrapped::Now => "Founded the cluster.",
                Bootstrapped::Already => "The cluster exists already; nothing changed.",
            }),
            Self::Add { address, promote } => {
                bring_in(admin, &admin.add(address.trim()).await?, promote).await?;
            }
            Self::Promote { id } => bring_in(admin, &id, true).await?,
            Self::Remove { id } => note(match admin.remove(&id).await? {
                true => format!("Removed {id}."),
                false => format!("{id} is not a member; nothing changed."),
            }),
            Self::Replace { id, address, observer } => {
                admin.replace(&id, address.as_deref().map(str::trim)).await?;
                bring_in(admin, &id, !observer).await?;
            }
            Self::Transfer { id } => {
                note(format!("{} leads.", admin.transfer(id.as_deref()).await?))
            }
        }
        super::members::print(&admin.members_with_leader().await?, global)
    }
}

async fn bring_in(admin: &Admin, name: &str, promote: bool) -> anyhow::Result<()> {
    let style =
        ProgressStyle::with_template("{msg} is catching up {wide_bar} {pos}/{len} entries")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
    let progress = |applied, total| {
        bar.set_length(total);
        bar.set_position(applied);
    };
    let caught_up = admin.catch_up(name, progress).await;
    bar.finish_and_clear();
    caught_up?;
    note(format!("{name} has caught up."));
    if promote {
        admin.promote(name).await?;
        note(format!("{name} is a voter."));
    }
    Ok(())
}
