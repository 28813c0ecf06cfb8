//! DistributedShell, Hadoop's example of an application.

use std::collections::BTreeSet;
use std::fs;

use triply_interop::ecosystem::{Site, Software, jar};
use triply_interop::{JVM_TIMEOUT, cluster, documented, kill_leader};
use triply_testkit::Process;

use crate::job::{Job, applications, wait_for_success};

fn start_site(replicas: usize) -> Site {
    Site::start(Software::older("hadoop-3.4"), cluster().replicas(replicas))
}

/// Runs the manual's command with more `options`. Each container runs `script`.
fn submit(site: &Site, options: &str, script: &str) -> Process {
    fs::write(site.cluster.scratch("task.sh"), script).unwrap();
    let jar = jar("examples", "hadoop-yarn-applications-distributedshell");
    let command = documented("programs.md", "DistributedShell");
    site.spawn(&format!("SHELL_JAR={jar}\n{} {options}", command.trim_end()))
}

/// Returns the lines that the containers printed after `said: `.
#[track_caller]
fn finish(site: &Site, client: &Process) -> Vec<String> {
    let finished = client.wait_within(JVM_TIMEOUT);
    assert!(finished.succeeded(), "{finished}\n{}", site.logs());
    let logs = wait_for_success(&site.cluster, 1);
    logs.lines().filter_map(|line| line.strip_prefix("said: ")).map(String::from).collect()
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn each_container_runs_the_script() {
    let site = start_site(1);
    let options = "-num_containers 3 -shell_args hello -shell_env TO=world";
    let client = submit(&site, options, r#"echo "said: $1 $TO from $CONTAINER_ID""#);
    let said = BTreeSet::from_iter(finish(&site, &client));
    assert_eq!(said.len(), 3, "{said:?}");
    assert!(said.iter().all(|line| line.starts_with("hello world from container_")), "{said:?}");
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn a_script_that_fails_twice_is_retried_in_its_container() {
    let site = start_site(1);
    let job = Job::new(&site.cluster, "job");
    let runs = job.folder.join("runs");
    let script = format!(
        r#"echo "$CONTAINER_ID" >>{runs:?}
           [ "$(wc -l <{runs:?})" = 3 ] && echo "said: $CONTAINER_ID""#
    );
    let options =
        "-container_retry_policy 1 -container_max_retries 5 -container_retry_interval 200";
    let said = finish(&site, &submit(&site, options, &script));
    let [container] = &said[..] else { panic!("{said:?}") };
    assert_eq!(fs::read_to_string(runs).unwrap(), format!("{container}\n").repeat(3));
}

#[test]
#[ignore = "scripts/test ecosystem"]
fn anti_affinity_gives_each_node_one_container_and_outlasts_a_leader() {
    let site = start_site(3);
    let (cluster, job) = (&site.cluster, Job::new(&site.cluster, "job"));
    let script = format!(
        r#"cd {:?}
           echo "$NM_HOST:$NM_PORT" >"node-$CONTAINER_ID" && touch "task-$CONTAINER_ID"
           until [ -e go ]; do sleep 0.1; done
           echo "said: done""#,
        job.folder
    );
    // Both nodes have room for all three.
    let client = submit(&site, "-placement_spec 'zk(3),NOTIN,NODE,zk'", &script);
    job.wait_for_containers(2, &client);
    kill_leader(cluster);

    let id = applications(cluster)[0]["id"].as_str().unwrap().to_owned();
    let why = || cluster.run(&["app", "why", &id]).ok();
    let reason = "(none of its own containers tagged zk on the node) allows 0 of 2 nodes";
    job.wait("the constraint to be the reason", &client, || why().contains(reason).then_some(()));
    let running = job.wait_for_containers(2, &client);
    let node = |id: &String| fs::read_to_string(job.folder.join(format!("node-{id}"))).unwrap();
    assert_eq!((running.len(), BTreeSet::from_iter(running.iter().map(node)).len()), (2, 2));

    job.signal("go");
    assert_eq!(finish(&site, &client), ["done"; 3]);
}
