package triply;

import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentMap;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.ha.protocolPB.HAServiceProtocolClientSideTranslatorPB;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptReport;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.server.resourcemanager.AdminService;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;

/**
 * The objects inside a ResourceManager from which tests take a master's token, wait for its launch,
 * or hand over leadership. Each is answered by a call to Triply, and anything else throws.
 */
public final class Replica extends ResourceManager {
  private static final int POLL_MS = 20;

  private final DevCluster cluster;
  private final int number;
  private final YarnClient client;

  public Replica(DevCluster cluster, int number, YarnClient client) {
    this.cluster = cluster;
    this.number = number;
    this.client = client;
  }

  @Override
  public RMContext getRMContext() {
    return answering(
        RMContext.class,
        Map.of(
            "getRMApps", this::applications,
            "getRMNodes", this::nodes,
            "getScheduler", Replica::scheduler,
            "getRMAdminService", this::administration));
  }

  public boolean isActive() throws IOException {
    try (var replica = highAvailability()) {
      return replica.getServiceStatus().getState() == HAServiceProtocol.HAServiceState.ACTIVE;
    }
  }

  private HAServiceProtocolClientSideTranslatorPB highAvailability() throws IOException {
    return new HAServiceProtocolClientSideTranslatorPB(cluster.address(number), client.getConfig());
  }

  private AdminService administration() {
    return new AdminService(this) {
      @Override
      public synchronized void transitionToActive(StateChangeRequestInfo request) throws IOException {
        try (var replica = highAvailability()) {
          replica.transitionToActive(request);
        }
      }

      @Override
      public synchronized void transitionToStandby(StateChangeRequestInfo request) throws IOException {
        try (var replica = highAvailability()) {
          replica.transitionToStandby(request);
        }
      }
    };
  }

  /** Tests hurry Hadoop's scheduler with a node's heartbeat. Triply's needs none, only a moment. */
  private static ResourceScheduler scheduler() {
    Callable<?> pause =
        () -> {
          Thread.sleep(POLL_MS);
          return null;
        };
    return answering(ResourceScheduler.class, Map.of("handle", pause));
  }

  private ConcurrentMap<NodeId, RMNode> nodes() throws Exception {
    var nodes = new ConcurrentHashMap<NodeId, RMNode>();
    for (NodeReport node : client.getNodeReports()) {
      nodes.put(node.getNodeId(), answering(RMNode.class, Map.of()));
    }
    return nodes;
  }

  private ConcurrentMap<ApplicationId, RMApp> applications() throws Exception {
    var applications = new ConcurrentHashMap<ApplicationId, RMApp>();
    for (var report : client.getApplications()) {
      RMAppAttempt attempt = attempt(report.getCurrentApplicationAttemptId());
      applications.put(report.getApplicationId(), answering(RMApp.class, Map.of("getCurrentAppAttempt", () -> attempt)));
    }
    return applications;
  }

  private RMAppAttempt attempt(ApplicationAttemptId id) {
    Callable<?> state =
        () -> {
          Thread.sleep(POLL_MS);
          return RMAppAttemptState.valueOf(client.getApplicationAttemptReport(id).getYarnApplicationAttemptState().name());
        };
    return answering(RMAppAttempt.class, Map.of("getAppAttemptState", state, "getAMRMToken", () -> token(id)));
  }

  private Token<?> token(ApplicationAttemptId id) throws Exception {
    Token<?> token = client.getAMRMToken(id.getApplicationId());
    while (token == null) {
      Thread.sleep(POLL_MS);
      token = tokenInContainer(client.getApplicationAttemptReport(id));
    }
    token.setService(ClientRMProxy.getAMRMTokenService(client.getConfig()));
    return token;
  }

  /** From the file that the node gives a managed master, once it is there. */
  private Token<?> tokenInContainer(ApplicationAttemptReport attempt) throws IOException {
    String container = attempt.getAMContainerId().toString();
    for (var node : cluster.nodes()) {
      Path folder = Path.of(node.get("data_dir").asText(), "local/usercache", System.getProperty("user.name"), "appcache");
      Path file = folder.resolve(Path.of(attempt.getApplicationAttemptId().getApplicationId().toString(), container, "container_tokens"));
      if (Files.exists(file) && Files.size(file) > 0) {
        Stream<Token<?>> all = Credentials.readTokenStorageFile(file.toFile(), new Configuration(false)).getAllTokens().stream().map(each -> each);
        return all.filter(each -> each.getKind().equals(AMRMTokenIdentifier.KIND_NAME)).findFirst().orElseThrow();
      }
    }
    return null;
  }

  private static <T> T answering(Class<T> type, Map<String, Callable<?>> answers) {
    Object proxy =
        Proxy.newProxyInstance(
            type.getClassLoader(),
            new Class<?>[] {type},
            (self, method, arguments) -> {
              if (!answers.containsKey(method.getName())) {
                throw new UnsupportedOperationException("the test reaches into Hadoop's daemon for " + method);
              }
              return answers.get(method.getName()).call();
            });
    return type.cast(proxy);
  }
}
