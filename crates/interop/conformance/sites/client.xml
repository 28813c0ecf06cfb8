<?xml version="1.0"?>
<!-- Goes on top of each cluster's own settings for clients: a refusal is not tried for minutes. -->
<configuration>
  <property><name>yarn.client.failover-max-attempts</name><value>2</value></property>
  <property><name>yarn.client.failover-sleep-base-ms</name><value>10</value></property>
  <property><name>yarn.client.failover-sleep-max-ms</name><value>10</value></property>
  <property><name>yarn.client.application-client-protocol.poll-interval-ms</name><value>5</value></property>
  <property><name>ipc.client.rpc-timeout.ms</name><value>60000</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address.rm1</name><value>127.0.0.1:8031</value></property>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
</configuration>
