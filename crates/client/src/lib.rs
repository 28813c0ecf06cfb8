//! Submit applications to a Triply cluster, and write ApplicationMasters for it.
//!
//! A [`Client`] submits an [`Application`]. The cluster starts the application's master, which
//! uses a [`Master`] to ask for containers and to start processes in them. Both move to another
//! replica by themselves, so a failover shows only as a slower call. Both need a tokio runtime.
//!
//! ```no_run
//! use triply_client::{Application, Client, Config, Launch, Resources};
//!
//! # async fn submit() -> Result<(), triply_client::Error> {
//! let client = Client::new(&Config::from_env()?)?;
//! let master = Launch::command(["/opt/crawler/master", "--depth", "3"]);
//! let id = client.submit(Application::new("crawl", master, Resources::new(512, 1))).await?;
//! println!("{:?}", client.wait(id).await?.final_status);
//! # Ok(())
//! # }
//! ```
//!
//! `examples/countdown.rs` is a whole master.
#![warn(missing_docs)]

mod allocator;
mod application;
mod client;
mod config;
mod demand;
mod error;
mod event;
mod launch;
mod master;
mod request;
mod revocations;
mod upload;
// Not part of the API: it serves Triply's own commands and daemons.
#[doc(hidden)]
pub mod rpc;

pub use application::{Application, FinalStatus, Report, State};
pub use client::Client;
pub use config::{Config, TlsFiles};
pub use demand::Demand;
pub use error::{Error, ErrorKind};
pub use event::{Completion, Container, Event};
pub use launch::Launch;
pub use master::{Master, Registration};
pub use upload::Upload;
// Only messages that will never gain a field are shared with the protocol: YARN fixes the ids, and
// a new resource is a new name.
pub use triply_proto::v1::{ApplicationId, AttemptId, ContainerId, NodeId, Resources};
