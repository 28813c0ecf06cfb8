import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.Map;
import java.util.Queue;
import java.util.TreeSet;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Writes each number below the one in the file `offered` to the file `storm`, at least once. */
public final class Relay {
  public static void main(String[] args) throws Exception {
    var topology = new TopologyBuilder();
    topology.setSpout("numbers", new Numbers(args[0]));
    // By field, so that an unbroken run of numbers has passed through both workers.
    topology.setBolt("writer", new Writer(args[0]), 2).fieldsGrouping("numbers", new Fields("number"));
    var conf = new Config();
    conf.setNumWorkers(2);
    conf.setMaxSpoutPending(1000);
    StormSubmitter.submitTopology("relay", conf, topology.createTopology());
  }

  /** As a Kafka spout would, it replays what fails, and resumes from the offset that it committed. */
  private static final class Numbers extends BaseRichSpout {
    private static final long serialVersionUID = 1;
    private final String folder;
    private transient SpoutOutputCollector output;
    private transient TreeSet<Long> unacknowledged;
    private transient Queue<Long> failed;
    private long next;

    Numbers(String folder) {
      this.folder = folder;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector output) {
      this.output = output;
      unacknowledged = new TreeSet<>();
      failed = new ArrayDeque<>();
      next = Files.exists(Path.of(folder, "offset")) ? read("offset") : 0;
    }

    @Override
    public void nextTuple() {
      Long number = failed.poll();
      if (number == null && next < read("offered")) {
        number = next++;
        unacknowledged.add(number);
      }
      if (number != null) {
        output.emit(new Values(number), number);
      }
    }

    @Override
    public void ack(Object number) {
      unacknowledged.remove(number);
      long offset = unacknowledged.isEmpty() ? next : unacknowledged.first();
      try {
        Path draft = Path.of(folder, "offset-" + ProcessHandle.current().pid());
        Files.writeString(draft, Long.toString(offset));
        Files.move(draft, Path.of(folder, "offset"), StandardCopyOption.ATOMIC_MOVE);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    @Override
    public void fail(Object number) {
      failed.add((Long) number);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("number"));
    }

    private long read(String file) {
      try {
        return Long.parseLong(Files.readString(Path.of(folder, file)));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }

  private static final class Writer extends BaseBasicBolt {
    private static final long serialVersionUID = 1;
    private final String folder;

    Writer(String folder) {
      this.folder = folder;
    }

    @Override
    public void execute(Tuple tuple, BasicOutputCollector output) {
      try {
        Files.writeString(Path.of(folder, "storm"), tuple.getLong(0) + "\n", StandardOpenOption.APPEND);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
