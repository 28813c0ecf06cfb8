package triply;

import static org.apache.hadoop.yarn.server.nodemanager.containermanager.container.ContainerState.RUNNING;
import static org.apache.hadoop.yarn.server.nodemanager.containermanager.container.ContainerState.SCHEDULED;
import static org.mockito.Mockito.mock;
import static org.mockito.Mockito.when;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.server.nodemanager.ContainerStateTransitionListener;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.container.ContainerImpl;

/** Tells the listeners that a test has put into Hadoop's NodeManager of each run that a node starts. */
public final class RunWatcher extends Thread {
  private static final Pattern STARTED = Pattern.compile("started (container_\\w+)");

  private final JsonNode nodes;
  private final List<ContainerStateTransitionListener> listeners;
  /** For each node, how many of the starts in its log have been passed on. */
  private final Map<JsonNode, Integer> told = new HashMap<>();

  public RunWatcher(DevCluster cluster, List<ContainerStateTransitionListener> listeners) throws IOException {
    nodes = cluster.nodes();
    this.listeners = listeners;
  }

  @Override
  public void run() {
    try {
      while (true) {
        for (JsonNode node : nodes) {
          passOnNextStart(node);
        }
        sleep(50);
      }
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    } catch (InterruptedException stopped) {
      // The cluster is about to stop.
    }
  }

  private void passOnNextStart(JsonNode node) throws IOException {
    var starts = STARTED.matcher(Files.readString(Path.of(node.get("log").asText()))).results();
    String id = starts.skip(told.getOrDefault(node, 0)).map(start -> start.group(1)).findFirst().orElse(null);
    if (id == null || isStillStarting(node, id)) {
      return;
    }
    told.merge(node, 1, Integer::sum);
    ContainerImpl container = mock(ContainerImpl.class);
    when(container.getContainerId()).thenReturn(ContainerId.fromString(id));
    listeners.forEach(listener -> listener.postTransition(container, SCHEDULED, RUNNING, null));
  }

  /** The line in the log comes a moment before the change of state. */
  private static boolean isStillStarting(JsonNode node, String id) throws IOException {
    URI page = URI.create("http://" + node.get("http").asText() + "/ws/v1/node/containers/" + id);
    return new ObjectMapper().readTree(page.toURL()).at("/container/state").asText().matches("LOCALIZING|RELAUNCHING");
  }
}
