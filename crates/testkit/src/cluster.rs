//! A `triply dev` cluster, and the faults that a test can cause in it.

mod hosts;

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use triply_net::local::processes;

use crate::process::tail;
use crate::{Finished, Kdc, Process, wait_for, wait_until};

/// One entry of `cluster.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Daemon {
    /// `rm1`, `nm2` and so on.
    pub id: String,
    pub pid: i32,
    pub config: PathBuf,
    pub data_dir: PathBuf,
    pub log: PathBuf,
    /// The gRPC and the HTTP address, as `host:port`.
    pub api: String,
    pub http: String,
}

impl Daemon {
    pub fn is_replica(&self) -> bool {
        self.id.starts_with("rm")
    }
}

#[derive(Deserialize)]
struct Manifest {
    replicas: Vec<Daemon>,
    nodes: Vec<Daemon>,
}

/// The options of `triply dev`, whose defaults are three replicas and two nodes.
#[must_use]
pub struct Builder {
    binary: PathBuf,
    root: TempDir,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Builder {
    pub fn replicas(self, count: usize) -> Self {
        self.option("--replicas", count)
    }

    pub fn nodes(self, count: usize) -> Self {
        self.option("--nodes", count)
    }

    /// For example `memory=2G,vcores=2`.
    pub fn node_resources(self, resources: &str) -> Self {
        self.option("--node-resources", resources)
    }

    /// Starts with these queues. The extension of `file_name` tells their format.
    pub fn queues(self, file_name: &str, text: &str) -> Self {
        let path = self.root.path().join(file_name);
        fs::write(&path, text).unwrap();
        self.option("--queues", path.display())
    }

    /// Overrides a setting of all replicas (`rm.KEY=VALUE`), all nodes (`nm.…`) or one (`nm2.…`).
    pub fn set(self, setting: &str) -> Self {
        self.option("--set", setting)
    }

    /// Sets a variable for every daemon and command.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives replicas the principal `rm/localhost`, nodes `nm/localhost`, and both `HTTP/127.0.0.1`.
    /// The first two are the user `yarn`.
    pub fn kerberos(mut self, kdc: &Kdc) -> Self {
        for (name, value) in kdc.env() {
            self = self.env(name, &value).set(&format!("nm.environment.{name}={value:?}"));
        }
        for role in ["rm", "nm"] {
            let keytab = kdc.keytab(&[&format!("{role}/localhost"), "HTTP/127.0.0.1"]);
            self = self
                .set(&format!("{role}.kerberos.principal=\"{role}/_HOST@{}\"", Kdc::REALM))
                .set(&format!("{role}.kerberos.keytab={keytab:?}"));
        }
        self.set(&format!("rm.cluster.auth_to_local={:?}", Kdc::NAME_RULES))
    }

    fn option(mut self, flag: &str, value: impl ToString) -> Self {
        self.args.extend([flag.to_owned(), value.to_string()]);
        self
    }

    /// Returns once there is a leader and every node has registered.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let root = self.root.path().canonicalize().unwrap();
        let cluster = Cluster { root, options: self, running: Mutex::default(), network: None };
        cluster.start_dev();
        cluster
    }
}

/// Dropping it ends every process and removes every file, after printing the daemons' logs if the
/// test is failing. Set `TRIPLY_TEST_KEEP` to keep a failing test's files.
pub struct Cluster {
    options: Builder,
    root: PathBuf,
    running: Mutex<Running>,
    network: Option<crate::Network>,
}

#[derive(Default)]
struct Running {
    dev: Option<Process>,
    daemons: Vec<Daemon>,
    restarted: Vec<Process>,
    ports: Vec<crate::Port>,
}

impl Cluster {
    pub fn builder(binary: impl AsRef<Path>) -> Builder {
        Builder {
            binary: std::path::absolute(binary).unwrap(),
            root: TempDir::with_prefix("triply-test-").unwrap(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// The folder given to `dev --dir`.
    pub fn dir(&self) -> PathBuf {
        self.root.join("dev")
    }

    /// An administrator's `client.toml`.
    pub fn client_config(&self) -> PathBuf {
        self.dir().join("client.toml")
    }

    pub fn hadoop_conf(&self) -> PathBuf {
        self.dir().join("hadoop-conf")
    }

    /// A path for the test's own use. Commands run in the folder that holds it.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// `triply ARGS`, pointed at this cluster.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.options.binary);
        command.args(args).current_dir(&self.root).env("TRIPLY_CONFIG", self.client_config());
        command.envs(self.options.env.iter().cloned());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    /// The result of `triply --json ARGS`, which must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).json()
    }

    /// Submits `triply run --detach ARGS`, and returns the application's id.
    #[track_caller]
    pub fn submit(&self, args: &[&str]) -> String {
        let submitted = self.json(&[&["run", "--detach"], args].concat());
        submitted["id"].as_str().expect("`run` prints an id").to_owned()
    }

    /// The application's entry in `app list --all`.
    #[track_caller]
    pub fn application(&self, id: &str) -> Value {
        let all = self.json(&["app", "list", "--all"]);
        let found = all.as_array().into_iter().flatten().find(|entry| entry["id"] == id);
        found.unwrap_or_else(|| panic!("{id} is not among {all}")).clone()
    }

    /// Waits for a state such as `RUNNING`, failing at once if the application ends in another.
    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("{id} to be {state}"), || {
            let entry = self.application(id);
            let ended = ["FINISHED", "FAILED", "KILLED"].iter().any(|end| entry["state"] == *end);
            assert!(!ended || entry["state"] == state, "expected {state}, but found {entry:#}");
            (entry["state"] == state).then_some(entry)
        })
    }

    /// Waits until there is exactly one leader, and returns its id.
    #[track_caller]
    pub fn leader(&self) -> String {
        wait_for("a leader", || {
            let answer = self.run(&["--json", "raft", "members"]);
            let members: Vec<Value> = serde_json::from_str(&answer.stdout).ok()?;
            let leads = |member: &&Value| member["role"] == "leader" && member["reachable"] == true;
            match members.iter().filter(leads).collect::<Vec<_>>()[..] {
                [leader] => Some(leader["id"].as_str()?.to_owned()),
                _ => None,
            }
        })
    }

    /// Makes `replica` the leader.
    #[track_caller]
    pub fn lead_with(&self, replica: &str) {
        wait_until(&format!("{replica} to lead"), || {
            self.leader() == replica || {
                self.run(&["raft", "transfer", replica]);
                false
            }
        });
    }

    pub fn replicas(&self) -> Vec<Daemon> {
        self.running().daemons.iter().filter(|daemon| daemon.is_replica()).cloned().collect()
    }

    pub fn nodes(&self) -> Vec<Daemon> {
        self.running().daemons.iter().filter(|daemon| !daemon.is_replica()).cloned().collect()
    }

    #[track_caller]
    pub fn daemon(&self, id: &str) -> Daemon {
        let found = self.running().daemons.iter().find(|daemon| daemon.id == id).cloned();
        found.unwrap_or_else(|| panic!("there is no daemon {id}"))
    }

    /// All that the daemon has logged, across restarts.
    pub fn log(&self, id: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.daemon(id).log).unwrap_or_default()).into_owned()
    }

    pub fn is_alive(&self, id: &str) -> bool {
        processes::is_alive(Pid::from_raw(self.daemon(id).pid))
    }

    #[track_caller]
    pub fn signal(&self, id: &str, signal: Signal) {
        assert!(self.is_alive(id), "{id} is not running");
        kill(Pid::from_raw(self.daemon(id).pid), signal).unwrap();
    }

    /// Sends SIGKILL, and waits until the daemon is gone.
    #[track_caller]
    pub fn kill(&self, id: &str) {
        self.signal(id, Signal::SIGKILL);
        wait_until(&format!("{id} to die"), || !self.is_alive(id));
    }

    /// Sends SIGTERM, and waits until the daemon is gone.
    #[track_caller]
    pub fn terminate(&self, id: &str) {
        self.signal(id, Signal::SIGTERM);
        wait_until(&format!("{id} to stop"), || !self.is_alive(id));
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    #[track_caller]
    pub fn freeze(&self, id: &str) {
        self.signal(id, Signal::SIGSTOP);
        let process = procfs::process::Process::new(self.daemon(id).pid).unwrap();
        wait_until(&format!("{id} to freeze"), || {
            let threads = process.tasks().unwrap().flatten();
            threads.filter_map(|thread| thread.stat().ok()).all(|stat| stat.state == 'T')
        });
    }

    #[track_caller]
    pub fn thaw(&self, id: &str) {
        self.signal(id, Signal::SIGCONT);
    }

    /// Starts a dead daemon from its configuration file, and waits until it listens.
    #[track_caller]
    pub fn restart(&self, id: &str) {
        assert!(!self.is_alive(id), "{id} is still running");
        let daemon = self.daemon(id);
        let mut command = self.command_on(id, &[if daemon.is_replica() { "rm" } else { "nm" }]);
        command.arg("--config").arg(&daemon.config);
        let log = File::options().read(true).append(true).open(&daemon.log).unwrap();
        let process = Process::spawn_into(command, log.try_clone().unwrap(), log);
        wait_until(&format!("{id} to listen"), || {
            assert!(process.is_running(), "{id} did not start");
            [&daemon.api, &daemon.http].into_iter().all(|port| TcpStream::connect(port).is_ok())
        });
        let mut running = self.running();
        let entry = running.daemons.iter_mut().find(|entry| entry.id == id).unwrap();
        entry.pid = process.pid().as_raw();
        running.restarted.push(process);
    }

    /// Ends `dev` as Ctrl-C would, leaving its folder.
    #[track_caller]
    pub fn stop_dev(&self) -> Finished {
        let dev = self.running().dev.take().expect("`dev` is running");
        dev.signal(Signal::SIGINT);
        dev.wait()
    }

    /// Runs `dev` on the same folder, after [`Cluster::stop_dev`].
    #[track_caller]
    pub fn start_dev(&self) {
        let mut command = self.command(&["dev", "--dir"]);
        command.arg(self.dir()).args(&self.options.args);
        let _turn = turn_to_begin();
        let dev = Process::spawn(command);
        let manifest = wait_for("`dev` to be ready", || {
            assert!(dev.is_running(), "{}", dev.wait());
            fs::read(self.dir().join("cluster.json")).ok()
        });
        let Manifest { replicas, nodes } = serde_json::from_slice(&manifest).unwrap();
        let mut running = self.running();
        running.daemons = [replicas, nodes].concat();
        running.dev = Some(dev);
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Two clusters that began in the same millisecond would give their containers the same ids, and so
/// the same cgroups.
pub fn turn_to_begin() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            for Daemon { id, .. } in [self.replicas(), self.nodes()].concat() {
                eprintln!("---- the end of {id}'s log ----\n{}", tail(&self.log(&id)));
            }
            if std::env::var_os("TRIPLY_TEST_KEEP").is_some() {
                eprintln!("---- the files stay in {} ----", self.root.display());
                self.options.root.disable_cleanup(true);
            }
        }
        let Running { dev, restarted, .. } = std::mem::take(&mut *self.running());
        // Restarted daemons are not `dev`'s children, and nor are their containers.
        restarted.iter().chain(&dev).for_each(Process::stop);
        processes::kill_all(|| processes::working_in(&self.root));
    }
}
