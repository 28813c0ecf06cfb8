//! One module per command. Each has clap arguments, and a `run` that consumes them.

mod app;
mod cert;
mod completions;
mod config;
mod console;
mod demo;
mod dev;
mod events;
mod init;
mod login;
mod logs;
mod nm;
mod node;
mod node_add;
mod queue;
mod raft;
mod rm;
mod run;
mod settings;
mod usage;

use std::process::{ExitCode, Termination};

use crate::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a job on a throw-away cluster, and kill the leader meanwhile
    Demo(demo::Args),
    /// Run a cluster of real processes on this machine, until Ctrl-C
    Dev(crate::dev::Options),
    /// Run a command as tasks on the cluster
    Run(run::Args),
    /// Look at applications, and change them
    #[command(subcommand)]
    App(app::Command),
    /// Print the logs of an application's containers
    Logs(logs::Args),
    /// Let Hadoop's clients prove your name, by a token in a file
    Login(login::Args),
    /// Print a link that signs you in to the console, once
    Console,
    /// List what happened in the cluster, or follow it
    Events(events::Args),
    /// Show who used how much of the cluster
    Usage(usage::Args),
    /// Add nodes, look at them, drain them and label them
    #[command(subcommand)]
    Node(node::Command),
    /// Look at queues, check a queue file and apply it
    #[command(subcommand)]
    Queue(queue::Command),
    /// Show the cluster's settings, and change them
    #[command(subcommand)]
    Settings(settings::Command),
    /// Write a folder for each host of a new cluster
    Init(init::Args),
    /// Issue, renew and revoke certificates
    Cert(cert::Args),
    /// Run a ResourceManager replica
    Rm(rm::Args),
    /// Run a NodeManager
    Nm(nm::Args),
    /// Inspect, change, back up and repair the cluster of replicas
    #[command(subcommand)]
    Raft(raft::Command),
    /// Convert to and from Hadoop's configuration files
    #[command(subcommand)]
    Config(config::Command),
    /// The ApplicationMaster behind `run`, which nodes start
    #[command(hide = true)]
    TaskMaster,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        Ok(match self {
            Self::Demo(args) => args.run(global).await?.report(),
            Self::Dev(options) => dev::run(options, global).await?.report(),
            Self::Run(args) => args.run(global).await?.report(),
            Self::App(command) => command.run(global).await?.report(),
            Self::Login(args) => args.run(global).await?.report(),
            Self::Logs(args) => args.run(global).await?.report(),
            Self::Console => console::run(global).await?.report(),
            Self::Events(args) => args.run(global).await?.report(),
            Self::Usage(args) => args.run(global).await?.report(),
            Self::Node(command) => command.run(global).await?.report(),
            Self::Queue(command) => command.run(global).await?.report(),
            Self::Settings(command) => command.run(global).await?.report(),
            Self::Init(args) => args.run(global)?.report(),
            Self::Cert(args) => args.run(global).await?.report(),
            Self::Rm(args) => args.run().await?.report(),
            Self::Nm(args) => args.run().await?.report(),
            Self::Raft(command) => command.run(global).await?.report(),
            Self::Config(command) => command.run(global).await?.report(),
            Self::TaskMaster => crate::job::master::run().await?.report(),
            Self::Completions(args) => args.run()?.report(),
        })
    }

    /// What is logged unless `TRIPLY_LOG` says otherwise.
    pub fn log_filter(&self) -> &'static str {
        match self {
            // openraft warns of every failed heartbeat; Triply reports what matters of that.
            Self::Rm(_) | Self::Nm(_) => "warn,triply=info,openraft=off",
            _ => "warn",
        }
    }
}
