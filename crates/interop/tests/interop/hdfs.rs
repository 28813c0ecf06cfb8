//! Files staged on HDFS, by submitters whose own disks the nodes cannot see.

use std::fs;
use std::net::TcpListener;

use triply_interop::hadoop::{self, Hdfs, USER};
use triply_interop::{Flink, JVM_TIMEOUT, Spark, cluster, documented};
use triply_proto::v1::local_resource::{Source, Visibility};
use triply_proto::v1::{LocalResource, LogAggregation};
use triply_testkit::{Cluster, wait_within};
use triply_text::xml::Configuration;

use crate::job::{Job, wait_for_success};

/// `script`, run where the framework in `$HOME_VARIABLE` and `job.*` are on a disk of its own.
fn on_a_private_disk(cluster: &Cluster, home_variable: &str, script: &str) -> String {
    // The largest of the jars that these jobs never load, which a debug build is slow to unpack.
    let unused = "{rocksdb,hive,breeze,spire,icu4j,kubernetes,parquet,orc,spark-{connect,mllib}}*";
    let private = format!(
        "mkdir private && mount -t tmpfs private private && mv job.* private && cd private
         cp -rL \"${home_variable}\" framework && rm -f framework/jars/{unused}
         export {home_variable}=$PWD/framework HADOOP_USER_NAME={USER}
         {script}"
    );
    fs::write(cluster.scratch("submit.sh"), private).unwrap();
    "unshare --mount bash -e submit.sh".into()
}

fn one_node_with_hdfs() -> (Cluster, Hdfs) {
    hadoop::leave_the_network();
    let hdfs = Hdfs::start(false);
    let cluster = cluster().replicas(1).nodes(1).start();
    hdfs.serve(&cluster);
    (cluster, hdfs)
}

#[test]
#[ignore = "scripts/test hdfs"]
fn spark_stages_itself() {
    let (cluster, _hdfs) = one_node_with_hdfs();
    let job = Job::new(&cluster, "job");
    // Back to Spark's defaults, by which it uploads its own jars to the user's home.
    let spark = Spark::new(&cluster).unset("spark.yarn.jars").unset("spark.yarn.stagingDir");
    let script = on_a_private_disk(&cluster, "SPARK_HOME", &documented("spark.md", "Cluster mode"));
    let submitter =
        spark.set("spark.test.folder", job.folder.to_str().unwrap()).spawn("sum.py", &script);
    job.finish(&submitter);
    let finished = submitter.wait_within(JVM_TIMEOUT);
    assert!(
        finished.succeeded() && finished.stderr.contains("-> hdfs://site/user/ann/.sparkStaging"),
        "{finished}"
    );
    wait_for_success(&cluster, 1);
}

#[test]
#[ignore = "scripts/test hdfs"]
fn flink_stages_itself() {
    let (cluster, hdfs) = one_node_with_hdfs();
    let (flink, job) = (Flink::new(&cluster), Job::new(&cluster, "job"));
    let command = documented("flink.md", "Application mode");
    let command = format!(
        "sed -i /yarn.staging-directory/d \"$FLINK_CONF_DIR/config.yaml\"\n{} {}",
        command.trim_end(),
        job.folder.display()
    );
    let submitter = flink.spawn(&on_a_private_disk(&cluster, "FLINK_HOME", &command));
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    wait_for_success(&cluster, 1);
    assert!(hdfs.was_read("/user/ann/.flink/"));
}

#[test]
#[ignore = "scripts/test hdfs"]
fn a_folder_is_fetched_whole_and_a_private_file_is_never_shared() {
    let (cluster, _hdfs) = one_node_with_hdfs();
    let source = cluster.scratch("source");
    fs::create_dir_all(source.join("inner")).unwrap();
    fs::write(source.join("inner/a#1"), "found it").unwrap();
    let args = ["-Dfs.permissions.umask-mode=077", "-put", source.to_str().unwrap(), "/tmp/source"];
    hadoop::run(&cluster, "org.apache.hadoop.fs.FsShell", &args);
    let stat =
        hadoop::run(&cluster, "org.apache.hadoop.fs.FsShell", &["-stat", "%Y", "/tmp/source"]);
    let modified_ms: u64 = stat.trim().parse().unwrap();

    let api = cluster.api();
    // The administrator has the name of the account that runs HDFS, and so may read anything.
    let diagnostics = |url: &str, visibility: Visibility, modified_ms| {
        let mut request = api.draft(Some("cat source/inner/* >&2; exit 3"));
        let (source, modified_ms) = (Some(Source::Url(url.into())), Some(modified_ms));
        let resource = LocalResource {
            source,
            modified_ms,
            visibility: visibility.into(),
            ..Default::default()
        };
        request.launch.resources.insert("source".into(), resource);
        request.submission.max_attempts = 1;
        let id = request.id;
        api.call(request).unwrap();
        cluster.wait_for_state(&id.to_string(), "FAILED");
        api.details(id).application.diagnostics
    };
    for (url, visibility, modified_ms, expected) in [
        ("hdfs:///tmp/source", Visibility::Private, modified_ms, "found it"),
        (
            "hdfs://site/tmp/source",
            Visibility::Public,
            modified_ms,
            "Permission denied: user=nobody",
        ),
        ("hdfs://site:8020/tmp/source", Visibility::Private, modified_ms + 1, "has changed"),
        ("hdfs://site/tmp/absent", Visibility::Private, modified_ms, "no such file"),
    ] {
        let diagnostics = diagnostics(url, visibility, modified_ms);
        assert!(diagnostics.contains(expected), "{url}: {diagnostics}");
    }
}

#[test]
#[ignore = "scripts/test hdfs"]
fn fetches_and_uploads_pass_over_a_silent_namenode() {
    hadoop::leave_the_network();
    let hdfs = Hdfs::start(false);
    let cluster =
        cluster().replicas(1).nodes(1).set("nm.logs.archive=hdfs://site/new-logs").start();
    hdfs.serve(&cluster);
    let shell = |args: &[&str]| hadoop::run(&cluster, "org.apache.hadoop.fs.FsShell", args);
    fs::write(cluster.scratch("source"), "found it").unwrap();
    shell(&["-put", cluster.scratch("source").to_str().unwrap(), "/tmp/source"]);

    // The kernel accepts its connections, and nothing answers. The list is as people type it.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let file = cluster.hadoop_conf().join("hdfs-site.xml");
    let first = Configuration::read(&file).unwrap().get("dfs.namenode.rpc-address.site.nn1");
    let plain = fs::read_to_string(&file).unwrap();
    let changed =
        plain.replace(&first.unwrap().unwrap().value, &silent.local_addr().unwrap().to_string());
    fs::write(&file, changed.replace("nn1,nn2", "nn1, nn2")).unwrap();

    let api = cluster.api();
    let mut request = api.draft(Some("cat source >&2; exit 3"));
    let source = Some(Source::Url("hdfs://site/tmp/source".into()));
    request
        .launch
        .resources
        .insert("source".into(), LocalResource { source, ..Default::default() });
    request.submission.max_attempts = 1;
    let id = request.id;
    api.call(request).unwrap();
    let report = wait_within(JVM_TIMEOUT, "the logs to be uploaded", || {
        let report = api.details(id).application;
        (report.log_aggregation() == LogAggregation::Succeeded).then_some(report)
    });
    assert!(report.diagnostics.contains("found it"), "{}", report.diagnostics);

    fs::write(file, plain).unwrap();
    assert_eq!(shell(&["-stat", "%a", "/new-logs"]).trim(), "1777");
}
