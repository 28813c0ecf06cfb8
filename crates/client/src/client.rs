//! The submitter's side.

use std::mem;
use std::time::Duration;

use crate::rpc::RpcClient;
use tokio::time::sleep;
use triply_proto::Method;
use triply_proto::v1::{
    GetApplicationRequest, GetApplicationResponse, KillApplicationRequest, NewApplicationRequest,
    SubmitApplicationRequest,
};

use crate::{Application, ApplicationId, Config, Error, ErrorKind, Registration, Report};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// Submits, watches and kills applications. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    replicas: RpcClient,
}

impl Client {
    /// Reads the certificates now, and connects at the first call.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self { replicas: config.connect()? })
    }

    /// How long a call goes on trying while no replica answers. The default is 30 s.
    #[must_use]
    pub fn with_patience(&self, timeout: Duration) -> Self {
        Self { replicas: self.replicas.with_timeout(timeout) }
    }

    /// Returns once the application is stored on a majority of the replicas. However many of them
    /// this call had to try, it is stored once.
    pub async fn submit(&self, mut application: Application) -> Result<ApplicationId, Error> {
        self.send_uploads(&mut application).await?;
        let id = self.id_for(&mut application).await?;
        let Application { submission, launch, .. } = application;
        match self.call(SubmitApplicationRequest { id, submission, launch }).await {
            Ok(_) => Ok(id),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                Err(Error::new(error.kind(), format!("{id} may have been submitted: {error}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Not part of the API: the part of `submit` that may take long, and that starts nothing.
    #[doc(hidden)]
    pub async fn send_uploads(&self, application: &mut Application) -> Result<(), Error> {
        for upload in mem::take(&mut application.uploads) {
            upload.send(&self.replicas, self.id_for(application).await?).await?;
        }
        Ok(())
    }

    async fn id_for(&self, application: &mut Application) -> Result<ApplicationId, Error> {
        match application.id {
            Some(id) => Ok(id),
            None => Ok(*application.id.insert(self.call(NewApplicationRequest {}).await?.id)),
        }
    }

    /// The application as it is now.
    pub async fn report(&self, id: ApplicationId) -> Result<Report, Error> {
        Ok(Report::new(self.get(id).await?.application))
    }

    /// Waits until the application has ended, however long the cluster is down meanwhile.
    pub async fn wait(&self, id: ApplicationId) -> Result<Report, Error> {
        let (client, mut pause) = (self.with_patience(Duration::MAX), FIRST_POLL);
        loop {
            let report = client.get(id).await?.application;
            if report.state().is_final() {
                return Ok(Report::new(report));
            }
            sleep(pause).await;
            pause = pause.mul_f32(1.25).min(SLOWEST_POLL);
        }
    }

    /// Ends the application and stops its containers. One that has ended stays as it is.
    pub async fn kill(&self, id: ApplicationId, reason: impl Into<String>) -> Result<(), Error> {
        self.call(KillApplicationRequest { id, reason: reason.into() }).await.map(drop)
    }

    /// Lets the caller become the master of an [unmanaged](Application::unmanaged) application.
    pub async fn registration(&self, id: ApplicationId) -> Result<Registration, Error> {
        let token = self.get(id).await?.master_token.ok_or_else(|| {
            let reason = format!("{id} is not a live, unmanaged application of the caller");
            Error::new(ErrorKind::Rejected, reason)
        })?;
        Ok(Registration::new(&self.replicas, token))
    }

    async fn get(&self, id: ApplicationId) -> Result<GetApplicationResponse, Error> {
        self.call(GetApplicationRequest { id, ..Default::default() }).await
    }

    async fn call<R: Method>(&self, request: R) -> Result<R::Response, Error> {
        self.replicas.call(request).await.map_err(Error::from_status)
    }
}

/// Not part of the API: lets Triply's own commands share one connection with their raw calls.
#[doc(hidden)]
impl From<RpcClient> for Client {
    fn from(replicas: RpcClient) -> Self {
        Self { replicas }
    }
}
