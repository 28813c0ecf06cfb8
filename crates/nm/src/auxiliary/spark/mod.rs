//! The `spark_shuffle` service: Spark's external shuffle service, without push-based shuffle.
//!
//! A `connection` moves bytes and holds the `cipher`. Its `session` answers each frame: it proves the
//! caller by `sasl` or the `auth_engine`, or else asks the `gate`, finds the executor in the
//! `registry`, and reads its `blocks`. Spark's counterpart is `YarnShuffleService`.

mod auth_engine;
mod blocks;
mod cipher;
mod connection;
mod gate;
mod gcm;
mod messages;
mod registry;
mod sasl;
mod session;
mod wire;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use triply_hadoop::trust::AddedHosts;
use triply_net::listener::{self, Audience};
use triply_proto::v1::ApplicationId;

use self::connection::{Connections, STRANGERS_SEATS};
use self::gate::Gate;
use self::registry::Registry;
use self::session::Session;
use super::service::{AuxService, Client};
use crate::config::Config;

/// Spark's own default for `spark.shuffle.service.port`.
const DEFAULT_PORT: u16 = 7337;
const MAX_SECRET_BYTES: usize = 4 << 10;

pub struct SparkShuffle {
    listener: TcpListener,
    registry: Arc<Registry>,
    gate: Arc<Gate>,
    requires_authentication: bool,
}

/// The form of the service's data under `spark.yarn.shuffle.server.recovery.disabled`.
#[derive(Deserialize)]
struct WrappedSecret {
    secret: Option<String>,
}

impl SparkShuffle {
    /// Gives nothing if the service is off.
    pub async fn open(config: &Config, added_hosts: AddedHosts) -> Result<Option<Self>> {
        let settings = &config.spark_shuffle;
        if !settings.enabled {
            return Ok(None);
        }
        let address = SocketAddr::new(config.listen.address, settings.port.unwrap_or(DEFAULT_PORT));
        let bound = match settings.shared_dir {
            Some(_) => listener::bind_shared(address),
            None => listener::bind(address).await,
        };
        let listener = match bound
            .with_context(|| format!("cannot listen on {address} (`spark_shuffle.port`)"))
        {
            // A node that ran beside another, or beside Hadoop's, must still start after an upgrade.
            Err(error) if settings.port.is_none() => {
                tracing::warn!("Spark's shuffle service is off: {error:#}");
                return Ok(None);
            }
            bound => bound?,
        };
        let own_folder = || config.private_dir().join("spark-shuffle");
        let folder = settings.shared_dir.clone().unwrap_or_else(own_folder);
        let for_the_gate = config.clone();
        Ok(Some(Self {
            listener,
            registry: Arc::new(Registry::new(folder, config.listen.hadoop_port)),
            gate: Arc::new(spawn_blocking(move || Gate::new(&for_the_gate, added_hosts)).await?),
            requires_authentication: settings.require_authentication,
        }))
    }
}

impl AuxService for SparkShuffle {
    fn name(&self) -> &'static str {
        "spark_shuffle"
    }

    /// Spark takes the port from its configuration.
    fn metadata(&self) -> Bytes {
        Bytes::new()
    }

    /// `data` is the application's secret, and is empty without `spark.authenticate`.
    fn initialize(&self, client: Client, data: &Bytes) -> Result<()> {
        ensure!(data.len() <= MAX_SECRET_BYTES, "its data exceeds {MAX_SECRET_BYTES} bytes");
        let secret = match serde_json::from_slice(data) {
            Ok(WrappedSecret { secret }) if data.starts_with(b"{") => {
                secret.unwrap_or_default().into()
            }
            _ => data.to_vec(),
        };
        ensure!(
            !secret.is_empty() || !self.requires_authentication,
            "this node serves only applications that authenticate; set `spark.authenticate=true`"
        );
        self.registry.join(&client, secret)
    }

    fn stop(&self, id: ApplicationId) {
        self.registry.leave(id);
    }

    fn recovered(&self) -> Vec<ApplicationId> {
        self.registry.applications()
    }

    fn serve(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (connections, mut tasks) = (Connections::new(), JoinSet::new());
            let mut arrivals =
                pin!(listener::arrivals(&self.listener, Audience::Clients, STRANGERS_SEATS));
            while let Some((socket, peer, seat)) = arrivals.next().await {
                while tasks.try_join_next().is_some() {}
                let session = Session::new(self.registry.clone(), self.gate.clone(), peer);
                let served = connections.clone().serve(socket, peer, seat, session);
                tasks.spawn(async move {
                    if let Err(error) = served.await {
                        tracing::debug!("Spark's shuffle hung up on {peer}: {error:#}");
                    }
                });
            }
        })
    }
}
