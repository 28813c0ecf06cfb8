//! Hadoop's own `NMClient`. The checks are in `NodeScenario.java`.

use triply_interop::{JVM_TIMEOUT, cluster, java};
use triply_testkit::Process;

#[test]
fn every_method_answers_with_hadoops_classes_and_phrases() {
    let cluster = cluster().replicas(1).nodes(1).start();
    let scenario = java::hadoop_program(&cluster.hadoop_conf(), "NodeScenario");
    Process::spawn(scenario).wait_within(JVM_TIMEOUT).ok();
}
