import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.LongAdder;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.shuffle.ExternalBlockHandler;

/**
 * For the benchmark of the shuffle service. An empty SECRET means neither authentication nor encryption.
 *
 * <pre>
 * serve PORT SECRET
 * fetch PORT,PORT SECRET APPLICATION FOLDER BLOCK_BYTES SECONDS ROUNDS
 * </pre>
 *
 * The first runs Spark's own service. The second fetches the same files from each port in turn, and after each turn
 * prints the port, the bytes fetched and the seconds taken.
 */
public final class ShuffleLoad {
  private static final int MAPS = 32;
  private static final int MAP_BYTES = 4 << 20;
  private static final int REDUCERS_AT_ONCE = 4;
  /** The JVMs compile their code meanwhile. */
  private static final int WARM_UP_TURNS = 3;

  public static void main(String[] args) throws Exception {
    String secret = args[2].isEmpty() ? null : args[2];
    var settings = Map.of("spark.network.crypto.enabled", "true", "spark.shuffle.io.numConnectionsPerPeer", "" + REDUCERS_AT_ONCE);
    if (args[0].equals("serve")) {
      serve(Integer.parseInt(args[1]), secret, settings);
    }
    var services = new ArrayList<Blocks>();
    for (var port : args[1].split(",")) {
      services.add(new Blocks(Integer.parseInt(port), args[3], args[4], secret, settings));
    }
    int blockBytes = Integer.parseInt(args[5]);
    var sizes = new int[MAP_BYTES / blockBytes];
    Arrays.fill(sizes, blockBytes);
    for (int map = 0; map < MAPS; map++) {
      services.get(0).writeMap(0, map, sizes);
    }

    long nanos = Long.parseLong(args[6]) * 1_000_000_000L;
    for (var service : services) {
      service.register();
      fetchFor(service, sizes, WARM_UP_TURNS * nanos);
    }
    System.out.println("warm");
    for (int round = 0; round < Integer.parseInt(args[7]); round++) {
      for (var service : services) {
        long began = System.nanoTime();
        long bytes = fetchFor(service, sizes, nanos);
        System.out.println(service.port + " " + bytes + " " + (System.nanoTime() - began) / 1e9);
      }
    }
    System.exit(0);
  }

  private static void serve(int port, String secret, Map<String, String> settings) throws Exception {
    var conf = Blocks.conf(settings);
    List<TransportServerBootstrap> bootstraps =
        secret == null ? List.of() : List.of(new AuthServerBootstrap(conf, Blocks.holder(secret)));
    new TransportContext(conf, new ExternalBlockHandler(conf, null)).createServer(Blocks.HOST, port, bootstraps);
    System.out.println("serving");
    Thread.currentThread().join();
  }

  /** As a reducer does, each request asks for one partition of every map. */
  private static long fetchFor(Blocks blocks, int[] sizes, long nanos) throws Exception {
    long deadline = System.nanoTime() + nanos;
    var bytes = new LongAdder();
    var reducers = new ArrayList<Callable<Void>>();
    for (int reducer = 0; reducer < REDUCERS_AT_ONCE; reducer++) {
      int first = reducer;
      reducers.add(() -> {
        for (int turn = first; System.nanoTime() < deadline; turn += REDUCERS_AT_ONCE) {
          int partition = turn % sizes.length;
          var ids = new String[MAPS];
          Arrays.setAll(ids, map -> "shuffle_0_" + map + "_" + partition);
          blocks.fetch(ids, null, (id, block) -> bytes.add(block.size()));
        }
        return null;
      });
    }
    var threads = Executors.newFixedThreadPool(REDUCERS_AT_ONCE, work -> {
      var thread = new Thread(work);
      thread.setDaemon(true);
      return thread;
    });
    for (var reducer : threads.invokeAll(reducers)) {
      reducer.get();
    }
    threads.shutdown();
    return bytes.sum();
  }
}
