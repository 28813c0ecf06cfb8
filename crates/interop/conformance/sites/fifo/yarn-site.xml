<?xml version="1.0"?>
<!-- The FIFO Scheduler, with only the nodes that scenarios script. -->
<configuration>
  <property><name>site.has-node</name><value>false</value></property>
  <property><name>yarn.resourcemanager.scheduler.class</name><value>org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler</value></property>
</configuration>
