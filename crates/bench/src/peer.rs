//! Hadoop on loopback: two ResourceManagers in HA, three ZooKeepers, and any NodeManagers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use tempfile::TempDir;
use tokio::time::timeout;
use triply_hadoop::client_conf::document;
use triply_interop::{hadoop, java};
use triply_testkit::{Port, Process, Signal};

use crate::load::{self, HadoopWire, Ports};

const SERVER: &str = "org.apache.hadoop.yarn.server.resourcemanager";
const NODE_MANAGER: &str = "org.apache.hadoop.yarn.server.nodemanager.NodeManager";
const SERVICES: [&str; 5] =
    ["address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address"];

/// Hadoop's default logs several lines for each container, which Triply does not.
const LOGGING: &str = "\
log4j.rootLogger=WARN,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
";

const STARTUP: Duration = Duration::from_secs(60);
const KEEPER_HEAP_MB: u32 = 64;
const TUNED_SITE: [(&str, &str); 7] = [
    ("hadoop.zk.timeout-ms", "2000"),
    ("yarn.resourcemanager.zk-timeout-ms", "2000"),
    ("hadoop.zk.retry-interval-ms", "100"),
    ("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", "500"),
    ("yarn.client.failover-sleep-base-ms", "50"),
    ("yarn.client.failover-sleep-max-ms", "200"),
    ("yarn.client.failover-max-attempts", "1000"),
];
const TUNED_SCHEDULER: [(&str, &str); 4] = [
    ("schedule-asynchronously.enable", "true"),
    ("per-node-heartbeat.multiple-assignments-enabled", "true"),
    ("per-node-heartbeat.maximum-container-assignments", "100"),
    ("per-node-heartbeat.maximum-offswitch-assignments", "100"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    Default,
    Tuned { heap_mb: u32 },
}

pub struct Peer {
    /// The active one first.
    managers: Vec<Process>,
    keepers: Vec<Process>,
    nodes: Vec<(Process, [Port; 2])>,
    ports: [[Port; 5]; 2],
    _keeper_ports: [[Port; 3]; 3],
    folder: TempDir,
}

impl Tuning {
    fn heap_mb(self) -> Option<u32> {
        if let Self::Tuned { heap_mb } = self { Some(heap_mb) } else { None }
    }
}

impl Peer {
    pub fn start(tuning: Tuning) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        let keeper_ports = [free_ports()?, free_ports()?, free_ports()?];
        let ports = [free_ports()?, free_ports()?];
        write_site(folder.path(), tuning, &ports, &keeper_ports)?;
        let keepers = (1..=3)
            .map(|id| start_keeper(folder.path(), tuning, id, &keeper_ports))
            .collect::<anyhow::Result<_>>()?;

        let mut peer = Self {
            managers: Vec::new(),
            keepers,
            nodes: Vec::new(),
            ports,
            _keeper_ports: keeper_ports,
            folder,
        };
        for id in ["rm1", "rm2"] {
            let mut command = jvm(peer.folder.path(), tuning.heap_mb());
            command.args([
                &format!("{SERVER}.ResourceManager"),
                "-D",
                &format!("yarn.resourcemanager.ha.id={id}"),
            ]);
            let manager = Process::spawn(command);
            crate::block_on(async {
                let wire = peer.wire();
                timeout(STARTUP, wire.wait_for_service()).await?
            })
            .with_context(|| format!("{id} did not start:\n{}", manager.stderr()))?;
            peer.managers.push(manager);
        }
        let standby = peer.ports[1][3].address();
        triply_testkit::wait_until("the standby to listen", || {
            std::net::TcpStream::connect(standby).is_ok()
        });
        Ok(peer)
    }

    /// Starts a NodeManager with MapReduce's shuffle, and waits until it listens. It listens on every
    /// address, so call this only where there is nothing but loopback.
    pub fn add_node(&mut self, memory_mb: u32, vcores: u32) -> anyhow::Result<()> {
        let (conf, ports) = (self.conf(), free_ports::<2>()?);
        let home = conf.join(format!("nm{}", self.nodes.len() + 1));
        let own = [
            ("address", ports[0].address().to_string()),
            ("webapp.address", ports[1].address().to_string()),
            ("localizer.address", "127.0.0.1:0".into()),
            ("local-dirs", home.join("local").display().to_string()),
            ("log-dirs", home.join("logs").display().to_string()),
            ("resource.memory-mb", memory_mb.to_string()),
            ("resource.cpu-vcores", vcores.to_string()),
            ("vmem-check-enabled", "false".into()),
            ("disk-health-checker.max-disk-utilization-per-disk-percentage", "100".into()),
            ("aux-services", "mapreduce_shuffle".into()),
        ];
        let mut command = jvm(&conf, None);
        command.env("HADOOP_CONF_DIR", &conf).env("JAVA_HOME", java::home());
        command.args([NODE_MANAGER, "-Dmapreduce.shuffle.port=0"]);
        command.args(own.map(|(key, value)| format!("-Dyarn.nodemanager.{key}={value}")));
        let node = Process::spawn(command);
        triply_testkit::wait_until("a NodeManager to listen", || {
            assert!(node.is_running(), "{}", node.wait());
            ports.iter().all(|port| std::net::TcpStream::connect(port.address()).is_ok())
        });
        self.nodes.push((node, ports));
        Ok(())
    }

    pub fn wire(&self) -> HadoopWire {
        let ports = |ports: &[Port; 5]| {
            let [clients, masters, nodes, ..] =
                ports.each_ref().map(|port| port.address().to_string());
            Ports { clients, masters, nodes }
        };
        HadoopWire(self.ports.iter().map(ports).collect())
    }

    /// The configuration folder, which serves Hadoop's clients too.
    pub fn conf(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn pids(&self) -> Vec<i32> {
        self.managers.iter().chain(&self.keepers).map(|process| process.pid().as_raw()).collect()
    }

    pub fn kill_active(&self) {
        self.managers[0].signal(Signal::SIGKILL);
    }
}

fn free_ports<const N: usize>() -> anyhow::Result<[Port; N]> {
    let ports = (0..N).map(|_| Port::free()).collect::<Result<Vec<_>, _>>()?;
    ports.try_into().map_err(|_| anyhow::anyhow!("expected {N} ports"))
}

fn write_site(
    folder: &Path,
    tuning: Tuning,
    ports: &[[Port; 5]; 2],
    keepers: &[[Port; 3]; 3],
) -> anyhow::Result<()> {
    let quorum = keepers.each_ref().map(|ports| ports[0].address().to_string()).join(",");
    let store = format!("{SERVER}.recovery.ZKRMStateStore");
    let ha = [
        ("ha.enabled", "true"),
        ("ha.rm-ids", "rm1,rm2"),
        ("cluster-id", "peer"),
        ("recovery.enabled", "true"),
        ("store.class", &store),
    ];
    let mut site: Vec<_> = ha
        .into_iter()
        .map(|(key, value)| (format!("yarn.resourcemanager.{key}"), value.to_owned()))
        .collect();
    // The store reads the first of these, and the elector the second.
    site.push(("hadoop.zk.address".into(), quorum.clone()));
    site.push(("yarn.resourcemanager.zk-address".into(), quorum));
    for (id, ports) in ["rm1", "rm2"].into_iter().zip(ports) {
        site.extend(SERVICES.iter().zip(ports).map(|(key, port)| {
            (format!("yarn.resourcemanager.{key}.{id}"), port.address().to_string())
        }));
    }
    let mut queues = load::queues();
    if tuning != Tuning::Default {
        site.extend(TUNED_SITE.map(|(key, value)| (key.into(), value.into())));
        queues.extend(
            TUNED_SCHEDULER
                .map(|(key, value)| (format!("yarn.scheduler.capacity.{key}"), value.into())),
        );
    }
    fs::write(folder.join("yarn-site.xml"), document(site))?;
    fs::write(
        folder.join("core-site.xml"),
        document([("hadoop.tmp.dir", folder.to_string_lossy())]),
    )?;
    fs::write(folder.join("capacity-scheduler.xml"), document(queues))?;
    fs::write(folder.join("log4j.properties"), LOGGING)?;
    // Hadoop looks up each node's name. This file keeps those questions on this machine.
    let own_name = nix::unistd::gethostname()?;
    Ok(fs::write(folder.join("hosts"), format!("127.0.0.1 localhost {}\n", own_name.display()))?)
}

fn start_keeper(
    folder: &Path,
    tuning: Tuning,
    id: usize,
    all: &[[Port; 3]; 3],
) -> anyhow::Result<Process> {
    let data = folder.join(format!("zookeeper{id}"));
    fs::create_dir(&data)?;
    fs::write(data.join("myid"), id.to_string())?;
    let server = |(id, [_, quorum, election]): (usize, &[Port; 3])| {
        format!("server.{id}={}:{}\n", quorum.address(), election.number())
    };
    let config = format!(
        "tickTime={}\ninitLimit=40\nsyncLimit=20\ndataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\nadmin.enableServer=false\n{}",
        if tuning == Tuning::Default { 2000 } else { 500 },
        data.display(),
        all[id - 1][0].number(),
        (1..).zip(all).map(server).collect::<String>(),
    );
    fs::write(data.join("zoo.cfg"), config)?;
    let mut command = jvm(folder, tuning.heap_mb().and(Some(KEEPER_HEAP_MB)));
    command
        .arg("-Dzookeeper.jmx.log4j.disable=true")
        .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
        .arg(data.join("zoo.cfg"));
    Ok(Process::spawn(command))
}

fn jvm(conf: &Path, heap_mb: Option<u32>) -> Command {
    let mut command = Command::new(java::home().join("bin/java"));
    command
        .args(heap_mb.map(|heap_mb| format!("-Xmx{heap_mb}m")))
        .arg("--add-opens=java.base/java.lang=ALL-UNNAMED");
    command.arg(format!("-Djdk.net.hosts.file={}", conf.join("hosts").display()));
    command.arg("-cp").arg(format!("{}:{}", conf.display(), hadoop::classpath())).current_dir(conf);
    command
}
