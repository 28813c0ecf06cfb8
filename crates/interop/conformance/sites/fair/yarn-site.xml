<?xml version="1.0"?>
<!-- The Fair Scheduler, with no exclude file. -->
<configuration>
  <property><name>yarn.resourcemanager.scheduler.class</name><value>org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler</value></property>
  <property><name>yarn.resourcemanager.nodes.exclude-path</name><value>/dev/null</value></property>
  <property><name>yarn.scheduler.fair.update-interval-ms</name><value>25</value></property>
</configuration>
