<?xml version="1.0"?>
<!-- `narrow` runs one application, so a second waits. -->
<allocations>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <aclAdministerApps> </aclAdministerApps>
    <queue name="default"><aclSubmitApps>*</aclSubmitApps></queue>
    <queue name="etl">
      <weight>3</weight>
      <minResources>2048 mb, 2 vcores</minResources>
      <aclSubmitApps>*</aclSubmitApps>
      <aclAdministerApps> operators</aclAdministerApps>
    </queue>
    <queue name="org">
      <weight>2</weight>
      <maxResources>12288 mb, 12 vcores</maxResources>
      <aclSubmitApps>*</aclSubmitApps>
      <queue name="web"/>
      <queue name="lab"><maxContainerAllocation>2048 mb, 4 vcores</maxContainerAllocation></queue>
    </queue>
    <queue name="narrow"><maxRunningApps>1</maxRunningApps><aclSubmitApps>*</aclSubmitApps></queue>
    <queue name="private"><aclSubmitApps>bob</aclSubmitApps></queue>
  </queue>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="default"/>
  </queuePlacementPolicy>
</allocations>
