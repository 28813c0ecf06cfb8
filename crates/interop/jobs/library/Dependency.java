/** Stands in a jar of its own, which reaches MapReduce's tasks only through -libjars. */
public final class Dependency {}
