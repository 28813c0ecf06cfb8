import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/** Counts the words of `input` into `output`, and prints the milliseconds from submission to result. */
public final class TimedCount {
  public static void main(String[] args) throws Exception {
    Job job = Job.getInstance(new GenericOptionsParser(args).getConfiguration());
    job.setMapperClass(TokenCounterMapper.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    FileInputFormat.addInputPath(job, new Path("input"));
    FileOutputFormat.setOutputPath(job, new Path("output"));

    long began = System.nanoTime();
    if (!job.waitForCompletion(true)) {
      System.exit(1);
    }
    System.out.println((System.nanoTime() - began) / 1_000_000);
  }
}
