<?xml version="1.0"?>
<!-- Scripted nodes, with what Hadoop has off by default: constraints, and preemption inside a queue. -->
<configuration>
  <property><name>site.has-node</name><value>false</value></property>
  <property><name>yarn.resourcemanager.placement-constraints.handler</name><value>scheduler</value></property>
  <property><name>yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms</name><value>0</value></property>
  <property><name>yarn.resourcemanager.scheduler.monitor.enable</name><value>true</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval</name><value>200</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill</name><value>200</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round</name><value>1</value></property>
  <property><name>yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled</name><value>true</value></property>
</configuration>
