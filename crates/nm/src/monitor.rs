//! Measures containers, and stops those that exceed a limit which the kernel does not enforce.
//! Hadoop does this in `ContainersMonitorImpl`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use triply_proto::v1::{ContainerId, Exit, Usage};
use triply_text::Memory;

use crate::diagnostics::{EXCESS_FILES, over_memory, over_virtual_memory};
use crate::logs::LogFolder;
use crate::node::Node;
use crate::process::ProcessTable;

const INTERVAL: Duration = Duration::from_secs(1);

/// A container's processes at one moment.
struct Sample {
    processes: Vec<Stat>,
    taken: Instant,
}

pub async fn run(node: Arc<Node>) {
    let mut samples = HashMap::new();
    loop {
        node.until(|ledger| ledger.live().next().is_some()).await;
        tokio::time::sleep(INTERVAL).await;
        samples = node.blocking(move |node| measure(node, &samples)).await;
    }
}

fn measure(node: &Node, earlier: &HashMap<ContainerId, Sample>) -> HashMap<ContainerId, Sample> {
    let supervised: Vec<_> =
        node.tasks.lock().iter().filter_map(|(id, task)| Some((*id, task.supervisor?))).collect();
    let (mut table, taken) = (ProcessTable::read(), Instant::now());
    let mut samples = HashMap::new();
    for (id, supervisor) in supervised {
        let now = Sample { processes: table.take_descendants(supervisor), taken };
        let before = earlier.get(&id);
        node.tasks.lock().entry(id).and_modify(|task| task.used = now.usage(before));
        if let Some(exit) = memory_excess(node, id, &now, before).or_else(|| log_excess(node, id)) {
            node.update(|ledger| ledger.stop_if_live(id, exit));
        }
        samples.insert(id, now);
    }
    samples
}

fn memory_excess(
    node: &Node,
    id: ContainerId,
    now: &Sample,
    before: Option<&Sample>,
) -> Option<Exit> {
    let limit_mb = node.read(|ledger| Some(ledger.container(id)?.size.memory_mb))?;
    if let Some(ratio) = node.config.containers.virtual_memory_ratio {
        let limit_mb = (limit_mb as f64 * ratio) as u64;
        if let Some(used_mb) = now.excess(before, limit_mb, |process| process.vsize) {
            return Some(over_virtual_memory(Memory(used_mb), Memory(limit_mb), ratio));
        }
    }
    let used_mb = now.excess(before, limit_mb, resident_bytes)?;
    // A cgroup counts shared pages once, so it is the better judge. A container that was adopted
    // may have none, even on a node that uses them.
    if node.cgroups.as_ref().is_some_and(|root| root.of(id).exists()) {
        return None;
    }
    Some(over_memory(Memory(used_mb), Memory(limit_mb)))
}

fn log_excess(node: &Node, id: ContainerId) -> Option<Exit> {
    let diagnostics = LogFolder::find(&node.log_disks, id)?.excess(node.config.logs.max_size)?;
    Some(Exit::new(EXCESS_FILES, diagnostics))
}

impl Sample {
    fn usage(&self, before: Option<&Self>) -> Usage {
        let millicores = before.and_then(|before| {
            let busy_ms = self.cpu_ticks().saturating_sub(before.cpu_ticks()) * 1000
                / procfs::ticks_per_second();
            (busy_ms * 1000).checked_div((self.taken - before.taken).as_millis() as u64)
        });
        Usage {
            memory_mb: self.processes.iter().map(resident_bytes).sum::<u64>() >> 20,
            millicores: millicores.unwrap_or(0),
            virtual_memory_mb: self.processes.iter().map(|process| process.vsize >> 20).sum(),
        }
    }

    fn cpu_ticks(&self) -> u64 {
        let ticks = |process: &Stat| {
            process.utime + process.stime + (process.cutime + process.cstime).unsigned_abs()
        };
        self.processes.iter().map(ticks).sum()
    }

    /// The MiB in use, if that is too much. A JVM that forks counts double for a moment, so, as in
    /// YARN, processes that are new since the last sample count only against twice the limit.
    fn excess(&self, before: Option<&Self>, limit_mb: u64, bytes: fn(&Stat) -> u64) -> Option<u64> {
        let earlier: HashSet<_> =
            before.iter().flat_map(|before| &before.processes).map(|process| process.pid).collect();
        let settled = self.processes.iter().filter(|process| earlier.contains(&process.pid));
        let settled_mb: u64 = settled.map(|process| bytes(process) >> 20).sum();
        let all_mb: u64 = self.processes.iter().map(|process| bytes(process) >> 20).sum();
        (settled_mb > limit_mb || all_mb / 2 > limit_mb).then_some(all_mb)
    }
}

fn resident_bytes(process: &Stat) -> u64 {
    process.rss * procfs::page_size()
}
