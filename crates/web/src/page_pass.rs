//! Carrying a console's session to one application's own pages.
//!
//! Those are at another origin, and a browser sends them nothing but cookies, which it also sends to
//! every other port of the host. So the cookie is a pass that opens only that application's pages,
//! and that ends with the session.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use triply_hadoop::delegation;
use triply_net::listener::Peer;
use triply_proto::v1::{ApplicationId, Token};
use triply_rm::page_pass;

use crate::context::Web;

/// Of the parameter, and of the cookie.
const NAME: &str = "triply.pass=";

/// The path at which a visitor with this session finds the application's page.
pub(crate) fn link(id: ApplicationId, session: Option<&Token>) -> String {
    match session {
        Some(session) => {
            format!("/proxy/{id}/?{NAME}{}", delegation::to_text(&page_pass(session, id)))
        }
        None => format!("/proxy/{id}/"),
    }
}

/// Middleware for the proxy's own port. It leaves the holder of a pass in the request's extensions.
pub(crate) async fn admit(
    State(web): State<Arc<Web>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(id) = application_of(&request) else { return next.run(request).await };
    // A link's pass becomes a cookie, so that neither the master nor its page's script sees it.
    if let Some(pass) = request.uri().query().and_then(read) {
        let secure = if web.https.is_some() { "; Secure" } else { "" };
        let text = delegation::to_text(&pass);
        let cookie = format!("{NAME}{text}; Path=/proxy/{id}; HttpOnly; SameSite=Lax{secure}");
        return ([(SET_COOKIE, cookie)], Redirect::temporary(&link(id, None))).into_response();
    }

    let lines = request.headers().get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    let pass = lines.flat_map(|line| line.split(';')).find_map(read);
    let peer = request.extensions().get::<Peer>().map(Peer::ip);
    // A pass that has ended is as good as none, so that a browser which still sends it is not shut out.
    if let Some(pass) = pass
        && let Ok(holder) = web.service.pass_holder(&pass, id, peer).await
    {
        request.extensions_mut().insert(holder);
    }
    next.run(request).await
}

fn application_of(request: &Request) -> Option<ApplicationId> {
    let (id, _) = request.uri().path().strip_prefix("/proxy/")?.split_once('/')?;
    id.parse().ok()
}

fn read(pair: &str) -> Option<Token> {
    delegation::from_text(pair.trim().strip_prefix(NAME)?.as_bytes()).ok()
}
