//! A site for the programs that `scripts/install-ecosystem` fetches.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;
use triply_testkit::{Builder, Cluster, Process};

use crate::hadoop::{self, Hdfs, USER};
use crate::{JVM_TIMEOUT, java, project, shell};

/// The account of a server that acts for its users. HDFS lets it act for anyone, and Triply for
/// [`USER`] alone.
pub const SERVER: &str = "server";

/// The folder of one list in `scripts/ecosystem`.
#[track_caller]
pub fn installed(list: &str) -> PathBuf {
    let folder = project("target/frameworks/ecosystem").join(list);
    assert!(folder.join("list").exists(), "{list} is missing; run scripts/install-ecosystem");
    folder
}

/// The jar of `artifact` in that folder, whatever its version.
#[track_caller]
pub fn jar(list: &str, artifact: &str) -> String {
    let files = fs::read_dir(installed(list)).unwrap().map(Result::unwrap);
    let mut jars = files.filter(|file| file.file_name().to_string_lossy().starts_with(artifact));
    jars.next().expect("the list has that artifact").path().display().to_string()
}

/// The Hadoop and the Java that a site has installed on all its hosts.
pub struct Software {
    hadoop_jars: PathBuf,
    java_home: PathBuf,
}

impl Software {
    /// Hadoop 3.5, and the Java that runs the other tests.
    pub fn current() -> Self {
        Self { hadoop_jars: hadoop::jars("lib"), java_home: java::home() }
    }

    /// The Hadoop of that list, and Java 8.
    pub fn older(list: &str) -> Self {
        Self { hadoop_jars: installed(list), java_home: installed("runtimes") }
    }
}

/// Triply beside HDFS, in a network of their own. Programs find Hadoop's jars by their default
/// class paths, through the variables that docs/mapreduce.md names.
pub struct Site {
    pub cluster: Cluster,
    pub hdfs: Hdfs,
    environment: Vec<(&'static str, String)>,
    _hadoop_home: TempDir,
}

impl Site {
    pub fn start(software: Software, cluster: Builder) -> Self {
        Self::launch(software, cluster, false)
    }

    /// With a history server and a `mapred-site.xml`.
    pub fn start_for_mapreduce(software: Software, cluster: Builder) -> Self {
        let site = Self::launch(software, cluster, true);
        site.hdfs.configure_mapreduce(&site.cluster, &[]);
        site
    }

    fn launch(software: Software, mut cluster: Builder, with_history: bool) -> Self {
        hadoop::leave_the_network();
        let [hosts, users] =
            ["hosts", "users"].map(|key| format!("hadoop.proxyuser.{SERVER}.{key}"));
        let hdfs = Hdfs::start_with(with_history, &[(&hosts, "*"), (&users, "*")]);

        let hadoop_home = TempDir::new().unwrap();
        let common = hadoop_home.path().join("share/hadoop/common");
        fs::create_dir_all(&common).unwrap();
        symlink(software.hadoop_jars, common.join("lib")).unwrap();
        let environment = vec![
            ("JAVA_HOME", software.java_home.display().to_string()),
            ("HADOOP_COMMON_HOME", hadoop_home.path().display().to_string()),
            ("JAVA_TOOL_OPTIONS", java::CHEAP_FLAGS.join(" ")),
        ];
        for (name, value) in &environment {
            cluster = cluster.set(&format!("nm.environment.{name}={value:?}"));
        }
        let rule = format!("{{ users = [{USER:?}], hosts = ['*'] }}");
        let cluster = cluster.set(&format!("rm.cluster.proxy_users.{SERVER}={rule}")).start();
        hdfs.serve(&cluster);
        fs::write(cluster.hadoop_conf().join("log4j.properties"), hadoop::LOGGING).unwrap();
        Self { cluster, hdfs, environment, _hadoop_home: hadoop_home }
    }

    /// Copies a file of `jobs/ecosystem` to the folder that clients and containers read.
    pub fn configure(&self, name: &str) {
        fs::copy(jobs().join(name), self.cluster.hadoop_conf().join(name)).unwrap();
    }

    /// Copies a file of `jobs/ecosystem` to where scripts run.
    pub fn bring(&self, name: &str) {
        fs::copy(jobs().join(name), self.cluster.scratch(name)).unwrap();
    }

    /// Starts a shell script of [`USER`], who has `hadoop` and `yarn` on the path.
    pub fn spawn(&self, script: &str) -> Process {
        let script = format!("PATH={}/bin:$PATH\n{script}", jobs().display());
        let mut command = shell(&self.cluster, &script);
        command.envs(self.environment.clone());
        command.env("HADOOP_USER_NAME", USER).env("HOME", self.cluster.scratch(""));
        Process::spawn(command)
    }

    /// Runs such a script to its end, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let finished = self.spawn(script).wait_within(JVM_TIMEOUT);
        assert!(finished.succeeded(), "{finished}\n{}", self.logs());
        finished.stdout
    }

    /// The logs of all applications.
    pub fn logs(&self) -> String {
        let applications = self.cluster.api().applications().into_iter();
        applications.map(|each| self.cluster.run(&["logs", &each.id.to_string()]).stdout).collect()
    }
}

fn jobs() -> PathBuf {
    project("crates/interop/jobs/ecosystem")
}
