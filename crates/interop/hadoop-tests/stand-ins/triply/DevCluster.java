package triply;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.yarn.conf.HAUtil;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;

/** A `triply dev` with the settings that a test has chosen for Hadoop's daemons. */
public final class DevCluster implements AutoCloseable {
  private static final List<String> ADDRESS_KEYS =
      List.of(YarnConfiguration.RM_ADDRESS, YarnConfiguration.RM_SCHEDULER_ADDRESS, YarnConfiguration.RM_ADMIN_ADDRESS);

  private final Path folder;
  private final Process process;
  private final Configuration generated = new Configuration(false);

  /** Returns once it serves, and has put its addresses into `conf`. */
  public DevCluster(Configuration conf, int replicas, int nodes) throws Exception {
    int number = Integer.getInteger("triply.clusters", 0) + 1;
    System.setProperty("triply.clusters", String.valueOf(number));
    folder = Files.createDirectory(Path.of("cluster" + number).toAbsolutePath());

    if (conf.getBoolean(YarnConfiguration.YARN_MINICLUSTER_FIXED_PORTS, false)) {
      fixPorts(conf, replicas);
    }
    Path log = folder.resolve("log");
    var builder = new ProcessBuilder(command(conf, replicas, nodes));
    process = builder.redirectErrorStream(true).redirectOutput(log.toFile()).start();
    while (!Files.exists(folder.resolve("dev/cluster.json"))) {
      if (process.waitFor(20, TimeUnit.MILLISECONDS)) {
        throw new IOException("Triply did not start:\n" + Files.readString(log));
      }
    }
    generated.addResource(folder.resolve("dev/hadoop-conf/yarn-site.xml").toUri().toURL());
    for (int replica = 0; replica < replicas; replica++) {
      for (String key : ADDRESS_KEYS) {
        conf.setSocketAddr(HAUtil.isHAEnabled(conf) ? key + suffix(replica) : key, address(replica));
      }
    }
  }

  private List<String> command(Configuration conf, int replicas, int nodes) throws IOException {
    Path queues = writeQueues(conf);
    int memory = conf.getInt(YarnConfiguration.YARN_MINICLUSTER_NM_PMEM_MB, YarnConfiguration.DEFAULT_YARN_MINICLUSTER_NM_PMEM_MB);
    List<String> command = new ArrayList<>(List.of(System.getProperty("triply.binary"), "dev"));
    command.addAll(
        List.of(
            "--dir=" + folder.resolve("dev"),
            "--replicas=" + replicas,
            "--nodes=" + nodes,
            "--node-resources=memory=" + memory + ",vcores=" + conf.get(YarnConfiguration.NM_VCORES).replace("-1", "8"),
            "--queues=" + queues,
            "--set=rm.initial_queues=" + queues,
            "--set=rm.excluded_nodes=" + Files.createFile(folder.resolve("excluded.txt")),
            "--set=rm.refresh_from=" + folder,
            "--set=rm.cluster.minimum_allocation=" + size(conf, "minimum"),
            "--set=rm.cluster.maximum_allocation=" + size(conf, "maximum"),
            "--set=rm.cluster.admin_users=[\"" + System.getProperty("user.name") + "\"]",
            "--set=rm.unproven_names=believe",
            "--set=nm.unproven_names=believe"));
    if (replicas > 1) {
      // These tests choose the leader themselves, so a slow machine must not start an election.
      command.add("--set=rm.raft.election_timeout=3s");
    }
    return command;
  }

  /** Some tests call the web ports that they have chosen. `triply dev` keeps the ports in this file. */
  private void fixPorts(Configuration conf, int replicas) throws IOException {
    StringBuilder ports = new StringBuilder();
    for (int replica = 0; replica < replicas; replica++) {
      int port = NetUtils.createSocketAddr(conf.get(YarnConfiguration.RM_WEBAPP_ADDRESS + suffix(replica))).getPort();
      ports.append("rm" + (replica + 1) + ".http_port = " + port + "\n");
    }
    Files.writeString(Files.createDirectory(folder.resolve("dev")).resolve("ports.toml"), ports);
  }

  private static String size(Configuration conf, String end) {
    String prefix = "yarn.scheduler." + end + "-allocation-";
    return "{memory=" + conf.get(prefix + "mb") + ",vcores=" + conf.get(prefix + "vcores") + "}";
  }

  /** The files that a site with these settings would have. Triply reads them as they are. */
  private Path writeQueues(Configuration conf) throws IOException {
    Predicate<String> isOfQueues = key -> key.startsWith(CapacitySchedulerConfiguration.PREFIX);
    Predicate<String> isOfScheduling = key -> key.matches("yarn.resourcemanager.(scheduler.monitor|monitor|placement-constraints).*");
    write("core-site.xml", conf, key -> key.equals("hadoop.security.authorization"));
    write("hadoop-policy.xml", conf, key -> false);
    write("yarn-site.xml", conf, isOfScheduling);
    if (conf.get(YarnConfiguration.RM_SCHEDULER).endsWith("FairScheduler")) {
      return Files.writeString(folder.resolve("fair-scheduler.xml"), "<allocations/>\n");
    }
    return write("capacity-scheduler.xml", new CapacitySchedulerConfiguration(conf), isOfQueues);
  }

  private Path write(String name, Configuration conf, Predicate<String> isWanted) throws IOException {
    Configuration wanted = new Configuration(false);
    for (Map.Entry<String, String> each : conf) {
      if (isWanted.test(each.getKey())) {
        wanted.set(each.getKey(), each.getValue());
      }
    }
    try (OutputStream out = Files.newOutputStream(folder.resolve(name))) {
      wanted.writeXml(out);
    }
    return folder.resolve(name);
  }

  /** Hadoop's tests and `triply dev` both call their ResourceManagers rm1, rm2 and so on. */
  private static String suffix(int replica) {
    return ".rm" + (replica + 1);
  }

  InetSocketAddress address(int replica) {
    return NetUtils.createSocketAddr(generated.get(YarnConfiguration.RM_ADDRESS + suffix(replica)));
  }

  /** As `cluster.json` describes them. */
  JsonNode nodes() throws IOException {
    return new ObjectMapper().readTree(folder.resolve("dev/cluster.json").toFile()).get("nodes");
  }

  @Override
  public void close() {
    process.destroy();
    process.onExit().join();
  }
}
