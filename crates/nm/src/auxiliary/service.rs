//! What the node asks of an auxiliary service. Hadoop's counterpart is `AuxiliaryService`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use bytes::Bytes;
use futures::future::BoxFuture;
use triply_proto::v1::ApplicationId;

/// An application that has asked for a service.
#[derive(Clone)]
pub struct Client {
    pub id: ApplicationId,
    /// Its submitter or, as anyone can claim many names, one name for all who proved none.
    pub user: String,
    /// Its folder on each local disk. It controls all that is inside, links included.
    pub folders: Vec<PathBuf>,
}

/// Serves an application's files after the containers that wrote them have gone.
pub trait AuxService: Send + Sync {
    /// The key of its data in a launch.
    fn name(&self) -> &'static str;

    /// What masters and containers are told of it.
    fn metadata(&self) -> Bytes;

    /// Comes before each container whose launch has data for the service, and again when the node
    /// restarts. `data` is the latest that the application gave. This may block.
    fn initialize(&self, client: Client, data: &Bytes) -> Result<()>;

    /// The application is over, whether or not it used the service. This may block.
    fn stop(&self, id: ApplicationId);

    /// The applications of which it has kept something on disk. This may block.
    fn recovered(&self) -> Vec<ApplicationId> {
        Vec::new()
    }

    /// What it serves at the node's HTTP port, to any host.
    fn routes(self: Arc<Self>) -> Router {
        Router::new()
    }

    /// Serves a port of its own, until this is dropped.
    fn serve(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}
