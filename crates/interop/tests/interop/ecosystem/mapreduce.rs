//! TeraSort and DistCp, and TeraSort as Hadoop 2.7 has it.

use std::fs;

use rand::{Rng, SeedableRng, rngs::StdRng};
use triply_interop::ecosystem::{Site, Software, jar};
use triply_interop::{cluster, documented};

use crate::job::applications;

const ROWS: usize = 100_000;
const ROW_BYTES: usize = 100;
const KEY_BYTES: usize = 10;

/// Generates rows in two maps, sorts them in two reducers, and checks the result.
fn terasort(site: &Site, examples: &str, before: &str) {
    site.run(&format!(
        "{before}
         hadoop jar {examples} teragen -Dmapreduce.job.maps=2 {ROWS} rows
         hadoop jar {examples} terasort -Dmapreduce.job.reduces=2 rows sorted
         hadoop fs -get rows sorted ."
    ));
    let read = |parts: [&str; 2]| parts.map(|part| fs::read(site.cluster.scratch(part)).unwrap());
    let input = read(["rows/part-m-00000", "rows/part-m-00001"]).concat();
    let output = read(["sorted/part-r-00000", "sorted/part-r-00001"]);
    assert!(output.iter().all(|part| !part.is_empty()));

    let mut expected: Vec<_> = input.chunks(ROW_BYTES).collect();
    assert!(expected.len() == ROWS && !expected.is_sorted());
    expected.sort_by_key(|row| &row[..KEY_BYTES]);
    assert!(output.concat() == expected.concat(), "the output is not the input in order");
}

/// So no job ran in the client's own JVM.
#[track_caller]
fn assert_anns_jobs_succeeded(site: &Site, count: usize) {
    let jobs = applications(&site.cluster);
    assert_eq!(jobs.len(), count, "{jobs:#?}");
    for job in jobs {
        let job = site.cluster.wait_for_state(job["id"].as_str().unwrap(), "FINISHED");
        assert!(job["final_status"] == "SUCCEEDED" && job["attempts"] == 1, "{job:#}");
        assert_eq!(job["user"], "ann");
    }
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn terasort_sorts_and_teravalidate_agrees() {
    let site = Site::start_for_mapreduce(Software::current(), cluster().replicas(1));
    let examples = jar("examples", "hadoop-mapreduce-examples");
    terasort(&site, &examples, "");
    let report = site.run(&format!(
        "hadoop jar {examples} teravalidate sorted report >&2
         hadoop fs -cat 'report/part*'"
    ));
    // Each misplaced row would add a line.
    assert!(report.starts_with("checksum\t") && report.lines().count() == 1, "{report}");
    assert_anns_jobs_succeeded(&site, 3);
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn mapreduce_2_7_sorts_with_a_login() {
    let cluster = cluster().replicas(1).set("rm.unproven_names=refuse");
    let site = Site::start_for_mapreduce(Software::older("hadoop-2.7"), cluster);
    site.cluster.run(&["cert", "issue", "ann", "--authority", "dev/authority"]).ok();
    let login = format!(
        "export TRIPLY_CONFIG=ann/client.toml\n{}",
        documented("hadoop-clients.md", "Hadoop 2's clients")
    );
    terasort(&site, &jar("hadoop-2.7", "hadoop-mapreduce-examples"), &login);
    assert_anns_jobs_succeeded(&site, 2);
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn distcp_copies_a_tree() {
    let site = Site::start_for_mapreduce(Software::current(), cluster().replicas(1));
    let mut random = StdRng::seed_from_u64(1);
    let sizes = [("empty", 0), ("a/small", 10), ("a/b/large", 3 << 20), ("c/größe", 2 << 20)];
    let files = sizes.map(|(name, size)| {
        let (path, mut bytes) = (site.cluster.scratch("tree").join(name), vec![0; size]);
        random.fill_bytes(&mut bytes);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, &bytes).unwrap();
        (name, bytes)
    });
    site.run(&format!(
        "export HADOOP_CLASSPATH={} LC_ALL=C.UTF-8
         hadoop fs -put tree /tmp/tree
         hadoop distcp -m 2 -update /tmp/tree /tmp/copy
         hadoop fs -get /tmp/copy copy",
        jar("examples", "hadoop-distcp")
    ));
    for (name, bytes) in files {
        assert!(fs::read(site.cluster.scratch("copy").join(name)).unwrap() == bytes, "{name}");
    }
    assert_anns_jobs_succeeded(&site, 1);
}
