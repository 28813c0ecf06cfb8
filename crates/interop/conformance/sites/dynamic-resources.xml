<?xml version="1.0"?>
<!-- Scenarios list nodes here. -->
<configuration>
  <property><name>yarn.resource.dynamic.nodes</name><value></value></property>
</configuration>
