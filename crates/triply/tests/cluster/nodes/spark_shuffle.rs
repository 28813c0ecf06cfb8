//! The `spark_shuffle` service, called as an executor calls it. `scripts/test shuffle` uses real Spark.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use triply_proto::exit_status::INVALID;
use triply_testkit::{Cluster, RawMaster, SparkApplication, WAIT_TIMEOUT, wait_for, wait_until};

use super::{master_on, one_node};

const DATA: &str = "shuffle_0_0_0.data";

struct Executor {
    socket: TcpStream,
    application: String,
}

fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u32).to_be_bytes(), text.as_ref()].concat()
}

fn numbers(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn frame(kind: u8, fields: &[u8]) -> Vec<u8> {
    [&(fields.len() as u64 + 9).to_be_bytes()[..], &[kind], fields].concat()
}

/// The frame of a call about executor 1.
fn call_frame(kind: u8, application: &str, fields: &[u8]) -> Vec<u8> {
    let call = [&[kind][..], &text(application), &text("1"), fields].concat();
    frame(3, &[vec![0; 8], text(call)].concat())
}

pub fn register_frame(application: &str, dir: &Path) -> Vec<u8> {
    let fields = [numbers(&[1]), text(dir.to_str().unwrap()), numbers(&[1]), text("sort")];
    call_frame(2, application, &fields.concat())
}

/// Writes map 0 of shuffle 0, with two partitions. Gives the executor's folder.
fn write_output(application: &SparkApplication) -> PathBuf {
    let dir = application.folder.join("blockmgr");
    fs::create_dir_all(dir.join("00")).unwrap();
    fs::write(dir.join("00").join(DATA), "zeroone").unwrap();
    fs::write(dir.join("00/shuffle_0_0_0.index"), [0_u64, 4, 7].map(u64::to_be_bytes).concat())
        .unwrap();
    dir
}

impl Executor {
    fn connect(cluster: &Cluster, application: &SparkApplication) -> Self {
        // A node that has just restarted opens this port after its others.
        let address = ("127.0.0.1", cluster.spark_shuffle_port());
        let socket = wait_for("the service to listen", || TcpStream::connect(address).ok());
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self { socket, application: application.id() }
    }

    /// What follows the type in the answer to `request`, or else the refusal or the error.
    fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>, String> {
        let mut receive = || {
            self.socket.write_all(request)?;
            let mut length = [0; 8];
            self.socket.read_exact(&mut length)?;
            let mut answer = vec![0; u64::from_be_bytes(length) as usize - 8];
            self.socket.read_exact(&mut answer).map(|()| answer)
        };
        let answer = receive().map_err(|error: io::Error| format!("hung up: {error}"))?;
        match answer[0] {
            1 | 4 => Ok(answer[1..].to_vec()),
            _ => Err(String::from_utf8_lossy(&answer).into()),
        }
    }

    fn call(&mut self, kind: u8, fields: &[u8]) -> Result<Vec<u8>, String> {
        Ok(self.exchange(&call_frame(kind, &self.application, fields))?.split_off(12))
    }

    fn register(&mut self, dir: &Path) -> Result<(), String> {
        self.exchange(&register_frame(&self.application, dir)).map(drop)
    }

    /// Opens these partitions of map 0, and gives the stream's id.
    fn open(&mut self, partitions: &[u32]) -> Result<Vec<u8>, String> {
        let one_map = numbers(&[0, 1, 0, 0, 1, partitions.len() as u32]);
        Ok(self.call(9, &[one_map, numbers(partitions), vec![0]].concat())?[1..9].to_vec())
    }

    fn first_block_of(&mut self, stream: &[u8]) -> Result<String, String> {
        let answer = self.exchange(&frame(0, &[stream, &[0; 4]].concat()))?;
        Ok(String::from_utf8_lossy(&answer[12..]).into())
    }

    fn fetch(&mut self, partition: u32) -> Result<String, String> {
        let stream = self.open(&[partition])?;
        self.first_block_of(&stream)
    }

    fn remove(&mut self, name: &str) -> u8 {
        self.call(7, &[numbers(&[1]), text(name)].concat()).unwrap()[4]
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(answer: Result<T, String>, words: &str) {
    let refusal = answer.unwrap_err();
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn any_node_of_the_host_serves_output_across_restarts_until_the_application_ends() {
    let cluster = crate::cluster().replicas(1).nodes(2).start();
    let application = SparkApplication::start(cluster.api(), "");
    let connect = || Executor::connect(&cluster, &application);
    cluster.run(&["config", "hadoop", "generated"]).ok();
    let generated = fs::read_to_string(cluster.scratch("generated/yarn-site.xml")).unwrap();
    assert!(generated.contains(&format!("port</name><value>{}<", cluster.spark_shuffle_port())));
    assert_refused(connect().fetch(0), "Executor is not registered");
    connect().register(&write_output(&application)).unwrap();

    for node in ["nm1", "nm2"] {
        cluster.kill(node);
        assert_eq!(connect().fetch(1).unwrap(), "one");
        cluster.restart(node);
    }
    application.master.kill_application();
    wait_until("the application to be forgotten", || {
        connect().fetch(1).is_err_and(|refusal| refusal.contains("is over"))
    });
    let registry = cluster.dir().join("spark-shuffle");
    wait_until("its secret to be removed", || fs::read_dir(&registry).unwrap().count() == 0);
}

#[test]
fn a_node_with_a_registry_of_its_own_catches_up_as_it_restarts() {
    let cluster = one_node().start();
    let node = cluster.daemon("nm1");
    let settings = fs::read_to_string(&node.config).unwrap();
    fs::write(&node.config, settings.replace("shared_dir =", "#shared_dir =")).unwrap();
    cluster.kill("nm1");
    cluster.restart("nm1");
    let [kept, ended] = [(); 2].map(|()| SparkApplication::start(cluster.api(), ""));
    for application in [&kept, &ended] {
        Executor::connect(&cluster, application).register(&write_output(application)).unwrap();
    }
    let registry = node.data_dir.join("private/spark-shuffle");
    assert!(registry.join(ended.id()).exists());

    cluster.kill("nm1");
    ended.master.kill_application();
    cluster.restart("nm1");
    assert_eq!(Executor::connect(&cluster, &kept).fetch(1).unwrap(), "one");
    wait_until("the other to be forgotten", || !registry.join(ended.id()).exists());
    assert_refused(Executor::connect(&cluster, &ended).fetch(1), "is over");
}

#[test]
fn an_application_reaches_only_its_own_plain_files() {
    let cluster = one_node().start();
    let [own, other] =
        ["", "a secret"].map(|secret| SparkApplication::start(cluster.api(), secret));
    let (dir, others_dir) = (write_output(&own), write_output(&other));
    assert_refused(Executor::connect(&cluster, &other).register(&others_dir), "spark.authenticate");

    let mut executor = Executor::connect(&cluster, &own);
    for outside in [&others_dir, &own.folder.join("..").join(other.id()), &cluster.scratch("")] {
        assert_refused(executor.register(outside), "not within the application's");
    }
    assert_refused(executor.exchange(&register_frame(&other.id(), &others_dir)), "not authorized");
    symlink(&others_dir, own.folder.join("linked")).unwrap();
    executor.register(&own.folder.join("linked")).unwrap();
    assert_refused(executor.fetch(0), "cannot open");
    assert_eq!(executor.remove(DATA), 0);

    executor.register(&dir).unwrap();
    assert_eq!(executor.remove(&format!("../../../{}/blockmgr/00/{DATA}", other.id())), 0);
    let stream = executor.open(&[0]).unwrap();
    assert_refused(Executor::connect(&cluster, &own).first_block_of(&stream), "no such stream");
    assert_eq!(executor.first_block_of(&stream).unwrap(), "zero");

    assert_refused(executor.fetch(2), "no such partition");
    fs::write(dir.join("00").join(DATA), "zero").unwrap();
    assert_refused(executor.fetch(1), "does not fit its data");
    assert_eq!(executor.remove(DATA), 1);
    symlink(others_dir.join("00").join(DATA), dir.join("00").join(DATA)).unwrap();
    assert_refused(executor.fetch(0), "cannot open");
    assert!(others_dir.join("00").join(DATA).exists());
}

#[test]
fn a_connection_that_takes_too_much_is_closed_and_its_memory_returns() {
    let cluster = one_node().start();
    let application = SparkApplication::start(cluster.api(), "");
    let connect = || Executor::connect(&cluster, &application);
    connect().register(&write_output(&application)).unwrap();
    assert_refused(connect().exchange(&(1_u64 << 40).to_be_bytes()), "hung up");
    assert_refused(connect().open(&vec![0; 250_001]), "the limit is 250000");

    // Each stream that is opened and never read holds some megabytes.
    let (mut greedy, partitions) = (connect(), vec![0; 250_000]);
    let opened = (0..100).take_while(|_| greedy.open(&partitions).is_ok()).count();
    assert!((20..100).contains(&opened), "{opened} streams were opened");
    assert_eq!(connect().fetch(0).unwrap(), "zero");
}

#[test]
fn a_site_can_insist_on_authentication_or_turn_the_service_off() {
    let cluster = one_node().set("nm.spark_shuffle.require_authentication=true").start();
    let mut launch = RawMaster::script("true");
    launch.service_data.insert("spark_shuffle".into(), "".into());
    let mut master = master_on(&cluster);
    let grant = master.grant(128);
    master.start(&grant, launch.clone()).unwrap();
    let exit = master.exit(&grant);
    assert!(
        exit.status == INVALID && exit.diagnostics.contains("spark.authenticate=true"),
        "{exit:?}"
    );
    SparkApplication::start(cluster.api(), "a secret");

    let cluster = one_node().set("nm.spark_shuffle.enabled=false").start();
    let mut master = master_on(&cluster);
    let grant = master.grant(128);
    let refusal = master.start(&grant, launch).unwrap_err();
    assert!(refusal.message().contains("spark_shuffle does not exist"), "{refusal:?}");
}
