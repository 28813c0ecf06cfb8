# For Storm's daemons, and for the `storm` command. See docs/storm.md.

# The hosts that have the attribute storm=nimbus.
nimbus.seeds: ["host1", "host2"]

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
