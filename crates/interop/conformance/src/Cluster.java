import java.io.IOException;
import java.io.OutputStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.GetClusterNodesRequest;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** A running Hadoop or Triply with the files of one folder of `sites`, and the way to reach it. */
final class Cluster implements AutoCloseable {
  /** The script runs everything as root, if only in a namespace of its own. */
  static final String ADMINISTRATOR = "root";

  private final String name;
  private final Path home;
  private final String site;
  private final Path folder;
  private final Configuration conf = new YarnConfiguration();
  private final Map<String, UserGroupInformation> users = new HashMap<>();
  private final Map<List<Object>, Object> proxies = new HashMap<>();
  private Process process;
  private ClassLoader clientFiles;
  private List<NodeReport> nodes;

  private Cluster(String name, Path home, String site) throws IOException {
    this.name = name;
    this.home = home;
    this.site = site;
    folder = Files.createDirectories(Path.of(System.getProperty("conformance.work"), site + "-" + name));
    Files.createDirectory(files());
    restoreFiles();
  }

  static Cluster hadoop(Path home, String site) throws Exception {
    Cluster cluster = new Cluster("Hadoop", home, site);
    cluster.start(
        List.of(
            Path.of(System.getProperty("java.home"), "bin/java").toString(),
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            "-cp",
            cluster.files() + ":" + System.getProperty("java.class.path"),
            HadoopDaemons.class.getName()),
        HadoopDaemons.READY);
    cluster.connect(cluster.files());
    return cluster;
  }

  static Cluster triply(Path home, String site) throws Exception {
    Cluster cluster = new Cluster("Triply", home, site);
    List<String> command = new ArrayList<>(List.of(System.getProperty("conformance.triply"), "dev", "--dir", "dev"));
    for (Path folder : List.of(home.resolve("sites"), home.resolve("sites").resolve(site))) {
      for (String line : Files.readAllLines(folder.resolve("triply-dev.txt"))) {
        if (line.startsWith("--")) {
          command.add(line.replace("$files", cluster.files().toString()));
        }
      }
    }
    cluster.start(command, "dev/cluster.json");
    cluster.connect(cluster.folder.resolve("dev/hadoop-conf"));
    return cluster;
  }

  private void start(List<String> command, String readyFile) throws Exception {
    Path log = folder.resolve("log");
    ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile());
    process = builder.redirectErrorStream(true).redirectOutput(log.toFile()).start();
    while (!Files.exists(folder.resolve(readyFile))) {
      if (process.waitFor(50, TimeUnit.MILLISECONDS)) {
        throw new IOException(this + " did not start:\n" + Files.readString(log));
      }
    }
  }

  private void connect(Path addresses) throws Exception {
    clientFiles = new URLClassLoader(new URL[] {addresses.toUri().toURL()});
    conf.addResource(addresses.resolve("yarn-site.xml").toUri().toURL());
    conf.addResource(home.resolve("sites/client.xml").toUri().toURL());
    nodes = client(ADMINISTRATOR).getClusterNodes(GetClusterNodesRequest.newInstance()).getNodeReports();
  }

  /** Undoes what scenarios have written. The site's `yarn-site.xml` goes on top of the common one. */
  void restoreFiles() throws IOException {
    Configuration merged = new Configuration(false);
    for (Path source : List.of(home.resolve("sites"), home.resolve("sites").resolve(site))) {
      try (Stream<Path> files = Files.list(source)) {
        for (Path file : files.filter(Files::isRegularFile).toList()) {
          if (file.endsWith("yarn-site.xml")) {
            merged.addResource(file.toUri().toURL());
          } else {
            Files.copy(file, files().resolve(file.getFileName()), StandardCopyOption.REPLACE_EXISTING);
          }
        }
      }
    }
    merged.set("site.files", files().toString());
    try (OutputStream out = Files.newOutputStream(files().resolve("yarn-site.xml"))) {
      merged.writeXml(out);
    }
  }

  Path folder() {
    return folder;
  }

  /** The daemons' configuration folder. */
  Path files() {
    return folder.resolve("files");
  }

  /** Finds the clients' configuration folder, as `HADOOP_CONF_DIR` does. */
  ClassLoader clientFiles() {
    return clientFiles;
  }

  Configuration conf() {
    return conf;
  }

  /** The nodes that really run containers. */
  List<NodeReport> nodes() {
    return nodes;
  }

  String http() {
    return conf.get("yarn.resourcemanager.webapp.address.rm1");
  }

  UserGroupInformation user(String name) {
    return users.computeIfAbsent(name, UserGroupInformation::createRemoteUser);
  }

  ApplicationClientProtocol client(String user) throws Exception {
    return proxy(ApplicationClientProtocol.class, user);
  }

  <T> T proxy(Class<T> protocol, String user) throws Exception {
    List<Object> key = List.of(protocol, user);
    if (!proxies.containsKey(key)) {
      proxies.put(key, Protocols.as(user(user), () -> ClientRMProxy.createRMProxy(conf, protocol)));
    }
    return protocol.cast(proxies.get(key));
  }

  @Override
  public void close() {
    process.destroy();
    process.onExit().join();
  }

  @Override
  public String toString() {
    return name + " (" + site + ")";
  }
}
