//! Hadoop's defaults that differ from Triply's, and so matter when a site leaves a key out.

use triply_text::xml::XmlError;

use super::keys::Keys;

/// The import writes these as if the site had set them.
pub const CARRIED: &[(&str, &str)] = &[
    ("yarn.nodemanager.health-checker.interval-ms", "600000"),
    ("yarn.nodemanager.health-checker.timeout-ms", "1200000"),
    ("yarn.resourcemanager.am.max-attempts", "2"),
    ("yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs", "3600"),
    ("yarn.scheduler.minimum-allocation-mb", "1024"),
    ("yarn.scheduler.minimum-allocation-vcores", "1"),
];

/// These are only reported: the key, Hadoop's default, and what Triply does instead.
#[rustfmt::skip]
const CHANGED: &[(&str, &str, &str)] = &[
    ("yarn.acl.enable", "false", "ACLs are always enforced, those of queues too"),
    ("yarn.admin.acl", "*", "only admin certificates, `cluster.admin_users` and `cluster.admin_groups` administer"),
    ("yarn.am.liveness-monitor.expiry-interval-ms", "900000", "a master may be silent for `cluster.stock_expiry`, 10 minutes"),
    ("yarn.nm.liveness-monitor.expiry-interval-ms", "600000", "Triply's own nodes may be silent for `cluster.node_expiry`, 60 s"),
    ("yarn.nodemanager.container-executor.class", "org.apache.hadoop.yarn.server.nodemanager.DefaultContainerExecutor",
        "containers run as their submitter, who needs an account on each node; see `containers.run_as`"),
    ("yarn.nodemanager.container-log-monitor.enable", "false", "a container whose logs outgrow `logs.max_size`, 10 GiB, is ended"),
    ("yarn.nodemanager.disk-health-checker.interval-ms", "120000", "disks are checked every 10 s"),
    ("yarn.nodemanager.env-whitelist",
        "JAVA_HOME,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,HADOOP_CONF_DIR,CLASSPATH_PREPEND_DISTCACHE,HADOOP_YARN_HOME,HADOOP_HOME,PATH,LANG,TZ",
        "`containers.inherit` has HADOOP_MAPRED_HOME, and lacks CLASSPATH_PREPEND_DISTCACHE"),
    ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/nm-local-dir", "containers' files are in the node's `data_dir`"),
    ("yarn.nodemanager.log-container-debug-info.enabled", "true", "a container's logs hold no copy of its launch script, nor a list of its files"),
    ("yarn.nodemanager.log-dirs", "${yarn.log.dir}/userlogs", "containers' logs are in the node's `data_dir`"),
    ("yarn.nodemanager.recovery.enabled", "false", "containers run on while their node restarts"),
    ("yarn.nodemanager.resource.cpu-vcores", "-1", "a node offers all its processors, where Hadoop offers 8 vcores"),
    ("yarn.nodemanager.resource.memory-mb", "-1", "a node offers 80% of its memory, where Hadoop offers 8 GiB"),
    ("yarn.nodemanager.vmem-check-enabled", "true", "virtual memory is not checked; see `containers.virtual_memory_ratio`"),
    ("yarn.resourcemanager.max-completed-applications", "1000", "10,000 finished applications are remembered"),
    ("yarn.resourcemanager.recovery.enabled", "false", "applications outlive a restart of the replicas"),
    ("yarn.scheduler.maximum-allocation-mb", "8192", "the largest container is the largest node"),
    ("yarn.scheduler.maximum-allocation-vcores", "4", "the largest container is the largest node"),
];

/// A default of Hadoop's on which the site relies, and which Triply does not share.
#[derive(Debug)]
pub struct ChangedDefault {
    pub key: &'static str,
    pub hadoop: &'static str,
    pub triply: &'static str,
}

/// Call it once every key that became a setting is marked as used.
pub fn changed(keys: &Keys) -> Result<Vec<ChangedDefault>, XmlError> {
    let mut changed = Vec::new();
    for &(key, hadoop, triply) in CHANGED {
        let is_default = keys.text(key)?.is_none_or(|value| value.eq_ignore_ascii_case(hadoop));
        if is_default && !keys.is_used(key) {
            changed.push(ChangedDefault { key, hadoop, triply });
        }
    }
    Ok(changed)
}
