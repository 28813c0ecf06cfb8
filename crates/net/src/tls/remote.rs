//! The other end of the connection on which a gRPC call arrived.

use std::net::IpAddr;
use std::sync::Arc;

use tonic::Request;
use tonic::transport::server::TlsConnectInfo;

use super::holder::Holder;

/// Read once for each connection, since parsing a certificate costs more than most calls.
#[derive(Clone, Debug, Default)]
pub struct Remote {
    pub address: Option<IpAddr>,
    /// If it showed a certificate, which the handshake has verified. It may since have been revoked.
    pub holder: Option<Arc<Holder>>,
}

impl Remote {
    pub fn of<T>(request: &Request<T>) -> Self {
        let connection = request.extensions().get::<TlsConnectInfo<Self>>();
        connection.map(|connection| connection.get_ref().clone()).unwrap_or_default()
    }
}
