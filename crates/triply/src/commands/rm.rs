//! `triply rm`: one ResourceManager replica, in the foreground.

use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    /// The replica's configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = signals::termination()?;
        let config = triply_rm::Config::load(&self.config)?;
        // Every node and master holds a connection, and the usual soft limit is 1024.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        #[cfg(feature = "jemalloc")]
        crate::allocator::return_memory_in_background();
        Ok(triply_rm::run(config, triply_web::serve, Box::pin(stop)).await?)
    }
}
