import java.util.concurrent.Callable;

/** What a step does. It returns one of Hadoop's records, a map or list of them, or null. */
record Action(Callable<Object> call, boolean isRepeatable, boolean onlyLooks) {
  static Action once(Callable<Object> call) {
    return new Action(call, false, false);
  }

  static Action look(Callable<Object> call) {
    return new Action(call, true, true);
  }

  /** It changes something the first time, and then only looks. */
  static Action follow(Callable<Object> call) {
    return new Action(call, true, false);
  }
}
