<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <property><name>hive.execution.engine</name><value>tez</value></property>
  <property><name>hive.server2.enable.doAs</name><value>true</value></property>
  <property><name>hive.tez.container.size</name><value>512</value></property>
  <property><name>hive.tez.java.opts</name><value>-Xmx400m</value></property>
  <!-- So the join is shuffled too. -->
  <property><name>hive.auto.convert.join</name><value>false</value></property>
  <!-- One process on loopback, with its metastore in memory. -->
  <property><name>hive.server2.thrift.bind.host</name><value>127.0.0.1</value></property>
  <property><name>hive.server2.webui.port</name><value>0</value></property>
  <property><name>hive.server2.max.start.attempts</name><value>1</value></property>
  <property><name>javax.jdo.option.ConnectionURL</name><value>jdbc:derby:memory:metastore;create=true</value></property>
  <property><name>datanucleus.schema.autoCreateAll</name><value>true</value></property>
  <property><name>hive.metastore.schema.verification</name><value>false</value></property>
  <property><name>hive.metastore.warehouse.dir</name><value>/tmp/warehouse</value></property>
  <property><name>hive.server2.logging.operation.enabled</name><value>false</value></property>
  <property><name>hive.notification.event.poll.interval</name><value>0s</value></property>
  <property><name>hive.scheduled.queries.executor.enabled</name><value>false</value></property>
  <property><name>hive.server2.tez.initialize.default.sessions</name><value>false</value></property>
  <property><name>hive.stats.autogather</name><value>false</value></property>
</configuration>
