//! A site as docs/services.md sets one up: two nodes on hosts of their own, HDFS, ZooKeeper, and a
//! user who has logged in from another host.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use triply_hadoop::client_conf::document;
use triply_interop::hadoop::{self, Hdfs, USER};
use triply_interop::{JVM_TIMEOUT, cluster, java, project, shell, yarn_site};
use triply_testkit::{Cluster, Finished, Network, Process, processes, wait_until, wait_within};

pub const NODES: [&str; 2] = ["nm1", "nm2"];
pub const SERVICE_MASTER: &str = "org.apache.hadoop.yarn.service.ServiceMaster";

const ZOOKEEPER_PORT: u16 = 2181;
/// Long enough for a busy machine, and a third of the default.
const NODE_EXPIRY: &str = "20s";
/// Each `yarn app -status` is a new JVM, which would starve the service that it waits for.
const STATUS_PAUSE: Duration = Duration::from_secs(5);
const LOGIN_KEY: &str = "hadoop.token.files";

/// A path within what `scripts/install-services` fetched.
#[track_caller]
pub fn installed(name: &str) -> PathBuf {
    let path = project("target/frameworks/services").join(name);
    assert!(path.exists(), "{name} is missing; run scripts/install-services");
    path
}

pub struct Site {
    pub cluster: Cluster,
    _zookeeper: Process,
    _hdfs: Hdfs,
}

/// A process in a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    pub node: &'static str,
    pub pid: Pid,
}

impl Resident {
    pub fn signal(&self, signal: Signal) {
        kill(self.pid, signal).unwrap();
    }

    pub fn folder(&self) -> PathBuf {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap()
    }

    pub fn command_line(&self) -> Vec<String> {
        self.process().and_then(|it| it.cmdline().ok()).unwrap_or_default()
    }

    /// A file among the logs of its container, which must be a service's.
    pub fn log(&self, name: &str) -> Option<String> {
        let folder = self.process()?.environ().ok()?.remove(OsStr::new("LOG_DIR"))?;
        fs::read_to_string(PathBuf::from(folder).join(name)).ok()
    }

    fn process(&self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.pid.as_raw()).ok()
    }
}

impl Site {
    pub fn start() -> Self {
        hadoop::leave_the_network();
        let cluster = cluster().start_on_hosts();
        let (hdfs, zookeeper) = (start_hdfs(), start_zookeeper(&cluster));
        fs::write(
            cluster.scratch("settings.toml"),
            format!("[cluster]\nnode_expiry = {NODE_EXPIRY:?}"),
        )
        .unwrap();
        cluster.run(&["settings", "apply", "settings.toml"]).ok();
        NODES.iter().for_each(|node| give_environment(&cluster, node));
        // `serve` would also fill this test's own home into the generated path of the login.
        let file = cluster.hadoop_conf().join("yarn-site.xml");
        let generated = fs::read(&file).unwrap();
        hdfs.serve(&cluster);
        fs::write(file, generated).unwrap();
        share_configuration(&cluster);

        cluster.run(&["cert", "issue", USER, "--authority", "dev/authority"]).ok();
        let site = Self { cluster, _zookeeper: zookeeper, _hdfs: hdfs };
        site.run(&format!("triply --config {USER}/client.toml login")).ok();
        site
    }

    /// Shell commands that make the rest of a script the user's, with the tarballs' commands.
    pub fn profile(&self) -> String {
        let [host1, host2] = NODES.map(Cluster::host);
        let variables = [
            ("HOME", self.cluster.scratch(USER).display().to_string()),
            ("USER", USER.into()),
            ("HADOOP_USER_NAME", USER.into()),
            ("PATH", format!("{}:$PATH", project("crates/interop/jobs/services").display())),
            (
                "HADOOP_JARS",
                format!("{},{}", hadoop::jars("lib").display(), installed("yarn").display()),
            ),
            ("STORM_HOME", installed("apache-storm").display().to_string()),
            ("JAVA_TOOL_OPTIONS", java::CHEAP_FLAGS.join(" ")),
            ("ZOOKEEPER", quorum()),
            ("HOST1", host1.to_string()),
            ("HOST2", host2.to_string()),
        ];
        variables.map(|(name, value)| format!("export {name}=\"{value}\"\n")).concat()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Finished {
        let command = shell(&self.cluster, &(self.profile() + script));
        Process::spawn(command).wait_within(JVM_TIMEOUT)
    }

    /// As the account that runs the replicas and HDFS, on the host of `rm1`.
    #[track_caller]
    pub fn administer(&self, script: &str) {
        let here = shell(
            &self.cluster,
            &format!("{}unset HADOOP_USER_NAME HOME\n{script}", self.profile()),
        );
        let mut there = self.cluster.network().command(0, here.get_program());
        there.args(here.get_args()).current_dir(self.cluster.scratch(""));
        there.envs(here.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Process::spawn(there).wait_within(JVM_TIMEOUT).ok();
    }

    /// Waits until what `yarn app -status` prints is as wanted, and returns it.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        service: &str,
        what: &str,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        wait_within(JVM_TIMEOUT, &format!("{service} to be {what}"), || {
            let answer = self.run(&format!("yarn app -status {service}"));
            let status = serde_json::from_str(&answer.stdout).ok().filter(&is_wanted);
            if status.is_none() {
                let application = self.application(service);
                assert_ne!(application["state"], "FAILED", "{application:#}");
                sleep(STATUS_PAUSE);
            }
            status
        })
    }

    #[track_caller]
    pub fn wait_until_stable(&self, service: &str) -> Value {
        self.wait_for_status(service, "stable", |status| status["state"] == "STABLE")
    }

    /// The entry in `app list` of the newest application with this name.
    #[track_caller]
    pub fn application(&self, name: &str) -> Value {
        let all = crate::job::applications(&self.cluster);
        all.into_iter().find(|entry| entry["name"] == name).expect("it was submitted")
    }

    /// The processes in containers that run this class or module.
    pub fn running(&self, program: &str) -> Vec<Resident> {
        // Storm's LogWriter has its worker's whole command line among its arguments.
        let is_it = |words: Vec<String>| {
            words.iter().any(|word| word == program)
                && !words.iter().any(|word| word.ends_with(".LogWriter"))
        };
        let on_node = |node| {
            let pids = processes::working_in(&self.cluster.daemon(node).data_dir);
            pids.into_iter().map(move |pid| Resident { node, pid })
        };
        NODES.into_iter().flat_map(on_node).filter(|each| is_it(each.command_line())).collect()
    }

    #[track_caller]
    pub fn wait_for_running(&self, program: &str, count: usize) -> Vec<Resident> {
        wait_within(JVM_TIMEOUT, &format!("{count} of {program}"), || {
            Some(self.running(program)).filter(|found| found.len() == count)
        })
    }

    /// The node's `STORM_STATE`.
    pub fn storm_state(&self, node: &str) -> PathBuf {
        storm_state(&self.cluster, node)
    }

    /// Kills the node and all that it runs, as a power cut would.
    pub fn kill_node(&self, node: &str) {
        self.cluster.kill(node);
        let data_dir = self.cluster.daemon(node).data_dir;
        assert_eq!(processes::kill_all(|| processes::working_in(&data_dir)), []);
    }
}

fn quorum() -> String {
    format!("{}:{ZOOKEEPER_PORT}", Network::HUB)
}

fn storm_state(cluster: &Cluster, node: &str) -> PathBuf {
    cluster.daemon(node).config.with_file_name("storm")
}

/// On the hub, where every host reaches it.
fn start_hdfs() -> Hdfs {
    let hub = Network::HUB.to_string();
    let settings = [
        ("dfs.namenode.rpc-bind-host", "0.0.0.0"),
        // The NameNode gives out the address from which the DataNode calls it.
        ("dfs.namenode.servicerpc-address", &format!("{hub}:8040")),
        ("dfs.namenode.datanode.registration.ip-hostname-check", "false"),
        ("dfs.datanode.hostname", &hub),
        ("dfs.datanode.address", &format!("{hub}:0")),
    ];
    Hdfs::start_with(false, &settings)
}

fn start_zookeeper(cluster: &Cluster) -> Process {
    let mut command = Command::new(java::home().join("bin/java"));
    command.args(java::CHEAP_FLAGS).args([
        "-Xmx128m",
        "-Dzookeeper.admin.enableServer=false",
        "-cp",
    ]);
    command.arg(hadoop::classpath()).arg("org.apache.zookeeper.server.ZooKeeperServerMain");
    command.arg(ZOOKEEPER_PORT.to_string()).arg(cluster.scratch("zookeeper"));
    Process::spawn(command)
}

/// Restarts the node with cheap JVMs, and a folder of its own for Nimbus.
fn give_environment(cluster: &Cluster, node: &str) {
    let config = cluster.daemon(node).config;
    let (flags, state) = (java::CHEAP_FLAGS.join(" "), storm_state(cluster, node));
    let table = format!("[environment]\nJAVA_TOOL_OPTIONS = {flags:?}\nSTORM_STATE = {state:?}\n");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("[environment]\n", &table))
        .unwrap();
    cluster.terminate(node);
    cluster.restart(node);
    wait_until(&format!("{node} to return"), || {
        cluster.json(&["node", "status", &Cluster::host(node).to_string()])["state"] == "RUNNING"
    });
}

/// Gives the site's own files to the submitter and the nodes. Each keeps its generated `yarn-site.xml`.
fn share_configuration(cluster: &Cluster) {
    let own = cluster.hadoop_conf();
    let hdfs_site = fs::read_to_string(own.join("hdfs-site.xml")).unwrap();
    let hdfs_site = hdfs_site.replace("127.0.0.1", &Network::HUB.to_string());
    let core_site = document([
        ("fs.defaultFS", "hdfs://site"),
        ("hadoop.registry.zk.quorum", &quorum()),
        (LOGIN_KEY, &yarn_site(cluster)[LOGIN_KEY]),
    ]);
    let of_nodes = NODES.map(|node| cluster.daemon(node).config.with_file_name("hadoop-conf"));
    for folder in of_nodes.iter().chain([&own]) {
        fs::write(folder.join("hdfs-site.xml"), &hdfs_site).unwrap();
        fs::write(folder.join("core-site.xml"), &core_site).unwrap();
    }
    for file in ["log4j.properties", "yarnservice-log4j.properties"] {
        fs::write(own.join(file), hadoop::LOGGING).unwrap();
    }
}
