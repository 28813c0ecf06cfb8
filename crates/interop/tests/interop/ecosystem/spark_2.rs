//! Spark 2.4, which has Hadoop 2.7's client: by itself, and behind Livy.

use std::fs;
use std::net::TcpStream;

use serde_json::{Value, json};
use triply_interop::ecosystem::{SERVER, Site, Software, installed};
use triply_interop::hadoop::USER;
use triply_interop::{Spark, cluster, example};
use triply_testkit::{Http, Port, Process};

use crate::job::{Job, wait_for_success};
use crate::shuffle::reads_output_after_a_restart_of_every_node;
use crate::spark::rides_through_two_failovers;

/// With the manual's settings for nodes whose own Hadoop and Java are newer.
fn spark_2(site: &Site) -> Spark<'_> {
    let home = installed("spark-2.4").join("lib/python3.7/site-packages/pyspark");
    let runtimes = installed("runtimes").display().to_string();
    let mut spark = Spark::from_home(&site.cluster, home)
        .env("JAVA_HOME", &runtimes)
        .env("HADOOP_USER_NAME", USER)
        .unset("spark.yarn.stagingDir");
    for line in example("spark.md", "Spark 2.4", "properties").lines() {
        let (name, value) = line.split_once(' ').unwrap();
        let value = value.trim().replace("/opt/java8", &runtimes);
        spark = spark.set(name, &value.replace("/opt/python3.7", &runtimes));
    }
    spark
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn client_mode_rides_through_two_failovers() {
    let site = Site::start(Software::current(), cluster());
    rides_through_two_failovers(&site.cluster, spark_2(&site), "Client mode");
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn the_shuffle_service_keeps_the_output_of_executors_that_have_left() {
    let site = Site::start(Software::current(), cluster().replicas(1));
    reads_output_after_a_restart_of_every_node(&site.cluster, spark_2(&site));
}

struct Livy {
    process: Process,
    http: Http,
    script: String,
    _port: Port,
}

impl Livy {
    fn start(site: &Site, job: &Job) -> Self {
        let (port, home) = (Port::free().unwrap(), site.cluster.scratch("livy"));
        let settings = format!(
            "livy.server.host = 127.0.0.1
             livy.server.port = {}
             livy.spark.master = yarn
             livy.spark.deploy-mode = cluster
             livy.impersonation.enabled = true
             livy.file.local-dir-whitelist = {}
             livy.server.yarn.poll-interval = 500ms
             livy.server.yarn.app-lookup-timeout = 600s
             livy.ui.enabled = false",
            port.address().port(),
            site.cluster.scratch("").display()
        );
        for folder in ["conf", "logs"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        fs::write(home.join("conf/livy.conf"), settings).unwrap();
        let server = format!(
            r#"exec "$JAVA_HOME/bin/java" $SPARK_SUBMIT_OPTS -Xmx256m -cp "$HADOOP_CONF_DIR:{}/*" \
                 org.apache.livy.server.LivyServer"#,
            installed("livy").display()
        );
        let process = spark_2(site)
            .set("spark.test.folder", job.folder.to_str().unwrap())
            .set("spark.admin.acls", SERVER)
            .env("LIVY_HOME", home.to_str().unwrap())
            .env("HADOOP_USER_NAME", SERVER)
            .spawn("sum.py", &server);
        job.wait("Livy to listen", &process, || TcpStream::connect(port.address()).ok());
        let http = Http::new(port.address().to_string());
        let script = format!("file://{}", site.cluster.scratch("job.py").display());
        Self { process, http, script, _port: port }
    }

    /// Returns the batch's path.
    fn submit_for(&self, user: &str) -> String {
        let batch = json!({"file": self.script, "proxyUser": user, "numExecutors": 1});
        let answer = self.http.send("POST", "/batches", &batch);
        assert_eq!(answer.status, 201, "{answer:?}");
        answer.header("location").to_owned()
    }

    #[track_caller]
    fn wait_for(&self, job: &Job, batch: &str, state: &str) -> Value {
        job.wait(&format!("{batch} to be {state}"), &self.process, || {
            let batch = self.http.get(batch).json();
            assert!(batch["state"] == state || batch["state"] != "dead", "{batch:#}");
            (batch["state"] == state).then_some(batch)
        })
    }
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn livy_runs_and_kills_batches_for_the_users_that_it_may_act_for() {
    let site = Site::start(Software::current(), cluster().replicas(1));
    let (cluster, job) = (&site.cluster, Job::new(&site.cluster, "job"));
    let livy = Livy::start(&site, &job);

    let batch = livy.submit_for(USER);
    livy.wait_for(&job, &batch, "running");
    job.wait_for_containers(1, &livy.process);
    let running = livy.wait_for(&job, &batch, "running");
    assert_eq!(cluster.application(running["appId"].as_str().unwrap())["user"], USER);
    let link = running["appInfo"]["driverLogUrl"].as_str().unwrap();
    let (node, path) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let page = Http::new(node.into()).get(&format!("/{path}"));
    assert!(page.status == 200 && page.body.contains("stderr"), "{link}: {page:?}");
    job.finish(&livy.process);
    livy.wait_for(&job, &batch, "success");
    wait_for_success(cluster, 1);

    fs::remove_file(job.folder.join("go")).unwrap();
    let batch = livy.submit_for(USER);
    let running = livy.wait_for(&job, &batch, "running");
    livy.http.send("DELETE", &batch, &Value::Null).json();
    cluster.wait_for_state(running["appId"].as_str().unwrap(), "KILLED");

    let batch = livy.submit_for("bob");
    livy.wait_for(&job, &batch, "dead");
    let log = livy.http.get(&format!("{batch}/log?size=1000")).body;
    assert!(log.contains(&format!("{SERVER} is not allowed to impersonate bob")), "{log}");
}
