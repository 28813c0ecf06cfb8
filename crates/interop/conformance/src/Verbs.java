import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationAttemptReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersResponse;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.client.RMHAServiceTarget;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocol;
import org.apache.hadoop.yarn.util.Times;

/** What each verb of a step does. docs/conformance.md lists them. */
final class Verbs {
  private static final String USER = "ann";
  private static final String UNMANAGED = "unmanaged_am: true am_container_spec {} ";
  private static final String MANAGED = "resource $small am_container_spec { command: \"$wait\" } ";

  private final Stage stage;
  private final Step step;
  private final Names names;
  /** The first word of the arguments, which is mostly a variable, and the others. */
  private final String subject;
  private final String rest;

  private Verbs(Stage stage, Step step) {
    this.stage = stage;
    this.step = step;
    names = stage.names;
    String[] words = step.arguments().split(" ", 2);
    subject = words[0];
    rest = words.length > 1 ? words[1] : "";
  }

  static Action prepare(Stage stage, Step step) {
    Verbs verbs = new Verbs(stage, step);
    String[] parts = step.verb().split("\\.");
    return parts.length == 2 ? verbs.call(parts[0], parts[1]) : verbs.verb();
  }

  private String user(String usual) {
    return step.user() == null ? usual : step.user();
  }

  private Action call(String protocol, String method) {
    Callable<Object> call =
        switch (protocol) {
          case "client" -> () -> callManager(ApplicationClientProtocol.class, user(USER), method);
          case "admin" ->
              () -> callManager(ResourceManagerAdministrationProtocol.class, user(Cluster.ADMINISTRATOR), method);
          case "ha" -> () -> Protocols.call(HAServiceProtocol.class, highAvailability(), method, "");
          case "master" -> () -> application().callScheduler(method, names.inRequest(rest));
          case "node" -> () -> application().callNode(method, names.inRequest(rest));
          default -> throw new ScenarioError("there is no protocol " + protocol);
        };
    boolean looks = method.matches("(get(?!New|Delegation)|check|list|monitor).*");
    return looks ? Action.look(call) : Action.once(call);
  }

  private Object callManager(Class<?> protocol, String user, String method) throws Exception {
    return Protocols.call(protocol, stage.cluster.proxy(protocol, user), method, names.inRequest(step.arguments()));
  }

  private HAServiceProtocol highAvailability() throws Exception {
    YarnConfiguration conf = new YarnConfiguration(stage.cluster.conf());
    conf.set(YarnConfiguration.RM_HA_ID, "rm1");
    int timeoutMs = (int) Stage.TIMEOUT.toMillis();
    var user = stage.cluster.user(user(Cluster.ADMINISTRATOR));
    return Protocols.as(user, () -> new RMHAServiceTarget(conf).getProxy(conf, timeoutMs));
  }

  private Application application() {
    return stage.application(subject);
  }

  private ContainerId container(String variable) {
    return names.value(variable, ContainerId.class);
  }

  private ScriptedNode node() {
    return stage.nodes.get(subject.substring(1));
  }

  private Action verb() {
    return switch (step.verb()) {
      case "id" -> act(() -> new Application(stage, step.name(), user(USER), true));
      case "submit" -> act(() -> submit(false, UNMANAGED));
      case "launch" -> act(() -> submit(true, step.arguments().contains("command:") ? "resource $small " : MANAGED));
      case "propose" -> act(() -> submit(true, ""));
      case "start" -> act(() -> register(submit(false, UNMANAGED), ""));
      case "attach" -> act(() -> application().attach(container(subject)));
      case "register" -> act(() -> register(application(), rest));
      case "reconnect" -> act(() -> application().reconnect());
      case "allocate" -> Action.follow(application().new Conversation(rest)::next);
      case "run" -> act(this::run);
      case "exit" -> act(() -> application().exit(container(subject), Integer.parseInt(rest)));
      case "await" -> act(() -> Stage.await(step.arguments(), () -> rest.equals(state())));
      case "join" -> Action.once(() -> new ScriptedNode(stage, step.name()).join(names.inRequest(step.arguments())));
      case "orders" -> Action.look(() -> node().orders());
      case "health" -> act(() -> node().setHealth(rest));
      case "report" -> act(this::report);
      case "leave" -> act(() -> node().leave());
      case "date" -> act(this::date);
      case "write" -> act(this::write);
      case "replace" -> act(this::replace);
      case "restore" -> act(stage.cluster::restoreFiles);
      case "read" -> Action.look(() -> java.util.Map.of("lines", Files.readAllLines(file())));
      case "yarn", "mapred" -> Commands.prepare(stage, user(USER), step.verb(), words());
      case "http", "xml", "text" -> Http.prepare(user(USER), step.verb(), subject, names.inText(rest));
      default -> throw new ScenarioError("there is no verb " + step.verb());
    };
  }

  private interface Deed {
    void run() throws Exception;
  }

  /** An action whose only fact is that it does not throw. */
  private static Action act(Deed deed) {
    return Action.once(
        () -> {
          deed.run();
          return null;
        });
  }

  private Application submit(boolean isManaged, String defaults) throws Exception {
    Application application = new Application(stage, step.name(), user(USER), isManaged);
    application.submit(defaults + step.arguments());
    return application;
  }

  private void register(Application application, String fields) throws Exception {
    String defaults = "host: \"driver\" rpc_port: 7077 tracking_url: \"http://driver:4040\" ";
    application.callScheduler("registerApplicationMaster", defaults + names.inRequest(fields));
    Stage.await("it to run", () -> application.report().getYarnApplicationState().name().equals("RUNNING"));
  }

  private void run() throws Exception {
    String launch = rest.isEmpty() ? "command: \"$wait\"" : rest;
    String request = "start_container_request { container_token " + subject + ".token container_launch_context { " + launch + " } }";
    var answer = (StartContainersResponse) application().callNode("startContainers", names.inRequest(request));
    for (var refusal : answer.getFailedRequests().values()) {
      throw (Exception) refusal.deSerialize();
    }
    if (launch.contains("$wait")) {
      application().awaitStart(container(subject));
    }
  }

  /** Of an application, an attempt or a node. Null while it is not known. */
  private String state() throws Exception {
    var client = stage.cluster.client(Cluster.ADMINISTRATOR);
    Object value = names.value(subject, Object.class);
    if (value instanceof NodeId id) {
      var nodes = client.getClusterNodes(GetClusterNodesRequest.newInstance()).getNodeReports().stream();
      return nodes.filter(node -> node.getNodeId().equals(id)).map(node -> node.getNodeState().name()).findAny().orElse(null);
    }
    var report = application().report();
    if (value instanceof ApplicationAttemptId id) {
      if (report.getCurrentApplicationAttemptId().getAttemptId() < id.getAttemptId()) {
        return null;
      }
      var attempt = client.getApplicationAttemptReport(GetApplicationAttemptReportRequest.newInstance(id));
      return attempt.getApplicationAttemptReport().getYarnApplicationAttemptState().name();
    }
    String state = report.getYarnApplicationState().name();
    if (List.of("FINISHED", "FAILED", "KILLED").contains(state) && !state.equals(rest)) {
      throw new IllegalStateException(subject + " has ended as " + state);
    }
    return state;
  }

  private void report() throws Exception {
    String[] words = rest.split(" ");
    node().report(container(words[0]), words.length > 1 ? Integer.valueOf(words[1]) : null);
  }

  private void date() {
    names.bind(step.name(), Times.formatISO8601(System.currentTimeMillis() + 1000 * Long.parseLong(subject)));
  }

  /** One of the site's, unless its path is absolute. */
  private Path file() {
    return stage.cluster.files().resolve(names.inText(subject));
  }

  private void write() throws Exception {
    stage.hasChangedFiles = true;
    Files.writeString(file(), names.inText(rest) + "\n");
  }

  private void replace() throws Exception {
    String[] texts = rest.split(" => ", 2);
    String old = Files.readString(file());
    if (!old.contains(texts[0])) {
      throw new ScenarioError(subject + " does not hold " + texts[0]);
    }
    stage.hasChangedFiles = true;
    Files.writeString(file(), old.replace(texts[0], names.inText(texts[1])));
  }

  private List<String> words() {
    return Arrays.asList(step.arguments().split(" "));
  }
}
