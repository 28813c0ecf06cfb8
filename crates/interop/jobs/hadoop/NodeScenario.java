import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Calls each method of Hadoop's NMClient, and checks the classes and phrases that its users match. */
public final class NodeScenario {
  private final YarnClient yarn = Master.started(YarnClient.createYarnClient());
  private final Master master = Master.unmanaged(yarn, "node");
  private final NMClient nodes = master.nodes;

  private NodeScenario() throws Exception {}

  public static void main(String[] args) {
    Script.play(() -> {
      var scenario = new NodeScenario();
      scenario.beforeTheStart();
      scenario.retries();
      scenario.whileItRuns();
      scenario.throughTheResourceManager();
    });
  }

  private void beforeTheStart() throws Exception {
    master.ask(1);
    var container = master.collect();
    var unknown = "is not handled by this NodeManager";
    Script.expectRefusal(YarnException.class, unknown, () -> status(container));
    Script.expectRefusal(YarnException.class, unknown, () -> nodes.updateContainerResource(container));
    Script.expectRefusal(YarnException.class, unknown, () -> nodes.stopContainer(container.getId(), container.getNodeId()));

    var launch = Master.launch("true");
    launch.setServiceData(Map.of("other_shuffle", ByteBuffer.allocate(0)));
    Script.expectRefusal(
        InvalidAuxServiceException.class, "other_shuffle does not exist", () -> nodes.startContainer(container, launch));
    nodes.startContainer(container, ContainerLaunchContext.newInstance(null, null, null, null, null, null));
    Script.expect("the exit of a container with no command", 0, master.exitStatus(container));
  }

  private void retries() throws Exception {
    var launch = Master.launch("echo >> runs; exit \\$(wc -l < runs)");
    launch.setContainerRetryContext(ContainerRetryContext.newInstance(ContainerRetryPolicy.RETRY_ON_ALL_ERRORS, null, 2, 0));
    master.ask(1);
    var container = master.collect();
    nodes.startContainer(container, launch);
    Script.expect("the number of runs", 3, master.exitStatus(container));
  }

  @SuppressWarnings("deprecation")
  private void whileItRuns() throws Exception {
    var container = master.start("sleep 600");
    var id = container.getId();
    var running = awaitRun(container, "");
    Script.expect("its addresses", List.of("127.0.0.1"), running.getIPs());
    Script.expect("its host", container.getNodeId().getHost(), running.getHost());
    Script.expectRefusal(YarnException.class, id + " has update version ", () -> nodes.increaseContainerResource(container));

    var file = Files.writeString(Path.of("late"), "late").toAbsolutePath();
    var resource = LocalResource.newInstance(
        URL.fromURI(file.toUri()), LocalResourceType.FILE, LocalResourceVisibility.APPLICATION, 4, file.toFile().lastModified());
    nodes.localize(id, container.getNodeId(), Map.of("late", resource));
    Script.until("the resource", () ->
        nodes.getLocalizationStatuses(id, container.getNodeId()).get(0).getLocalizationState() == LocalizationState.COMPLETED);

    nodes.restartContainer(id);
    awaitRun(container, "will be Restarted");
    nodes.reInitializeContainer(id, Master.launch("sleep 601"), false);
    awaitRun(container, "will be Re-initialized");
    nodes.rollbackLastReInitialization(id);
    awaitRun(container, "will be Rolled-back");
    Script.expectRefusal(YarnException.class, "Nothing to Commit", () -> nodes.commitLastReInitialization(id));
    Script.expectRefusal(YarnException.class, "Nothing to rollback to", () -> nodes.rollbackLastReInitialization(id));

    nodes.stopContainer(id, container.getNodeId());
    Script.expect("its exit", ContainerExitStatus.KILLED_BY_APPMASTER, master.exitStatus(container));
    var ended = status(container);
    Script.expect("its sub-state", ContainerSubState.DONE, ended.getContainerSubState());
    Script.expect("who ended it", true, ended.getDiagnostics().contains("Container killed by the ApplicationMaster."));
  }

  private void throughTheResourceManager() throws Exception {
    var container = master.start("sleep 600");
    awaitRun(container, "");
    Script.expect("whether the machine's use is known", true, yarn.getNodeReports().get(0).getNodeUtilization().getPhysicalMemory() > 0);
    yarn.signalToContainer(container.getId(), SignalContainerCommand.GRACEFUL_SHUTDOWN);
    Script.expect("its exit", 143, master.exitStatus(container));
    Script.expectRefusal(YarnException.class, "Trying to signal an absent container",
        () -> yarn.signalToContainer(container.getId(), SignalContainerCommand.OUTPUT_THREAD_DUMP));
  }

  /** A container that is about to be stopped for its next run is RUNNING too, but is not so on its page. */
  private ContainerStatus awaitRun(Container container, String note) throws Exception {
    var page = new java.net.URL("http://" + container.getNodeHttpAddress() + "/ws/v1/node/containers/" + container.getId());
    Script.until("a run", () -> {
      try (var answer = page.openStream()) {
        return new String(answer.readAllBytes()).contains("\"state\":\"RUNNING\"");
      }
    });
    var status = status(container);
    Script.expect("its sub-state", ContainerSubState.RUNNING, status.getContainerSubState());
    Script.expect("whether its diagnostics have " + note, true, status.getDiagnostics().contains(note));
    return status;
  }

  private ContainerStatus status(Container container) throws Exception {
    return nodes.getContainerStatus(container.getId(), container.getNodeId());
  }
}
