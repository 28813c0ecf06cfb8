<?xml version="1.0"?>
<!-- Queues are changed over REST, which Hadoop allows only in place of refreshing them from a file. -->
<configuration>
  <property><name>site.has-node</name><value>false</value></property>
  <property><name>yarn.scheduler.configuration.store.class</name><value>memory</value></property>
</configuration>
