import java.io.File;
import java.io.IOException;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * Copies FOLDER/input to HDFS, counts its words there, and copies the counts to FOLDER/output. Its
 * maps load a class from -libjars, report that they run and then wait for the test's go-ahead.
 */
public final class WordCount {
  public static void main(String[] commandLine) throws Exception {
    GenericOptionsParser options = new GenericOptionsParser(commandLine);
    String[] args = options.getRemainingArgs();
    Job job = Job.getInstance(options.getConfiguration());
    job.getConfiguration().set("test.folder", args[0]);
    job.setJarByClass(WordCount.class);
    job.setMapperClass(HeldMapper.class);
    job.setReducerClass(IntSumReducer.class);
    job.setNumReduceTasks(2);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    Path input = new Path("input");
    Path output = new Path("output");
    FileInputFormat.addInputPath(job, input);
    FileOutputFormat.setOutputPath(job, output);

    FileSystem hdfs = FileSystem.get(job.getConfiguration());
    hdfs.copyFromLocalFile(new Path(args[0], "input"), input);
    if (!job.waitForCompletion(true)) {
      System.exit(1);
    }
    hdfs.copyToLocalFile(false, output, new Path(args[0], "output"), true);
  }

  public static final class HeldMapper extends TokenCounterMapper {
    @Override
    protected void setup(Context context) throws IOException, InterruptedException {
      try {
        Class.forName("Dependency");
      } catch (ClassNotFoundException missing) {
        throw new IOException("the jar from -libjars is not on the class path", missing);
      }
      String container = System.getenv("CONTAINER_ID");
      System.out.println("mapping in " + container);
      File folder = new File(context.getConfiguration().get("test.folder"));
      new File(folder, "task-" + container).createNewFile();
      while (!new File(folder, "go").exists()) {
        context.progress();
        Thread.sleep(100);
      }
    }
  }
}
