//! Hadoop's own client, with the file that `triply login` writes.

use std::fs;
use std::path::Path;

use triply_hadoop::credentials::Credentials;
use triply_hadoop::delegation::{Identifier, KIND, Purpose};
use triply_interop::{JVM_TIMEOUT, Spark, cluster, documented, java};
use triply_testkit::{Cluster, Finished, Process};

use crate::job::{Job, applications, wait_for_success};

/// Runs `yarn application ARGS` under a name that is nobody's, with only `HOME` to find a login by.
fn yarn(cluster: &Cluster, home: &Path, variables: &[(&str, &str)], args: &[&str]) -> Finished {
    let class = "org.apache.hadoop.yarn.client.cli.ApplicationCLI";
    let mut command = java::hadoop_program(&cluster.hadoop_conf(), class);
    command.arg("application").args(args).env("HOME", home).env("HADOOP_USER_NAME", "mallory");
    command.env_remove("CONTAINER_ID").envs(variables.iter().copied());
    Process::spawn(command).wait_within(JVM_TIMEOUT)
}

#[test]
fn with_a_login_the_yarn_command_is_the_certificates_holder() {
    let cluster = cluster().nodes(1).start();
    cluster.run(&["cert", "issue", "ann", "--authority", "dev/authority"]).ok();
    let home = cluster.scratch("ann");
    let as_ann = |args: &[&str]| {
        let mut command = cluster.command(args);
        command.env("HOME", &home).env("TRIPLY_CONFIG", home.join("client.toml"));
        Process::spawn(command).wait()
    };
    let submitted = as_ann(&["--json", "run", "--detach", "--", "sleep", "600"]).json();
    let id = submitted["id"].as_str().unwrap();
    as_ann(&["login"]).ok();

    // A container that has her home folder does not pick the login up.
    let refused = yarn(&cluster, &home, &[("CONTAINER_ID", "container_1")], &["-kill", id]);
    assert!(!refused.succeeded() && refused.stderr.contains("mallory (unproven"), "{refused}");

    // The client tries this replica first, so the token must name the others too.
    cluster.kill("rm1");
    yarn(&cluster, &home, &[], &["-kill", id]).ok();
    let killed = cluster.wait_for_state(id, "KILLED");
    assert!(killed["diagnostics"].as_str().unwrap().contains("ann"), "{killed}");

    let copy = cluster.scratch("copy");
    fs::copy(home.join(".triply/token"), &copy).unwrap();
    as_ann(&["login", "--cancel"]).ok();
    let stolen = [("HADOOP_TOKEN_FILE_LOCATION", copy.to_str().unwrap())];
    let ended = yarn(&cluster, &home, &stolen, &["-status", id]);
    assert!(!ended.succeeded() && ended.stderr.contains("run `triply login` again"), "{ended}");
}

#[test]
fn spark_submits_with_a_login_and_its_containers_do_not_inherit_it() {
    let cluster = cluster().replicas(1).nodes(1).set("rm.unproven_names=refuse").start();
    cluster.run(&["cert", "issue", "ann", "--authority", "dev/authority"]).ok();
    let job = Job::new(&cluster, "job");
    let script = format!(
        "export HOME=$PWD/ann HADOOP_USER_NAME=mallory\ntriply --config ann/client.toml login\n{}",
        documented("spark.md", "Cluster mode")
    );
    let spark = Spark::new(&cluster).set("spark.test.folder", job.folder.to_str().unwrap());
    let submitter = spark.spawn("sum.py", &script);
    let containers = job.wait_for_containers(2, &submitter);

    let application = applications(&cluster).remove(0);
    assert_eq!(application["user"], "ann");
    let folder = cluster.daemon("nm1").data_dir.join("local/usercache/ann/appcache");
    let folder = folder.join(application["id"].as_str().unwrap());
    for container in containers {
        let file = fs::read(folder.join(container).join("container_tokens")).unwrap();
        let credentials = Credentials::parse(&file).unwrap();
        let held = credentials.tokens().filter(|token| token.kind == KIND);
        let purposes = held.map(|token| Identifier::read(&token.identifier).unwrap().purpose);
        assert_eq!(Vec::from_iter(purposes), [Purpose::Job]);
    }
    job.finish(&submitter);
    submitter.wait_within(JVM_TIMEOUT).ok();
    wait_for_success(&cluster, 1);
}
