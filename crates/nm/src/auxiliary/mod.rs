//! Auxiliary services: MapReduce's shuffle, and Spark's.

mod budget;
mod mapreduce;
mod service;
mod spark;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use bytes::Bytes;
use futures::future::join_all;
use triply_hadoop::trust::AddedHosts;
use triply_proto::v1::ApplicationId;

use self::mapreduce::MapReduceShuffle;
use self::service::{AuxService, Client};
use self::spark::SparkShuffle;
use crate::config::Config;
use crate::disks::application_folder;
use crate::ledger::Application;

pub struct AuxServices(Vec<Arc<dyn AuxService>>);

impl AuxServices {
    /// Opens their ports. Nothing is answered there before [`AuxServices::serve`].
    pub async fn open(config: &Config, added_hosts: AddedHosts) -> Result<Self> {
        let mut all: Vec<Arc<dyn AuxService>> = vec![Arc::new(MapReduceShuffle::new(config))];
        if let Some(spark) = SparkShuffle::open(config, added_hosts).await? {
            all.push(Arc::new(spark));
        }
        Ok(Self(all))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|service| service.name() == name)
    }

    /// What each tells its clients, by its name.
    pub fn metadata(&self) -> BTreeMap<String, Bytes> {
        self.0.iter().map(|service| (service.name().to_owned(), service.metadata())).collect()
    }

    /// Gives each service the data that the application has for it. This blocks.
    pub fn initialize(&self, config: &Config, application: &Application) -> Result<()> {
        let Application { id, user, service_data, .. } = application;
        let dirs = config.local_dirs();
        let folders = dirs.iter().map(|dir| application_folder(dir, user, *id)).collect();
        let client = Client { id: *id, user: application.account_name().to_owned(), folders };
        for service in &self.0 {
            if let Some(data) = service_data.get(service.name()) {
                let initialized = service.initialize(client.clone(), data);
                initialized.with_context(|| format!("the service {} failed", service.name()))?;
            }
        }
        Ok(())
    }

    /// This blocks.
    pub fn stop(&self, id: ApplicationId) {
        self.0.iter().for_each(|service| service.stop(id));
    }

    /// Brings the services in line with the record, in which these are `running`. This blocks.
    pub fn recover(&self, config: &Config, running: &[Application]) {
        for id in self.0.iter().flat_map(|service| service.recovered()) {
            if running.iter().all(|application| application.id != id) {
                self.stop(id);
            }
        }
        for application in running {
            if let Err(error) = self.initialize(config, application) {
                tracing::warn!("the files of {} may not be served: {error:#}", application.id);
            }
        }
    }

    pub fn routes(&self) -> Router {
        self.0.iter().fold(Router::new(), |all, service| all.merge(service.clone().routes()))
    }

    pub fn serve(&self) -> impl Future<Output = ()> + Send + use<> {
        let all = join_all(self.0.iter().map(|service| service.clone().serve()));
        async { drop(all.await) }
    }
}
