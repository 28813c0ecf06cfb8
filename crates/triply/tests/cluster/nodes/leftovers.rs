//! Nothing that a container brings or leaves on disk harms its node, or hides logs in silence.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use prost::Message;
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::local_resource::Source;
use triply_proto::v1::{
    ContainerLogs, Grant, ListLogsRequest, ListLogsResponse, LocalResource, LogAggregation,
};
use triply_testkit::{RawMaster, wait_until};

use super::archive::{wait_for_status, with_archive};
use super::{get, lines, master_on, one_node};

/// Removing this many levels by recursion overflows a thread's stack.
const DEPTH: usize = 20_000;

/// A real disk may take milliseconds to free each folder.
struct MemoryDisk(PathBuf);

impl Drop for MemoryDisk {
    fn drop(&mut self) {
        // `TempDir` would recurse into whatever a failing test has left.
        triply_storage::tree::remove(&self.0).ok();
    }
}

fn make_deep_tree(root: &Path) {
    let mut folder = OwnedFd::from(File::open(root).unwrap());
    for _ in 0..DEPTH {
        mkdirat(&folder, "d", Mode::S_IRWXU).unwrap();
        folder = openat(&folder, "d", OFlag::O_CLOEXEC, Mode::empty()).unwrap();
    }
}

fn list_logs(master: &RawMaster, grant: &Grant, names: &[&str]) -> ListLogsResponse {
    let files = names.iter().copied().map(String::from).collect();
    let request = ListLogsRequest { application: master.application, files };
    master.call_node(grant, master.node_token(grant), request).unwrap()
}

fn names(logs: &ContainerLogs) -> Vec<&str> {
    logs.files.iter().map(|file| file.name.as_str()).collect()
}

#[test]
fn deep_and_odd_trees_are_removed_and_what_they_link_to_stays() {
    let disk = MemoryDisk(tempfile::tempdir_in("/dev/shm").unwrap().keep());
    let cluster = one_node()
        .set(&format!("nm.disks.local_dirs=[{:?}]", disk.0.join("local")))
        .set(&format!("nm.disks.log_dirs=[{:?}]", disk.0.join("logs")))
        .set("nm.logs.retain=1s")
        .set("nm.disks.check_interval=200ms")
        .start();
    let outside = cluster.scratch("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("kept"), "kept").unwrap();
    let mut master = master_on(&cluster);
    let script = format!(
        "for folder in $PWD $LOG_DIRS $(dirname $(readlink script)); do
            mkdir $folder/closed $folder/$'\\xff'; mkfifo $folder/pipe; ln -s {} $folder/link
            touch $folder/closed/file; chmod 0 $folder/closed
            echo $folder
        done
        exec sleep 600",
        outside.display()
    );
    let grant = master.run(128, &script);
    let folders: Vec<_> = lines(&master, &grant, 3).into_iter().map(PathBuf::from).collect();
    folders.iter().for_each(|folder| make_deep_tree(folder));

    // The next start finds another in a folder that its record does not know.
    cluster.kill("nm1");
    let stray = folders[0].parent().unwrap().with_file_name("application_1_0001");
    fs::create_dir(&stray).unwrap();
    make_deep_tree(&stray);
    cluster.restart("nm1");
    assert_eq!(names(&list_logs(&master, &grant, &[]).containers[0]), ["stderr", "stdout"]);

    master.kill_application();
    wait_until("every tree to go", || !folders.iter().chain([&stray]).any(|it| it.exists()));
    assert_eq!(fs::read_to_string(outside.join("kept")).unwrap(), "kept");
    assert_eq!(cluster.run(&["run", "--", "echo", "works"]).ok(), "works\n");
}

#[test]
fn a_restart_removes_the_working_folders_of_ended_containers_and_of_no_others() {
    let cluster = one_node().start();
    let mut master = master_on(&cluster);
    let [ended, running] = ["pwd", "pwd; exec sleep 600"].map(|script| master.run(128, script));
    master.exit(&ended);
    let [left, kept] = [&ended, &running].map(|it| PathBuf::from(&lines(&master, it, 1)[0]));

    cluster.kill("nm1");
    fs::create_dir_all(left.join("scratch")).unwrap();
    cluster.restart("nm1");
    wait_until("the folder to go", || !left.exists());
    assert!(kept.exists());
}

#[test]
fn no_number_of_files_hides_stdout_and_what_is_cut_says_so() {
    let cluster = with_archive(one_node()).set("nm.logs.max_size=1MiB").start();
    let mut master = master_on(&cluster);
    let mut finish = |script: &str| {
        let grant = master.run(128, &format!("echo marker; cd $LOG_DIRS; {script}"));
        master.exit(&grant);
        grant
    };
    let many = finish("seq 5000 | xargs touch");
    let too_many = finish("seq 10001 | xargs touch");
    finish("echo text > $'\\xff'");
    let sparse = finish("truncate -s 1T sparse");

    let listed = list_logs(&master, &many, &[]);
    assert_eq!(listed.incomplete, "");
    let expected = [(5002, ""), (10_002, "too many log files"), (2, "not UTF-8"), (3, "")];
    assert_eq!(listed.containers.len(), expected.len());
    for (logs, (count, reason)) in listed.containers.iter().zip(expected) {
        assert_eq!((logs.files.len(), logs.incomplete.is_empty()), (count, reason.is_empty()));
        assert!(logs.incomplete.contains(reason) && names(logs).contains(&"stdout"));
    }
    let by_name = list_logs(&master, &many, &["10001", "stdout"]).containers.remove(1);
    assert_eq!((names(&by_name), by_name.incomplete.as_str()), (vec!["10001", "stdout"], ""));
    let path = format!("/ws/v1/node/containers/{}/logs", too_many.id);
    assert!(get(&cluster, &path).1.contains("triply.incomplete"));
    assert!(get(&cluster, &format!("{path}/triply.incomplete")).1.contains("too many log files"));

    master.kill_application();
    wait_for_status(&master, LogAggregation::Succeeded);
    let id = master.application.to_string();
    let archived = |args: &[&str]| {
        let read = cluster.run(&[&["logs", &id, "--archive", "archive"], args].concat());
        read.stdout + &read.stderr
    };
    assert_eq!(archived(&["--file", "stdout"]).matches("marker").count(), 4);
    for (grant, reason) in [(too_many, "too many log files"), (sparse, "only the last")] {
        let note = archived(&["--container", &grant.id.to_string(), "--file", "triply.incomplete"]);
        assert!(note.contains(reason), "{note}");
    }
}

#[test]
fn a_log_folder_that_is_gone_is_missed() {
    let cluster = with_archive(one_node()).start();
    let mut master = master_on(&cluster);
    let [kept, lost] = [(); 2].map(|()| master.run(128, "echo $LOG_DIRS"));
    master.output(&kept);
    fs::remove_dir_all(master.output(&lost).trim_end()).unwrap();

    let listed = list_logs(&master, &kept, &[]);
    assert!(listed.incomplete.contains("1 of its 2 containers"), "{listed:?}");
    master.kill_application();
    wait_for_status(&master, LogAggregation::Failed);
}

#[test]
fn fetches_that_hang_do_not_keep_others_waiting() {
    let cluster =
        crate::cluster().replicas(1).nodes(1).node_resources("memory=4G,vcores=16").start();
    let mut master = master_on(&cluster);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let grants = master.grants(8, 128);
    for grant in &grants {
        let mut launch = RawMaster::script("true");
        for name in ["a", "b", "c", "d"] {
            let url = format!("http://{}/{}/{name}", server.local_addr().unwrap(), grant.id);
            let resource = LocalResource { source: Some(Source::Url(url)), ..Default::default() };
            launch.resources.insert(name.into(), resource);
        }
        master.start(grant, launch).unwrap();
    }
    let mut unanswered = Vec::new();
    wait_until("32 fetches to hang", || {
        unanswered.extend(server.accept());
        unanswered.len() == 32
    });

    let other = master.run(128, "echo fetched");
    assert_eq!(master.output(&other), "fetched\n");
    let still_fetching = get(&cluster, "/ws/v1/node/containers").1.matches("LOCALIZING").count();
    assert_eq!(still_fetching, grants.len());
}

#[test]
fn the_largest_launch_that_a_replica_accepts_runs() {
    let cluster = one_node().start();
    let api = cluster.api();
    let mut request = api.draft(Some("test -s data && exit 3"));
    request.submission.max_attempts = 1;
    for size in (0..LAUNCH_BYTES - 20).rev() {
        let source = Some(Source::Content(vec![0; size].into()));
        request
            .launch
            .resources
            .insert("data".into(), LocalResource { source, ..Default::default() });
        if request.launch.encoded_len() == LAUNCH_BYTES {
            break;
        }
    }
    let id = request.id;
    api.call(request).unwrap();
    cluster.wait_for_state(&id.to_string(), "FAILED");
    let diagnostics = api.details(id).application.diagnostics;
    assert!(diagnostics.contains("exited with code 3"), "{diagnostics}");
}
