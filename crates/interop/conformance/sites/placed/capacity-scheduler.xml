<?xml version="1.0"?>
<!-- `default` may use every node, and `etl` only those without a label. `cat` has no queue of that name. -->
<configuration>
  <property><name>yarn.scheduler.capacity.maximum-am-resource-percent</name><value>1</value></property>
  <property><name>yarn.scheduler.capacity.node-locality-delay</name><value>-1</value></property>
  <property><name>yarn.scheduler.capacity.resource-calculator</name><value>org.apache.hadoop.yarn.util.resource.DominantResourceCalculator</value></property>
  <property><name>yarn.scheduler.capacity.queue-mappings</name><value>u:cat:%user,u:cat:etl</value></property>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,etl</value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>100</value></property>
  <property><name>yarn.scheduler.capacity.root.default.minimum-user-limit-percent</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>0</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.accessible-node-labels</name><value> </value></property>
  <property><name>yarn.scheduler.capacity.root.etl.maximum-applications</name><value>10</value></property>
</configuration>
