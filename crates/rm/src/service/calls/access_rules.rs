//! Calls about the rules of access.

use std::path::Path;

use triply_auth::rules::Rules;
use triply_config::access::HadoopFiles;
use triply_model::CallError;
use triply_proto::store::ApplySettings;
use triply_proto::store::command::Kind;
use triply_proto::v1::refresh_access_request::Part;
use triply_proto::v1::{
    AccessRules, ApplySettingsResponse, Caller, ClusterSettings, GetAccessRulesRequest,
    GetAccessRulesResponse, RefreshAccessRequest,
};
use triply_state::Answer;

use super::administration::{no_file, read};
use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;

impl Call for GetAccessRulesRequest {
    const ACCESS: Access = Access::Node;

    fn place(&self) -> Place {
        Place::Here { stale: false }
    }

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Self::Response, CallError> {
        let cluster = service.view();
        let revision = cluster.settings_revision();
        let rules = || cluster.settings().access_rules.as_ref().map(AccessRules::from);
        Ok(GetAccessRulesResponse {
            revision,
            rules: (self.known_revision != Some(revision)).then(|| rules().unwrap_or_default()),
            replicas: service.replica_addresses(),
        })
    }
}

/// The leader reads its own files, and the result is replicated like any change of the settings.
impl Call for RefreshAccessRequest {
    const ACCESS: Access = Access::Administrator;

    fn audited(&self) -> Option<String> {
        Some("refresh the rules of access".to_owned())
    }

    async fn dispatch(
        &mut self,
        service: &Service,
        caller: &Caller,
    ) -> Result<Self::Response, CallError> {
        service.route_stamped(caller, self).await
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let (part, cluster) = (self.part(), service.view());
        cluster.require_level(2, "refreshing the rules of access")?;
        let (mut settings, revision) = (cluster.settings().into(), cluster.settings_revision());
        drop(cluster);
        if part != Part::Groups {
            let Some(folder) = service.files.refresh_from.clone() else {
                return Err(no_file(service, "`refresh_from`, or use `triply settings apply`"));
            };
            settings = read(service, move || refreshed(settings, part, &folder)).await?;
        }
        let command = ApplySettings {
            settings: settings.into(),
            expected_revision: Some(revision),
            // Replicas keep the groups that they have looked up for one revision.
            even_if_same: part == Part::Groups,
        };
        match service.proposer.propose(caller, Kind::ApplySettings(command)).await? {
            Answer::SettingsRevision(revision) => Ok(ApplySettingsResponse { revision }),
            _ => Err(CallError::internal("the state gave no revision")),
        }
    }
}

/// Reads the same files as Hadoop's `AdminService` does for that part.
fn refreshed(
    mut settings: ClusterSettings,
    part: Part,
    folder: &Path,
) -> Result<ClusterSettings, Box<dyn std::error::Error>> {
    let mut rules = settings.access_rules.take().unwrap_or_default();
    match part {
        Part::Administrators => {
            let acl = HadoopFiles::read(folder, &["yarn-site.xml"])?.administrators()?;
            settings.administrators = acl
                .filter(|acl| !acl.everyone)
                .ok_or("`yarn.admin.acl` makes everyone an administrator; name them instead")?;
        }
        Part::ProxyUsers => {
            let mut files = HadoopFiles::read(folder, &["core-site.xml", "yarn-site.xml"])?;
            let proxies = files.proxy_users()?.into_iter();
            rules.proxy_users = proxies.map(|(name, proxy)| (name, proxy.into())).collect();
        }
        Part::ServiceAcls => {
            let mut files =
                HadoopFiles::read(folder, &["core-site.xml", HadoopFiles::POLICY_FILE])?;
            let acls = files.service_acls()?;
            let acls =
                acls.ok_or("Service Authorization (hadoop.security.authorization) not enabled")?;
            rules.service_acls = acls.into_iter().map(|(name, acl)| (name, acl.into())).collect();
        }
        Part::Groups | Part::Unspecified => return Err("the call names no part to read".into()),
    }
    Rules::check(&rules)?;
    settings.access_rules = Some(rules).filter(|rules| *rules != AccessRules::default());
    Ok(settings)
}
