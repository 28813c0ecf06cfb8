import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The lines under `== TITLE`, without comments. An indented line continues the one before. */
record Section(String title, List<String> lines) {
  static List<Section> readAll(Path file) throws IOException {
    List<Section> sections = new ArrayList<>();
    for (String line : Files.readAllLines(file)) {
      if (line.startsWith("== ")) {
        sections.add(new Section(line.substring(3).strip(), new ArrayList<>()));
      } else if (!line.isBlank() && !line.startsWith("#")) {
        if (sections.isEmpty()) {
          throw new IOException(file + " must begin with `== TITLE`");
        }
        List<String> lines = sections.get(sections.size() - 1).lines();
        boolean continues = line.startsWith(" ") && !lines.isEmpty();
        lines.add((continues ? lines.remove(lines.size() - 1) + " " : "") + line.strip());
      }
    }
    return sections;
  }
}
