import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.ResourceUtilization;
import org.apache.hadoop.yarn.server.api.ResourceTracker;
import org.apache.hadoop.yarn.server.api.ServerRMProxy;
import org.apache.hadoop.yarn.server.api.protocolrecords.NodeHeartbeatRequest;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerRequest;
import org.apache.hadoop.yarn.server.api.protocolrecords.UnRegisterNodeManagerRequest;
import org.apache.hadoop.yarn.server.api.records.MasterKey;
import org.apache.hadoop.yarn.server.api.records.NodeAction;
import org.apache.hadoop.yarn.server.api.records.NodeHealthStatus;
import org.apache.hadoop.yarn.server.api.records.NodeStatus;

/** A NodeManager that runs nothing. It speaks Hadoop's ResourceTracker, and reports what it is told to. */
final class ScriptedNode {
  private static final int HEARTBEAT_MS = 25;
  private static final int KILLED_BY_RESOURCEMANAGER = -106;
  private static final int PORT = 8041;
  /** No host is used twice, as a cluster remembers those that have left. */
  private static int hosts;

  final NodeId id;
  private final ResourceTracker tracker;
  private final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
  private final Map<ContainerId, ContainerStatus> containers = new HashMap<>();
  private NodeAction action;
  private Exception failure;
  private MasterKey containerKey;
  private MasterKey nodeKey;
  private int responseId;
  private volatile int heartbeats;
  private String illness = "";

  static String nextHost() {
    return "127.1." + hosts / 100 + "." + (100 + hosts % 100);
  }

  ScriptedNode(Stage stage, String name) throws Exception {
    id = NodeId.newInstance(nextHost(), PORT);
    hosts++;
    tracker = ServerRMProxy.createRMProxy(stage.cluster.conf(), ResourceTracker.class);
    stage.nodes.put(name, this);
    stage.names.bind(name, id);
    stage.names.bind(name + ".host", id.getHost());
    stage.names.bind(name + ".http", id.getHost() + ":1");
  }

  synchronized Object join(String fields) throws Exception {
    String defaults = "node_id " + Protocols.text(id) + " http_port: 1 nm_version: \"3.5.0\" resource { memory: 4096 virtual_cores: 4 } ";
    var request = Protocols.record(RegisterNodeManagerRequest.class, defaults + fields);
    request.setNodeStatus(status());
    var answer = tracker.registerNodeManager(request);
    action = answer.getNodeAction();
    containerKey = answer.getContainerTokenMasterKey();
    nodeKey = answer.getNMTokenMasterKey();
    timer.scheduleWithFixedDelay(this::heartbeat, HEARTBEAT_MS, HEARTBEAT_MS, TimeUnit.MILLISECONDS);
    return orders();
  }

  /** The last thing that it was told to do, and the containers that it has not been told to stop. */
  synchronized Object orders() throws Exception {
    if (failure != null) {
      throw failure;
    }
    List<ContainerId> running =
        containers.keySet().stream().filter(each -> containers.get(each).getState() == ContainerState.RUNNING).toList();
    return Map.of("action", action, "running", running);
  }

  /** An empty report is good health. */
  synchronized void setHealth(String report) {
    illness = report;
  }

  /** Without an exit status, the container runs. Returns once the cluster has been told. */
  void report(ContainerId container, Integer exitStatus) throws Exception {
    note(container, exitStatus);
    int before = heartbeats;
    Stage.await("a heartbeat", () -> heartbeats > before + 1);
  }

  private synchronized void note(ContainerId container, Integer exitStatus) {
    ContainerState state = exitStatus == null ? ContainerState.RUNNING : ContainerState.COMPLETE;
    containers.put(container, ContainerStatus.newInstance(container, state, "", exitStatus == null ? -1000 : exitStatus));
  }

  private NodeStatus status() {
    var health = NodeHealthStatus.newInstance(illness.isEmpty(), illness, System.currentTimeMillis());
    var idle = ResourceUtilization.newInstance(0, 0, 0);
    return NodeStatus.newInstance(id, responseId, new ArrayList<>(containers.values()), List.of(), health, idle, idle, List.of());
  }

  private synchronized void heartbeat() {
    if (action != NodeAction.NORMAL || timer.isShutdown()) {
      return;
    }
    try {
      var answer = tracker.nodeHeartbeat(NodeHeartbeatRequest.newInstance(status(), containerKey, nodeKey, null));
      action = answer.getNodeAction();
      responseId = answer.getResponseId();
      heartbeats++;
      containers.values().removeIf(status -> status.getState() == ContainerState.COMPLETE);
      for (ContainerId container : List.copyOf(containers.keySet())) {
        boolean isOver = answer.getApplicationsToCleanup().contains(container.getApplicationAttemptId().getApplicationId());
        if (action == NodeAction.SHUTDOWN || isOver || answer.getContainersToCleanup().contains(container)) {
          note(container, KILLED_BY_RESOURCEMANAGER);
        }
      }
    } catch (Exception thrown) {
      failure = thrown;
    }
  }

  synchronized void leave() throws Exception {
    if (!timer.isShutdown() && action == NodeAction.NORMAL) {
      tracker.unRegisterNodeManager(UnRegisterNodeManagerRequest.newInstance(id));
    }
    timer.shutdown();
  }
}
