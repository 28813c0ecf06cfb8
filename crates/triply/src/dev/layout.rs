//! The files of a `dev` folder: one subfolder for each daemon, and an administrator's files.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use toml::{Table, Value, toml};
use triply_hadoop::client_conf::add_spark_shuffle_port;
use triply_net::tls::{Identity, Role};

use super::Options;
use super::ports::Ports;
use crate::Usage;
use crate::site::{self, Site};

const HOST: &str = "127.0.0.1";
/// Names the port that all the nodes share, and their folder.
const SPARK_SHUFFLE: &str = "spark-shuffle";

/// A daemon whose files are written.
pub struct Planned {
    pub id: String,
    pub role: Role,
    pub config: PathBuf,
    pub data_dir: PathBuf,
    pub api: String,
    pub http: String,
}

/// Writes everything anew but the authority, the ports and the daemons' data.
pub fn write(dir: &Path, options: &Options, ports: &mut Ports) -> anyhow::Result<Vec<Planned>> {
    let known = ports.replicas();
    ensure!(
        known == 0 || known == options.replicas,
        "{} holds a cluster of {known} replicas; pass --replicas {known}, or use a new --dir",
        dir.display()
    );
    let ids = |role, count| (1..=count).map(move |n| (format!("{}{n}", site::stem(role)), role));
    let daemons: Vec<_> =
        ids(Role::Replica, options.replicas).chain(ids(Role::Node, options.nodes)).collect();
    let applies = |set: &super::options::Override| daemons.iter().any(|(id, _)| set.applies_to(id));
    if let Some(stray) = options.overrides.iter().find(|set| set.target != "nm" && !applies(set)) {
        return Err(Usage(format!("--set: there is no daemon {:?}", stray.target)).into());
    }

    for (id, role) in &daemons {
        ports.claim(id, &PORT_KEYS[..if *role == Role::Replica { 4 } else { 3 }])?;
    }
    ports.claim(SPARK_SHUFFLE, &["port"])?;
    let address = |id: &str, key: &str| site::address(HOST, ports.of(id)[key]);
    let replicas = daemons[..options.replicas].iter().map(|(id, _)| site::Replica {
        name: id.clone(),
        api: address(id, "api_port"),
        hadoop: address(id, "hadoop_port"),
        http: address(id, "http_port"),
    });
    let mut site = Site::open(dir, replicas.collect())?;
    site.write_admin(dir, &site::current_user())?;

    let mut planned = Vec::new();
    let mut spark_shuffle_port = ports.of(SPARK_SHUFFLE)["port"];
    for (id, role) in daemons {
        let settings = settings(&id, role, options, ports)?;
        let config =
            site.write_daemon(&dir.join(&id), &Identity::new(&id, role), HOST, settings)?;
        // Loading it shows a mistaken `--set` before anything runs.
        let data_dir = match role {
            Role::Replica => {
                let replica = triply_rm::Config::load(&config)?;
                site.secure_like(&replica);
                replica.data_dir
            }
            _ => {
                let node = triply_nm::Config::load(&config)?;
                spark_shuffle_port = node.spark_shuffle.port.unwrap_or(spark_shuffle_port);
                node.data_dir
            }
        };
        let (api, http) = (address(&id, "api_port"), address(&id, "http_port"));
        planned.push(Planned { id, role, config, data_dir, api, http });
    }
    site.follow_scheme_of(&planned[0].config)?;
    site.write_hadoop_conf(dir)?;
    add_spark_shuffle_port(&dir.join(site::HADOOP_CONF), spark_shuffle_port)?;
    ports.save()?;
    Ok(planned)
}

/// The keys of `[listen]`. Only a replica has the last.
const PORT_KEYS: [&str; 4] = ["api_port", "hadoop_port", "http_port", "peer_port"];

fn settings(id: &str, role: Role, options: &Options, ports: &Ports) -> anyhow::Result<Table> {
    let mut settings = toml! {
        host = HOST
        data_dir = "data"
        listen = (Value::try_from(ports.of(id))?)
    };
    triply_config::merge(&mut settings, toml! { listen.address = HOST });
    settings.extend(match role {
        Role::Replica => toml! { name = id },
        _ => toml! {
            on_stop = "end-containers"
            resources = (Value::try_from(&options.node_resources)?)
            // The nodes share one machine, and would grant the same ones.
            gpus.discover = false
            containers.run_as = "node"
            environment.HADOOP_CONF_DIR = (format!("../{}", site::HADOOP_CONF))
            spark_shuffle.port = (ports.of(SPARK_SHUFFLE)["port"])
            spark_shuffle.shared_dir = (format!("../{SPARK_SHUFFLE}"))
            // A laptop's disk is often fuller than a server's should be.
            disks.max_used_percent = 100.0
        },
    });
    for set in options.overrides.iter().filter(|set| set.applies_to(id)) {
        triply_config::merge(&mut settings, set.settings.clone());
    }
    Ok(settings)
}
