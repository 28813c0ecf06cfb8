//! Where the service meets the renewer of jobs' tokens.

use triply_hadoop::proto::yarn;
use triply_model::CallError;
use triply_proto::store::JobTokens;
use triply_proto::v1::{Caller, HeartbeatRequest, SubmitApplicationRequest, SystemTokens};
use triply_state::{Cluster, Node, system_version};

use super::handle::Service;
use crate::renewer::{IssuerReport, system_tokens};

impl Service {
    /// Empty without Kerberos. Only the leader has any tokens to report.
    pub fn token_issuers(&self) -> Vec<IssuerReport> {
        self.renewer.iter().flat_map(|renewer| renewer.report()).collect()
    }

    /// Renews a new submission's tokens, and returns those that the state must hold.
    pub(super) async fn admit_tokens(
        &self,
        caller: &Caller,
        request: &SubmitApplicationRequest,
    ) -> Result<Option<JobTokens>, CallError> {
        let Some(renewer) = &self.renewer else { return Ok(None) };
        self.view().require_level(2, "renewing a job's tokens")?;
        // Boxed, so that other submissions do not keep the room for this.
        Box::pin(renewer.admit(request, caller)).await
    }

    /// For a stock NodeManager whose tokens have the digest `held`: the present digest, and all
    /// system tokens if it differs. Such a node does not wait for them, so as in Hadoop it is given
    /// those of applications that it has yet to run too.
    pub(crate) fn stock_system_tokens(
        &self,
        held: i64,
    ) -> (i64, Vec<yarn::SystemCredentialsForApps>) {
        let view = self.view();
        let digest = view.held_tokens().system_digest().cast_signed();
        // Without Kerberos, anybody on a trusted host passes for such a node.
        if digest == held || self.renewer.is_none() {
            return (held, Vec::new());
        }
        let convert = |tokens: SystemTokens| yarn::SystemCredentialsForApps {
            app_id: tokens.application.into(),
            credentials_for_app: tokens.credentials,
        };
        (digest, view.held_tokens().jobs().filter_map(system_tokens).map(convert).collect())
    }
}

/// The system tokens that `node` lacks, of applications that have been granted containers there.
pub(super) fn missing_system_tokens(
    cluster: &Cluster,
    node: &Node,
    request: &HeartbeatRequest,
) -> Vec<SystemTokens> {
    let missing = |held: &SystemTokens| {
        let id = held.application.into();
        let job = cluster.held_tokens().of(id).filter(|job| system_version(job) != held.version)?;
        cluster.application(id).filter(|application| application.nodes.contains(node.number))?;
        system_tokens(job)
    };
    request.system_tokens.iter().filter_map(missing).collect()
}
