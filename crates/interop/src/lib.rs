//! Internal to Triply: runs real Spark, Flink and Hadoop programs against a test cluster.
//!
//! `scripts/install-frameworks` fetches them. Their jobs are in `jobs/`, and the tests in `tests/`.

pub mod ecosystem;
mod flink;
pub mod hadoop;
pub mod java;
mod scenario;
mod secure;
pub mod shuffle;
mod spark;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

pub use flink::Flink;
pub use scenario::Scenario;
pub use spark::Spark;
use triply_hadoop::client_conf;
use triply_testkit::{Builder, Cluster, Process, wait_within};
use triply_text::xml::Configuration;

/// For one step of a JVM's work. Only a failing test ever waits it out.
pub const JVM_TIMEOUT: Duration = Duration::from_secs(600);

/// A path from the top of the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// The home of `spark` or `flink`.
#[track_caller]
pub fn framework(name: &str) -> PathBuf {
    let home = project("target/frameworks").join(name);
    home.canonicalize()
        .unwrap_or_else(|_| panic!("{name} is missing; run scripts/install-frameworks"))
}

/// The `triply` binary, for tests, which lie in `deps/` beside it.
pub fn binary() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().join("triply")
}

/// Three replicas, and two nodes whose containers find Java.
pub fn cluster() -> Builder {
    Cluster::builder(binary()).env("JAVA_HOME", java::home().to_str().unwrap())
}

/// Kills the leader and, once there is another, starts it again. The victim is the replica that
/// Hadoop's clients try first, so that they lose their connection as well as their leader.
#[track_caller]
pub fn kill_leader(cluster: &Cluster) {
    cluster.lead_with("rm1");
    cluster.kill("rm1");
    cluster.leader();
    cluster.restart("rm1");
}

/// The properties of the cluster's generated `yarn-site.xml`, with their variables unexpanded.
pub fn yarn_site(cluster: &Cluster) -> BTreeMap<String, String> {
    let site = Configuration::read(&cluster.hadoop_conf().join("yarn-site.xml")).unwrap();
    site.names().map(|name| (name.to_owned(), site.written(name).unwrap().value.clone())).collect()
}

/// A configuration folder in the cluster's scratch space, with this `yarn-site.xml`.
pub fn hadoop_conf_with(
    cluster: &Cluster,
    yarn_site: impl IntoIterator<Item = (String, String)>,
) -> PathBuf {
    let folder = cluster.scratch("hadoop-conf");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("yarn-site.xml"), client_conf::document(yarn_site)).unwrap();
    folder
}

/// The first shell example under `heading` in a page of `docs/`.
#[track_caller]
pub fn documented(page: &str, heading: &str) -> String {
    example(page, heading, "sh")
}

/// As [`documented`], for an example in any language.
#[track_caller]
pub fn example(page: &str, heading: &str, language: &str) -> String {
    let text = fs::read_to_string(project("docs").join(page)).unwrap();
    let (title, fence) = (format!("# {heading}\n"), format!("```{language}\n"));
    let found = || text.split_once(&title)?.1.split_once(&fence)?.1.split_once("```");
    found().unwrap_or_else(|| panic!("{page} has no example under {heading:?}")).0.to_owned()
}

/// Runs `script` in the cluster's scratch space, as a user who has exported what `dev` prints.
pub fn shell(cluster: &Cluster, script: &str) -> Command {
    let triply = cluster.command(&[]);
    let binaries =
        [Path::new(triply.get_program()).parent().unwrap().to_owned(), java::home().join("bin")];
    let path = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new("bash");
    command
        .args(["-ec", script.trim_end()])
        .current_dir(cluster.scratch(""))
        .env("PATH", env::join_paths(binaries.into_iter().chain(env::split_paths(&path))).unwrap())
        .env("TRIPLY_CONFIG", cluster.client_config())
        .env("HADOOP_CONF_DIR", cluster.hadoop_conf())
        .env("JAVA_HOME", java::home());
    command
}

/// Waits for `text` on either output of `process`, which must not end without printing it.
#[track_caller]
pub fn wait_for_output(process: &Process, text: &str) {
    wait_within(JVM_TIMEOUT, &format!("{text:?} to be printed"), || {
        let running = process.is_running();
        let printed = process.stdout().contains(text) || process.stderr().contains(text);
        assert!(printed || running, "{text:?} was never printed: {}", process.wait());
        printed.then_some(())
    });
}
