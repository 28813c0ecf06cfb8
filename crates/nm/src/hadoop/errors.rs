//! The node's refusals, as Java clients see them.

use std::error::Error;

use tonic::{Code, Status};
use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn;
use triply_hadoop::tokens::Claims;

use crate::launch_check::NoSuchService;

const INVALID_AUX_SERVICE: &str = "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException";

pub type Answer<T> = Result<T, Exception>;

/// The claims are not verified.
pub fn claims_in<C: Claims>(identifier: &[u8]) -> Answer<C> {
    C::read(identifier)
        .map(|(claims, _)| claims)
        .map_err(|error| Exception::new(Exception::INVALID_TOKEN, error))
}

pub fn exception(status: Status) -> Exception {
    let class = if status.code() == Code::Unauthenticated {
        Exception::INVALID_TOKEN
    } else if status.source().is_some_and(|cause| cause.is::<NoSuchService>()) {
        INVALID_AUX_SERVICE
    } else {
        Exception::YARN
    };
    Exception::new(class, status.message())
}

/// For a call that names several containers, which succeed or fail one by one.
pub fn failure(container_id: yarn::ContainerId, status: Status) -> yarn::ContainerExceptionMap {
    let Exception { class, message } = exception(status);
    let exception = yarn::SerializedException { message, class_name: class, trace: String::new() };
    yarn::ContainerExceptionMap { container_id, exception }
}
