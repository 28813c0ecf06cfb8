import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;

/** A scenario's variables. Steps get their values, and facts show their names, so runs compare. */
final class Names {
  /** Stands for what an earlier scenario left behind. */
  static final String FOREIGN = "$foreign";

  private static final Pattern VARIABLE_OR_QUOTE = Pattern.compile("\\$(\\w+(?:\\.\\w+)*|\\{\\w+})|\\\\.|\"");
  private static final Pattern ID =
      Pattern.compile("(application|appattempt|container)_(?:e\\d+_)?\\d+(_\\d+)+(_-\\d+)?|127\\.1\\.\\d+\\.\\d+(:\\d+)?");
  private static final int ATTEMPTS = 9;

  private final Map<String, Object> values = new HashMap<>();
  private final Map<String, String> namesOfIds = new HashMap<>();
  private final Map<String, String> namesOfTexts = new java.util.LinkedHashMap<>();

  /** A value that facts never show. */
  void define(String name, Object value) {
    values.put(name, value);
  }

  void bind(String name, Object value) {
    define(name, value);
    String text = value.toString();
    (ID.matcher(text).matches() ? namesOfIds : namesOfTexts).put(text, "$" + name);
  }

  /** Also `NAME.1` for its first attempt, and `NAME.master1` for that attempt's first container. */
  void bindApplication(String name, ApplicationId id, boolean isManaged) {
    bind(name, id);
    bind(name + ".job", id.toString().replace("application", "job"));
    bind(name + ".none", ApplicationAttemptId.newInstance(id, -1));
    for (int number = 0; number <= ATTEMPTS; number++) {
      ApplicationAttemptId attempt = ApplicationAttemptId.newInstance(id, number);
      bind(name + "." + number, attempt);
      if (isManaged) {
        bind(name + ".master" + number, ContainerId.newContainerId(attempt, 1));
      }
    }
    ApplicationAttemptId first = ApplicationAttemptId.newInstance(id, 1);
    bind(name + ".absent", ContainerId.newContainerId(first, 999));
  }

  <T> T value(String variable, Class<T> type) {
    Object value = values.get(variable.substring(1));
    if (!type.isInstance(value)) {
      throw new IllegalStateException(variable + " is not a " + type.getSimpleName());
    }
    return type.cast(value);
  }

  /** Outside quotes, a record is written as a message. Unknown names stay, for the shell. */
  String inRequest(String text) {
    return fill(text, true);
  }

  String inText(String text) {
    return fill(text, false);
  }

  private String fill(String text, boolean isRequest) {
    StringBuilder filled = new StringBuilder();
    boolean isQuoted = false;
    Matcher match = VARIABLE_OR_QUOTE.matcher(text);
    while (match.find()) {
      isQuoted ^= match.group().equals("\"");
      Object value = match.group(1) == null ? null : values.get(match.group(1).replaceAll("[{}]", ""));
      if (value == null && match.group(1) != null && isRequest && !isQuoted) {
        throw new IllegalStateException(match.group() + " has no value");
      }
      boolean isMessage = isRequest && !isQuoted && !(value instanceof String);
      String written = value == null ? match.group() : isMessage ? Protocols.text(value) : value.toString();
      match.appendReplacement(filled, Matcher.quoteReplacement(written));
    }
    return match.appendTail(filled).toString();
  }

  /** The text with names in place of values. */
  String hide(String text) {
    String hidden =
        ID.matcher(text).replaceAll(id -> Matcher.quoteReplacement(namesOfIds.getOrDefault(id.group(), unnamed(id.group()))));
    for (var named : namesOfTexts.entrySet()) {
      hidden = hidden.replace(named.getKey(), named.getValue());
    }
    return hidden;
  }

  /** A container of the scenario's that it has not been told of is no stranger's. */
  private String unnamed(String id) {
    if (id.startsWith("container")) {
      String attempt = namesOfIds.get(ContainerId.fromString(id).getApplicationAttemptId().toString());
      return attempt == null ? FOREIGN : attempt + ".container";
    }
    return FOREIGN;
  }
}
