import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.ContainerManagementProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.protocolrecords.impl.pb.AllocateResponsePBImpl;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.NMToken;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.ipc.YarnRPC;
import org.apache.hadoop.yarn.proto.YarnServiceProtos.AllocateResponseProto;
import org.apache.hadoop.yarn.util.ConverterUtils;

/**
 * One of a scenario's applications. This JVM speaks for its master, with the token of an unmanaged
 * one or with that which a managed one's container hands over, so no master needs a JVM.
 */
final class Application implements AutoCloseable {
  /** Hands over its tokens, and waits to be told its exit status. */
  private static final String WAIT =
      """
      own=$(dirname "$0")/$CONTAINER_ID
      rm -f "$own.exit"
      mkfifo "$own.exit"
      exec 3<>"$own.exit"
      cat "${HADOOP_TOKEN_FILE_LOCATION:-/dev/null}" >"$own.part"
      mv "$own.part" "$own.tokens"
      read -r status <&3
      exit "$status"
      """;

  final ApplicationId id;
  private final Stage stage;
  private final String name;
  private final String user;
  private final Map<NodeId, NMToken> nodeTokens = new HashMap<>();
  private final List<Object> proxies = new ArrayList<>();
  private UserGroupInformation master;
  private ApplicationMasterProtocol scheduler;
  private ContainerManagementProtocol node;
  private int responseId;
  private int granted;

  Application(Stage stage, String name, String user, boolean isManaged) throws Exception {
    this.stage = stage;
    this.name = name;
    this.user = user;
    id = stage.cluster.client(user).getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
    stage.applications.put(name, this);
    stage.names.bindApplication(name, id, isManaged);
    Path script = stage.scratch.resolve("wait.sh");
    if (!Files.exists(script)) {
      Files.writeString(script, WAIT);
    }
    stage.names.define("wait", "sh " + script);
  }

  void submit(String fields) throws Exception {
    String defaults = "application_id $" + name + " application_name: \"probe\" applicationTags: \"$tag\" ";
    var context = Protocols.record(ApplicationSubmissionContext.class, stage.names.inRequest(defaults + fields));
    Protocols.as(
        stage.cluster.user(user),
        () -> {
          try (YarnClient client = YarnClient.createYarnClient()) {
            client.init(stage.cluster.conf());
            client.start();
            return client.submitApplication(context);
          }
        });
    // Hadoop shows the token only until the master registers.
    if (context.getUnmanagedAM()) {
      Stage.await("a token", () -> report().getAMRMToken() != null);
      speakWith(ConverterUtils.convertFromYarn(report().getAMRMToken(), (Text) null));
    }
  }

  ApplicationReport report() throws Exception {
    var request = GetApplicationReportRequest.newInstance(id);
    return stage.cluster.client(user).getApplicationReport(request).getApplicationReport();
  }

  /** Waits until a container runs `$wait`, and returns the file of its tokens. */
  Path awaitStart(ContainerId container) throws Exception {
    Path tokens = stage.scratch.resolve(container + ".tokens");
    Stage.await(container + " to start", () -> Files.exists(tokens));
    return tokens;
  }

  void exit(ContainerId container, int status) throws Exception {
    Files.delete(awaitStart(container));
    tell(stage.scratch.resolve(container + ".exit"), status);
  }

  static void tell(Path pipe, int status) throws IOException {
    // Opened for reading too, so that this does not block if the container has gone.
    try (var file = new RandomAccessFile(pipe.toFile(), "rw")) {
      file.writeBytes(status + "\n");
    }
  }

  /** From now on this speaks for the master in that container. */
  void attach(ContainerId container) throws Exception {
    Credentials credentials = Credentials.readTokenStorageFile(awaitStart(container).toFile(), stage.cluster.conf());
    for (var token : credentials.getAllTokens()) {
      if (token.getKind().toString().equals("YARN_AM_RM_TOKEN")) {
        speakWith(token);
      }
    }
  }

  private void speakWith(org.apache.hadoop.security.token.Token<?> token) throws Exception {
    master = UserGroupInformation.createRemoteUser(user);
    master.addToken(token);
    responseId = 0;
    node = null;
    reconnect();
  }

  /** As a master's client does after its connection has broken. */
  void reconnect() throws Exception {
    UserGroupInformation fresh = UserGroupInformation.createRemoteUser(user);
    fresh.addCredentials(master.getCredentials());
    var conf = stage.cluster.conf();
    scheduler = Protocols.as(fresh, () -> ClientRMProxy.createRMProxy(conf, ApplicationMasterProtocol.class));
    proxies.add(scheduler);
  }

  Object callScheduler(String method, String request) throws Exception {
    Object answer = Protocols.call(ApplicationMasterProtocol.class, scheduler, method, request);
    if (answer instanceof RegisterApplicationMasterResponse registered) {
      registered.getNMTokensFromPreviousAttempts().forEach(token -> nodeTokens.put(token.getNodeId(), token));
    } else if (answer instanceof AllocateResponse allocated) {
      responseId = allocated.getResponseId();
      allocated.getNMTokens().forEach(token -> nodeTokens.put(token.getNodeId(), token));
    }
    return answer;
  }

  Object callNode(String method, String request) throws Exception {
    if (node == null) {
      NodeId id = stage.names.value("$node", NodeId.class);
      var address = NetUtils.createSocketAddr(id.toString());
      var caller = UserGroupInformation.createRemoteUser(report().getCurrentApplicationAttemptId().toString());
      caller.addToken(ConverterUtils.convertFromYarn(nodeTokens.get(id).getToken(), address));
      var conf = stage.cluster.conf();
      Class<ContainerManagementProtocol> protocol = ContainerManagementProtocol.class;
      node = protocol.cast(Protocols.as(caller, () -> YarnRPC.create(conf).getProxy(protocol, address, conf)));
      proxies.add(node);
    }
    return Protocols.call(ContainerManagementProtocol.class, node, method, request);
  }

  /** Sends a request, and then heartbeats. Each answer holds all the news since the request. */
  final class Conversation {
    private final int grantedBefore = granted;
    private final AllocateResponseProto.Builder news = AllocateResponseProto.newBuilder();
    private String request;
    private Exception refusal;

    Conversation(String request) {
      this.request = request;
    }

    AllocateResponse next() throws Exception {
      if (refusal != null) {
        throw refusal;
      }
      String fields = "response_id: " + responseId + " " + stage.names.inRequest(request);
      // Progress is not news, so each heartbeat repeats it.
      request = "progress: " + Protocols.record(AllocateRequest.class, fields).getProgress();
      try {
        var answer = (AllocateResponsePBImpl) callScheduler("allocate", fields);
        // The id depends on how many heartbeats it took.
        news.clearLimit().clearPreempt().mergeFrom(answer.getProto()).clearResponseId();
      } catch (Exception thrown) {
        refusal = thrown;
        throw thrown;
      }
      AllocateResponse all = new AllocateResponsePBImpl(news.build());
      name(all.getAllocatedContainers());
      for (var updated : all.getUpdatedContainers()) {
        Container container = updated.getContainer();
        stage.names.define(stage.names.hide(container.getId().toString()).substring(1) + ".token", container.getContainerToken());
      }
      return all;
    }

    /** `APP.c1` and so on, in an order that does not depend on that of the grants. */
    private void name(List<Container> containers) {
      List<Container> sorted = new ArrayList<>(containers);
      sorted.sort(
          Comparator.<Container>comparingInt(each -> each.getPriority().getPriority())
              .thenComparing(Container::getAllocationRequestId)
              .thenComparing(Container::getResource)
              .thenComparing(Container::getNodeId)
              .thenComparing(Container::getId));
      granted = grantedBefore;
      for (Container container : sorted) {
        String variable = name + ".c" + ++granted;
        stage.names.bind(variable, container.getId());
        stage.names.define(variable + ".token", container.getContainerToken());
      }
    }
  }

  @Override
  public void close() {
    proxies.forEach(RPC::stopProxy);
  }
}
