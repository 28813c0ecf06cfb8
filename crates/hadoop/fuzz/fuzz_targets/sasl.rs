//! A DIGEST-MD5 response inside well-formed frames.
#![no_main]

use prost::Message;
use triply_hadoop::proto::common::rpc_sasl::{SaslAuth, SaslState};
use triply_hadoop::proto::common::{RpcRequestHeader, RpcSasl};

fn frame(state: SaslState, token: &[u8]) -> Vec<u8> {
    let header = RpcRequestHeader { call_id: -33, ..Default::default() };
    let auths = vec![SaslAuth { method: "TOKEN".into(), ..Default::default() }];
    let message = RpcSasl { state: state.into(), token: Some(token.to_vec().into()), auths };
    let body = [header.encode_length_delimited_to_vec(), message.encode_length_delimited_to_vec()]
        .concat();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

libfuzzer_sys::fuzz_target!(|response: &[u8]| {
    let frames = [frame(SaslState::Negotiate, b""), frame(SaslState::Initiate, response)].concat();
    triply_hadoop_fuzz::serve(&[&b"hrpc\x09\0\xdf"[..], &frames].concat());
});
