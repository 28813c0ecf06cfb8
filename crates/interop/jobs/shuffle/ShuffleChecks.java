import java.io.ByteArrayOutputStream;
import java.io.File;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.network.shuffle.*;
import org.apache.spark.network.shuffle.checksum.Cause;
import org.apache.spark.network.util.TransportConf;

/**
 * Usage: PORT SPARK_MAJOR OPEN_APPLICATION ITS_FOLDER SECRET_APPLICATION ITS_FOLDER ITS_SECRET.
 * Makes each call of Spark's own client, under each form of authentication and encryption.
 */
public final class ShuffleChecks {
  private static final String CRYPTO = "spark.network.crypto.";
  /** Around the sizes of a cipher's segments and of the service's batches. */
  private static final int[] SIZES = {1, 0, 32_720, 32_752, 65_536, 200_001, 17};
  /** Spark's map ids are those of tasks, and need all 64 bits. */
  private static final long LATE_MAP = 5_000_000_000L;

  public static void main(String[] args) {
    try {
      run(Integer.parseInt(args[0]), Integer.parseInt(args[1]), args[2], args[3], args[4], args[5], args[6]);
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static void run(int port, int major, String open, String openFolder, String closed, String folder, String secret)
      throws Exception {
    everyCall("no authentication", new Blocks(port, open, openFolder, null, Map.of()));
    everyCall("SASL", new Blocks(port, closed, folder, secret, Map.of()));
    everyCall("SASL's encryption", new Blocks(port, closed, folder, secret, Map.of("spark.authenticate.enableSaslEncryption", "true")));
    for (var version : new String[] {"1", "2"}) {
      for (var cipher : new String[] {"AES/CTR/NoPadding", "AES/GCM/NoPadding"}) {
        var settings = Map.of(CRYPTO + "enabled", "true", CRYPTO + "authEngineVersion", version, CRYPTO + "cipher", cipher);
        var blocks = new Blocks(port, closed, folder, secret, settings);
        if (major == 3 && cipher.contains("GCM")) {
          // This client decrypts only the first message of a connection, whoever sends it.
          blocks.register();
        } else {
          everyCall(cipher + " of version " + version, blocks);
        }
      }
    }
    try (var blocks = new Blocks(port, open, openFolder, null, Map.of("spark.shuffle.useOldFetchProtocol", "true"))) {
      expect("the old protocol", Blocks.content(0, 2, SIZES[2]), fetch(blocks, null, "shuffle_3_0_2"));
    }

    var engine = Map.of(CRYPTO + "enabled", "true");
    var block = "shuffle_3_0_0";
    refused("does not", () -> fetch(new Blocks(port, closed, folder, null, Map.of()), null, block));
    refused("Authentication failed", () -> fetch(new Blocks(port, closed, folder, "guess", Map.of()), null, block));
    refused("Authentication failed", () -> fetch(new Blocks(port, closed, folder, "guess", engine), null, block));
    refused("did not give this node a secret", () -> fetch(new Blocks(port, open, openFolder, secret, engine), null, block));
    var trespasser = new Blocks(port, closed, folder, secret, engine);
    refused("not authorized for application", () -> {
      var factory = BlockStoreClient.class.getDeclaredField("clientFactory");
      factory.setAccessible(true);
      var connection = ((org.apache.spark.network.client.TransportClientFactory) factory.get(trespasser.client))
          .createClient(Blocks.HOST, port);
      var request = new org.apache.spark.network.shuffle.protocol.OpenBlocks(open, Blocks.EXECUTOR, new String[] {block});
      return connection.sendRpcSync(request.toByteBuffer(), 120_000);
    });
  }

  private static void everyCall(String how, Blocks blocks) throws Exception {
    System.out.println("trying " + how);
    blocks.writeMap(3, 0, SIZES);
    blocks.writeMap(3, LATE_MAP, SIZES);
    Files.write(blocks.path("rdd_4_2"), Blocks.content(4, 2, 5000));
    blocks.register();

    var ids = new String[2 * SIZES.length];
    var all = new ByteArrayOutputStream();
    for (int i = 0; i < ids.length; i++) {
      long map = i < SIZES.length ? 0 : LATE_MAP;
      int partition = i % SIZES.length;
      ids[i] = "shuffle_3_" + map + "_" + partition;
      all.write(Blocks.content(map, partition, SIZES[partition]));
    }
    expect("single blocks", all.toByteArray(), fetch(blocks, null, ids));
    expect("ranges", all.toByteArray(), fetch(blocks, null, "shuffle_3_0_0_7", "shuffle_3_" + LATE_MAP + "_0_7"));
    expect("blocks saved to disk", all.toByteArray(), fetch(blocks, new ToDisk(), ids));
    expect("a cached block", Blocks.content(4, 2, 5000), fetch(blocks, null, "rdd_4_2"));
    refused("shuffle_3_9_0.index", () -> fetch(blocks, null, "shuffle_3_9_0"));
    refused("no such partition", () -> fetch(blocks, new ToDisk(), "shuffle_3_0_7"));

    var dirs = new CompletableFuture<Map<String, String[]>>();
    blocks.client.getHostLocalDirs(Blocks.HOST, blocks.port, new String[] {Blocks.EXECUTOR}, dirs);
    expect("its folders", blocks.dirs, dirs.get().get(Blocks.EXECUTOR));
    long intact = Blocks.checksum(Blocks.content(0, 2, SIZES[2]));
    expect("an intact block", Cause.CHECKSUM_VERIFY_PASS, diagnose(blocks, intact));
    expect("a block that changed on the way", Cause.NETWORK_ISSUE, diagnose(blocks, intact + 1));

    // The second request takes several segments, or blocks, of each cipher.
    for (int absent : new int[] {0, 10_000}) {
      Files.write(blocks.path("rdd_4_2"), new byte[1]);
      var names = new String[absent + 1];
      Arrays.setAll(names, i -> "rdd_4_" + (i + 2));
      expect("blocks removed", 1, blocks.client.removeBlocks(Blocks.HOST, blocks.port, Blocks.EXECUTOR, names).get());
      expect("whether the block is left", false, Files.exists(blocks.path("rdd_4_2")));
    }
    blocks.close();
  }

  private static Cause diagnose(Blocks blocks, long checksum) {
    return blocks.client.diagnoseCorruption(Blocks.HOST, blocks.port, Blocks.EXECUTOR, 3, 0, 2, checksum, "ADLER32");
  }

  /** The blocks, one after another. */
  private static byte[] fetch(Blocks blocks, DownloadFileManager files, String... ids) throws Exception {
    var fetched = new ConcurrentHashMap<String, byte[]>();
    blocks.fetch(ids, files, (id, block) -> fetched.put(id, Blocks.bytesOf(block)));
    var all = new ByteArrayOutputStream();
    for (var id : ids) {
      all.write(fetched.get(id));
    }
    return all.toByteArray();
  }

  private static final class ToDisk implements DownloadFileManager {
    public DownloadFile createTempFile(TransportConf conf) {
      return new SimpleDownloadFile(new File("download-" + java.util.UUID.randomUUID()), conf);
    }

    public boolean registerTempFileToClean(DownloadFile file) {
      return true;
    }
  }

  private static void expect(String what, Object expected, Object actual) {
    if (!java.util.Objects.deepEquals(expected, actual)) {
      throw new AssertionError(what + ": expected " + expected + ", found " + actual);
    }
  }

  private static void refused(String words, Callable<?> call) {
    try {
      call.call();
    } catch (Exception refusal) {
      if (refusal.toString().contains(words)) {
        return;
      }
      throw new AssertionError("expected a refusal with " + words, refusal);
    }
    throw new AssertionError("expected a refusal with " + words + ", but the call succeeded");
  }
}
