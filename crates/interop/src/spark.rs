//! Spark, set up to be small and to stay on loopback.

use std::fs;
use std::path::PathBuf;

use triply_testkit::{Cluster, Process};

use crate::{framework, java, project, shell};

pub struct Spark<'a> {
    cluster: &'a Cluster,
    home: PathBuf,
    settings: Vec<(String, String)>,
    environment: Vec<(&'static str, String)>,
}

impl<'a> Spark<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self::from_home(cluster, framework("spark"))
    }

    pub fn from_home(cluster: &'a Cluster, home: PathBuf) -> Self {
        let flags = java::CHEAP_FLAGS.join(" ");
        let jars = format!("local:{}/jars/*", home.display());
        let staging = format!("file://{}", cluster.scratch("spark-staging").display());
        let settings = [
            ("spark.yarn.jars", jars.as_str()),
            ("spark.yarn.stagingDir", &staging),
            ("spark.local.dir", cluster.scratch("spark-local").to_str().unwrap()),
            ("spark.driver.host", "127.0.0.1"),
            ("spark.driver.bindAddress", "127.0.0.1"),
            ("spark.yarn.appMasterEnv.SPARK_LOCAL_IP", "127.0.0.1"),
            ("spark.executorEnv.SPARK_LOCAL_IP", "127.0.0.1"),
            ("spark.ui.enabled", "false"),
            ("spark.driver.memory", "512m"),
            ("spark.executor.memory", "512m"),
            ("spark.driver.extraJavaOptions", &flags),
            ("spark.executor.extraJavaOptions", &flags),
            ("spark.yarn.am.extraJavaOptions", &flags),
            // So that the master calls in the middle of a failover.
            ("spark.yarn.scheduler.heartbeat.interval-ms", "500"),
            // Spark's own deadlines assume a machine that is not busy.
            ("spark.yarn.am.waitTime", "600s"),
            ("spark.network.timeout", "600s"),
            ("spark.python.authenticate.socketTimeout", "600s"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self { cluster, home, settings: settings.into(), environment: Vec::new() }
    }

    /// Adds a line to `spark-defaults.conf`. The last one for a name counts.
    #[must_use]
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    #[must_use]
    pub fn unset(mut self, name: &str) -> Self {
        self.settings.retain(|(each, _)| each != name);
        self
    }

    /// Sets a variable for the submitter.
    #[must_use]
    pub fn env(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Runs a shell script that finds Spark in `SPARK_HOME`, and `jobs/spark/JOB` as `job.py`.
    pub fn spawn(&self, job: &str, script: &str) -> Process {
        let conf = self.cluster.scratch("spark-conf");
        fs::create_dir_all(&conf).unwrap();
        let lines = self.settings.iter().map(|(name, value)| format!("{name} {value}\n"));
        fs::write(conf.join("spark-defaults.conf"), lines.collect::<String>()).unwrap();
        fs::write(conf.join("log4j2.properties"), LOGGING).unwrap();
        fs::copy(project("crates/interop/jobs/spark").join(job), self.cluster.scratch("job.py"))
            .unwrap();

        let mut command = shell(self.cluster, script);
        command
            .env("SPARK_HOME", &self.home)
            .env("SPARK_CONF_DIR", conf)
            .env("SPARK_LOCAL_IP", "127.0.0.1");
        command.env("SPARK_SUBMIT_OPTS", java::CHEAP_FLAGS.join(" "));
        command.envs(self.environment.clone());
        Process::spawn(command)
    }
}

const LOGGING: &str = "\
rootLogger = info, console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss} %p %c{1}: %m%n
";
