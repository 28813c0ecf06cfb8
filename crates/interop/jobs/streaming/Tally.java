import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * Adds up the numbers below the one in the file `offered`, for ever. Each line of the file `flink`
 * has a number and the sum so far, which is right only if every number was counted exactly once.
 */
public final class Tally {
  public static void main(String[] args) throws Exception {
    String folder = args[0];
    var flink = StreamExecutionEnvironment.getExecutionEnvironment().setParallelism(1);
    flink.fromSequence(0, Long.MAX_VALUE - 1)
        .map(number -> waitUntilOffered(folder, number))
        .keyBy(number -> 0)
        .map(new Add(folder))
        .sinkTo(new DiscardingSink<>());
    flink.execute("tally");
  }

  private static Long waitUntilOffered(String folder, Long number) throws Exception {
    while (number >= Long.parseLong(Files.readString(Path.of(folder, "offered")))) {
      Thread.sleep(100);
    }
    return number;
  }

  private static final class Add extends RichMapFunction<Long, Long> implements CheckpointListener {
    private static final long serialVersionUID = 1;
    private final String folder;
    private transient ValueState<Long> sum;

    Add(String folder) {
      this.folder = folder;
    }

    @Override
    public void open(OpenContext context) {
      sum = getRuntimeContext().getState(new ValueStateDescriptor<>("sum", Long.class));
    }

    @Override
    public Long map(Long number) throws Exception {
      sum.update(number + (sum.value() == null ? 0 : sum.value()));
      Files.writeString(Path.of(folder, "flink"), number + " " + sum.value() + "\n", StandardOpenOption.APPEND);
      return number;
    }

    @Override
    public void notifyCheckpointComplete(long id) throws Exception {
      Path draft = Files.writeString(Path.of(folder, "checkpoint.new"), Long.toString(id));
      Files.move(draft, Path.of(folder, "checkpoint"), StandardCopyOption.ATOMIC_MOVE);
    }
  }
}
