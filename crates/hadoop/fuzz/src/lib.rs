//! A server for the fuzz targets to talk to.

use std::io::Cursor;
use std::net::Ipv4Addr;
use std::sync::Arc;

use triply_hadoop::ipc::{Call, Credential, Exception, Handler, Peer, serve_connection};
use triply_hadoop::proto::yarn::StartContainerRequest;
use triply_hadoop::tokens::{Claims, ContainerClaims, NodeClaims};
use triply_proto::v1::{Launch, MasterKey};

/// Serves a peer that sends `input` and hangs up.
pub fn serve(input: &[u8]) {
    let stream = tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let address = (Ipv4Addr::LOCALHOST, 0).into();
    let peer = Peer { remote: address, local: address };
    runtime.block_on(serve_connection(stream, peer, Arc::new(Server), || ()));
}

struct Server;

impl Handler for Server {
    type Caller = ();

    async fn password(&self, identifier: &[u8]) -> Result<Vec<u8>, Exception> {
        let key = MasterKey { id: -1, secret: "secret".into() };
        NodeClaims::password(identifier, [&key]).map_err(Exception::yarn)
    }

    async fn admit(&self, credential: Credential, _: Peer) -> Result<(), Exception> {
        assert!(
            matches!(credential, Credential::Simple { .. }),
            "no input can answer a random nonce"
        );
        Ok(())
    }

    async fn call(&self, (): &(), call: Call) -> Result<Vec<u8>, Exception> {
        call.answer(|request: StartContainerRequest| async move {
            ContainerClaims::read(&request.container_token.identifier).ok();
            Ok(Launch::from(request.container_launch_context))
        })
        .await
    }
}
