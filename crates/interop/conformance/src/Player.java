import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/**
 * Plays one scenario on one cluster. Hadoop does most things a moment after it has answered, so a
 * step that only looks is repeated: until it settles when recording, and until it agrees otherwise.
 */
final class Player {
  /** Many of Hadoop's heartbeats. */
  private static final Duration SETTLED_AFTER = Duration.ofMillis(250);
  private static final int SETTLED_ANSWERS = 5;

  private final Scenario scenario;
  private final Duration timeout;
  private final Stage stage;
  private final Map<String, List<String>> baselines = new HashMap<>();
  private final List<String> problems = new ArrayList<>();

  Player(Cluster cluster, Scenario scenario, Duration timeout) throws Exception {
    this.scenario = scenario;
    this.timeout = timeout;
    this.stage = new Stage(cluster);
  }

  List<String> problems() {
    return problems;
  }

  List<Recordings.Answer> record() throws Exception {
    List<Recordings.Answer> answers = new ArrayList<>();
    boolean isSettled = true;
    for (Step step : scenario.steps()) {
      Action action = Verbs.prepare(stage, step);
      isSettled &= action.onlyLooks();
      List<String> facts = take(step, action, isSettled || step.isQuiet() ? any -> true : new Settling());
      isSettled |= action.isRepeatable() && !step.isQuiet();
      // Such as a timeout: the scenario is not doing what its author meant.
      boolean hasMisfired = facts.stream().anyMatch(fact -> fact.matches(Facts.THROWS + "java.(lang|util).*"));
      if (hasMisfired || (step.isQuiet() && !facts.isEmpty())) {
        problems.add(step.text() + "\n  " + facts);
      }
      answers.add(new Recordings.Answer(step.text(), facts));
    }
    clear();
    return answers;
  }

  void check(List<Recordings.Answer> recorded, Deliberate allowed) throws Exception {
    for (int at = 0; at < recorded.size(); at++) {
      Step step = scenario.steps().get(at);
      String where = scenario.name() + " / " + step.text();
      List<String> expected = recorded.get(at).facts();
      // After one difference, more are likely, and waiting in full for each would take long.
      Instant givesUp = problems.isEmpty() ? Instant.MAX : Instant.now().plusSeconds(1);
      Predicate<List<String>> agrees =
          facts -> allowed.unexplained(where, differences(expected, facts)).isEmpty() || Instant.now().isAfter(givesUp);
      List<String> facts = take(step, Verbs.prepare(stage, step), agrees);
      List<String> unexplained = allowed.unexplained(where, differences(expected, facts));
      if (!unexplained.isEmpty()) {
        problems.add("  " + step.text() + "\n    " + String.join("\n    ", unexplained));
        if (!stage.lastWords().isEmpty()) {
          problems.add("    (it said: " + stage.lastWords() + ")");
        }
      }
    }
    clear();
  }

  private void clear() {
    try {
      stage.clear();
    } catch (Exception cause) {
      throw new ScenarioError(scenario.name() + " leaves the cluster unfit for the next: " + cause);
    }
  }

  private List<String> take(Step step, Action action, Predicate<List<String>> isDone) throws Exception {
    Instant began = Instant.now();
    for (int tries = 1; ; tries++) {
      List<String> all = stage.observe(action);
      if (step.name() != null) {
        baselines.put(step.name(), all);
      }
      boolean hasCome = step.until() == null || all.stream().anyMatch(step.until().asPredicate());
      List<String> facts = Facts.counted(all, baselines.get(step.minus())).stream().filter(step::shows).toList();
      if (!action.isRepeatable() || (hasCome && isDone.test(facts))) {
        return facts;
      }
      if (Instant.now().isAfter(began.plus(timeout))) {
        return hasCome ? facts : List.of(Facts.THROWS + TimeoutException.class.getName());
      }
      Thread.sleep(Math.min(5 * tries, 50));
    }
  }

  /** `-` marks what only Hadoop's recording has, and `+` what only the answer has. */
  private static List<String> differences(List<String> expected, List<String> actual) {
    List<String> differences = new ArrayList<>();
    List<String> extra = new ArrayList<>(actual);
    for (String fact : expected) {
      if (!extra.remove(fact)) {
        differences.add("- " + fact);
      }
    }
    extra.forEach(fact -> differences.add("+ " + fact));
    return differences;
  }

  private static final class Settling implements Predicate<List<String>> {
    private List<String> last;
    private Instant since;
    private int count;

    @Override
    public boolean test(List<String> facts) {
      if (!facts.equals(last)) {
        last = facts;
        since = Instant.now();
        count = 0;
      }
      return ++count >= SETTLED_ANSWERS && Instant.now().isAfter(since.plus(SETTLED_AFTER));
    }
  }
}
