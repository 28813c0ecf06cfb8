import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/** The differences that the manual lists, and the facts by which each shows. */
final class Deliberate {
  static final Deliberate NONE = new Deliberate();
  private static final String TABLE = "docs/differences.md";

  /** `where` is matched against `SCENARIO / STEP`, and `line` against `- FACT` or `+ FACT`. */
  private record Rule(String row, Pattern where, Pattern line) {}

  private final List<Rule> rules = new ArrayList<>();
  private final Set<Rule> used = new HashSet<>();
  private final List<String> rows = new ArrayList<>();

  private Deliberate() {}

  Deliberate(Path home) throws IOException {
    for (Section section : Section.readAll(home.resolve("deliberate.txt"))) {
      Pattern where = Pattern.compile("");
      for (String line : section.lines()) {
        if (line.startsWith("in ")) {
          where = Pattern.compile(line.substring(3));
        } else {
          String sign = Pattern.quote(line.substring(0, 2));
          rules.add(new Rule(section.title(), where, Pattern.compile(sign + "(?:" + line.substring(2) + ")")));
        }
      }
    }
    for (String line : Files.readAllLines(home.resolve("../../..").resolve(TABLE))) {
      if (line.startsWith("| **")) {
        rows.add(line.split("\\*\\*")[1]);
      }
    }
  }

  /** Those of `differences` that no rule allows. If there are none, the rules count as used. */
  List<String> unexplained(String where, List<String> differences) {
    List<String> unexplained = new ArrayList<>();
    List<Rule> applied = new ArrayList<>();
    for (String difference : differences) {
      rules.stream()
          .filter(rule -> rule.where().matcher(where).find() && rule.line().matcher(difference).matches())
          .findFirst()
          .ifPresentOrElse(applied::add, () -> unexplained.add(difference));
    }
    if (unexplained.isEmpty()) {
      used.addAll(applied);
    }
    return unexplained;
  }

  /** Where the rules, the table and, after a run of every scenario, the facts disagree. */
  List<String> problems(boolean playedAll) {
    List<String> problems = new ArrayList<>();
    for (String row : rows) {
      if (rules.stream().noneMatch(rule -> rule.row().equals(row))) {
        problems.add(TABLE + " lists \"" + row + "\", which deliberate.txt does not show");
      }
    }
    for (Rule rule : rules) {
      if (!rows.contains(rule.row())) {
        problems.add(TABLE + " has no row \"" + rule.row() + "\"");
      } else if (playedAll && !used.contains(rule)) {
        problems.add("\"" + rule.row() + "\" no longer applies: nothing differs by " + rule.line());
      }
    }
    return problems.stream().distinct().toList();
  }
}
