//! From a launch to a supervisor's spec: the container's folders, files and variables.
//! Hadoop does this in `ContainerLaunch`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use rand::seq::IndexedRandom;
use triply_hadoop::credentials::Credentials;
use triply_net::tls::TlsFiles;
use triply_proto::v1::{ContainerId, Resources, Revocations, Token};

use crate::account::Account;
use crate::disks::{application_folder, user_folder};
use crate::ledger::Order;
use crate::logs::LogFolder;
use crate::node::Node;
use crate::process::{LaunchSpec, Limits, SCRIPT};
use crate::script::{Script, Variables};

const CREDENTIALS: &str = "container_tokens";
const MASTER_TOKEN: &str = ".triply-master-token";
const CLIENT_CONFIG: &str = ".triply-client.toml";
const REVOCATIONS: &str = ".triply-revocations";
const AUTHORITY: &str = ".triply-ca.pem";

/// Where on the node, and as whom, a container runs.
pub struct Workspace {
    id: ContainerId,
    user: String,
    pub account: Account,
    local_dirs: Vec<PathBuf>,
    pub work_folder: PathBuf,
    log_folder: PathBuf,
}

impl Workspace {
    /// Chooses the disks and makes the folders that the account could not. This blocks.
    pub fn make(node: &Node, id: ContainerId, user: String, account: Account) -> Result<Self> {
        let local_dirs: Vec<_> =
            node.local_disks.usable()?.into_iter().map(Path::to_owned).collect();
        let folders: Vec<_> =
            local_dirs.iter().map(|dir| application_folder(dir, &user, id.application())).collect();
        // Every run of a container has the same working folder, even if its disk has since filled.
        let on =
            |dir: &PathBuf| application_folder(dir, &user, id.application()).join(id.to_string());
        let work_folder = match node.local_disks.all().iter().map(on).find(|folder| folder.exists())
        {
            Some(chosen) => chosen,
            None => on(local_dirs.choose(&mut rand::rng()).expect("one is usable")),
        };
        // Likewise its log folder, which a launch that a restart cut short may have made too.
        let log_folder = match LogFolder::find(&node.log_disks, id) {
            Some(chosen) => chosen.0,
            None => LogFolder::within(node.log_disks.pick()?, id).0,
        };
        for folder in folders.iter().chain([&log_folder]) {
            account.make_private_folder(folder)?;
        }
        Ok(Self { id, user, account, local_dirs, work_folder, log_folder })
    }

    pub fn into_spec(
        self,
        node: &Node,
        order: &Order,
        links: Vec<(String, PathBuf)>,
    ) -> Result<LaunchSpec> {
        let known = node.read(|ledger| {
            let known = ledger.container(self.id)?;
            Some((known.size.clone(), known.devices.clone(), known.runs.earlier > 0))
        });
        let (size, held, is_rerun) = known.context("the node no longer has a record of it")?;
        let mut imposed = self.variables(node);
        imposed.extend(node.enforcement.variables(&held));
        let mut credentials = Credentials::parse(&order.launch.credentials)?;
        let mut files = Vec::new();
        if let Some(token) = &order.master_token {
            credentials.add(token.clone());
            files.extend(master_files(node, token)?);
            imposed.insert("TRIPLY_MASTER_TOKEN_FILE".into(), self.path_of(MASTER_TOKEN));
            imposed.insert("TRIPLY_REVOCATIONS_FILE".into(), self.path_of(REVOCATIONS));
            imposed.insert("TRIPLY_CONFIG".into(), self.path_of(CLIENT_CONFIG));
        }
        let script = Script {
            launch: &order.launch,
            inherited: &node.inherited,
            admin: &node.config.admin_environment,
            imposed: &imposed,
            log_dir: &text(&self.log_folder),
        };
        files.push((SCRIPT, script.write()?.into_bytes()));
        files.push((CREDENTIALS, credentials.encode()));

        Ok(LaunchSpec {
            files: files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect(),
            links,
            cgroup: node.cgroups.as_ref().map(|root| root.of(self.id)),
            limits: limits(node, &size),
            confinement: node.enforcement.confinement(&size, &held, &self.local_dirs),
            kill_grace: node.config.containers.kill_grace,
            is_rerun,
            account: self.account,
            work_folder: self.work_folder,
            log_folder: self.log_folder,
        })
    }

    fn variables(&self, node: &Node) -> Variables {
        let list = |folder: &dyn Fn(&Path) -> PathBuf| {
            self.local_dirs.iter().map(|dir| text(&folder(dir))).collect::<Vec<_>>().join(",")
        };
        let variables = [
            ("CONTAINER_ID", self.id.to_string()),
            ("HADOOP_TOKEN_FILE_LOCATION", self.path_of(CREDENTIALS)),
            ("HOME", text(&self.account.home)),
            ("LOCAL_DIRS", list(&|dir| application_folder(dir, &self.user, self.id.application()))),
            ("LOCAL_USER_DIRS", list(&|dir| user_folder(dir, &self.user))),
            ("LOGNAME", self.user.clone()),
            ("LOG_DIRS", text(&self.log_folder)),
            ("NM_HOST", node.id.host.clone()),
            ("NM_HTTP_PORT", node.config.listen.http_port.to_string()),
            ("NM_PORT", node.id.port.to_string()),
            ("PWD", text(&self.work_folder)),
            ("TRIPLY_BIN", node.binary.clone()),
            ("USER", self.user.clone()),
        ];
        let mut variables = Variables::from(variables.map(|(name, value)| (name.into(), value)));
        for (name, metadata) in node.services.metadata() {
            variables.insert(format!("NM_AUX_SERVICE_{name}"), BASE64_STANDARD.encode(metadata));
        }
        variables
    }

    fn path_of(&self, file: &str) -> String {
        text(&self.work_folder.join(file))
    }
}

/// What a master built on `triply-client` needs in order to reach the replicas.
fn master_files(node: &Node, token: &Token) -> Result<[(&'static str, Vec<u8>); 4]> {
    let tls = TlsFiles { ca: AUTHORITY.into(), cert: None, key: None };
    let config = triply_client::Config::new(node.replicas(), tls);
    Ok([
        (MASTER_TOKEN, token.encode_to_vec()),
        (CLIENT_CONFIG, toml::to_string(&config)?.into_bytes()),
        (REVOCATIONS, Revocations { revoked_ms: node.tls.revoked() }.encode_to_vec()),
        (AUTHORITY, node.tls.ca_pem().into_bytes()),
    ])
}

/// As in YARN, a strict limit gives a container the same part of the processors as of the vcores.
pub fn limits(node: &Node, size: &Resources) -> Limits {
    let share = || {
        1000 * crate::machine::cores() * size.vcores.min(node.offered.vcores) / node.offered.vcores
    };
    Limits {
        memory_mb: size.memory_mb,
        vcores: size.vcores,
        millicores: node.config.containers.strict_cpu.then(share),
    }
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
