<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <property><name>tez.lib.uris</name><value>${fs.defaultFS}/tmp/tez</value></property>
  <property><name>tez.use.cluster.hadoop-libs</name><value>true</value></property>
  <property><name>tez.am.resource.memory.mb</name><value>512</value></property>
  <property><name>tez.am.launch.cmd-opts</name><value>-Xmx400m</value></property>
  <property><name>tez.task.launch.cmd-opts</name><value>-Xmx400m</value></property>
  <property><name>tez.am.tez-ui.webservice.enable</name><value>false</value></property>
  <property><name>tez.runtime.io.sort.mb</name><value>10</value></property>
  <property><name>tez.session.client.timeout.secs</name><value>600</value></property>
  <!-- Otherwise a task reads its own host's files without the shuffle. -->
  <property><name>tez.runtime.optimize.local.fetch</name><value>false</value></property>
</configuration>
