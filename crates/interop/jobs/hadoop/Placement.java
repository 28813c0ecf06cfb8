import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.*;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.PlacementTargets.*;

import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ToolRunner;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.api.resource.PlacementConstraint;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.client.cli.NodeAttributesCLI;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Constraints, attributes and resizing, on two nodes of 4 GiB of which one has the attribute os=arm. */
final class Placement {
  private final YarnClient yarn;
  private final AMRMClient<AMRMClient.ContainerRequest> master = AMRMClient.createAMRMClient();
  private final NMClient nodes = NMClient.createNMClient();
  private final List<Container> granted = new ArrayList<>();
  private final List<RejectedSchedulingRequest> rejected = new ArrayList<>();
  private final List<UpdatedContainer> updated = new ArrayList<>();
  private long lastRequest;

  Placement(YarnClient yarn) {
    this.yarn = yarn;
  }

  void play() throws Exception {
    var add = new String[] {"-add", "127.0.0.1:disk=ssd"};
    Script.expect("yarn nodeattributes", 0, ToolRunner.run(new YarnConfiguration(), new NodeAttributesCLI(), add));
    var attributes = yarn.getNodeToAttributes(Set.of("127.0.0.1")).get("127.0.0.1").stream()
        .map(each -> each.getAttributeKey() + "=" + each.getAttributeValue());
    Script.expect("the host's attributes", 2L, attributes.count());
    var disk = NodeAttributeKey.newInstance("disk");
    Script.expect("who has a disk", "ssd", yarn.getAttributesToNodes(Set.of(disk)).get(disk).get(0).getAttributeValue());
    Script.expect("all attributes", Set.of("disk", "os"),
        yarn.getClusterAttributes().stream().map(each -> each.getAttributeKey().getAttributeName()).collect(Collectors.toSet()));

    var context = yarn.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(Master.launch("true"));
    var id = yarn.submitApplication(context);
    var user = UserGroupInformation.createRemoteUser(id.toString());
    Script.until("a token", () -> yarn.getAMRMToken(id) != null);
    user.addToken(yarn.getAMRMToken(id));
    user.doAs((PrivilegedExceptionAction<Void>) () -> {
      Master.started(nodes);
      var apart = targetNotIn(NODE, allocationTag("zk")).build();
      Master.started(master).registerApplicationMaster("127.0.0.1", 0, "", Map.of(Set.of("zk"), apart));
      resize(place());
      return null;
    });
  }

  /** Returns a container that shares its node with one other. */
  private Container place() throws Exception {
    ask(3, "zk", null);
    until("a rejection", () -> !rejected.isEmpty());
    Script.expect("nodes with zk", 2L, granted.stream().map(Container::getNodeId).distinct().count());
    Script.expect("containers", 2, granted.size());
    Script.expect("their tags", Set.of("zk"), granted.get(0).getAllocationTags());
    Script.expect("what was rejected", 1, rejected.get(0).getRequest().getResourceSizing().getNumAllocations());

    ask(1, "db", and(
        targetIn(NODE, allocationTag("zk")),
        targetNodeAttribute(NODE, NodeAttributeOpCode.EQ, nodeAttribute("disk", "ssd")),
        targetNodeAttribute(NODE, NodeAttributeOpCode.EQ, nodeAttribute("nm.yarn.io/os", "arm"))).build());
    until("the third container", () -> granted.size() == 3);
    var arm = yarn.getNodeReports().stream().filter(node -> node.getNodeAttributes().size() == 2).findAny().orElseThrow();
    Script.expect("its node", arm.getNodeId(), granted.get(2).getNodeId());
    return granted.get(2);
  }

  private void resize(Container container) throws Exception {
    nodes.startContainer(container, Master.launch("sleep 600"));
    var refused = update(container, ContainerUpdateType.INCREASE_RESOURCE, 1 << 20).getUpdateErrors();
    Script.expect("the error", "RESOURCE_OUTSIDE_ALLOWED_RANGE", refused.get(0).getReason());

    update(container, ContainerUpdateType.INCREASE_RESOURCE, 3072);
    until("growth", () -> updated.size() == 1);
    Script.expect("the change", ContainerUpdateType.INCREASE_RESOURCE, updated.get(0).getUpdateType());
    var larger = updated.get(0).getContainer();
    Script.expect("its version", 1, larger.getVersion());
    nodes.updateContainerResource(larger);
    Script.expect("its size at the node", 3072L, sizeAtNode(larger));

    update(larger, ContainerUpdateType.DECREASE_RESOURCE, 512);
    Script.expect("the change", ContainerUpdateType.DECREASE_RESOURCE, updated.get(1).getUpdateType());
    Script.until("the room to return", () -> yarn.getContainerReport(larger.getId()).getAllocatedResource().getMemorySize() == 512);
    Script.expect("its size at the node", 512L, sizeAtNode(larger));
    var stale = update(larger, ContainerUpdateType.DECREASE_RESOURCE, 256).getUpdateErrors().get(0);
    Script.expect("the error", "INCORRECT_CONTAINER_VERSION_ERROR", stale.getReason());
    Script.expect("the present version", 2, stale.getCurrentContainerVersion());
  }

  private void ask(int count, String tag, PlacementConstraint constraint) {
    var sizing = ResourceSizing.newInstance(count, Resource.newInstance(1024, 1));
    var type = ExecutionTypeRequest.newInstance();
    master.addSchedulingRequests(List.of(
        SchedulingRequest.newInstance(++lastRequest, Priority.newInstance(1), type, Set.of(tag), sizing, constraint)));
  }

  private AllocateResponse update(Container container, ContainerUpdateType type, int memoryMb) throws Exception {
    var size = Resource.newInstance(memoryMb, 1);
    master.requestContainerUpdate(container, UpdateContainerRequest.newInstance(container.getVersion(), container.getId(), type, size, null));
    return heartbeat();
  }

  private long sizeAtNode(Container container) throws Exception {
    return nodes.getContainerStatus(container.getId(), container.getNodeId()).getCapability().getMemorySize();
  }

  private void until(String what, Callable<Boolean> holds) throws Exception {
    Script.until(what, () -> heartbeat() != null && holds.call());
  }

  private AllocateResponse heartbeat() throws Exception {
    var response = master.allocate(0.5f);
    granted.addAll(response.getAllocatedContainers());
    rejected.addAll(response.getRejectedSchedulingRequests());
    updated.addAll(response.getUpdatedContainers());
    return response;
  }
}
