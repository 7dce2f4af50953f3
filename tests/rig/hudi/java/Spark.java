import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.spark.sql.SparkSession;

/** Spark with Hudi. It answers each line of SQL with a line of JSON: the rows, or the text of an error. */
public final class Spark {
  private Spark() {}

  public static void main(String[] arguments) throws Exception {
    var answers = System.out;
    System.setOut(System.err);
    var spark =
        SparkSession.builder()
            .master("local[1]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.ui.enabled", false)
            .config("spark.serializer", "org.apache.spark.serializer.KryoSerializer")
            .config("spark.sql.extensions", "org.apache.spark.sql.hudi.HoodieSparkSessionExtension")
            .config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.hudi.catalog.HoodieCatalog")
            // Without it, Hudi cannot write a null in a list.
            .config("spark.hadoop.parquet.avro.write-old-list-structure", false)
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.shuffle.partitions", 1)
            .config("spark.sql.jsonGenerator.ignoreNullFields", false)
            .getOrCreate();
    spark.sparkContext().setLogLevel("WARN");
    // Its server would listen on every interface.
    spark.sql("SET hoodie.embed.timeline.server=false");
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String sql; (sql = lines.readLine()) != null; ) {
      try {
        answers.println(spark.sql(sql).toJSON().collectAsList());
      } catch (Exception | LinkageError error) {
        error.printStackTrace();
        answers.println(new ObjectMapper().writeValueAsString(error.toString()));
      }
    }
    System.exit(0);
  }
}
