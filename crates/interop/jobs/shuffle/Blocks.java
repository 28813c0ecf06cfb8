import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;
import java.util.zip.Adler32;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.shuffle.*;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** One executor's files, and Spark's own client to fetch them with. */
final class Blocks implements AutoCloseable {
  static final String HOST = "127.0.0.1";
  static final String EXECUTOR = "1";
  private static final int SUB_DIRS = 64;

  final ExternalBlockStoreClient client;
  final int port;
  final String[] dirs;

  /** `secret` is null for an application that does not authenticate. */
  Blocks(int port, String application, String folder, String secret, Map<String, String> settings) {
    this.port = port;
    dirs = new String[] {folder + "/blockmgr-a", folder + "/blockmgr-b"};
    client = new ExternalBlockStoreClient(conf(settings), holder(secret), secret != null, 120_000);
    client.init(application);
  }

  static TransportConf conf(Map<String, String> settings) {
    var all = new HashMap<>(settings);
    all.put("spark.shuffle.io.maxRetries", "0");
    all.put("spark.network.crypto.saslFallback", "false");
    return new TransportConf("shuffle", new MapConfigProvider(all));
  }

  static SecretKeyHolder holder(String secret) {
    return new SecretKeyHolder() {
      public String getSaslUser(String application) {
        return "sparkSaslUser";
      }

      public String getSecretKey(String application) {
        return secret;
      }
    };
  }

  static byte[] content(long map, int partition, int size) {
    var bytes = new byte[size];
    new Random(map * 1000 + partition).nextBytes(bytes);
    return bytes;
  }

  void register() throws Exception {
    client.registerWithShuffleServer(HOST, port, EXECUTOR, new ExecutorShuffleInfo(dirs, SUB_DIRS, "sort"));
  }

  Path path(String name) throws IOException {
    var path = Path.of(ExecutorDiskUtils.getFilePath(dirs, SUB_DIRS, name));
    Files.createDirectories(path.getParent());
    return path;
  }

  void writeMap(int shuffle, long map, int... sizes) throws IOException {
    var stem = "shuffle_" + shuffle + "_" + map + "_0";
    try (var data = Files.newOutputStream(path(stem + ".data"));
        var index = new DataOutputStream(Files.newOutputStream(path(stem + ".index")));
        var checksums = new DataOutputStream(Files.newOutputStream(path(stem + ".checksum.ADLER32")))) {
      long offset = 0;
      index.writeLong(offset);
      for (int partition = 0; partition < sizes.length; partition++) {
        var bytes = content(map, partition, sizes[partition]);
        data.write(bytes);
        index.writeLong(offset += bytes.length);
        checksums.writeLong(checksum(bytes));
      }
    }
  }

  static long checksum(byte[] bytes) {
    var checksum = new Adler32();
    checksum.update(bytes);
    return checksum.getValue();
  }

  /** Gives each block to `receiver`, and returns when all have come. `files` may be null. */
  void fetch(String[] ids, DownloadFileManager files, BiConsumer<String, ManagedBuffer> receiver) throws Exception {
    var done = new CompletableFuture<Void>();
    var missing = new AtomicInteger(ids.length);
    client.fetchBlocks(HOST, port, EXECUTOR, ids, new BlockFetchingListener() {
      public void onBlockFetchSuccess(String id, ManagedBuffer block) {
        receiver.accept(id, block);
        if (missing.decrementAndGet() == 0) {
          done.complete(null);
        }
      }

      public void onBlockFetchFailure(String id, Throwable failure) {
        done.completeExceptionally(failure);
      }
    }, files);
    done.get(120, TimeUnit.SECONDS);
  }

  static byte[] bytesOf(ManagedBuffer block) {
    try {
      ByteBuffer buffer = block.nioByteBuffer();
      var bytes = new byte[buffer.remaining()];
      buffer.get(bytes);
      return bytes;
    } catch (IOException failure) {
      throw new AssertionError(failure);
    }
  }

  public void close() {
    client.close();
  }
}
