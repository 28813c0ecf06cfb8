# For Storm's daemons, and for the `storm` command. See docs/storm.md.

# One secret, which `configure` adds below, opens Nimbus, the supervisors, the workers and ZooKeeper.
storm.thrift.transport: SharedSecret
nimbus.authorizer: org.apache.storm.security.auth.authorizer.SimpleWhitelistAuthorizer
supervisor.authorizer: org.apache.storm.security.auth.authorizer.SimpleWhitelistAuthorizer
storm.auth.simple-white-list.users: [owner]
storm.messaging.netty.authentication: true

# The daemons use the topologies' secret: Storm keeps only that one out of its logs, and ZooKeeper
# would not let a worker with another see its way down the tree. So there is one ACL, the creator's.
storm.zookeeper.auth.scheme: digest
storm.zookeeper.topology.auth.scheme: digest
storm.zookeeper.superACL: "auth:"
storm.nimbus.zookeeper.acls.check: false
storm.nimbus.zookeeper.acls.fixup: false

# Nothing in this service reads the stored metrics.
storm.metricstore.class: org.apache.storm.metricstore.NoOpMetricStore

# A topology starts once two Nimbuses have its code, so that it outlives either.
topology.min.replication.count: 2
nimbus.code.sync.freq.secs: 15

# A new leader moves no worker until every supervisor has reported, or this time has passed. The
# default of ten minutes is a long outage when one host takes both a leader and a supervisor with it.
supervisor.worker.heartbeats.max.timeout.secs: 60

# Each slot needs this heap, and about 500 MiB more, in the supervisor's container.
worker.heap.memory.mb: 768

# `daemon.name` names the log file: see worker.xml.
worker.childopts: "-Xmx%HEAP-MEM%m -XX:+ExitOnOutOfMemoryError -Ddaemon.name=worker-%WORKER-PORT%"
topology.worker.logwriter.childopts: "-Xmx64m -Ddaemon.name=worker-%WORKER-PORT%-output"
