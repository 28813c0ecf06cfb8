//! Finding the node's GPUs while it serves, and giving them to containers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use triply_proto::v1::ContainerId;

use crate::devices::{self, Discovery, GPU};
use crate::ledger::Container;
use crate::node::{Node, State};

const LONGEST_PAUSE: Duration = Duration::from_secs(900);

/// Tries until it succeeds. The node serves meanwhile, as one try can take a minute.
pub async fn discover(node: Arc<Node>) {
    let Some(program) = &node.enforcement.gpu_program else { return };
    let mut pause = node.config.health.interval;
    loop {
        let failure = match devices::pool(program, &node.config).await {
            Ok(pool) => {
                tracing::info!("the node offers {} {GPU}", pool.len());
                node.update(|ledger| ledger.note_gpus(pool.len() as u64));
                node.state.send_modify(|state| state.discovery = Discovery::Found(pool));
                return;
            }
            Err(cause) => format!("{cause:#}"),
        };
        if node.state.borrow().discovery != Discovery::Failed(failure.clone()) {
            tracing::warn!("the node offers no {GPU} until it can find them: {failure}");
            node.state.send_modify(|state| state.discovery = Discovery::Failed(failure));
        }
        tokio::time::sleep(pause).await;
        // A try that hangs inside the driver cannot be killed, so they must not come thick and fast.
        pause = pause.saturating_mul(2).min(LONGEST_PAUSE);
    }
}

/// Gives the container its GPUs, unless it has them from an earlier run.
pub async fn assign(node: &Node, id: ContainerId) -> Result<()> {
    let lacking = |it: &Container| if it.devices.is_empty() { it.size.get(GPU) } else { 0 };
    let count = node.read(|ledger| ledger.container(id).map_or(0, lacking));
    if count == 0 || node.enforcement.gpu_program.is_none() {
        return Ok(());
    }
    let is_known = |state: &State| state.discovery != Discovery::Pending;
    let discovery = node.state.subscribe().wait_for(is_known).await?.discovery.clone();
    let pool = match discovery {
        Discovery::Found(pool) => pool,
        Discovery::Failed(cause) => bail!("it was granted {count} {GPU}, but {cause}"),
        Discovery::Pending => unreachable!("that was waited out"),
    };
    let held = node.update(|ledger| ledger.hold_devices(id, &pool, count as usize));
    let held = held.with_context(|| format!("it was granted {count} {GPU}, but fewer are free"))?;
    let ids: Vec<_> = held.into_iter().map(|device| device.id).collect();
    tracing::info!("{id} holds {}", ids.join(", "));
    Ok(())
}
