//! `/proxy/APP/…`: an application's own pages while it runs, and its history afterwards.

use std::net::{IpAddr, SocketAddr};

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use tokio::net::lookup_host;
use triply_hadoop::rest::{Failure, parse_id};
use triply_hadoop::view::AttemptView;
use triply_model::CallError;
use triply_proto::v1::{GetApplicationRequest, GetApplicationResponse};
use url::{Position, Url};

use crate::context::Routes;
use crate::guard::Visitor;

const TO_MASTER: [HeaderName; 5] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::USER_AGENT,
];
const FROM_MASTER: [HeaderName; 6] = [
    header::CACHE_CONTROL,
    header::CONTENT_DISPOSITION,
    header::CONTENT_ENCODING,
    header::CONTENT_SECURITY_POLICY,
    header::CONTENT_TYPE,
    header::X_CONTENT_TYPE_OPTIONS,
];

pub(crate) fn routes() -> Routes {
    Routes::new()
        // Spark's filter asks for these, to find a replica that will serve its visitors.
        .route("/proxy", get(async || ()))
        .route("/proxy/", get(async || ()))
        .route("/proxy/{*path}", get(relay).put(relay))
}

async fn relay(
    visitor: Visitor,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    let path = uri.path().trim_start_matches("/proxy/");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    // Spark's filter sends direct visitors here; its pages' relative links need the plain form.
    if let Some(plain) = path.strip_prefix("redirect/") {
        return Ok(Redirect::temporary(&format!("/proxy/{plain}{query}")).into_response());
    }
    let Some((id, rest)) = path.split_once('/') else {
        return Ok(Redirect::temporary(&format!("/proxy/{path}/{query}")).into_response());
    };
    let id = parse_id(id)?;
    let found = visitor.call(GetApplicationRequest { id, ..Default::default() }).await?;
    let Some(page) = page_of(&found, rest, uri.query()) else {
        return Ok(Redirect::temporary(&format!("/cluster/app/{id}")).into_response());
    };
    if found.application.state().is_final() {
        return Ok(Redirect::temporary(page.as_str()).into_response());
    }

    let outbound = &visitor.web.outbound;
    let permit = outbound.permits.acquire(&found.application)?;
    // It connects to the address that was checked, so that a name cannot resolve elsewhere in between.
    let target = format!(
        "http://{}{}",
        own_address(&visitor, &found, &page).await?,
        &page[Position::BeforePath..]
    );
    let user: String =
        url::form_urlencoded::byte_serialize(visitor.caller.name.as_bytes()).collect();
    let request = outbound.client.request(method, target).headers(only(&headers, &TO_MASTER));
    let request = request
        .header(header::HOST, page.authority())
        .header(header::COOKIE, format!("proxy-user={user}"));
    let unreachable = |cause| {
        CallError::unavailable(format!("the page of {id} at {page} does not answer: {cause}"))
    };
    let answer = request.body(body).send().await.map_err(unreachable)?;

    let mut headers = only(answer.headers(), &FROM_MASTER);
    let location = answer
        .headers()
        .get(header::LOCATION)
        .and_then(|location| page.join(location.to_str().ok()?).ok());
    if let Some(location) = location {
        headers.extend(
            HeaderValue::try_from(through_proxy(&location, &page, &format!("/proxy/{id}")))
                .map(|to| (header::LOCATION, to)),
        );
    }
    Ok((answer.status(), headers, permit.relay(answer)).into_response())
}

/// `rest` under the URL that the master named. As in YARN, that may lack its scheme.
fn page_of(found: &GetApplicationResponse, rest: &str, query: Option<&str>) -> Option<Url> {
    let named = AttemptView::new(&found.application.attempt, "").endpoint?.tracking_url.trim();
    let mut page = match named {
        "" | "N/A" => return None,
        _ if named.contains("://") => Url::parse(named).ok()?,
        _ => Url::parse(&format!("http://{named}")).ok()?,
    };
    if !rest.is_empty() {
        page.set_path(&format!("{}/{rest}", page.path().trim_end_matches('/')));
    }
    if query.is_some() {
        page.set_query(query);
    }
    matches!(page.scheme(), "http" | "https").then_some(page)
}

/// The application chooses its URL, so the proxy goes only to its nodes, or to its submitter's host.
async fn own_address(
    visitor: &Visitor,
    found: &GetApplicationResponse,
    page: &Url,
) -> Result<SocketAddr, CallError> {
    if page.scheme() != "http" {
        return Err(CallError::not_possible_now(format!(
            "the proxy speaks only HTTP; open {page} directly"
        )));
    }
    let (host, port) = (page.host_str().unwrap_or_default(), page.port().unwrap_or(80));
    let candidates = resolve(host).await;
    let master = found.application.attempt.master_node.as_ref().map(|node| &node.id.host);
    for own in master.into_iter().chain([&found.submitted_from]) {
        if let Some(ip) = resolve(own).await.into_iter().find(|ip| candidates.contains(ip)) {
            return Ok(SocketAddr::new(ip, port));
        }
    }
    // Listing its nodes is costly, and seldom needed. They come with the first page of details.
    let id = found.application.id;
    let details = GetApplicationRequest { id, detailed: true, page_size: 1, ..Default::default() };
    let nodes = visitor.call(details).await?.nodes;
    if nodes.iter().any(|node| node.id.host == host)
        && let Some(ip) = candidates.first()
    {
        return Ok(SocketAddr::new(*ip, port));
    }
    Err(CallError::denied(format!(
        "{} names {host:?} as its page, but neither runs there nor was submitted from there",
        found.application.id
    )))
}

async fn resolve(host: &str) -> Vec<IpAddr> {
    let addresses = lookup_host((host.trim_matches(['[', ']']), 0)).await;
    addresses.into_iter().flatten().map(|address| address.ip()).collect()
}

/// Keeps a redirect within the master's own site behind the proxy.
fn through_proxy(location: &Url, page: &Url, base: &str) -> String {
    match &location[Position::BeforePath..] {
        _ if location.origin() != page.origin() => location.to_string(),
        path if path.starts_with(base) => path.to_owned(),
        path => format!("{base}{path}"),
    }
}

fn only(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
