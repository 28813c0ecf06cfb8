import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.client.api.YarnClient;

/**
 * Usage: COUNT POLL_MS KEPT_CONNECTIONS. Runs tasks that only write the time. For each it prints when
 * it was granted, when the call to start it began, when it ran and when its end was told, in
 * microseconds since the submission.
 */
public final class ShortTasks {
  /** Starts go in parallel, as under NMClientAsync. */
  private static final int STARTERS = 16;

  private record Task(Instant granted, Future<Instant> startCalled) {}

  public static void main(String[] args) {
    Master.SETTINGS.put("yarn.client.max-cached-nodemanagers-proxies", args[2]);
    Script.play(() -> run(Integer.parseInt(args[0]), Long.parseLong(args[1])));
  }

  private static void run(int count, long pollMs) throws Exception {
    var yarn = Master.started(YarnClient.createYarnClient());
    // Loads the client's classes, which is no part of a job's time in the cluster.
    var first = Master.unmanaged(yarn, "warm-up");
    first.exitStatus(first.start("true"));
    first.finish("");

    var starters = Executors.newFixedThreadPool(STARTERS);
    Map<ContainerId, Task> tasks = new HashMap<>();
    Map<ContainerId, Instant> told = new HashMap<>();
    var submitted = Instant.now();
    var master = Master.unmanaged(yarn, "short tasks");
    master.releasesSurplus = true;
    master.ask(count);
    while (told.size() < count) {
      var answer = master.heartbeat();
      var now = Instant.now();
      for (var container : master.granted.subList(tasks.size(), master.granted.size())) {
        tasks.put(container.getId(), new Task(now, starters.submit(() -> start(master, container))));
      }
      for (var status : answer.getCompletedContainersStatuses()) {
        if (tasks.containsKey(status.getContainerId())) {
          Script.expect("the exit of " + status.getContainerId(), 0, status.getExitStatus());
          told.put(status.getContainerId(), now);
        }
      }
      Thread.sleep(pollMs);
    }
    master.finish("");

    for (var entry : tasks.entrySet()) {
      var id = entry.getKey();
      var task = entry.getValue();
      var micros = new ArrayList<String>();
      for (var time : new Instant[] {task.granted(), task.startCalled().get(), ranAt(id), told.get(id)}) {
        micros.add(Long.toString(ChronoUnit.MICROS.between(submitted, time)));
      }
      System.out.println(String.join(" ", micros));
    }
  }

  private static Instant start(Master master, Container container) throws Exception {
    var called = Instant.now();
    master.nodes.startContainer(container, Master.launch("echo \\$EPOCHREALTIME > " + fileOf(container.getId())));
    return called;
  }

  private static Instant ranAt(ContainerId id) throws Exception {
    long micros = Long.parseLong(Files.readString(fileOf(id)).replaceAll("\\D", ""));
    return Instant.EPOCH.plus(micros, ChronoUnit.MICROS);
  }

  private static Path fileOf(ContainerId id) {
    return Path.of(id.toString()).toAbsolutePath();
  }
}
