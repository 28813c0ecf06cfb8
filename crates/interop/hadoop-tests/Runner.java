import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Usage: TABLE PACKAGE CLASS[.METHOD]. Runs the method, or the class less what the table lists. */
public final class Runner implements TestExecutionListener {
  /** The stand-ins count in this property the clusters that they have started. */
  private static final String CLUSTERS = "triply.clusters";
  private static final Path LOG = Path.of("output.log");
  /** Hadoop's client logs this of a server whose errors are not as its protocol wants them. */
  private static final String COMPLAINT = "Detailed error code not set by server";

  /** The tests' own output goes to a file. */
  private final PrintStream out = System.out;

  private final Map<String, Integer> outcomes = new TreeMap<>();
  private int clustersBeforeTest;
  private boolean sharesCluster;
  private boolean hasBegun;

  public static void main(String[] args) throws Exception {
    Runner runner = new Runner();
    PrintStream log = new PrintStream(LOG.toFile());
    System.setOut(log);
    System.setErr(log);
    boolean passed = false;
    try {
      passed = runner.run(Path.of(args[0]), args[1], args[2]);
    } catch (Exception | LinkageError cause) {
      cause.printStackTrace(runner.out);
    }
    // The tests leave threads behind.
    Runtime.getRuntime().halt(passed ? 0 : 1);
  }

  private boolean run(Path table, String where, String name) throws Exception {
    String[] parts = name.split("\\.");
    Class<?> tests = Class.forName(where + "." + parts[0], false, getClass().getClassLoader());
    List<String> listed = listedMethods(table, tests);
    PostDiscoveryFilter chosen =
        test -> {
          String method = methodOf(test.getSource());
          return FilterResult.includedIf(parts.length > 1 ? parts[1].equals(method) : !listed.contains(method));
        };
    var request = LauncherDiscoveryRequestBuilder.request().selectors(selectClass(tests)).filters(chosen);
    long began = System.nanoTime();
    LauncherFactory.create().execute(request.build(), this);
    if (new String(Files.readAllBytes(LOG), StandardCharsets.UTF_8).contains(COMPLAINT)) {
      count("failed");
      out.println("FAILED: the client logged: " + COMPLAINT);
    }
    out.printf("%s: %s in %d s%n", name, outcomes, (System.nanoTime() - began) / 1_000_000_000);
    return outcomes.containsKey("passed") && !outcomes.containsKey("failed");
  }

  /** The table names a method as `CLASS.METHOD`. */
  private static List<String> listedMethods(Path table, Class<?> tests) throws Exception {
    var names = Pattern.compile("`" + tests.getSimpleName() + "\\.(\\w+)`").matcher(Files.readString(table));
    List<String> listed = names.results().map(found -> found.group(1)).toList();
    for (String name : listed) {
      if (Arrays.stream(tests.getMethods()).noneMatch(method -> method.getName().equals(name))) {
        throw new NoSuchMethodException(table + " lists " + name + ", which " + tests + " lacks");
      }
    }
    return listed;
  }

  private static String methodOf(Optional<TestSource> source) {
    return source.orElse(null) instanceof MethodSource method ? method.getMethodName() : "";
  }

  @Override
  public void executionStarted(TestIdentifier test) {
    if (test.isTest()) {
      clustersBeforeTest = Integer.getInteger(CLUSTERS, 0);
      sharesCluster |= !hasBegun && clustersBeforeTest > 0;
      hasBegun = true;
    }
  }

  @Override
  public void executionSkipped(TestIdentifier test, String reason) {
    count("skipped by Hadoop");
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    if (result.getStatus() == TestExecutionResult.Status.FAILED) {
      count("failed");
      Throwable cause = result.getThrowable().orElseThrow();
      cause.printStackTrace();
      out.printf("FAILED %s %s: %s%n", methodOf(test.getSource()), test.getDisplayName(), cause);
      Arrays.stream(cause.getStackTrace())
          .filter(frame -> frame.getClassName().matches(".*\\.(Base|Test)\\w+") && !frame.getClassName().contains("junit"))
          .forEach(frame -> out.println("    at " + frame));
    } else if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
      count("skipped by Hadoop");
    } else if (test.isTest()) {
      count(showsNothingOfTriply() ? "passed with no cluster" : "passed");
    }
  }

  private boolean showsNothingOfTriply() {
    boolean hasStandIns = getClass().getResource("triply/DevCluster.class") != null;
    return hasStandIns && !sharesCluster && Integer.getInteger(CLUSTERS, 0) == clustersBeforeTest;
  }

  private void count(String outcome) {
    outcomes.merge(outcome, 1, Integer::sum);
  }
}
