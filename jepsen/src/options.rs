//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::faults::Fault;

/// Runs a workload on a throw-away Triply cluster while injecting faults, then checks its history
#[derive(clap::Parser)]
#[command(name = "scripts/jepsen", args_override_self = true)]
pub struct Options {
    /// Chooses the faults and their order [default: random]
    #[arg(long, value_name = "N", default_value_t = rand::random::<u32>().into(), hide_default_value = true)]
    pub(crate) seed: u64,
    /// How long to inject faults, up to an hour
    #[arg(long, value_name = "S", default_value_t = 120, value_parser = 1..=3600)]
    pub(crate) seconds: i64,
    #[arg(long, default_value = "3")]
    #[arg(value_parser = PossibleValuesParser::new(["3", "5"]).try_map(|count| count.parse::<usize>()))]
    pub(crate) replicas: usize,
    /// Only these, with commas between [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) faults: Vec<Fault>,
    /// Leave these out. Otherwise a fault that this account cannot cause fails the run
    #[arg(long, value_delimiter = ',', value_name = "FAULTS")]
    pub(crate) except: Vec<Fault>,
    /// Spend the first half with two replicas and a node at the latest release, and then upgrade them
    #[arg(long)]
    pub(crate) upgrade: bool,
    /// Gets the report, the history and the logs, in a subfolder named after the seed
    #[arg(long, default_value = "target/jepsen")]
    pub(crate) dir: PathBuf,
    /// The binary to test [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    pub(crate) triply: Option<PathBuf>,

    /// Set for the copy of this program that does the work.
    #[arg(long, hide = true)]
    pub cluster_dir: Option<PathBuf>,
    /// That copy has namespaces of its own, and so may mount.
    #[arg(long, hide = true)]
    pub(crate) sandboxed: bool,
}

impl Options {
    /// The command that gives the same schedule of faults.
    pub(crate) fn repeat_command(&self) -> String {
        let Self { seed, seconds, replicas, faults, except, .. } = self;
        let mut command =
            format!("scripts/jepsen --seed {seed} --seconds {seconds} --replicas {replicas}");
        for (option, kinds) in [("--faults", faults), ("--except", except)] {
            if !kinds.is_empty() {
                let names = Vec::from_iter(kinds.iter().map(Fault::to_string));
                command += &format!(" {option} {}", names.join(","));
            }
        }
        if self.upgrade {
            command += " --upgrade";
        }
        command
    }
}
