//! `triply console`: a link that signs the user in to the console.

use serde_json::json;
use triply_hadoop::delegation;
use triply_proto::v1::{GetClusterRequest, GetTokenRequest};

use crate::{Global, output};

const LINK_MINUTES: u64 = 10;

pub async fn run(global: &Global) -> anyhow::Result<()> {
    let cluster = global.connect()?;
    let replica = cluster.call(GetClusterRequest::default()).await?.answered_by;
    let login_ms = Some(LINK_MINUTES * 60_000);
    let code = cluster
        .call(GetTokenRequest { login_ms, sign_in_code: true, ..Default::default() })
        .await?;

    let scheme = if replica.https_authorities.is_some() { "https" } else { "http" };
    // A browser never sends the part after `#`, so no server or proxy logs the code.
    let url =
        format!("{scheme}://{}/cluster#sign-in={}", replica.http, delegation::to_text(&code.token));
    output::note(format!(
        "Open this within {LINK_MINUTES} minutes to be {} there. It works once.",
        code.owner
    ));
    global.print(&json!({ "url": url, "user": code.owner, "expires_ms": code.expires_ms }), |_| {
        url.clone()
    })
}
