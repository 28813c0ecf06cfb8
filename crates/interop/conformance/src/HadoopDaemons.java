import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** Hadoop's ResourceManager and, if the site has one, its NodeManager, in one JVM. */
public final class HadoopDaemons {
  /** The file that says that they serve. */
  static final String READY = "ready";

  private HadoopDaemons() {}

  public static void main(String[] args) {
    try {
      start();
    } catch (Exception cause) {
      cause.printStackTrace();
      System.exit(1);
    }
  }

  private static void start() throws Exception {
    // Lets both register their metrics.
    DefaultMetricsSystem.setMiniClusterMode(true);
    ResourceManager manager = new ResourceManager();
    manager.init(new YarnConfiguration());
    manager.start();
    var byHand = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);
    manager.getRMContext().getRMAdminService().transitionToActive(byHand);
    if (new YarnConfiguration().getBoolean("site.has-node", true)) {
      NodeManager node = new NodeManager();
      node.init(new YarnConfiguration());
      node.start();
      while (manager.getResourceScheduler().getNumClusterNodes() == 0) {
        Thread.sleep(20);
      }
    }
    Files.createFile(Path.of(READY));
  }
}
