//! Applications and containers, and the URLs that lead to their pages and logs.

use std::sync::OnceLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use triply_net::tls::Scheme;
use triply_proto::v1::{
    self, ApplicationId, ApplicationReport, ApplicationState, AttemptReport, AttemptState,
    ContainerId, ContainerReport,
};

use crate::proto::yarn::ContainerState;

/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

static SCHEME: OnceLock<Scheme> = OnceLock::new();

/// Sets the scheme of every link that this process gives, once, as its daemon starts. As with
/// Hadoop's `yarn.http.policy`, a daemon takes the others to speak as it does.
pub fn set_link_scheme(scheme: Scheme) {
    SCHEME.get_or_init(|| scheme);
}

/// The URL of the daemon whose HTTP address is `address`.
pub fn daemon_url(address: &str) -> String {
    format!("{}://{address}", SCHEME.get().copied().unwrap_or_default())
}

/// The page that lists a container's logs, on the node whose HTTP address is `node`.
pub fn log_url(node: &str, container: ContainerId, user: &str) -> String {
    format!(
        "{}/node/containerlogs/{container}/{}",
        daemon_url(node),
        utf8_percent_encode(user, ESCAPED)
    )
}

pub fn master_log_url(attempt: &AttemptReport, user: &str) -> Option<String> {
    Some(log_url(&attempt.master_node.as_ref()?.http, attempt.master_container?, user))
}

/// An application's own page, through the replica whose HTTP address is `replica`.
pub fn proxy_url(replica: &str, application: ApplicationId) -> String {
    format!("{}/proxy/{application}/", daemon_url(replica))
}

/// Where an attempt's page and its master are, as Hadoop's `RMAppAttemptImpl` tells it.
pub struct AttemptView<'a> {
    /// A master that failed or was killed is nowhere.
    pub endpoint: Option<&'a v1::MasterEndpoint>,
    pub tracking_url: String,
    /// Where `tracking_url` leads, if that is known.
    pub original_tracking_url: Option<String>,
}

impl<'a> AttemptView<'a> {
    pub fn new(report: &'a AttemptReport, replica: &str) -> Self {
        let id = report.id.application;
        if matches!(report.state(), AttemptState::Failed | AttemptState::Killed) {
            let page = format!("{}/cluster/app/{id}", daemon_url(replica));
            return Self {
                endpoint: None,
                tracking_url: page.clone(),
                original_tracking_url: Some(page),
            };
        }
        let endpoint = report.endpoint.as_ref();
        let named = endpoint.map(|endpoint| endpoint.tracking_url.clone());
        Self {
            endpoint,
            tracking_url: proxy_url(replica, id),
            original_tracking_url: named.filter(|url| !url.trim().is_empty()),
        }
    }

    /// Hadoop puts no proxy in front of an unmanaged master.
    pub fn public_url(&self, application: &ApplicationReport) -> Option<&str> {
        match application.unmanaged {
            true => self.original_tracking_url.as_deref(),
            false => Some(&self.tracking_url),
        }
    }
}

/// What Hadoop's `AppInfo` adds to a report.
pub struct ApplicationView {
    pub tracking_url: String,
    /// Where `tracking_url` leads.
    pub tracking_ui: &'static str,
    pub diagnostics: String,
    pub master_log_url: Option<String>,
    pub master_rpc_address: Option<String>,
}

impl ApplicationView {
    pub fn new(report: &ApplicationReport, replica: &str) -> Self {
        let attempt = AttemptView::new(&report.attempt, replica);
        let (endpoint, was_admitted) = (attempt.endpoint, report.attempt.id.number > 0);
        Self {
            tracking_url: attempt.public_url(report).unwrap_or(&attempt.tracking_url).to_owned(),
            tracking_ui: match report.state() {
                ApplicationState::Running => "ApplicationMaster",
                state if state.is_final() && was_admitted => "History",
                _ => "UNASSIGNED",
            },
            diagnostics: diagnostics(report),
            master_log_url: master_log_url(&report.attempt, &report.user),
            master_rpc_address: endpoint
                .and_then(|endpoint| Some(format!("{}:{}", endpoint.host, endpoint.rpc_port?))),
        }
    }
}

/// As in Hadoop, an application that has not begun to run always says why.
pub fn diagnostics(report: &ApplicationReport) -> String {
    let is_starting =
        matches!(report.attempt.state(), AttemptState::Allocated | AttemptState::Launched);
    if is_starting && report.diagnostics.is_empty() {
        return "Waiting for its ApplicationMaster to register.".into();
    }
    report.diagnostics.clone()
}

/// What Hadoop's `ContainerReport` adds to a report.
pub struct ContainerView {
    pub state: ContainerState,
    pub exit_status: i32,
    pub diagnostics: String,
    pub log_url: String,
    pub node_url: String,
}

impl ContainerView {
    pub fn new(report: &ContainerReport, user: &str) -> Self {
        let exit = report.exit.as_ref();
        Self {
            state: match report.state() {
                v1::ContainerState::Complete => ContainerState::Complete,
                // To Hadoop's ResourceManager a container runs from when it is granted.
                _ => ContainerState::Running,
            },
            exit_status: exit.map_or(0, |exit| exit.status),
            diagnostics: exit.map(|exit| exit.diagnostics.clone()).unwrap_or_default(),
            log_url: log_url(&report.node.http, report.id, user),
            node_url: daemon_url(&report.node.http),
        }
    }

    pub fn state_word(&self) -> &'static str {
        self.state.as_str_name().trim_start_matches("CONTAINER_STATE_")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_one_segment_of_a_log_url() {
        let id = ContainerId::default();
        let page = format!("http://n1:8042/node/containerlogs/{id}");
        assert_eq!(log_url("n1:8042", id, "etl_bot-2.x"), format!("{page}/etl_bot-2.x"));
        assert_eq!(log_url("n1:8042", id, "a b/c?+"), format!("{page}/a%20b%2Fc%3F%2B"));
    }
}
