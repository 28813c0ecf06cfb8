//! `triply nm`: one NodeManager, in the foreground.

use std::path::PathBuf;

use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    /// The node's configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = signals::termination()?;
        triply_nm::run(triply_nm::Config::load(&self.config)?, Box::pin(stop)).await
    }
}
