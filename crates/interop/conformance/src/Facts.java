import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.SerializedException;
import org.apache.hadoop.yarn.api.records.Token;

/** Turns an answer into lines `PATH = VALUE`, one for all that a program can read from it. */
final class Facts {
  static final String THROWS = "throws = ";

  // By the last part of a path, in lower case and with only its letters.
  private static final Pattern PROSE = Pattern.compile(".*(diagnostics?(info|message)?|message|healthreport)");
  private static final Pattern TIME = Pattern.compile(".*(time|timestamp|healthupdate|startedon)|rmidentifier");
  private static final Pattern MEASURED =
      Pattern.compile(".*(second|elapsed|utilization|utilized|aggregate|delay|eventproc|queuesize|busy|unmanagedapps).*");
  /** These count from the cluster's start, so only their change within a scenario compares. */
  private static final Pattern COUNTER =
      Pattern.compile(
          "(?i).*\\.(num)?(Apps(Submitted|Completed|Killed|Failed)|(Decommissioned|Lost|Shutdown)(NodeManagers|Nodes|NMs)"
              + "|totalNodes|versionID|Containers(Launched|Completed|Failed|Killed)) = \\d+");

  /** The getters by which an element of a list is known, best first. */
  private static final List<String> KEYS =
      List.of("id", "containerId", "applicationAttemptId", "applicationId", "nodeId", "queueName", "modelerType", "name",
          "NodeId", "username", "partitionName", "accessType", "fileName");
  private static final List<Class<?>> PLAIN =
      List.of(ApplicationId.class, ApplicationAttemptId.class, ContainerId.class, NodeId.class, Priority.class,
          Resource.class, Enum.class, String.class, Number.class, Boolean.class);
  private static final List<Pattern> PHRASES = readPhrases();

  private final Names names;
  private final List<String> facts = new ArrayList<>();
  private final List<String> prose = new ArrayList<>();

  Facts(Names names, Object answer) throws ReflectiveOperationException {
    this.names = names;
    if (answer instanceof Exception thrown) {
      String type = thrown instanceof RemoteException remote ? remote.getClassName() : thrown.getClass().getName();
      facts.add(THROWS + type.replace("org.apache.hadoop.", ""));
      // Hadoop's servers append their stack to it.
      add("message", String.valueOf(thrown.getMessage()).split("\n\tat ")[0]);
    } else if (answer != null) {
      add("", answer);
    }
  }

  List<String> lines() {
    return facts;
  }

  /** The words that the facts give only the phrases of. */
  String prose() {
    return String.join(" / ", prose);
  }

  /** Gives each counter as its rise since `before`, or without that, not at all. */
  static List<String> counted(List<String> facts, List<String> before) {
    List<String> counted = new ArrayList<>();
    for (String fact : facts) {
      String path = fact.substring(0, fact.indexOf(" = ") + 3);
      if (!COUNTER.matcher(fact).matches()) {
        counted.add(fact);
      } else if (before != null) {
        String old = before.stream().filter(each -> each.startsWith(path)).findFirst().orElse(path + 0);
        long rise = Long.parseLong(fact.substring(path.length())) - Long.parseLong(old.substring(path.length()));
        counted.add(path + String.format("%+d", rise));
      }
    }
    return counted;
  }

  private void add(String path, Object value) throws ReflectiveOperationException {
    String prefix = path.isEmpty() ? "" : path + ".";
    if (value == null) {
      facts.add(path + " = null");
    } else if (PLAIN.stream().anyMatch(type -> type.isInstance(value))) {
      facts.add(path + " = " + plain(path, value));
    } else if (value instanceof Token token) {
      facts.add(path + " = a token of kind " + token.getKind());
    } else if (value instanceof ByteBuffer bytes) {
      facts.add(path + " = " + (bytes.hasRemaining() ? "some bytes" : "no bytes"));
    } else if (value instanceof SerializedException serialized) {
      new Facts(names, serialized.deSerialize()).facts.forEach(fact -> facts.add(prefix + fact));
    } else if (value instanceof Object[] array) {
      add(path, Arrays.asList(array));
    } else if (value instanceof Collection<?> list) {
      addList(path, list);
    } else {
      Map<?, ?> fields = value instanceof Map<?, ?> map ? map : fields(value);
      Map<String, Object> sorted = new TreeMap<>();
      fields.forEach((key, each) -> sorted.put(names.hide(key.toString()), each));
      sorted.remove(Names.FOREIGN);
      // Hadoop measures GPUs even on a node that has none.
      sorted.remove("customResources");
      for (var field : sorted.entrySet()) {
        add(prefix + field.getKey(), field.getValue());
      }
    }
  }

  /** Order is not compared: Hadoop's is mostly that of a hash table. */
  private void addList(String path, Collection<?> list) throws ReflectiveOperationException {
    List<String> lines = new ArrayList<>();
    for (Object element : list) {
      Facts own = new Facts(names, null);
      boolean isPlain = PLAIN.stream().anyMatch(type -> type.isInstance(element));
      Map<?, ?> fields = isPlain ? Map.of() : element instanceof Map<?, ?> map ? map : fields(element);
      String key = KEYS.stream().map(fields::get).filter(each -> each != null).findFirst().map(Object::toString).orElse("");
      own.add(path + "[" + names.hide(key) + "]", element);
      if (!names.hide(isPlain ? element.toString() : key).contains(Names.FOREIGN)) {
        lines.addAll(own.facts);
        prose.addAll(own.prose);
      }
    }
    lines.sort(null);
    facts.addAll(lines);
  }

  /** What the getters of a record's public class return. */
  private static Map<String, Object> fields(Object record) throws ReflectiveOperationException {
    Class<?> type = record.getClass();
    if (type.getName().endsWith("PBImpl") && type.getSuperclass() != Object.class) {
      type = type.getSuperclass().getName().endsWith("ProtoBase") ? type.getInterfaces()[0] : type.getSuperclass();
    }
    Map<String, Object> fields = new TreeMap<>();
    for (Method method : type.getMethods()) {
      String name = method.getName().replaceFirst("^(get|is)(?=[A-Z])", "");
      boolean isGetter = !name.equals(method.getName()) && method.getParameterCount() == 0;
      boolean isOwn = method.getDeclaringClass() != Object.class && !Modifier.isStatic(method.getModifiers());
      if (isGetter && isOwn && !name.equals("Proto")) {
        boolean isAcronym = name.length() > 1 && Character.isUpperCase(name.charAt(1));
        fields.put(isAcronym ? name : Character.toLowerCase(name.charAt(0)) + name.substring(1), read(method, record));
      }
    }
    return fields;
  }

  private static Object read(Method getter, Object record) throws IllegalAccessException {
    try {
      return getter.invoke(record);
    } catch (java.lang.reflect.InvocationTargetException thrown) {
      return "its getter throws " + thrown.getCause().getClass().getSimpleName();
    }
  }

  private String plain(String path, Object value) {
    String whole = path.replaceAll("\\[.*?]", "").toLowerCase(Locale.ROOT).replaceAll("[^a-z.]", "");
    String field = whole.substring(whole.lastIndexOf('.') + 1);
    String text = names.hide(value.toString());
    boolean isPlaceholder = List.of("", "0", "-1", "N/A", "null", "UNLIMITED").contains(text);
    if (field.startsWith("remainingtime")) {
      return isPlaceholder ? text : "about " + Math.round(Double.parseDouble(text.replaceAll("\\D", "")) / 100) * 100;
    } else if (MEASURED.matcher(whole).matches()) {
      return text.isEmpty() ? "\"\"" : "measured";
    } else if (TIME.matcher(field).matches() && !isPlaceholder && !text.startsWith("$")) {
      return "a time";
    } else if (PROSE.matcher(field).matches() && !isPlaceholder) {
      prose.add(text);
      return phrases(text);
    } else if (value instanceof Float || value instanceof Double) {
      return String.format(Locale.ROOT, "%.3f", ((Number) value).doubleValue());
    }
    return text.isBlank() ? '"' + text + '"' : text.strip().replace("\n", "\\n");
  }

  private static String phrases(String text) {
    TreeSet<String> found = new TreeSet<>();
    PHRASES.forEach(phrase -> phrase.matcher(text).results().forEach(match -> found.add(match.group().toLowerCase(Locale.ROOT))));
    return found.isEmpty() ? "words" : "words with " + found;
  }

  private static List<Pattern> readPhrases() {
    try {
      List<String> lines = Files.readAllLines(Path.of(System.getProperty("conformance.home"), "phrases.txt"));
      return lines.stream().filter(line -> !line.isBlank() && !line.startsWith("#")).map(Pattern::compile).toList();
    } catch (IOException cause) {
      throw new java.io.UncheckedIOException(cause);
    }
  }
}
