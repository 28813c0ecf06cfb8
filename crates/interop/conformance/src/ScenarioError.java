/** A mistake in a scenario. It ends the run, as it must never be recorded as an answer. */
final class ScenarioError extends Error {
  private static final long serialVersionUID = 1;

  ScenarioError(String message) {
    super(message);
  }
}
