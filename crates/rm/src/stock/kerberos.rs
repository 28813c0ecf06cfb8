//! Which principals are NodeManagers, and which node each may speak for.

use std::net::IpAddr;

use tokio::net::lookup_host;
use triply_auth::kerberos::{HOST_PATTERN, Kerberos};
use triply_model::CallError;

/// Refuses any principal but `kerberos.node_principal`. If that has `_HOST`, the host in its place
/// must be the caller's, and is returned.
pub async fn host_of(
    kerberos: &Kerberos,
    principal: &str,
    peer: IpAddr,
) -> Result<Option<String>, CallError> {
    let mut pattern = kerberos.settings().node_principal.clone().unwrap_or_default();
    if !pattern.contains('@') {
        pattern = format!("{pattern}@{}", kerberos.default_realm());
    }
    let not_a_node = || {
        CallError::denied(format!(
            "this service is only accessible by {pattern} (`kerberos.node_principal`), and not by {principal}"
        ))
    };
    let Some((service, realm)) = pattern.split_once(&format!("/{HOST_PATTERN}@")) else {
        return if principal == pattern { Ok(None) } else { Err(not_a_node()) };
    };
    let host = principal.strip_prefix(&format!("{service}/"));
    let host =
        host.and_then(|rest| rest.strip_suffix(&format!("@{realm}"))).ok_or_else(not_a_node)?;
    require_at(host, peer).await?;
    Ok(Some(host.to_owned()))
}

/// Refuses a caller at `peer` that says it is `host`, unless that is one of the host's addresses.
pub async fn require_at(host: &str, peer: IpAddr) -> Result<(), CallError> {
    // A name service that is down must not end the node, so the node tries again.
    let mut addresses = lookup_host((host, 0))
        .await
        .map_err(|cause| CallError::unavailable(format!("cannot look up {host}: {cause}")))?;
    if addresses.any(|address| address.ip().to_canonical() == peer) {
        return Ok(());
    }
    Err(CallError::denied(format!(
        "{peer} is no address of {host}; a NodeManager may speak only for its own host"
    )))
}
