//! MapReduce and Tez on HDFS, with Triply's shuffle; and their logs, as Hadoop's own tool reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use triply_hadoop::client_conf::document;
use triply_interop::hadoop::{self, Hdfs};
use triply_interop::{JVM_TIMEOUT, cluster, java, kill_leader};
use triply_testkit::{Cluster, Process};

use crate::job::{Job, OUT_OF_SYNC, wait_for_success, wait_for_upload};

const LOGS_CLI: &str = "org.apache.hadoop.yarn.client.cli.LogsCLI";
const FILE_SHELL: &str = "org.apache.hadoop.fs.FsShell";
const INPUT_FILES: usize = 3;

type Counts = BTreeMap<String, usize>;

/// Writes the files that each become a map, and returns the right answer.
fn write_input(folder: &Path) -> Counts {
    fs::create_dir(folder).unwrap();
    let mut counts = Counts::new();
    for file in 0..INPUT_FILES {
        let words: Vec<_> =
            (0..30_000).map(|n: usize| format!("w{}", (n * n + file) % 1009)).collect();
        words.iter().for_each(|word| *counts.entry(word.clone()).or_default() += 1);
        let lines: Vec<_> = words.chunks(10).map(|line| line.join(" ")).collect();
        fs::write(folder.join(file.to_string()), lines.join("\n")).unwrap();
    }
    counts
}

fn counts_in(text: &str) -> Counts {
    let pair = |line: &str| {
        line.split_once('\t').map(|(word, count)| (word.into(), count.parse().unwrap()))
    };
    text.lines().map(|line| pair(line).unwrap()).collect()
}

/// A run of `WordCount.java`, with a second jar in `-libjars`.
pub struct WordCount<'a> {
    job: Job<'a>,
    submitter: Process,
    expected: Counts,
}

impl<'a> WordCount<'a> {
    pub fn submit(cluster: &'a Cluster, hdfs: &Hdfs) -> Self {
        let classpath = hadoop::classpath();
        hdfs.configure_mapreduce(cluster, &[("mapreduce.application.classpath", &classpath)]);
        let job = Job::new(cluster, "word-count");
        let expected = write_input(&job.folder.join("input"));
        let library = java::jar("library", ".");
        let args = ["-libjars", library.to_str().unwrap(), job.folder.to_str().unwrap()];
        let submitter = hadoop::spawn(cluster, "WordCount", &args);
        Self { job, submitter, expected }
    }

    /// Returns the ids of the maps' containers, once all run.
    pub fn wait_for_maps(&self) -> BTreeSet<String> {
        self.job.wait_for_containers(INPUT_FILES, &self.submitter)
    }

    /// Lets the maps finish, and checks the counts.
    pub fn finish(self) {
        self.job.signal("go");
        let finished = self.submitter.wait_within(JVM_TIMEOUT);
        assert!(finished.succeeded() && finished.stderr.contains("Shuffled Maps =6"), "{finished}");

        let parts = ["part-r-00000", "part-r-00001"]
            .map(|part| fs::read_to_string(self.job.folder.join("output").join(part)).unwrap());
        assert!(parts.iter().all(|part| !part.is_empty()));
        assert_eq!(counts_in(&parts.concat()), self.expected);
    }
}

#[test]
#[ignore = "scripts/test mapreduce"]
fn word_count_rides_through_a_failover_and_its_logs_outlive_their_nodes() {
    hadoop::leave_the_network();
    let hdfs = Hdfs::start(true);
    let cluster = cluster().set(&format!("nm.logs.archive={}", Hdfs::LOGS)).start();
    hdfs.serve(&cluster);
    let word_count = WordCount::submit(&cluster, &hdfs);

    let maps = word_count.wait_for_maps();
    let id = cluster.api().applications()[0].id.to_string();
    let has_every_map = |logs: String| {
        assert!(maps.iter().all(|map| logs.contains(&format!("mapping in {map}"))), "{logs}");
    };
    has_every_map(hadoop::run(&cluster, LOGS_CLI, &["-applicationId", &id]));
    kill_leader(&cluster);
    word_count.finish();
    assert!(!wait_for_success(&cluster, 1).contains(OUT_OF_SYNC));

    wait_for_upload(&cluster);
    let on_the_nodes = cluster.json(&["logs", &id]);
    cluster.nodes().iter().for_each(|node| cluster.kill(&node.id));
    has_every_map(hadoop::run(&cluster, LOGS_CLI, &["-applicationId", &id]));
    let mut from_hdfs = cluster.command(&["--json", "logs", &id]);
    from_hdfs.env("HADOOP_CONF_DIR", cluster.hadoop_conf()).env("HADOOP_USER_NAME", hadoop::USER);
    assert!(Process::spawn(from_hdfs).wait().json() == on_the_nodes);
}

#[test]
#[ignore = "scripts/test mapreduce"]
fn tez_counts_and_orders_words() {
    hadoop::leave_the_network();
    let hdfs = Hdfs::start(false);
    let cluster = cluster().replicas(1).start();
    hdfs.serve(&cluster);
    let (options, tez) = (java::CHEAP_FLAGS.join(" "), hadoop::jars("tez"));
    let site = [
        ("tez.ignore.lib.uris", "true"),
        (
            "tez.cluster.additional.classpath.prefix",
            &format!("{}:{}/*", hadoop::classpath(), tez.display()),
        ),
        ("tez.am.launch.cmd-opts", &options),
        ("tez.task.launch.cmd-opts", &options),
        ("tez.am.tez-ui.webservice.enable", "false"),
        ("tez.runtime.io.sort.mb", "10"),
        // Otherwise a task reads its own host's files without the shuffle.
        ("tez.runtime.optimize.local.fetch", "false"),
    ];
    fs::write(cluster.hadoop_conf().join("tez-site.xml"), document(site)).unwrap();
    let input = cluster.scratch("input");
    let expected = write_input(&input);

    hadoop::run(&cluster, FILE_SHELL, &["-put", input.to_str().unwrap(), "/tmp/input"]);
    hadoop::run(
        &cluster,
        "org.apache.tez.examples.OrderedWordCount",
        &["/tmp/input", "/tmp/output", "2"],
    );
    assert_eq!(
        counts_in(&hadoop::run(&cluster, FILE_SHELL, &["-cat", "/tmp/output/part*"])),
        expected
    );
    assert!(wait_for_success(&cluster, 1).contains("/mapOutput?job="));
}
