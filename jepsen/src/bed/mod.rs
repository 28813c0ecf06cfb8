//! The test bed: a cluster laid out by `triply init`, each daemon on a host of its own.

mod daemon;
mod disk;
mod program;

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use triply_testkit::{Clock, Network, WAIT_TIMEOUT, processes, released};

use self::daemon::Daemon;
use self::disk::Disk;
pub use self::disk::Medium;
use self::program::Program;
use crate::Options;

pub const REAL_NODES: usize = 2;
/// If only one were old, the others would raise the feature level while a fault had removed it.
const OLD_REPLICAS: usize = 2;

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
    /// The build under test.
    binary: PathBuf,
    /// The daemons that still run the latest release.
    old: Vec<(usize, Program)>,
}

/// The files that an administrator would have.
#[derive(Clone)]
pub struct Site {
    program: Program,
    pub dir: PathBuf,
}

impl Site {
    fn init(&self, (replicas, nodes): (&[Ipv4Addr], &[Ipv4Addr])) -> anyhow::Result<()> {
        let mut init = Command::new(self.program.path());
        init.args(["init", "--data-dir", "data", "--dir"]).arg(&self.dir);
        init.arg("--replicas").args(replicas.iter().map(Ipv4Addr::to_string));
        execute(init.arg("--nodes").args(nodes.iter().map(Ipv4Addr::to_string)))
    }

    pub fn client_config(&self) -> PathBuf {
        self.dir.join("admin/client.toml")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.program.path());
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
        let beside_this = std::env::current_exe()?.with_file_name("triply");
        let binary = std::path::absolute(options.triply.as_ref().unwrap_or(&beside_this))?;
        let first_binary = if options.upgrade { released("triply") } else { binary.clone() };
        let site = Site { program: Program::install(dir, &first_binary)?, dir: dir.join("site") };
        site.init(addresses.split_at(options.replicas))?;

        let (daemons, disks, clocks, old) = Default::default();
        let mut bed = Self { site, network, daemons, disks, clocks, binary, old };
        for (host, address) in addresses.into_iter().enumerate() {
            let folder = bed.site.dir.join(address.to_string());
            let program = Program::install(&folder, &bed.binary)?;
            if options.upgrade && (host < OLD_REPLICAS || host == options.replicas) {
                program.replace(&first_binary)?;
                bed.old.push((host, program.clone()));
            }
            let command = match &bed.network {
                Some(network) => network.command(host, program.path()),
                None => Command::new(program.path()),
            };
            let (name, command) = if let Some(node) = host.checked_sub(options.replicas) {
                (format!("nm{}", node + 1), configure(command, &folder, "nm", NODE_SETTINGS)?)
            } else {
                let mut command = configure(command, &folder, "rm", REPLICA_SETTINGS)?;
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

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.daemons.iter_mut().try_for_each(Daemon::start)?;
        self.raft(&["bootstrap"])
    }

    /// Restarts the next old daemon with the build under test, and says whether there was one.
    /// The command line comes last.
    pub fn upgrade_next(&mut self) -> anyhow::Result<bool> {
        if self.old.is_empty() {
            self.site.program.replace(&self.binary)?;
            return Ok(false);
        }
        let (host, program) = self.old.remove(0);
        program.replace(&self.binary)?;
        self.daemons[host].kill()?;
        self.daemons[host].start()?;
        Ok(true)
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

fn configure(
    mut command: Command,
    folder: &Path,
    role: &str,
    settings: &str,
) -> anyhow::Result<Command> {
    let config = folder.join(role).with_extension("toml");
    File::options().append(true).open(&config)?.write_all(settings.as_bytes())?;
    processes::end_with_parent(&mut command)
        .args([role, "--config"])
        .arg(config)
        .current_dir(folder);
    Ok(command)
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
