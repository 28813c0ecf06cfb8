import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** Hadoop's answers: a file for each file of scenarios, with the facts under each step. */
final class Recordings {
  record Answer(String step, List<String> facts) {}

  private static final String HEADER = "# What Hadoop answered. Written by `scripts/conformance --record`.\n";

  private final Path folder;
  private final Map<String, List<Answer>> byName = new HashMap<>();

  Recordings(Path folder) throws IOException {
    this.folder = folder;
    try (Stream<Path> files = Files.list(folder)) {
      for (Path file : files.toList()) {
        read(file);
      }
    }
  }

  private void read(Path file) throws IOException {
    String prefix = file.getFileName().toString().replace(".txt", ": ");
    List<Answer> answers = new ArrayList<>();
    for (String line : Files.readAllLines(file)) {
      if (line.startsWith("== ")) {
        answers = new ArrayList<>();
        byName.put(prefix + line.substring(3), answers);
      } else if (line.startsWith("  ")) {
        answers.get(answers.size() - 1).facts().add(line.substring(2));
      } else if (!line.isEmpty() && !line.startsWith("#")) {
        answers.add(new Answer(line, new ArrayList<>()));
      }
    }
  }

  /** Null unless the scenario was recorded with the very steps that it now has. */
  List<Answer> of(Scenario scenario) {
    List<Answer> answers = byName.get(scenario.name());
    List<String> steps = scenario.steps().stream().map(Step::text).toList();
    return answers != null && answers.stream().map(Answer::step).toList().equals(steps) ? answers : null;
  }

  void put(Scenario scenario, List<Answer> answers) {
    byName.put(scenario.name(), answers);
  }

  /** Leaves out scenarios that no longer exist. */
  void save(List<Scenario> all) throws IOException {
    Map<String, StringBuilder> texts = new LinkedHashMap<>();
    for (Scenario scenario : all) {
      List<Answer> answers = of(scenario);
      if (answers != null) {
        StringBuilder text = texts.computeIfAbsent(scenario.file(), file -> new StringBuilder(HEADER));
        text.append("\n== ").append(scenario.title()).append('\n');
        for (Answer answer : answers) {
          text.append(answer.step()).append('\n');
          answer.facts().forEach(fact -> text.append("  ").append(fact).append('\n'));
        }
      }
    }
    for (var text : texts.entrySet()) {
      Files.writeString(folder.resolve(text.getKey() + ".txt"), text.getValue());
    }
  }
}
