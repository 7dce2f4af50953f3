import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink that reads and keeps nothing, so that Kafka's own Connect worker has a connector to manage. */
public class Discard extends SinkConnector {
  private Map<String, String> settings;

  @Override public String version() { return "1"; }
  @Override public void start(Map<String, String> settings) { this.settings = settings; }
  @Override public Class<? extends Task> taskClass() { return Reader.class; }
  @Override public List<Map<String, String>> taskConfigs(int most) { return Collections.singletonList(settings); }
  @Override public void stop() {}

  @Override public ConfigDef config() {
    return new ConfigDef().define("ttl", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "Required, and unused.");
  }

  public static class Reader extends SinkTask {
    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> settings) {}
    @Override public void put(Collection<SinkRecord> records) {}
    @Override public void stop() {}
  }
}
