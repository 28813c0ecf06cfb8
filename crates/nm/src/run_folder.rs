//! The node's private folder for one container. The supervisor leaves its outcome there, and the
//! node the order of the present run: that is large and seldom needed, so the ledger does not keep it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use prost::Message;
use triply_proto::v1::ContainerId;

use crate::config::Config;
use crate::ledger::Order;
use crate::record::{seal, unseal};

const ORDER: &str = "order.v1";

#[derive(Clone)]
pub struct RunFolder(pub PathBuf);

impl RunFolder {
    pub fn of(config: &Config, id: ContainerId) -> Self {
        Self(config.run_dir().join(id.to_string()))
    }

    /// This blocks.
    pub fn keep(&self, order: &Order) -> Result<()> {
        let file = self.0.join(ORDER);
        fs::create_dir_all(&self.0)
            .and_then(|()| fs::write(&file, seal(order.encode_to_vec())))
            .with_context(|| format!("cannot write {file:?}"))
    }

    /// Version 0.1 kept none for the containers that it started. This blocks.
    pub fn order(&self) -> Option<Order> {
        Order::decode(unseal(&fs::read(self.0.join(ORDER)).ok()?)?).ok()
    }
}
