import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.security.auth.SimpleTransportPlugin;
import org.apache.storm.shade.org.apache.curator.framework.CuratorFramework;
import org.apache.storm.utils.CuratorUtils;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.SupervisorClient;
import org.apache.storm.utils.Utils;
import org.apache.storm.utils.ZookeeperAuthInfo;

/**
 * Usage: Callers HOST SUPERVISOR_PORT ZOOKEEPER_HOST. Prints what lets in Storm's own clients: with
 * the owner's settings, with another Storm's secret, and with Storm's defaults.
 */
public final class Callers {
  private interface Call {
    void make() throws Exception;
  }

  /** Printed last, as Storm logs to the same stream. */
  private static final StringBuilder REPORT = new StringBuilder();

  public static void main(String[] args) throws Exception {
    Map<String, Object> owner = Utils.readStormConfig();
    owner.put(Config.STORM_NIMBUS_RETRY_TIMES, 0);
    var neighbour = new HashMap<>(owner);
    neighbour.put(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD, "owner:another");
    var plain = new HashMap<>(owner);
    plain.put(Config.STORM_THRIFT_TRANSPORT_PLUGIN, SimpleTransportPlugin.class.getName());
    plain.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD);

    String root = (String) owner.get(Config.STORM_ZOOKEEPER_ROOT);
    for (var caller : List.of(Map.entry("owner", owner), Map.entry("neighbour", neighbour), Map.entry("plain", plain))) {
      Map<String, Object> conf = caller.getValue();
      REPORT.append("admits ").append(caller.getKey()).append(":");
      attempt("nimbus", () -> {
        try (var nimbus = NimbusClient.Builder.withConf(conf).buildWithNimbusHostPort(args[0], 6627)) {
          nimbus.getClient().getNimbusConf();
        }
      });
      attempt("supervisor", () -> {
        var builder = SupervisorClient.Builder.withConf(conf).withHostName(args[0]).withPort(Integer.valueOf(args[1]));
        try (var supervisor = builder.build()) {
          supervisor.getIface().getLocalAssignmentForStorm("none");
        } catch (NotAliveException answered) {
          // It was let in, to hear that there is no such topology.
        }
      });
      var login = new ZookeeperAuthInfo(conf);
      try (var zookeeper = CuratorUtils.newCuratorStarted(conf, List.of(args[2]), 2181, login, null)) {
        attempt("zookeeper", () -> zookeeper.getChildren().forPath(root));
        if (conf == owner) {
          reportOpenPaths(zookeeper, root);
        }
      }
      REPORT.append("\n");
    }
    System.out.print(REPORT);
  }

  private static void attempt(String name, Call call) {
    try {
      call.make();
      REPORT.append(" ").append(name);
    } catch (Exception refusal) {
      System.err.println(name + ": " + refusal);
    }
  }

  /** ZooKeeper's ACLs are not inherited. */
  private static void reportOpenPaths(CuratorFramework zookeeper, String path) throws Exception {
    if (!zookeeper.getACL().forPath(path).stream().allMatch(acl -> acl.getId().getId().startsWith("owner:"))) {
      REPORT.append(" open:").append(path);
    }
    // Storm leaves each blob's version counter open, whatever its settings. docs/storm.md says so.
    if (path.endsWith("/blobstoremaxkeysequencenumber")) {
      return;
    }
    for (String child : zookeeper.getChildren().forPath(path)) {
      reportOpenPaths(zookeeper, path + "/" + child);
    }
  }
}
