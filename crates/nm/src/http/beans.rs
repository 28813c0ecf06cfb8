//! What `/jmx` and `/conf` show. A figure or a setting that the node does not have is left out.

use serde_json::{Value, json};

use crate::config::OnStop;
use crate::disks::Disks;
use crate::ledger::{Phase, Stage};
use crate::node::Node;

/// The counters begin at zero with each process, as Hadoop's do. This blocks.
pub fn node_manager_metrics(node: &Node) -> Value {
    let (phases, allocated, applications) = node.read(|ledger| {
        let phases: Vec<_> = ledger.live().map(|live| live.phase()).collect();
        let running = ledger.applications().filter(|known| known.stage() == Stage::Running);
        (phases, ledger.allocated(), running.count())
    });
    let count = |wanted: &[Phase]| phases.iter().filter(|phase| wanted.contains(phase)).count();
    let available = &node.offered - &allocated;
    let used: Vec<_> = node.tasks.lock().values().map(|task| task.used).collect();
    let unusable = |disks: &Disks| disks.all().len() - disks.usable().map_or(0, |dirs| dirs.len());
    let mut bean = json!({
        "name": "Hadoop:service=NodeManager,name=NodeManagerMetrics",
        "modelerType": "NodeManagerMetrics",
        "tag.Context": "yarn",
        "tag.Hostname": node.id.host,
        "ContainersLaunched": node.metrics.launched.get(),
        "ContainersCompleted": node.metrics.ended_as("succeeded"),
        "ContainersFailed": node.metrics.ended_as("failed"),
        "ContainersKilled": node.metrics.ended_as("killed"),
        "ContainersIniting": count(&[Phase::Localizing]),
        "ContainersReIniting": count(&[Phase::Reinitializing, Phase::AwaitingKill]),
        "ContainersRunning": count(&[Phase::Running, Phase::Reinitializing, Phase::AwaitingKill, Phase::Killing]),
        "AllocatedContainers": phases.len(),
        "AllocatedGB": allocated.memory_mb.div_ceil(1024),
        "AllocatedVCores": allocated.vcores,
        "AvailableGB": available.memory_mb / 1024,
        "AvailableVCores": available.vcores,
        "ApplicationsRunning": applications,
        "BadLocalDirs": unusable(&node.local_disks),
        "BadLogDirs": unusable(&node.log_disks),
        "GoodLocalDirsDiskUtilizationPerc": node.local_disks.used_percent(),
        "GoodLogDirsDiskUtilizationPerc": node.log_disks.used_percent(),
        "ContainerUsedMemGB": used.iter().map(|it| it.memory_mb).sum::<u64>() / 1024,
        "ContainerUsedVMemGB": used.iter().map(|it| it.virtual_memory_mb).sum::<u64>() / 1024,
        "ContainerCpuUtilization": used.iter().map(|it| it.millicores).sum::<u64>() as f64 / 1000.0,
        "LocalizedCacheMissFiles": node.metrics.fetches.get(),
    });
    if let Some(machine) = node.meter.read() {
        bean["NodeUsedMemGB"] = json!(machine.memory_mb / 1024);
        bean["NodeUsedVMemGB"] = json!(machine.virtual_memory_mb / 1024);
        bean["NodeCpuUtilization"] = json!(machine.millicores as f64 / 1000.0);
    }
    bean
}

/// The node's settings, under the names that Hadoop has for them.
pub fn settings(node: &Node) -> Vec<(String, String)> {
    let config = &node.config;
    let folders = |disks: &Disks| {
        disks.all().iter().map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(",")
    };
    let (ratio, keeps) =
        (config.containers.virtual_memory_ratio, config.on_stop == OnStop::KeepContainers);
    let mut own = vec![
        ("address", node.id.to_string()),
        ("aux-services", Vec::from_iter(node.services.metadata().into_keys()).join(",")),
        ("disk-health-checker.interval-ms", config.disks.check_interval.as_millis().to_string()),
        (
            "disk-health-checker.max-disk-utilization-per-disk-percentage",
            config.disks.max_used_percent.to_string(),
        ),
        ("env-whitelist", config.containers.inherit.join(",")),
        ("hostname", node.id.host.clone()),
        ("local-dirs", folders(&node.local_disks)),
        ("localizer.cache.target-size-mb", (config.disks.cache_size.0 >> 20).to_string()),
        ("log-dirs", folders(&node.log_disks)),
        ("log.retain-seconds", config.logs.retain.as_secs().to_string()),
        ("pmem-check-enabled", true.to_string()),
        ("recovery.enabled", true.to_string()),
        ("recovery.supervised", keeps.to_string()),
        ("resource.cpu-vcores", node.offered.vcores.to_string()),
        ("resource.memory-mb", node.offered.memory_mb.to_string()),
        ("sleep-delay-before-sigkill.ms", config.containers.kill_grace.as_millis().to_string()),
        ("vmem-check-enabled", ratio.is_some().to_string()),
        ("webapp.address", node.address(config.listen.http_port)),
    ];
    own.extend(ratio.map(|ratio| ("vmem-pmem-ratio", ratio.to_string())));
    own.extend(config.logs.archive.clone().map(|archive| ("remote-app-log-dir", archive)));
    let mut all: Vec<_> =
        own.into_iter().map(|(name, value)| (format!("yarn.nodemanager.{name}"), value)).collect();
    all.push(("yarn.log-aggregation-enable".into(), config.logs.archive.is_some().to_string()));
    all
}
