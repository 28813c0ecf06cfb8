<?xml version="1.0"?>
<!-- The only nodes are those that scenarios script. -->
<configuration>
  <property><name>site.has-node</name><value>false</value></property>
  <property><name>yarn.resourcemanager.nodes.exclude-path</name><value>${site.files}/excluded.xml</value></property>
</configuration>
