//! Hadoop's own daemons and tools, which `scripts/install-hadoop` fetches.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;
use triply_hadoop::client_conf::document;
use triply_testkit::{Cluster, Kdc, Port, Process};

use crate::secure::{self, Properties};
use crate::{JVM_TIMEOUT, java, project, wait_for_output, yarn_site};

/// Not HDFS's superuser, so that every permission counts.
pub const USER: &str = "ann";

pub const LOGGING: &str = "\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{HH:mm:ss} %p %c{1}: %m%n
";

/// Moves this test, and all that it starts, to a host that has only loopback. MapReduce's master
/// listens on every address and gives out the host's name, and no setting changes that.
pub fn leave_the_network() {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS)
        .expect("run this through scripts/test");
    nix::unistd::sethostname("localhost").unwrap();
    let mut command = Command::new("ip");
    command.args(["link", "set", "lo", "up"]);
    Process::spawn(command).wait().ok();
}

/// `lib` for Hadoop, or `tez`.
#[track_caller]
pub fn jars(name: &str) -> PathBuf {
    let folder = project("target/frameworks/hadoop").join(name);
    assert!(folder.exists(), "{name} is missing; run scripts/install-hadoop");
    folder
}

pub fn classpath() -> String {
    format!("{}/*", jars("lib").display())
}

/// Runs a class of Hadoop, Tez or `jobs/mapreduce`, with the configuration folder `conf`.
pub fn program(conf: &Path, class: &str) -> Command {
    fs::write(conf.join("log4j.properties"), LOGGING).unwrap();
    let mut libraries = classpath();
    let jobs = java::jar("mapreduce", &libraries);
    // Tez brings an older Jersey, which Hadoop's own programs must not see.
    if class.starts_with("org.apache.tez.") {
        libraries += &format!(":{}/*", jars("tez").display());
    }
    let mut command = Command::new(java::home().join("bin/java"));
    command.args(java::CHEAP_FLAGS).arg("--add-opens=java.base/java.lang=ALL-UNNAMED").arg("-cp");
    command.arg(format!("{}:{}:{libraries}", conf.display(), jobs.display()));
    command.arg(class).current_dir(conf).env("JAVA_HOME", java::home());
    command
}

/// Runs `class` to its end as [`USER`], and returns what it printed.
#[track_caller]
pub fn run(cluster: &Cluster, class: &str, args: &[&str]) -> String {
    spawn(cluster, class, args).wait_within(JVM_TIMEOUT).ok()
}

pub fn spawn(cluster: &Cluster, class: &str, args: &[&str]) -> Process {
    let mut command = program(&cluster.hadoop_conf(), class);
    command.args(args).env("HADOOP_USER_NAME", USER);
    Process::spawn(command)
}

/// Adds to the `yarn-site.xml` that the cluster's clients and containers read.
pub fn extend_yarn_site(cluster: &Cluster, more: &[(&str, &str)]) {
    let mut site = yarn_site(cluster);
    site.extend(more.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    fs::write(cluster.hadoop_conf().join("yarn-site.xml"), document(site)).unwrap();
}

/// The name service `hdfs://site`, whose first NameNode is down.
pub struct Hdfs {
    process: Process,
    /// The NameNode that is down, the one that is up, and the history server.
    ports: [Port; 3],
    /// What its clients need, beyond its addresses.
    security: Properties,
    _folder: TempDir,
}

impl Hdfs {
    pub const LOGS: &str = "hdfs://site/app-logs";

    /// Returns at once, so that a cluster can start meanwhile.
    pub fn start(with_history: bool) -> Self {
        Self::launch(with_history, None, &[])
    }

    /// As [`Hdfs::start`]. `more` adds to its settings.
    pub fn start_with(with_history: bool, more: &[(&str, &str)]) -> Self {
        Self::launch(with_history, None, more)
    }

    /// With Kerberos and `privacy`, and `yarn` as a proxy for anyone. `more` adds to its settings.
    pub fn start_secure(kdc: &Kdc, with_history: bool, more: &[(&str, &str)]) -> Self {
        Self::launch(with_history, Some(kdc), more)
    }

    fn launch(with_history: bool, kdc: Option<&Kdc>, more: &[(&str, &str)]) -> Self {
        let (folder, ports) = (TempDir::new().unwrap(), [(); 3].map(|()| Port::free().unwrap()));
        let (names, history) =
            (format!("hdfs://{}", ports[1].address()), ports[2].address().to_string());
        let mut site = vec![
            ("fs.defaultFS", names.as_str()),
            ("hadoop.tmp.dir", folder.path().to_str().unwrap()),
            ("dfs.namenode.safemode.extension", "0"),
            ("dfs.datanode.hostname", "127.0.0.1"),
        ];
        let listeners = [
            "dfs.namenode.http-address",
            "dfs.datanode.address",
            "dfs.datanode.ipc.address",
            "dfs.datanode.http.address",
        ];
        site.extend(listeners.map(|name| (name, "127.0.0.1:0")));
        let security = kdc.map(|_| secure::for_clients()).unwrap_or_default();
        let own = kdc.map(secure::for_storage).unwrap_or_default();
        let site = [secure::properties(&site), security.clone(), own, secure::properties(more)];
        let history = [
            ("mapreduce.jobhistory.address", history.as_str()),
            ("mapreduce.jobhistory.admin.address", "127.0.0.1:0"),
            ("mapreduce.jobhistory.webapp.address", "127.0.0.1:0"),
            ("mapreduce.jobhistory.done-dir", "/history/done"),
            ("mapreduce.jobhistory.intermediate-done-dir", "/history/new"),
        ];
        let site = [site.concat(), secure::properties(&history)].concat();
        // HDFS's and MapReduce's defaults override core-site.xml, and the login reads no other file.
        for file in ["core-site.xml", "hdfs-site.xml", "mapred-site.xml"] {
            fs::write(folder.path().join(file), document(site.clone())).unwrap();
        }

        // Their web servers insist on pages, which only Hadoop's tarball has.
        for pages in ["hdfs", "datanode", "static"] {
            fs::create_dir_all(folder.path().join("webapps").join(pages)).unwrap();
        }
        let mut command = program(folder.path(), "Storage");
        command.args(with_history.then_some("--history"));
        command.envs(kdc.into_iter().flat_map(Kdc::env));
        Self { process: Process::spawn(command), ports, security, _folder: folder }
    }

    /// Waits until it is up, and makes it the cluster's default file system.
    pub fn serve(&self, cluster: &Cluster) {
        let [down, up, _] = self.ports.each_ref().map(|port| port.address().to_string());
        let failover = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
        let site = [
            ("dfs.nameservices", "site"),
            ("dfs.ha.namenodes.site", "nn1,nn2"),
            ("dfs.namenode.rpc-address.site.nn1", &down),
            ("dfs.namenode.rpc-address.site.nn2", &up),
            ("dfs.client.failover.proxy.provider.site", failover),
            ("dfs.replication", "1"),
        ];
        let conf = cluster.hadoop_conf();
        fs::write(conf.join("hdfs-site.xml"), document(site)).unwrap();
        let core_site = secure::properties(&[("fs.defaultFS", "hdfs://site")]);
        fs::write(
            conf.join("core-site.xml"),
            document([core_site, self.security.clone()].concat()),
        )
        .unwrap();
        let logs = [
            ("yarn.log-aggregation-enable", "true"),
            ("yarn.nodemanager.remote-app-log-dir", Self::LOGS),
        ];
        extend_yarn_site(cluster, &logs);
        wait_for_output(&self.process, "ready\n");
    }

    /// Writes a `mapred-site.xml` for small jobs that use this history server, and then `more`.
    pub fn configure_mapreduce(&self, cluster: &Cluster, more: &[(&str, &str)]) {
        let options = format!("-Xmx300m {}", java::CHEAP_FLAGS.join(" "));
        let site = [
            ("mapreduce.framework.name", "yarn"),
            ("mapreduce.jobhistory.address", &self.history_address()),
            ("mapreduce.jobhistory.intermediate-done-dir", "/history/new"),
            ("yarn.app.mapreduce.am.staging-dir", "/user"),
            ("yarn.app.mapreduce.am.command-opts", &options),
            ("mapreduce.map.java.opts", &options),
            ("mapreduce.reduce.java.opts", &options),
            ("mapreduce.map.speculative", "false"),
            ("mapreduce.reduce.speculative", "false"),
            ("mapreduce.task.io.sort.mb", "10"),
        ];
        let site = document([&site, more].concat());
        fs::write(cluster.hadoop_conf().join("mapred-site.xml"), site).unwrap();
    }

    /// Whether [`USER`] has read a file whose path begins so.
    pub fn was_read(&self, path: &str) -> bool {
        let (user, opened) = (format!("ugi={USER} "), format!("cmd=open\tsrc={path}"));
        self.process.stderr().lines().any(|line| line.contains(&user) && line.contains(&opened))
    }

    /// With its audit log.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    pub fn history_address(&self) -> String {
        self.ports[2].address().to_string()
    }
}

/// Hadoop's own NodeManager.
pub struct StockNode {
    pub process: Process,
    _ports: [Port; 2],
}

impl StockNode {
    /// `trackers` are the `listen.stock_node_port` of `rm1`, `rm2` and so on.
    pub fn start(cluster: &Cluster, name: &str, trackers: &[Port]) -> Self {
        let (conf, ports) = (cluster.scratch(name), [(); 2].map(|()| Port::free().unwrap()));
        let mut site = yarn_site(cluster);
        for (number, port) in (1..).zip(trackers) {
            site.insert(
                format!("yarn.resourcemanager.resource-tracker.address.rm{number}"),
                port.address().to_string(),
            );
        }
        let own = [
            ("address", ports[0].address().to_string()),
            ("webapp.address", ports[1].address().to_string()),
            ("localizer.address", "127.0.0.1:0".into()),
            ("local-dirs", conf.join("local").display().to_string()),
            ("log-dirs", conf.join("logs").display().to_string()),
            ("vmem-check-enabled", "false".into()),
            ("disk-health-checker.enable", "false".into()),
            ("disk-health-checker.max-disk-utilization-per-disk-percentage", "100".into()),
            ("log-aggregation.compression-type", "gz".into()),
        ];
        site.extend(own.map(|(name, value)| (format!("yarn.nodemanager.{name}"), value)));
        fs::create_dir_all(&conf).unwrap();
        fs::write(conf.join("yarn-site.xml"), document(site)).unwrap();
        fs::copy(cluster.hadoop_conf().join("core-site.xml"), conf.join("core-site.xml")).unwrap();
        let mut command = program(&conf, "org.apache.hadoop.yarn.server.nodemanager.NodeManager");
        command.env("HADOOP_CONF_DIR", cluster.hadoop_conf());
        Self { process: Process::spawn(command), _ports: ports }
    }
}
