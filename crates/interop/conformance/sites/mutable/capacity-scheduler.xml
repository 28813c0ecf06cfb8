<?xml version="1.0"?>
<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,etl</value></property>
  <property><name>yarn.scheduler.capacity.root.acl_administer_queue</name><value> operators</value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>75</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.maximum-capacity</name><value>50</value></property>
</configuration>
