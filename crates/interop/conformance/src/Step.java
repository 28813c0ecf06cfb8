import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** One line of a scenario. The parts that it lacks are null. */
record Step(
    String text,
    boolean isFinal,
    boolean isQuiet,
    String name,
    String user,
    String verb,
    String arguments,
    Pattern until,
    String minus,
    Pattern only,
    Pattern without) {
  private static final Pattern FORM =
      Pattern.compile(
          "(finally )?(quietly )?(?:(\\w+) = )?(?:as (\\w+) )?(\\S+)(.*?)"
              + "(?: until /(.+?)/)?(?: minus (\\w+))?(?: only /(.+?)/)?(?: without /(.+?)/)?");

  static Step parse(String text) {
    Matcher parts = FORM.matcher(text);
    if (!parts.matches()) {
      throw new IllegalArgumentException("not a step: " + text);
    }
    return new Step(
        text,
        parts.group(1) != null,
        parts.group(1) != null || parts.group(2) != null,
        parts.group(3),
        parts.group(4),
        parts.group(5),
        parts.group(6).strip(),
        pattern(parts.group(7)),
        parts.group(8),
        pattern(parts.group(9)),
        pattern(parts.group(10)));
  }

  private static Pattern pattern(String text) {
    return text == null ? null : Pattern.compile(text);
  }

  /** Whether a fact is one of those that the step compares. A failure always is. */
  boolean shows(String fact) {
    if (fact.startsWith(Facts.THROWS)) {
      return true;
    }
    return !isQuiet
        && (only == null || only.matcher(fact).find())
        && (without == null || !without.matcher(fact).find());
  }
}
