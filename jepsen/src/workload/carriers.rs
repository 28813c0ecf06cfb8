//! Carries the calls of the simulated nodes and masters over gRPC.

use std::sync::Arc;

use prost::Message;
use tonic::Request;
use tonic::metadata::MetadataValue;
use triply_hadoop::tokens::{Claims, ContainerClaims};
use triply_proto::v1::*;

use super::Shared;
use super::link::{Answer, Link};
use crate::actors::{MasterAnswer, MasterCall};
use crate::history::{Fact, Operation};

const WAIT_MS: u32 = 150;

pub(super) async fn node(shared: Arc<Shared>, mut link: Link, number: usize) {
    loop {
        let (caller, request) = {
            let mut actors = shared.actors.lock();
            let request = HeartbeatRequest { wait_ms: WAIT_MS, ..actors.heartbeat(number) };
            (actors.incarnation(number), request)
        };
        let Some(response) = link.call(Operation::Heartbeat, Request::new(request)).await.yes()
        else {
            continue;
        };
        {
            let mut actors = shared.actors.lock();
            // A restarted node never sees the answer to a call of its last process.
            if actors.incarnation(number) != caller {
                continue;
            }
            actors.obey(number, &response);
        }
        for token in &response.updates {
            match ContainerClaims::read(&token.identifier) {
                Ok((ContainerClaims { id, version, size, .. }, _)) => {
                    shared.actors.lock().resize(number, &Resize { id, version, size })
                }
                Err(error) => link.history.record(Fact::Surprise(format!("an update: {error}"))),
            }
        }
        for LaunchOrder { container_token, master_token, .. } in response.launches {
            match ContainerClaims::read(&container_token.identifier) {
                Ok((claims, _)) if shared.actors.lock().launch(number, claims.id) => {
                    let link = shared.link(&shared.anonymous);
                    tokio::spawn(master(shared.clone(), link, claims.id.attempt, master_token));
                }
                Ok(_) => {}
                Err(error) => {
                    link.history.record(Fact::Surprise(format!("a launch order: {error}")))
                }
            }
        }
    }
}

async fn master(shared: Arc<Shared>, mut link: Link, attempt: AttemptId, token: Token) {
    let next_call = || shared.actors.lock().call_of(attempt);
    while let Some(call) = next_call() {
        let answer = match call {
            MasterCall::Register(request) => {
                let answer = link.call(Operation::Register, showing(&token, request)).await;
                heard(answer, |_| MasterAnswer::Registered)
            }
            MasterCall::Allocate(request) => {
                let request = AllocateRequest { wait_ms: WAIT_MS, ..request };
                let answer = link.call(Operation::Allocate, showing(&token, request)).await;
                heard(answer, |response| MasterAnswer::Allocated(response.into()))
            }
            MasterCall::Finish(request) => {
                let answer = link
                    .call(Operation::Finish(attempt.application), showing(&token, request))
                    .await;
                heard(answer, |_| MasterAnswer::Finished)
            }
        };
        if let Some(answer) = answer {
            shared.actors.lock().answer(attempt, answer);
        }
    }
}

fn heard<T>(answer: Answer<T>, meaning: impl FnOnce(T) -> MasterAnswer) -> Option<MasterAnswer> {
    match answer {
        Answer::Yes(response) => Some(meaning(response)),
        Answer::No => Some(MasterAnswer::AttemptOver),
        Answer::Unknown => None,
    }
}

pub(super) fn showing<R>(token: &Token, message: R) -> Request<R> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert_bin(TOKEN_METADATA, MetadataValue::from_bytes(&token.encode_to_vec()));
    request
}
