<?xml version="1.0"?>
<!-- For Hadoop's daemons. -->
<configuration>
  <property><name>hadoop.tmp.dir</name><value>${user.dir}/tmp</value></property>
  <property><name>hadoop.user.group.static.mapping.overrides</name><value>ann=staff;bob=guests;cat=operators;root=root;dr.who=</value></property>
</configuration>
