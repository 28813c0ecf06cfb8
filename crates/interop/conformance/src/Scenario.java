import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/** Steps that are played in order on one site. docs/conformance.md describes the files. */
record Scenario(String file, String title, String site, List<Step> steps) {
  String name() {
    return file + ": " + title;
  }

  static List<Scenario> readAll(Path home) throws IOException {
    Map<String, List<String>> givens = new HashMap<>();
    Section.readAll(home.resolve("givens.txt")).forEach(each -> givens.put(each.title(), each.lines()));
    List<Scenario> all = new ArrayList<>();
    try (Stream<Path> files = Files.list(home.resolve("scenarios"))) {
      for (Path file : files.sorted().toList()) {
        read(file, new HashMap<>(givens), all);
      }
    }
    Set<String> names = new HashSet<>();
    for (Scenario scenario : all) {
      if (!names.add(scenario.name())) {
        throw new IOException("two scenarios are called " + scenario.name());
      }
    }
    return all;
  }

  private static void read(Path path, Map<String, List<String>> givens, List<Scenario> into)
      throws IOException {
    String file = path.getFileName().toString().replace(".txt", "");
    String site = "capacity";
    for (Section section : Section.readAll(path)) {
      if (section.title().startsWith("site ")) {
        site = section.title().substring("site ".length());
      } else if (section.title().startsWith("given ")) {
        givens.put(section.title().substring("given ".length()), section.lines());
      } else {
        for (Section variant : variants(section, givens)) {
          List<Step> steps = expand(variant.lines(), givens).map(Step::parse).toList();
          into.add(new Scenario(file, variant.title(), site, steps));
        }
      }
    }
  }

  /** One for each row `| LABEL` or `| LABEL | VALUE`, which take the place of `%`. */
  private static List<Section> variants(Section section, Map<String, List<String>> givens) {
    List<String> lines =
        section.lines().stream()
            .flatMap(line -> line.startsWith("each ") ? given(line.substring(5), givens) : Stream.of(line))
            .toList();
    List<String> body = lines.stream().filter(line -> !line.startsWith("|")).toList();
    List<Section> variants = new ArrayList<>();
    for (String row : lines.stream().filter(line -> line.startsWith("|")).toList()) {
      String[] cells = row.substring(1).split("\\|", 2);
      String value = cells[cells.length - 1].strip();
      List<String> filled = body.stream().map(line -> line.replaceAll("%(?!\\w)", quoted(value))).toList();
      variants.add(new Section(section.title().replace("%", cells[0].strip()), filled));
    }
    return variants.isEmpty() ? List.of(section) : variants;
  }

  private static String quoted(String value) {
    return java.util.regex.Matcher.quoteReplacement(value);
  }

  private static Stream<String> expand(List<String> lines, Map<String, List<String>> givens) {
    return lines.stream()
        .flatMap(
            line -> {
              String[] words = line.split(" ", 2);
              return switch (words[0]) {
                case "given" -> expand(given(words[1], givens).toList(), givens);
                case "random" -> RandomSteps.of(Long.parseLong(words[1])).stream();
                default -> Stream.of(line);
              };
            });
  }

  private static Stream<String> given(String name, Map<String, List<String>> givens) {
    if (!givens.containsKey(name)) {
      throw new IllegalArgumentException("nothing is given as " + name);
    }
    return givens.get(name).stream();
  }
}
