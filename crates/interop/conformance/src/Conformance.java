import java.io.PrintStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Plays the scenarios on Hadoop and on Triply, and compares each with Hadoop's recorded answers. */
public final class Conformance {
  private static final String USAGE =
      """
      Usage: scripts/conformance [OPTION...] [PATTERN...]

      Plays the scenarios whose names (FILE: TITLE) match any PATTERN, or else all of them, on Triply.
        --hadoop           first check that a real Hadoop still gives the recorded answers
        --record           first play them on a real Hadoop, and record its answers
        --no-triply        stop after that
        --timeout SECONDS  how long an answer may take to become the recorded one (default 20)
      """;
  /** A scenario that takes this long is named, as it probably waits for what never comes. */
  private static final int SLOW_SECONDS = 10;

  /** Commands that are played take over System.out. */
  private final PrintStream out = System.out;
  private final Path home = Path.of(System.getProperty("conformance.home"));
  private final List<Pattern> patterns = new ArrayList<>();
  private List<Scenario> all;
  private boolean checksHadoop;
  private boolean records;
  private boolean checksTriply = true;
  private Duration timeout = Duration.ofSeconds(20);
  private int failures;

  public static void main(String[] args) throws Exception {
    Conformance run = new Conformance();
    for (int at = 0; at < args.length; at++) {
      switch (args[at]) {
        case "--hadoop" -> run.checksHadoop = true;
        case "--record" -> run.records = true;
        case "--no-triply" -> run.checksTriply = false;
        case "--timeout" -> run.timeout = Duration.ofSeconds(Long.parseLong(args[++at]));
        default -> {
          if (args[at].startsWith("-")) {
            System.err.print(USAGE);
            System.exit(2);
          }
          run.patterns.add(Pattern.compile(args[at]));
        }
      }
    }
    // Hadoop's clients leave threads behind, which would keep a failed run alive.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, cause) -> {
              cause.printStackTrace();
              System.exit(2);
            });
    System.exit(run.run() ? 0 : 1);
  }

  private boolean run() throws Exception {
    all = Scenario.readAll(home);
    Recordings recordings = new Recordings(home.resolve("recorded"));
    Deliberate deliberate = new Deliberate(home);
    Map<String, List<Scenario>> bySite = new LinkedHashMap<>();
    for (Scenario scenario : all) {
      if (patterns.isEmpty() || patterns.stream().anyMatch(p -> p.matcher(scenario.name()).find())) {
        bySite.computeIfAbsent(scenario.site(), site -> new ArrayList<>()).add(scenario);
      }
    }
    if (bySite.isEmpty()) {
      fail("No scenario matches.");
    }
    for (var site : bySite.entrySet()) {
      if (records || checksHadoop) {
        try (Cluster hadoop = Cluster.hadoop(home, site.getKey())) {
          play(hadoop, site.getValue(), recordings, Deliberate.NONE, records);
        }
      }
      if (checksTriply) {
        try (Cluster triply = Cluster.triply(home, site.getKey())) {
          play(triply, site.getValue(), recordings, deliberate, false);
        }
      }
    }
    deliberate.problems(checksTriply && patterns.isEmpty()).forEach(this::fail);
    int played = bySite.values().stream().mapToInt(List::size).sum();
    out.printf("%d scenarios, %d failures%n", played, failures);
    return failures == 0;
  }

  private void play(
      Cluster cluster,
      List<Scenario> scenarios,
      Recordings recordings,
      Deliberate allowed,
      boolean isRecording)
      throws Exception {
    long began = System.nanoTime();
    for (Scenario scenario : scenarios) {
      long scenarioBegan = System.nanoTime();
      Player player = new Player(cluster, scenario, timeout);
      if (isRecording) {
        recordings.put(scenario, player.record());
        recordings.save(all.stream().filter(each -> each.file().equals(scenario.file())).toList());
      } else if (recordings.of(scenario) == null) {
        fail(scenario.name() + " is not recorded as it is written; play it with --record");
      } else {
        player.check(recordings.of(scenario), allowed);
      }
      if (!player.problems().isEmpty()) {
        fail("FAILED on " + cluster + ": " + scenario.name() + "\n" + String.join("\n", player.problems()));
      }
      if (secondsSince(scenarioBegan) >= SLOW_SECONDS) {
        out.printf("%s took %d s on %s%n", scenario.name(), secondsSince(scenarioBegan), cluster);
      }
    }
    out.printf("Played %d on %s in %d s%n", scenarios.size(), cluster, secondsSince(began));
  }

  private static long secondsSince(long nanoTime) {
    return Duration.ofNanos(System.nanoTime() - nanoTime).toSeconds();
  }

  private void fail(String problem) {
    failures++;
    out.println(problem);
  }
}
