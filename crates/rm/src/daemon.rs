//! Starting a replica, and stopping it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::net::TcpListener;
use triply_auth::kerberos::{Kerberos, SetupError};
use triply_auth::{Principal, SHARED_ACCOUNT, SimpleAuthenticator};
use triply_config::ConfigError;
use triply_config::queues::QueueFileError;
use triply_consensus::{Fatal, KeyError, Keyring, Options};
use triply_hadoop::trust::TrustedHosts;
use triply_leader::InitialConfig;
use triply_net::tls::{Https, Identity, Role, Tls, TlsError};
use triply_proto::store::StoredHostLists;
use triply_proto::v1::{GetSettingsRequest, ReplicaAddresses};

use crate::config::{ClusterSettings, DRAIN_TIMEOUT};
use crate::renewer::Renewer;
use crate::service::Setup;
use crate::site::{Locator, SiteFiles, Topology, read_queues};
use crate::{Config, Service, grpc, hadoop, stock};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; free that port, or change `listen.{key}`")]
    Listen { address: SocketAddr, key: &'static str, cause: io::Error },
    #[error("cannot find this host's name: {0}; set `host`")]
    HostName(nix::Error),
    #[error("`initial_queues`: {0}")]
    Queues(#[from] QueueFileError),
    #[error("`[tokens]`: {0:#}")]
    Tokens(anyhow::Error),
    #[error("the racks cannot be found: {0}")]
    Topology(ConfigError),
    #[error(transparent)]
    Kerberos(#[from] SetupError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Keys(#[from] KeyError),
    #[error(transparent)]
    Raft(#[from] Fatal),
    #[error("the API stopped: {0}")]
    Api(#[from] tonic::transport::Error),
}

/// What the HTTP endpoints are served on.
pub struct WebPorts {
    pub console: TcpListener,
    /// For applications' pages.
    pub proxy: TcpListener,
    pub proxy_url: Option<String>,
    pub host: String,
    pub https: Option<Https>,
}

/// Runs a replica until `shutdown` resolves, or until it must halt. `web` serves its HTTP ports.
///
/// The futures are boxed, or else the caller's crate would compile the whole replica once more.
pub fn run(
    config: Config,
    web: fn(Service, WebPorts) -> LocalBoxFuture<'static, ()>,
    shutdown: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(start_and_serve(config, web, shutdown))
}

async fn start_and_serve(
    config: Config,
    web: fn(Service, WebPorts) -> LocalBoxFuture<'static, ()>,
    shutdown: LocalBoxFuture<'static, ()>,
) -> Result<(), Error> {
    let tls = Tls::load_as(&config.tls, Role::Replica)?;
    let keyring = Keyring::open(crate::state_key_file(&config.tls))?;
    let files = SiteFiles {
        queues: config.initial_queues,
        included_nodes: config.included_nodes,
        excluded_nodes: config.excluded_nodes,
        drain_timeout: config.drain_timeout.unwrap_or(DRAIN_TIMEOUT),
        node_resources: config.node_resources,
        refresh_from: config.refresh_from,
    };
    // As in Hadoop, a replica starts without them: a running cluster has its lists already.
    let host_lists = files.read_host_lists().inspect_err(|cause| {
        tracing::warn!(
            "cannot read the host lists, so a new cluster would start with none: {cause}"
        );
    });
    let host_lists = host_lists.ok().map(|(lists, _)| lists).filter(|_| files.has_host_lists());
    let initial = InitialConfig {
        settings: (&config.cluster).into(),
        queues: files.queues.as_deref().map(read_queues).transpose()?.map(Into::into),
        host_lists: host_lists.clone().unwrap_or_default(),
    };
    let topology = config.topology_script.map(Topology::script);
    let topology = topology.or_else(|| config.topology_table.map(Topology::table));
    let locator = Locator::new(topology.transpose().map_err(Error::Topology)?);
    let host = match config.host {
        Some(host) => host,
        None => nix::unistd::gethostname().map_err(Error::HostName)?.to_string_lossy().into_owned(),
    };

    let kerberos = match &config.kerberos {
        Some(settings) => Some(Kerberos::start(settings, &host).await?),
        None => None,
    };

    let https = Https::load(&config.https, &config.tls, &host)?;
    let https_authorities =
        https.as_ref().map(|_| config.https.authorities(&config.tls)).transpose()?;
    triply_hadoop::view::set_link_scheme(config.https.scheme());

    let renewer = kerberos.as_ref().map(|kerberos| Renewer::new(config.tokens, kerberos));
    let renewer = renewer.transpose().map_err(Error::Tokens)?;

    let ports = &config.listen;
    let bind = async |key, port| {
        let address = SocketAddr::new(ports.address, port);
        triply_net::listener::bind(address).await.map_err(|cause| Error::Listen {
            address,
            key,
            cause,
        })
    };
    let api = bind("api_port", ports.api_port).await?;
    let ipc = bind("hadoop_port", ports.hadoop_port).await?;
    let tracker = match ports.stock_node_port {
        Some(port) => Some(bind("stock_node_port", port).await?),
        None => None,
    };
    let web_ports = WebPorts {
        console: bind("http_port", ports.http_port).await?,
        proxy: bind("proxy_port", ports.proxy_port()).await?,
        proxy_url: config.proxy_url,
        host: host.clone(),
        https,
    };
    let peer = bind("peer_port", ports.peer_port).await?;

    let raft = Options {
        name: config.name.clone(),
        data_dir: config.data_dir,
        listener: peer.into_std().expect("the listener is registered with this runtime"),
        peer_address: format!("{host}:{}", ports.peer_port),
        api_address: format!("{host}:{}", ports.api_port),
        tls: tls.clone(),
        keyring,
        tuning: config.raft,
    };
    let addresses = ReplicaAddresses {
        name: config.name,
        hadoop: format!("{host}:{}", ports.hadoop_port),
        http: format!("{host}:{}", ports.http_port),
        kerberos: config.kerberos.map(|settings| settings.summary()),
        https_authorities,
    };
    let trusted = TrustedHosts::resolve(&config.trusted_hosts);
    let shared_account = config.shared_account.unwrap_or_else(|| SHARED_ACCOUNT.to_owned());
    let simple = SimpleAuthenticator::new(config.unproven_names, shared_account, host.clone());
    let setup = Setup {
        addresses,
        tls: tls.clone(),
        trusted,
        simple,
        groups: config.groups,
        kerberos,
        files,
        locator,
        renewer,
    };
    tracing::info!(api = raft.api_address, http = setup.addresses.http, "starting {}", raft.name);
    let (service, background) = Service::open(setup, raft, initial).await?;
    let endpoint = hadoop::Endpoint { service: service.clone() };
    let compare_files = async {
        warn_of_differences(&service, &config.cluster, host_lists).await;
        std::future::pending::<()>().await
    };

    let stock_nodes = async {
        let Some(listener) = tracker else { return std::future::pending().await };
        let endpoint = stock::Endpoint::new(service.clone(), config.stock_log_archive);
        triply_hadoop::ipc::serve(listener, endpoint).await;
    };
    let stop = async {
        shutdown.await;
        // The endpoints stay open during the handover, and forward what arrives.
        service.replica().shutdown().await;
    };
    tokio::select! {
        () = stop => Ok(()),
        fatal = service.replica().halted() => Err(fatal.into()),
        ended = grpc::serve(service.clone(), tls.incoming(api)) => Ok(ended?),
        () = triply_hadoop::ipc::serve(ipc, endpoint) => Ok(()),
        () = stock_nodes => Ok(()),
        () = compare_files => Ok(()),
        () = tls.warn_of_expiry() => Ok(()),
        () = web(service.clone(), web_ports) => Ok(()),
        () = background.supervise() => Ok(()),
    }
}

/// Says which of this replica's files have no effect, because the cluster holds something else.
async fn warn_of_differences(
    service: &Service,
    own_settings: &ClusterSettings,
    own_lists: Option<StoredHostLists>,
) {
    let identity = Identity::new(&service.addresses().name, Role::Replica);
    let caller = Principal::of_certificate(identity, None);
    let in_force = loop {
        match service.call(&caller, GetSettingsRequest {}).await {
            Ok(answer) => break answer,
            // There is no leader yet.
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    let differences = ClusterSettings::from(in_force.settings).changes_to(own_settings);
    if !differences.is_empty() {
        tracing::warn!(
            "`[cluster]` in this replica's file is not in force, and differs from revision {}; `triply settings apply FILE` would change {}",
            in_force.revision,
            differences.join("; ")
        );
    }
    let lists =
        StoredHostLists { included: in_force.included_nodes, excluded: in_force.excluded_nodes };
    if own_lists.is_some_and(|own| own != lists) {
        tracing::warn!(
            "this replica's `included_nodes` and `excluded_nodes` differ from the lists in force; `triply node refresh` applies the leader's"
        );
    }
}
