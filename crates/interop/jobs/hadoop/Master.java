import java.lang.reflect.UndeclaredThrowableException;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.NMTokenCache;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** An ApplicationMaster on Hadoop's own clients, which fails on a container that it did not ask for. */
final class Master {
  static final int CONTAINER_MB = 1024;
  /** They go before those in the files. */
  static final Map<String, String> SETTINGS = new HashMap<>();

  final AMRMClient<ContainerRequest> resourceManager = AMRMClient.createAMRMClient();
  final NMClient nodes = NMClient.createNMClient();
  final RegisterApplicationMasterResponse registration;
  final List<Container> granted = new ArrayList<>();
  final List<ContainerStatus> completed = new ArrayList<>();
  final List<NodeReport> updatedNodes = new ArrayList<>();
  final Set<Token> renewedTokens = new HashSet<>();
  ApplicationId id;
  /** For Hadoop's own ResourceManager, which may grant more than was asked for. */
  boolean releasesSurplus;

  private final UserGroupInformation user;
  private final List<ContainerRequest> open = new ArrayList<>();
  private final Set<ContainerId> seen = new HashSet<>();

  Master(UserGroupInformation user) throws Exception {
    this.user = user;
    var tokens = new NMTokenCache();
    resourceManager.setNMTokenCache(tokens);
    nodes.setNMTokenCache(tokens);
    nodes.cleanupRunningContainersOnStop(false);
    as(() -> List.of(started(nodes), started(resourceManager)));
    registration = register();
  }

  RegisterApplicationMasterResponse register() throws Exception {
    return as(() -> resourceManager.registerApplicationMaster("127.0.0.1", 4040, ""));
  }

  /** Submits an application whose master is this process. */
  static Master unmanaged(YarnClient yarn, String name, String... tags) throws Exception {
    var context = yarn.createApplication().getApplicationSubmissionContext();
    context.setApplicationName(name);
    context.setApplicationTags(Set.of(tags));
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(launch("true"));
    var id = yarn.submitApplication(context);
    var user = UserGroupInformation.createRemoteUser(id.toString());
    Script.until("a token", () -> yarn.getAMRMToken(id) != null);
    user.addToken(yarn.getAMRMToken(id));
    var master = new Master(user);
    master.id = id;
    return master;
  }

  static <S extends Service> S started(S service) {
    var conf = new YarnConfiguration();
    SETTINGS.forEach(conf::set);
    service.init(conf);
    service.start();
    return service;
  }

  static ContainerLaunchContext launch(String command) {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(command), null, null, null);
  }

  void ask(int count) {
    for (int i = 0; i < count; i++) {
      ask(0, 0);
    }
  }

  void ask(int priority, long requestId) {
    var size = Resource.newInstance(CONTAINER_MB, 1);
    var request = new ContainerRequest(size, null, null, Priority.newInstance(priority), requestId);
    open.add(request);
    resourceManager.addContainerRequest(request);
  }

  AllocateResponse heartbeat() throws Exception {
    var response = as(() -> resourceManager.allocate(0.5f));
    for (var container : response.getAllocatedContainers()) {
      Script.expect("whether " + container.getId() + " is new", true, seen.add(container.getId()));
      if (releasesSurplus && open.isEmpty()) {
        resourceManager.releaseAssignedContainer(container.getId());
        continue;
      }
      Script.expect("whether " + container.getId() + " was asked for", true, !open.isEmpty());
      var request = open.remove(0);
      Script.expect("its request id", request.getAllocationRequestId(), container.getAllocationRequestId());
      resourceManager.removeContainerRequest(request);
      granted.add(container);
    }
    completed.addAll(response.getCompletedContainersStatuses());
    updatedNodes.addAll(response.getUpdatedNodes());
    if (response.getAMRMToken() != null) {
      renewedTokens.add(response.getAMRMToken());
    }
    return response;
  }

  /** Heartbeats until every ask is granted, and returns the newest container. */
  Container collect() throws Exception {
    Script.until("containers", () -> {
      heartbeat();
      return open.isEmpty();
    });
    return granted.get(granted.size() - 1);
  }

  Container start(String command) throws Exception {
    ask(1);
    var container = collect();
    nodes.startContainer(container, launch(command));
    return container;
  }

  int exitStatus(Container container) throws Exception {
    Script.until(container.getId() + " to end", () -> {
      heartbeat();
      completed.removeIf(status -> !status.getContainerId().equals(container.getId()));
      return !completed.isEmpty();
    });
    return completed.get(0).getExitStatus();
  }

  void finish(String diagnostics) throws Exception {
    as(() -> {
      resourceManager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, diagnostics, "");
      return null;
    });
  }

  /** Hadoop's client keeps the master's token in the current user. */
  private <T> T as(PrivilegedExceptionAction<T> action) throws Exception {
    try {
      return user.doAs(action);
    } catch (UndeclaredThrowableException wrapped) {
      throw (Exception) wrapped.getCause();
    }
  }
}
