//! A gRPC request, with its caller's token.

use prost::Message;
use tonic::Request;
use tonic::metadata::MetadataValue;
use triply_proto::v1::{TOKEN_METADATA, Token};

/// Without a token, the caller is the holder of the connection's certificate.
pub(crate) fn request_as<M>(token: Option<&Token>, message: M) -> Request<M> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        let token = MetadataValue::from_bytes(&token.encode_to_vec());
        request.metadata_mut().insert_bin(TOKEN_METADATA, token);
    }
    request
}
