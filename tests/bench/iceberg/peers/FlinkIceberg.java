package peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.iceberg.DistributionMode;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;

/**
 * Orders from Kafka into an existing table, as a Flink expert would write it: one streaming pass over each record, no
 * shuffle, no copies, no checksum files. The arguments are the broker, the topic, and the folder of the catalog.
 */
public final class FlinkIceberg {
    public static void main(String[] args) throws Exception {
        var settings = new Configuration();
        settings.setString("parallelism.default", System.getProperty("parallelism", "2"));
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("execution.checkpointing.interval", "60s");
        settings.setString("execution.checkpointing.dir", "file://" + args[2] + "/checkpoints");
        settings.setString("restart-strategy.type", "none");
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("rest.bind-port", "0");
        var hadoop = new org.apache.hadoop.conf.Configuration();
        hadoop.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
        var catalog = Map.of("uri", "jdbc:sqlite:" + args[2] + "/catalog.db", "warehouse", "file://" + args[2]);
        var table = TableLoader.fromCatalog(CatalogLoader.custom("lake", catalog, hadoop, "org.apache.iceberg.jdbc.JdbcCatalog"),
                TableIdentifier.parse("shop.orders"));
        table.open();

        var source = KafkaSource.<RowData>builder()
                .setBootstrapServers(args[0]).setTopics(args[1]).setProperties(Tuning.consumer())
                .setStartingOffsets(OffsetsInitializer.earliest()).setBounded(OffsetsInitializer.latest())
                .setValueOnlyDeserializer(new Decode()).build();
        var env = StreamExecutionEnvironment.createLocalEnvironment(settings);
        var type = InternalTypeInfo.of(FlinkSchemaUtil.convert(table.loadTable().schema()));
        FlinkSink.forRowData(env.fromSource(source, WatermarkStrategy.noWatermarks(), "orders", type))
                .tableLoader(table).distributionMode(DistributionMode.NONE).append();
        env.execute();
        System.exit(0);
    }

    static final class Decode extends AbstractDeserializationSchema<RowData> {
        private static final JsonFactory JSON = new JsonFactory();

        @Override
        public RowData deserialize(byte[] json) throws IOException {
            try (JsonParser parser = JSON.createParser(json)) {
                parser.nextToken();
                return object(parser, 9);
            }
        }

        private static RowData object(JsonParser parser, int columns) throws IOException {
            var row = new GenericRowData(columns);
            while (parser.nextToken() == JsonToken.FIELD_NAME) {
                String name = parser.currentName();
                parser.nextToken();
                switch (name) {
                    case "order_id", "country" -> row.setField(0, StringData.fromString(parser.getText()));
                    case "zip" -> row.setField(1, StringData.fromString(parser.getText()));
                    case "customer_id" -> row.setField(1, parser.getLongValue());
                    case "product_id" -> row.setField(2, parser.getLongValue());
                    case "quantity" -> row.setField(3, parser.getIntValue());
                    case "amount" -> row.setField(4, decimal(parser.getDecimalValue()));
                    case "currency" -> row.setField(5, StringData.fromString(parser.getText()));
                    case "status" -> row.setField(6, StringData.fromString(parser.getText()));
                    case "shipping" -> row.setField(7, object(parser, 2));
                    case "ts" -> row.setField(8, TimestampData.fromEpochMillis(parser.getLongValue()));
                    default -> parser.skipChildren();
                }
            }
            return row;
        }

        private static DecimalData decimal(BigDecimal amount) {
            return DecimalData.fromUnscaledLong(amount.movePointRight(2).longValueExact(), 12, 2);
        }
    }
}
