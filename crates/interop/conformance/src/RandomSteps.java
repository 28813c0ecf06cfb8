import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/**
 * A seeded sequence of calls about a few applications, whatever their states. It asks for so little
 * that all is granted at once, so that the answers do not depend on which scheduler is quicker.
 */
final class RandomSteps {
  private static final int CALLS = 20;
  private static final int MOST_CONTAINERS = 2;
  private static final List<String> QUEUES = List.of("default", "etl", "root.org.web", "org", "nowhere");
  private static final String REPORT =
      " only /State|finalApp|queue =|\\.priority|numUsed|usedResources|Timeouts|AttemptId|TrackingUrl|host/";
  private static final String NEWS = " only /\\.id =|exitStatus|applicationPriority/";

  /** What this knows of an application, which is enough to name only containers that it holds. */
  private static final class Subject {
    String name;
    boolean isOver;
    int granted;
    int released;
  }

  private final Random random;
  private final List<Subject> subjects = new ArrayList<>();
  private final List<String> steps = new ArrayList<>();

  private RandomSteps(long seed) {
    random = new Random(seed);
  }

  static List<String> of(long seed) {
    RandomSteps author = new RandomSteps(seed);
    for (int call = 0; call < CALLS; call++) {
      author.next();
    }
    return author.steps;
  }

  private <T> T any(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  private void next() {
    long live = subjects.stream().filter(each -> !each.isOver).count();
    if (live == 0 || (live < 2 && random.nextInt(4) == 0)) {
      Subject subject = new Subject();
      subject.name = "$app" + (subjects.size() + 1);
      subjects.add(subject);
      steps.add(subject.name.substring(1) + " = start queue: \"" + any(QUEUES.subList(0, 3)) + "\"");
      return;
    }
    Subject subject = any(subjects.subList(Math.max(0, subjects.size() - 3), subjects.size()));
    change(subject, subject.name);
    steps.add("client.getApplicationReport application_id " + subject.name + REPORT);
  }

  private void change(Subject subject, String app) {
    switch (random.nextInt(12)) {
      case 0, 1, 2 -> {
        boolean asks = subject.granted - subject.released < MOST_CONTAINERS;
        subject.granted += asks ? 1 : 0;
        steps.add("allocate " + app + (asks ? " ask { $task }" : "") + NEWS);
      }
      case 3, 4 -> {
        boolean releases = !subject.isOver && subject.released < subject.granted;
        steps.add("allocate " + app + (releases ? " release " + app + ".c" + ++subject.released : "") + NEWS);
      }
      case 5, 6 ->
          steps.add("client.moveApplicationAcrossQueues application_id " + app + " target_queue: \"" + any(QUEUES) + "\" without /message/");
      case 7 ->
          steps.add(
              "client.updateApplicationPriority applicationId " + app + " applicationPriority { priority: " + random.nextInt(14) + " }");
      case 8 -> steps.add("allocate " + app + " tracking_url: \"driver:" + random.nextInt(9) + "\"" + NEWS);
      case 9 -> end(subject, "quietly client.forceKillApplication application_id " + app, "KILLED");
      case 10 -> end(subject, "client.failApplicationAttempt application_attempt_id " + app + ".1", "FAILED");
      default -> {
        if (!subject.isOver) {
          String status = any(List.of("SUCCEEDED", "FAILED", "KILLED", "ENDED"));
          end(subject, "quietly master.finishApplicationMaster " + app + " final_application_status: APP_" + status, "FINISHED");
        }
      }
    }
  }

  private void end(Subject subject, String step, String state) {
    steps.add(step);
    if (!subject.isOver) {
      steps.add("await " + subject.name + " " + state);
    }
    subject.isOver = true;
  }
}
