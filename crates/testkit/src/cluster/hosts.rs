//! A cluster laid out as docs/operations.md says, with a network namespace for each host; and new
//! replicas for either kind of cluster.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::Command;

use toml::{Table, Value, toml};
use triply_net::local::Port;

use super::{Builder, Cluster, Daemon};
use crate::{Network, wait_until};

/// `rm1` is host 0, and so on; the two nodes follow the last possible replica.
const REPLICA_HOSTS: usize = 5;
const API_PORTS: (u16, u16) = (8035, 8043);
const HTTP_PORTS: (u16, u16) = (8088, 8042);
/// The process id of a daemon that has yet to start.
const NO_PROCESS: i32 = i32::MAX;

impl Builder {
    /// Three replicas and two nodes from `triply init`, ignoring the options meant for `dev`.
    /// Needs root, and moves the calling thread into the network's hub.
    pub fn start_on_hosts(self) -> Cluster {
        let root = self.root.path().canonicalize().unwrap();
        let network = Network::create(REPLICA_HOSTS + 2).expect("this needs root, `ip` and `nft`");
        let cluster =
            Cluster { root, options: self, running: Default::default(), network: Some(network) };
        let ids = ["rm1", "rm2", "rm3", "nm1", "nm2"];
        let hosts = |ids: &[&str]| {
            Vec::from_iter(ids.iter().map(|id| Cluster::host(id).to_string())).join(",")
        };
        let (replicas, nodes) = (hosts(&ids[..3]), hosts(&ids[3..]));
        let layout = ["--dir", "dev", "--data-dir", "data"];
        cluster
            .run(&[&["init", "--replicas", &replicas, "--nodes", &nodes], &layout[..]].concat())
            .ok();
        // Where `dev` would have put them.
        for file in fs::read_dir(cluster.dir().join("admin")).unwrap().map(Result::unwrap) {
            fs::rename(file.path(), cluster.dir().join(file.file_name())).unwrap();
        }
        for id in ids {
            cluster.launch_from_init(id);
        }
        cluster.run(&["raft", "bootstrap"]).ok();
        wait_until("both nodes to register", || cluster.json(&["node", "list"])[1].is_object());
        cluster
    }
}

impl Cluster {
    /// The address of a daemon's host, after [`Builder::start_on_hosts`].
    pub fn host(id: &str) -> Ipv4Addr {
        Network::address(host_number(id))
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the cluster is on hosts of its own")
    }

    /// Starts a replica that is not a member yet, such as `rm4`, from a copy of `rm1`'s file.
    pub fn start_newcomer(&self, id: &str) -> Daemon {
        let (dir, authority) = (self.dir().join(id), self.dir().join("authority"));
        let mut issue = self.command(&["cert", "issue", id, "--role", "replica", "--dir"]);
        issue.arg(&dir).arg("--authority").arg(authority);
        crate::Process::spawn(issue).wait().ok();

        let config = dir.join("rm.toml");
        fs::copy(self.daemon("rm1").config, &config).unwrap();
        edit(&config, toml! { name = id data_dir = "data" });
        let (host, api, http) = if self.network.is_some() {
            (Self::host(id), API_PORTS.0, HTTP_PORTS.0)
        } else {
            let ports = [(); 4].map(|()| Port::free().unwrap());
            let [api, http, peer, hadoop] = ports.each_ref().map(Port::number);
            self.running().ports.extend(ports);
            let listen = toml! {
                [listen]
                address = "127.0.0.1"
                api_port = api
                http_port = http
                peer_port = peer
                hadoop_port = hadoop
            };
            edit(&config, listen);
            (Ipv4Addr::LOCALHOST, api, http)
        };
        edit(&config, toml! { host = (host.to_string()) });
        self.launch(id, &config, SocketAddrV4::new(host, api), http)
    }

    fn launch_from_init(&self, id: &str) {
        let host = Self::host(id);
        let config = self.dir().join(host.to_string()).join(format!("{}.toml", &id[..2]));
        if id.starts_with("rm") {
            self.launch(id, &config, SocketAddrV4::new(host, API_PORTS.0), HTTP_PORTS.0);
            return;
        }
        // The hosts share one machine, and its disk may be fuller than a server's should be.
        let shared = toml! {
            on_stop = "end-containers"
            resources = { memory = "8g", vcores = 8 }
            containers = { run_as = "node" }
            disks = { max_used_percent = 100.0 }
        };
        edit(&config, shared);
        self.launch(id, &config, SocketAddrV4::new(host, API_PORTS.1), HTTP_PORTS.1);
    }

    fn launch(&self, id: &str, config: &Path, api: SocketAddrV4, http_port: u16) -> Daemon {
        let daemon = Daemon {
            id: id.into(),
            pid: NO_PROCESS,
            config: config.into(),
            data_dir: config.with_file_name(read(config)["data_dir"].as_str().unwrap()),
            log: self.dir().join(format!("{id}.log")),
            api: api.to_string(),
            http: format!("{}:{http_port}", api.ip()),
        };
        fs::write(&daemon.log, "").unwrap();
        self.running().daemons.push(daemon);
        self.restart(id);
        self.daemon(id)
    }

    /// `triply ARGS` on the host of daemon `id`.
    pub fn command_on(&self, id: &str, args: &[&str]) -> Command {
        let Some(network) = &self.network else { return self.command(args) };
        let mut command = network.command(host_number(id), &self.options.binary);
        command.args(args).current_dir(&self.root).envs(self.options.env.iter().cloned());
        command
    }
}

fn host_number(id: &str) -> usize {
    let number: usize = id[2..].parse().unwrap();
    number - 1 + if id.starts_with("nm") { REPLICA_HOSTS } else { 0 }
}

fn read(config: &Path) -> Table {
    fs::read_to_string(config).unwrap().parse().unwrap()
}

/// Replaces whole keys and tables.
fn edit(config: &Path, changes: impl IntoIterator<Item = (String, Value)>) {
    let mut settings = read(config);
    settings.extend(changes);
    fs::write(config, settings.to_string()).unwrap();
}
