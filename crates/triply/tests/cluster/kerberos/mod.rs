//! Kerberos, with a real KDC and no JVM. `scripts/test kerberos` runs Hadoop's own clients.

mod connections;
mod http;
mod rules;
mod setup;

use triply_auth::kerberos::{Kerberos, Protection, Settings};
use triply_hadoop::ipc::{Client, Login, protocol};
use triply_hadoop::proto::yarn;
use triply_proto::v1::{ApplicationId, GetClusterRequest};
use triply_testkit::{Api, Cluster, Kdc};

const REPLICA: &str = "rm/localhost@TRIPLY.TEST";

pub fn identity(kdc: &Kdc, name: &str) -> Kerberos {
    Kerberos::new(&Settings::new(name, kdc.keytab(&[name])), "localhost").unwrap()
}

fn as_self(own: &Kerberos) -> Login<'_> {
    Login::Kerberos { own, server: REPLICA, proxy_for: None }
}

fn as_proxy<'a>(own: &'a Kerberos, user: &'a str) -> Login<'a> {
    Login::Kerberos { own, server: REPLICA, proxy_for: Some(user) }
}

/// A port for Hadoop's IPC. Each call has a connection of its own.
struct Ipc {
    api: Api,
    address: String,
    protection: Vec<Protection>,
}

impl Ipc {
    fn at(cluster: &Cluster, replica: &str) -> Self {
        let api = cluster.api();
        let answer = api.call_at(&cluster.daemon(replica).api, GetClusterRequest { stale: true });
        Self {
            address: answer.unwrap().answered_by.hadoop,
            protection: Protection::ALL.into(),
            api,
        }
    }

    fn call<R: prost::Message + Default>(
        &self,
        login: Login,
        (protocol, method): (&'static str, &str),
        request: &impl prost::Message,
    ) -> Result<R, String> {
        let call = async {
            let client = Client::connect_with(&self.address, protocol, login, &self.protection);
            client.await?.call(method, request).await
        };
        self.api.runtime.block_on(call).map_err(|error| error.to_string())
    }

    fn ping(&self, login: Login) -> Result<(), String> {
        self.call(login, (protocol::CLIENT, "getClusterMetrics"), &())
    }

    /// Submits an unmanaged application, and returns its report.
    fn submit(&self, login: Login) -> Result<yarn::ApplicationReport, String> {
        let new: yarn::GetNewApplicationResponse =
            self.call(login, (protocol::CLIENT, "getNewApplication"), &())?;
        let application_submission_context = yarn::ApplicationSubmissionContext {
            application_id: new.application_id,
            unmanaged_am: true,
            ..Default::default()
        };
        let request = yarn::SubmitApplicationRequest { application_submission_context };
        self.call::<()>(login, (protocol::CLIENT, "submitApplication"), &request)?;
        Ok(self.report(login, new.application_id.into()))
    }

    fn report(&self, login: Login, id: ApplicationId) -> yarn::ApplicationReport {
        let request = yarn::GetApplicationReportRequest { application_id: id.into() };
        let answer: yarn::GetApplicationReportResponse =
            self.call(login, (protocol::CLIENT, "getApplicationReport"), &request).unwrap();
        answer.application_report
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, reason: &str) {
    assert!(outcome.as_ref().is_err_and(|text| text.contains(reason)), "{outcome:?}");
}
