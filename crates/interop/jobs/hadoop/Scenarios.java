import java.security.PrivilegedAction;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.exceptions.*;

/** Usage: NAME. Plays the scenario of that name, whose test says what it shows. */
public final class Scenarios {
  private static final YarnClient yarn = Master.started(YarnClient.createYarnClient());

  public static void main(String[] args) {
    Script.play(() -> Scenarios.class.getDeclaredMethod(args[0]).invoke(null));
  }

  /** For a cluster with room for 30 containers. */
  static void crossedAsks() throws Exception {
    for (String round : List.of("calm", "failover")) {
      // A full cluster keeps the grants from coming back in the call that asks for them.
      var hog = Master.unmanaged(yarn, "hog");
      hog.ask(30);
      hog.collect();
      var master = Master.unmanaged(yarn, round);
      master.ask(10);
      master.heartbeat();
      Script.expect("grants in a full cluster", 0, master.granted.size());
      yarn.killApplication(hog.id);
      Script.until("10 uncollected grants", () -> held(master) == 10 && queueContainers() == 10);

      Script.handOver(round);
      master.ask(5);
      master.collect();
      // Asks are served in order of priority, so any surplus would come ahead of this one.
      master.ask(9, 9);
      var last = master.collect();
      master.resourceManager.releaseAssignedContainer(last.getId());
      Script.expect("a released container", ContainerExitStatus.ABORTED, master.exitStatus(last));
      Script.expect("containers of the application", 15, held(master));
      Script.expect("containers in the queue", 15L, queueContainers());
      master.finish("");
    }
  }

  static void keyRolls() throws Exception {
    var master = Master.unmanaged(yarn, "long-lived");
    workUntil(master, 3, "failover");
    // The first key is retired by now, so the next connection proves a renewed token.
    workUntil(master, 10, "reconnect");
    Script.expect("the attempt", 1, yarn.getApplicationReport(master.id).getCurrentApplicationAttemptId().getAttemptId());
    master.finish("");
  }

  /** Runs containers without pause, before, during and after a step that is due at a key roll. */
  private static void workUntil(Master master, int rolls, String step) throws Exception {
    for (boolean passed = false; !passed; ) {
      passed = Script.passed(step);
      Script.expect("the container's exit", 7, master.exitStatus(master.start("sleep 0.2; exit 7")));
      if (master.renewedTokens.size() >= rolls) {
        Script.reach(step);
      }
    }
  }

  static void anyLeader() throws Exception {
    for (String leader : List.of("rm1", "rm2", "rm3", "rm3-without-rm1")) {
      Script.handOver(leader + "-leads");
      var master = Master.unmanaged(yarn, leader);
      Script.expect("the container's exit", 0, master.exitStatus(master.start("true")));
      master.finish("");
    }
  }

  /** For two nodes of 4 GiB, the second on the rack /far. */
  static void masterProtocol() throws Exception {
    var master = Master.unmanaged(yarn, "protocol");
    Script.expect("the queue", "root.default", master.registration.getQueue());
    Script.expect("the resource types", yarn.getResourceTypeInfo(), master.registration.getResourceTypes());
    Script.expectRefusal(InvalidApplicationMasterRequestException.class, "is already registered", master::register);
    Script.expect("the headroom", 8192L, master.heartbeat().getAvailableResources().getMemorySize());

    master.resourceManager.updateBlacklist(List.of("/default-rack"), null);
    master.ask(4);
    var far = master.collect().getNodeId();
    Script.expect("grants off the blacklist", true, master.granted.stream().allMatch(each -> each.getNodeId().equals(far)));
    Script.expect("their rack", "/far", node(far).getRackName());
    master.resourceManager.updateBlacklist(null, List.of("/default-rack"));

    var sleeper = master.start("sleep 600");
    Script.expect("the headroom", 3072L, master.heartbeat().getAvailableResources().getMemorySize());
    var status = master.nodes.getContainerStatus(sleeper.getId(), sleeper.getNodeId());
    Script.expect("the container's state", ContainerState.RUNNING, status.getState());
    master.nodes.stopContainer(sleeper.getId(), sleeper.getNodeId());
    Script.expect("a stopped container", ContainerExitStatus.KILLED_BY_APPMASTER, master.exitStatus(sleeper));

    Script.handOver("stop-the-far-node");
    Script.until("news of the node", () -> master.heartbeat() != null && !master.updatedNodes.isEmpty());
    Script.expect("the updated node", far, master.updatedNodes.get(0).getNodeId());
    Script.expect("its news", NodeUpdateType.NODE_UNUSABLE, master.updatedNodes.get(0).getNodeUpdateType());

    master.resourceManager.addContainerRequest(
        new ContainerRequest(Resource.newInstance(1 << 30, 1), null, null, Priority.newInstance(1)));
    Script.expectRefusal(InvalidResourceRequestException.class, "", master::heartbeat);
    master.finish("x".repeat(20 << 20));
    Script.expect("cut diagnostics", true, yarn.getApplicationReport(master.id).getDiagnostics().contains("truncated"));
  }

  static void clientProtocol() throws Exception {
    var tagged = Master.unmanaged(yarn, "tagged", "Livy-Batch-7");
    var plain = Master.unmanaged(yarn, "plain");
    plain.finish("");
    Script.expect("by tag", List.of(tagged.id), ids(yarn.getApplications(Set.of("yarn"), null, Set.of("livy-batch-7"))));
    Script.expect("by state", List.of(plain.id), ids(yarn.getApplications(EnumSet.of(YarnApplicationState.FINISHED))));
    Script.expect("by a state that none has", List.of(), ids(yarn.getApplications(EnumSet.of(YarnApplicationState.NEW))));
    Script.expect("by type", List.of(), ids(yarn.getApplications(Set.of("SPARK"))));
    Script.expect("by queue", List.of(tagged.id), ids(yarn.getQueueInfo("default").getApplications()));
    Script.expect("nodes", 1, yarn.getYarnClusterMetrics().getNumNodeManagers());
    Script.expect("resource types", 2, yarn.getResourceTypeInfo().size());
    Script.expect("an unknown queue", null, yarn.getQueueInfo("nowhere"));

    var unknown = ApplicationId.newInstance(1, 1);
    Script.expectRefusal(ApplicationNotFoundException.class, unknown.toString(), () -> yarn.getApplicationReport(unknown));
    Script.expectRefusal(YarnException.class, "Reservation is not enabled", yarn::createReservation);
    var huge = yarn.createApplication().getApplicationSubmissionContext();
    huge.setResource(Resource.newInstance(Master.CONTAINER_MB, 1));
    huge.setAMContainerSpec(Master.launch("x".repeat(20 << 20)));
    Script.expectRefusal(YarnException.class, "limit", () -> yarn.submitApplication(huge));

    var tooLarge = yarn.createApplication().getApplicationSubmissionContext();
    tooLarge.setResource(Resource.newInstance(1 << 30, 1));
    tooLarge.setAMContainerSpec(Master.launch("true"));
    Script.expectRefusal(InvalidResourceRequestException.class, "", () -> yarn.submitApplication(tooLarge));
    Script.expect("the priority of one that has ended", 0, yarn.updateApplicationPriority(plain.id, Priority.newInstance(5)).getPriority());
    var stranger = UserGroupInformation.createRemoteUser("stranger")
        .doAs((PrivilegedAction<YarnClient>) () -> Master.started(YarnClient.createYarnClient()));
    var denial = "AccessControlException";
    Script.expectRefusal(YarnException.class, denial, () -> stranger.killApplication(tagged.id));
    Script.expectRefusal(YarnException.class, denial, () -> stranger.moveApplicationAcrossQueues(tagged.id, "default"));

    yarn.killApplication(tagged.id);
    Script.expectRefusal(ApplicationAttemptNotFoundException.class, "", tagged::heartbeat);
  }

  static void placement() throws Exception {
    new Placement(yarn).play();
  }

  static void keptContainers() throws Exception {
    var context = yarn.createApplication().getApplicationSubmissionContext();
    context.setResource(Resource.newInstance(Master.CONTAINER_MB, 1));
    context.setMaxAppAttempts(2);
    context.setKeepContainersAcrossApplicationAttempts(true);
    context.setAMContainerSpec(Master.launch(String.format(
        "{{JAVA_HOME}}/bin/java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp '%s' Scenarios successor 2><LOG_DIR>/stderr",
        System.getProperty("java.class.path"))));
    var id = yarn.submitApplication(context);
    Script.until("the end", () -> yarn.getApplicationReport(id).getFinishTime() > 0);
    Script.expect("the last words", "attempt 2 stopped what attempt 1 started", yarn.getApplicationReport(id).getDiagnostics());
  }

  /** The master of {@link #keptContainers}. */
  static void successor() throws Exception {
    var master = new Master(UserGroupInformation.getCurrentUser());
    var inherited = master.registration.getContainersFromPreviousAttempts();
    if (inherited.isEmpty()) {
      var sleeper = master.start("sleep 600").getId();
      Script.until("the node's report", () -> yarn.getContainerReport(sleeper).getContainerState() == ContainerState.RUNNING);
      throw new IllegalStateException("this attempt fails on purpose");
    }
    var sleeper = inherited.get(0);
    master.nodes.stopContainer(sleeper.getId(), sleeper.getNodeId());
    Script.expect("its exit", ContainerExitStatus.KILLED_BY_APPMASTER, master.exitStatus(sleeper));
    master.finish("attempt 2 stopped what attempt 1 started");
  }

  /** Prints when each wait for a container began and ended, in milliseconds since the epoch. */
  static void askWithoutPause() throws Exception {
    var master = Master.unmanaged(yarn, "benchmark");
    for (long round = 1; !Script.passed("warm"); round++) {
      long began = System.currentTimeMillis();
      master.ask(0, round);
      while (master.granted.isEmpty()) {
        master.heartbeat();
      }
      System.out.println("waited " + began + " " + System.currentTimeMillis());
      master.resourceManager.releaseAssignedContainer(master.granted.remove(0).getId());
      master.completed.clear();
      if (round == 200) {
        Script.reach("warm");
      }
    }
    master.finish("");
  }

  private static int held(Master master) throws Exception {
    return yarn.getApplicationReport(master.id).getApplicationResourceUsageReport().getNumUsedContainers();
  }

  private static long queueContainers() throws Exception {
    return yarn.getQueueInfo("default").getQueueStatistics().getAllocatedContainers();
  }

  private static NodeReport node(NodeId id) throws Exception {
    return yarn.getNodeReports().stream().filter(node -> node.getNodeId().equals(id)).findAny().orElseThrow();
  }

  private static List<ApplicationId> ids(List<ApplicationReport> reports) {
    return reports.stream().map(ApplicationReport::getApplicationId).toList();
  }
}
