//! Calls to other replicas. `peer_service` is their other end.

mod commit_notices;
mod connections;
mod network;
mod unanswered;

pub(crate) use connections::{Peers, ROUTE_HEADER, Traffic, cause_of};
