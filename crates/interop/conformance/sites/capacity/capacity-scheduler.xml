<?xml version="1.0"?>
<!-- `narrow` runs one application and holds two, so the second waits. -->
<configuration>
  <property><name>yarn.scheduler.capacity.maximum-am-resource-percent</name><value>0.5</value></property>
  <property><name>yarn.scheduler.capacity.node-locality-delay</name><value>-1</value></property>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,etl,org,narrow,closed,private,brief</value></property>
  <property><name>yarn.scheduler.capacity.root.acl_submit_applications</name><value> </value></property>
  <property><name>yarn.scheduler.capacity.root.acl_administer_queue</name><value> </value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.default.user-limit-factor</name><value>4</value></property>
  <property><name>yarn.scheduler.capacity.root.default.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.state</name><value>RUNNING</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.user-limit-factor</name><value>4</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.acl_administer_queue</name><value> operators</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.default-application-priority</name><value>3</value></property>
  <property><name>yarn.scheduler.capacity.root.org.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.org.maximum-capacity</name><value>75</value></property>
  <property><name>yarn.scheduler.capacity.root.org.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.org.queues</name><value>web,lab</value></property>
  <property><name>yarn.scheduler.capacity.root.org.web.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.org.web.user-limit-factor</name><value>4</value></property>
  <property><name>yarn.scheduler.capacity.root.org.lab.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.org.lab.maximum-capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.org.lab.maximum-allocation-mb</name><value>2048</value></property>
  <property><name>yarn.scheduler.capacity.root.narrow.capacity</name><value>6.25</value></property>
  <property><name>yarn.scheduler.capacity.root.narrow.maximum-capacity</name><value>6.25</value></property>
  <property><name>yarn.scheduler.capacity.root.narrow.maximum-applications</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.root.narrow.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.closed.capacity</name><value>6.25</value></property>
  <property><name>yarn.scheduler.capacity.root.closed.state</name><value>STOPPED</value></property>
  <property><name>yarn.scheduler.capacity.root.closed.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.private.capacity</name><value>6.25</value></property>
  <property><name>yarn.scheduler.capacity.root.private.acl_submit_applications</name><value>bob</value></property>
  <property><name>yarn.scheduler.capacity.root.brief.capacity</name><value>6.25</value></property>
  <property><name>yarn.scheduler.capacity.root.brief.acl_submit_applications</name><value>*</value></property>
  <property><name>yarn.scheduler.capacity.root.brief.maximum-application-lifetime</name><value>1000</value></property>
  <property><name>yarn.scheduler.capacity.root.brief.default-application-lifetime</name><value>500</value></property>
</configuration>
