import java.io.IOException;
import java.util.List;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.service.api.records.Container;
import org.apache.hadoop.yarn.service.api.records.Service;
import org.apache.hadoop.yarn.service.api.records.ServiceState;
import org.apache.hadoop.yarn.service.client.ServiceClient;
import org.apache.hadoop.yarn.service.utils.ServiceApiUtil;

/**
 * The three options of `yarn app -upgrade` that do nothing without Hadoop's API server. There,
 * ServiceClient looks for containers in the saved service file, which has none; this asks the
 * service's master. See docs/services.md.
 */
public final class Upgrade {
  private static final String USAGE = "Usage: java -cp \"$(yarn classpath)\" Upgrade.java SERVICE"
      + " (-express FILE | -components NAME... | -instances NAME...)";

  public static void main(String[] args) throws Exception {
    boolean isValid = args.length >= 3
        && List.of("-express", "-components", "-instances").contains(args[1])
        && (args.length == 3 || !args[1].equals("-express"));
    if (!isValid) {
      System.err.println(USAGE);
      System.exit(2);
    }
    try (var client = new ServiceClient()) {
      client.init(new YarnConfiguration());
      client.start();
      Service live = client.getStatus(args[0]);
      refuseInherited(client, live);
      if (args[1].equals("-express")) {
        Service target = client.loadAppJsonFromLocalFS(args[2], args[0], null, null);
        target.setState(ServiceState.EXPRESS_UPGRADING);
        client.actionUpgradeExpress(target);
      } else {
        List<String> names = List.of(args).subList(2, args.length);
        client.actionUpgrade(live, args[1].equals("-components") ? components(live, names) : instances(live, names));
      }
    } catch (YarnException refusal) {
      System.err.println(refusal.getMessage());
      System.exit(1);
    }
  }

  /** A master that tries to upgrade a container that it did not start can never start another. */
  private static void refuseInherited(ServiceClient client, Service live) throws IOException, YarnException {
    for (var component : live.getComponents()) {
      for (Container container : component.getContainers()) {
        var starter = ContainerId.fromString(container.getId()).getApplicationAttemptId();
        var report = client.getYarnClient().getApplicationReport(starter.getApplicationId());
        if (!starter.equals(report.getCurrentApplicationAttemptId())) {
          throw new YarnException("Nothing was upgraded: an earlier master started " + container.getComponentInstanceName()
              + ", and Hadoop's master cannot upgrade what it inherited. Stop and start " + live.getName() + " first.");
        }
      }
    }
  }

  private static List<Container> components(Service live, List<String> names) throws YarnException {
    for (String name : names) {
      if (live.getComponent(name) == null) {
        throw new YarnException(live.getName() + " is not running a component named " + name);
      }
    }
    return ServiceApiUtil.validateAndResolveCompsUpgrade(live, names);
  }

  private static List<Container> instances(Service live, List<String> names) throws YarnException {
    List<Container> found = ServiceApiUtil.getLiveContainers(live, names);
    for (String name : names) {
      if (found.stream().map(Container::getComponentInstanceName).noneMatch(name::equals)) {
        throw new YarnException(live.getName() + " is not running an instance named " + name);
      }
    }
    ServiceApiUtil.validateInstancesUpgrade(found);
    return found;
  }
}
