//! The use of the whole machine, as Hadoop's `NodeResourceMonitorImpl` measures it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use procfs::{CpuTime, Current, CurrentSI, KernelStats, Meminfo, ProcResult};
use triply_proto::v1::Usage;

/// Over less time, the kernel's ticks are too coarse.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Meter(Mutex<Option<Sample>>);

struct Sample {
    taken: Instant,
    busy_ticks: u64,
    all_ticks: u64,
    used: Usage,
}

impl Meter {
    /// The processors' figure is the mean since the last reading, or at first since the boot.
    pub fn read(&self) -> Option<Usage> {
        let mut last = self.0.lock();
        if last.as_ref().is_none_or(|last| last.taken.elapsed() >= MIN_INTERVAL) {
            *last = Sample::take(last.as_ref()).ok();
        }
        last.as_ref().map(|sample| sample.used)
    }
}

impl Sample {
    fn take(before: Option<&Self>) -> ProcResult<Self> {
        let (stats, memory) = (KernelStats::current()?, Meminfo::current()?);
        let CpuTime { user, nice, system, idle, iowait, irq, softirq, steal, .. } = stats.total;
        let busy_ticks = user + nice + system + irq.unwrap_or(0) + softirq.unwrap_or(0);
        let all_ticks = busy_ticks + idle + iowait.unwrap_or(0) + steal.unwrap_or(0);
        let busy = busy_ticks.saturating_sub(before.map_or(0, |before| before.busy_ticks));
        let all = all_ticks.saturating_sub(before.map_or(0, |before| before.all_ticks));

        let available = memory.mem_available.unwrap_or(memory.mem_free);
        let resident = memory.mem_total.saturating_sub(available);
        let used = Usage {
            memory_mb: resident >> 20,
            millicores: 1000 * stats.cpu_time.len() as u64 * busy / all.max(1),
            virtual_memory_mb: (resident + memory.swap_total.saturating_sub(memory.swap_free))
                >> 20,
        };
        Ok(Self { taken: Instant::now(), busy_ticks, all_ticks, used })
    }
}
