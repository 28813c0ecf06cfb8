import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream.SyncFlag;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.LogAggregationContext;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** What a user does with Hadoop's client. Each argument is a step: a verb, and words for it. */
public final class Steps {
  private static final String RENEWER = "yarn";

  private final YarnConfiguration conf = new YarnConfiguration();
  private final DistributedFileSystem files;

  private Steps() throws Exception {
    files = (DistributedFileSystem) FileSystem.get(conf);
  }

  public static void main(String[] steps) throws Exception {
    var user = new Steps();
    for (String step : steps) {
      user.take(step.split(" ", 3));
    }
  }

  private void take(String[] words) throws Exception {
    var path = new Path(words[1]);
    switch (words[0]) {
      case "mkdir" -> files.mkdirs(path);
      case "chmod" -> files.setPermission(path, new FsPermission(Short.parseShort(words[2], 8)));
      case "chgrp" -> files.setOwner(path, null, words[2]);
      case "zone" -> files.createEncryptionZone(path, KeyServer.KEY);
      case "write" -> {
        try (var output = files.create(path)) {
          output.write(words[2].getBytes(StandardCharsets.UTF_8));
        }
      }
      case "write-and-die" -> {
        var output = (HdfsDataOutputStream) files.create(path);
        output.write(words[2].getBytes(StandardCharsets.UTF_8));
        output.hsync(EnumSet.of(SyncFlag.UPDATE_LENGTH));
        // An ordinary exit would close the file.
        Runtime.getRuntime().halt(0);
      }
      case "stat" -> System.out.println(files.getFileStatus(path).getModificationTime());
      case "save-tokens" -> tokens().writeTokenStorageFile(path, conf);
      case "cancel-tokens" -> {
        for (var token : Credentials.readTokenStorageFile(path, conf).getAllTokens()) {
          token.cancel(conf);
        }
      }
      case "submit" -> submit(files.makeQualified(path), words[2]);
      default -> throw new IllegalArgumentException(words[0]);
    }
  }

  private Credentials tokens() throws Exception {
    var credentials = new Credentials();
    files.addDelegationTokens(RENEWER, credentials);
    return credentials;
  }

  /** The master runs {@code command}, with {@code source} as its file {@code data}. */
  private void submit(Path source, String command) throws Exception {
    try (var yarn = YarnClient.createYarnClient()) {
      yarn.init(conf);
      yarn.start();
      var context = yarn.createApplication().getApplicationSubmissionContext();
      var status = files.getFileStatus(source);
      var data =
          LocalResource.newInstance(
              URL.fromPath(source),
              LocalResourceType.FILE,
              LocalResourceVisibility.APPLICATION,
              status.getLen(),
              status.getModificationTime());
      var tokens = new DataOutputBuffer();
      tokens().writeTokenStorageToStream(tokens);
      context.setAMContainerSpec(
          ContainerLaunchContext.newInstance(
              Map.of("data", data),
              Map.of(),
              List.of(command),
              null,
              ByteBuffer.wrap(tokens.getData(), 0, tokens.getLength()),
              null));
      context.setResource(Resource.newInstance(128, 1));
      context.setMaxAppAttempts(1);
      context.setLogAggregationContext(
          LogAggregationContext.newInstance(null, "hprof", "rolled", null));
      yarn.submitApplication(context);
    }
  }
}
