//! Unmodified frameworks and tools on a site with Kerberos, under `privacy`.

mod frameworks;
mod tokens;
mod tools;

use triply_interop::hadoop::{self, Hdfs, USER};
use triply_testkit::{Builder, Cluster, Kdc};

/// Runs `test` as [`USER`], on a host of its own that has a KDC.
pub fn in_realm(test: impl FnOnce(&Kdc)) {
    hadoop::leave_the_network();
    Kdc::around(|kdc| {
        kdc.log_in(USER);
        test(kdc);
    });
}

/// Starts a cluster with Kerberos beside a secured HDFS, in which its nodes archive logs.
pub fn start_beside(hdfs: &Hdfs, kdc: &Kdc, cluster: Builder) -> Cluster {
    let cluster = cluster.kerberos(kdc).set(&format!("nm.logs.archive={}", Hdfs::LOGS)).start();
    hdfs.serve(&cluster);
    cluster
}
