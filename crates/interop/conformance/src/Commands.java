import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.yarn.client.cli.YarnCLI;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.webapp.util.WebServiceClient;

/** Runs `yarn` and `mapred` commands in this JVM, as Hadoop's scripts would in one of their own. */
final class Commands {
  /** Under `org.apache.hadoop`. */
  private static final Map<String, String> CLASSES =
      Map.ofEntries(
          Map.entry("yarn application", "yarn.client.cli.ApplicationCLI"),
          Map.entry("yarn applicationattempt", "yarn.client.cli.ApplicationCLI"),
          Map.entry("yarn container", "yarn.client.cli.ApplicationCLI"),
          Map.entry("yarn cluster", "yarn.client.cli.ClusterCLI"),
          Map.entry("yarn logs", "yarn.client.cli.LogsCLI"),
          Map.entry("yarn node", "yarn.client.cli.NodeCLI"),
          Map.entry("yarn nodeattributes", "yarn.client.cli.NodeAttributesCLI"),
          Map.entry("yarn queue", "yarn.client.cli.QueueCLI"),
          Map.entry("yarn rmadmin", "yarn.client.cli.RMAdminCLI"),
          Map.entry("yarn schedulerconf", "yarn.client.cli.SchedConfCLI"),
          Map.entry("mapred job", "mapred.JobClient"),
          Map.entry("mapred queue", "mapred.JobQueueClient"));
  private static final String LOOKS = "-(list|status|info|showacls|get|check|lnl|lna|nodestoattr|attributesto|-list|applicationId).*";

  private Commands() {}

  static Action prepare(Stage stage, String user, String program, List<String> words) {
    String type = CLASSES.get(program + " " + words.get(0));
    if (type == null) {
      throw new ScenarioError("there is no command " + program + " " + words.get(0));
    }
    // Only this class, which is several commands, is told which one it is.
    List<String> arguments = words.subList(type.endsWith("ApplicationCLI") ? 0 : 1, words.size());
    java.util.concurrent.Callable<Object> call =
        () -> {
          String[] filled = arguments.stream().map(stage.names::inText).toArray(String[]::new);
          return Protocols.as(stage.cluster.user(user), () -> run(stage, type, filled));
        };
    return words.stream().anyMatch(word -> word.matches(LOOKS)) ? Action.look(call) : Action.once(call);
  }

  private static Object run(Stage stage, String type, String[] arguments) throws Exception {
    PrintStream out = System.out;
    PrintStream err = System.err;
    var printed = new ByteArrayOutputStream();
    var complaints = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
    System.setErr(new PrintStream(complaints, true, StandardCharsets.UTF_8));
    ClassLoader usual = Thread.currentThread().getContextClassLoader();
    // This one ignores the configuration that it is given.
    if (type.endsWith("NodeAttributesCLI")) {
      Thread.currentThread().setContextClassLoader(stage.cluster.clientFiles());
    }
    try {
      var constructor = Class.forName("org.apache.hadoop." + type).getDeclaredConstructor();
      constructor.setAccessible(true);
      Tool tool = (Tool) constructor.newInstance();
      tool.setConf(new YarnConfiguration(stage.cluster.conf()));
      if (tool instanceof YarnCLI command) {
        command.setSysOutPrintStream(System.out);
        command.setSysErrPrintStream(System.err);
      }
      // The commands that use HTTP expect their `main` to have done this.
      WebServiceClient.initialize(tool.getConf());
      int status = tool.run(arguments);
      Map<String, Object> answer = parse(stage.names, printed.toString(StandardCharsets.UTF_8));
      answer.put("status", status);
      answer.put("errorMessage", complaints.toString(StandardCharsets.UTF_8).split("\n\tat ")[0]);
      return answer;
    } finally {
      Thread.currentThread().setContextClassLoader(usual);
      System.setOut(out);
      System.setErr(err);
    }
  }

  /** A line `KEY : VALUE` becomes a field, so that times and prose are known by their names. */
  private static Map<String, Object> parse(Names names, String printed) {
    Map<String, Object> answer = new HashMap<>();
    Map<String, List<String>> lists = new HashMap<>();
    String key = "line";
    for (String raw : printed.lines().toList()) {
      // Diagnostics run on until the next indented key.
      if (key.equals("Diagnostics") && !raw.matches("\t[\\w -]+ : .*")) {
        continue;
      }
      String line = raw.replaceAll("\\w{3} \\w{3} \\d\\d [\\d:]{8} \\S+ \\d{4}", "DATE");
      line = line.replaceAll("RemainingTime : [1-9]\\d*", "RemainingTime : some");
      line = names.hide(line).replaceAll("\\d{4}-\\d\\d-\\d\\dT\\S+|\\b\\d{13}\\b", "DATE").replaceAll("\\s+", " ");
      String[] parts = line.split(" : ?", 2);
      key = parts.length == 2 && parts[0].matches("[\\w -]+") ? parts[0].strip() : "line";
      if (!line.isBlank()) {
        lists.computeIfAbsent(key, any -> new ArrayList<>()).add((key.equals("line") ? line : parts[1]).strip());
      }
    }
    answer.putAll(lists);
    return answer;
  }
}
