//! The test bed: a cluster laid out by `triply init`, each daemon on a host of its own.

mod daemon;
mod disk;

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use triply_testkit::{Clock, Network, WAIT_TIMEOUT, processes};

use self::daemon::Daemon;
use self::disk::Disk;
pub use self::disk::Medium;
use crate::Options;

pub const REAL_NODES: usize = 2;

/// Frequent snapshots, so that replicas often catch up from one. The history keeps every
/// application, and those that never get a master wait to be killed.
const REPLICA_SETTINGS: &str = r#"
[raft]
snapshot_entries = 400
[cluster]
finished_applications = 1000000
stock_expiry = "2h"
"#;

const NODE_SETTINGS: &str = r#"
[resources]
memory = "2g"
vcores = 8
[containers]
run_as = "node"
cgroups = false
[disks]
max_used_percent = 100.0
"#;

pub struct Bed {
    pub site: Site,
    /// Without one, the hosts are loopback addresses.
    pub network: Option<Network>,
    /// The replicas come first, and each has a disk and a clock.
    pub daemons: Vec<Daemon>,
    pub disks: Vec<Disk>,
    pub clocks: Vec<Clock>,
}

/// The files that an administrator would have.
#[derive(Clone)]
pub struct Site {
    binary: PathBuf,
    pub dir: PathBuf,
}

impl Site {
    pub fn client_config(&self) -> PathBuf {
        self.dir.join("admin/client.toml")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(&self.dir).env("TRIPLY_CONFIG", self.client_config());
        command
    }
}

impl Bed {
    /// This moves the calling thread into the bed's network, so it comes before any other thread.
    pub fn build(options: &Options, dir: &Path, logs: &Path) -> anyhow::Result<Self> {
        let hosts = options.replicas + REAL_NODES;
        let has_tools =
            || ["ip", "nft"].iter().all(|tool| execute(Command::new(tool).arg("-V")).is_ok());
        let network = (options.sandboxed && has_tools()).then(|| Network::create(hosts));
        let network = network.transpose().context("cannot make network namespaces")?;
        let loopback = Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), 1).to_bits();
        let address = |host: usize| match network {
            Some(_) => Network::address(host),
            None => Ipv4Addr::from_bits(loopback + host as u32),
        };
        let addresses: Vec<_> = (0..hosts).map(address).collect();
        let site = init(options, dir, &addresses)?;

        let mut bed =
            Self { site, network, daemons: Vec::new(), disks: Vec::new(), clocks: Vec::new() };
        for (host, address) in addresses.into_iter().enumerate() {
            let folder = bed.site.dir.join(address.to_string());
            let (name, command) = if let Some(node) = host.checked_sub(options.replicas) {
                (format!("nm{}", node + 1), bed.configure(host, &folder, "nm", NODE_SETTINGS)?)
            } else {
                let mut command = bed.configure(host, &folder, "rm", REPLICA_SETTINGS)?;
                bed.disks.push(Disk::create(folder.join("data"), options.sandboxed)?);
                let clock = bed.clocks.push_mut(Clock::create(&folder.join("clock"))?);
                command.envs(clock.environment());
                (format!("rm{}", host + 1), command)
            };
            let log = logs.join(&name).with_extension("log");
            bed.daemons.push(Daemon::new(name, address, command, log)?);
        }
        Ok(bed)
    }

    fn configure(
        &self,
        host: usize,
        folder: &Path,
        role: &str,
        settings: &str,
    ) -> anyhow::Result<Command> {
        let config = folder.join(role).with_extension("toml");
        File::options().append(true).open(&config)?.write_all(settings.as_bytes())?;
        let mut command = match &self.network {
            Some(network) => network.command(host, &self.site.binary),
            None => Command::new(&self.site.binary),
        };
        processes::end_with_parent(&mut command)
            .args([role, "--config"])
            .arg(config)
            .current_dir(folder);
        Ok(command)
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.daemons.iter_mut().try_for_each(Daemon::start)?;
        self.raft(&["bootstrap"])
    }

    pub fn replicas(&self) -> usize {
        self.disks.len()
    }

    /// Runs `triply raft ARGS` until it succeeds, as an operator would.
    pub fn raft(&mut self, args: &[&str]) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        let waited =
            self.wait_until(&format!("`triply raft {}` to succeed", args.join(" ")), |bed| {
                outcome = execute(bed.site.command(&["raft"]).args(args));
                Ok(outcome.is_ok())
            });
        waited.map_err(|error| outcome.err().into_iter().fold(error, anyhow::Error::context))
    }

    /// Fails at once if a daemon crashes meanwhile.
    pub fn wait_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        while !holds(self)? {
            ensure!(
                began.elapsed() < WAIT_TIMEOUT,
                "gave up after {WAIT_TIMEOUT:?} of waiting for {what}"
            );
            self.check_for_crashes()?;
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_secs(1)));
        }
        Ok(())
    }

    pub fn check_for_crashes(&mut self) -> anyhow::Result<()> {
        for daemon in self.daemons.iter_mut().filter(|daemon| !daemon.may_exit) {
            if let Some(last_words) = daemon.last_words()? {
                bail!(last_words);
            }
        }
        Ok(())
    }

    /// Processes of containers on the real nodes.
    pub fn strays(&self) -> Vec<String> {
        let nodes = self.daemons[self.replicas()..].iter();
        let strays = nodes.flat_map(|node| {
            let found = processes::working_in(&self.site.dir.join(node.address.to_string()));
            let others = found.into_iter().filter(|pid| Some(*pid) != node.pid());
            others.map(|pid| format!("process {pid} still runs on {}", node.name))
        });
        strays.collect()
    }
}

fn init(options: &Options, dir: &Path, addresses: &[Ipv4Addr]) -> anyhow::Result<Site> {
    let beside_this = std::env::current_exe()?.with_file_name("triply");
    let binary = std::path::absolute(options.triply.as_ref().unwrap_or(&beside_this))?;
    let site = Site { binary, dir: dir.join("site") };
    let (replicas, nodes) = addresses.split_at(options.replicas);
    let mut init = Command::new(&site.binary);
    init.args(["init", "--data-dir", "data", "--dir"]).arg(&site.dir);
    init.arg("--replicas").args(replicas.iter().map(Ipv4Addr::to_string));
    execute(init.arg("--nodes").args(nodes.iter().map(Ipv4Addr::to_string)))?;
    Ok(site)
}

fn execute(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(())
}
