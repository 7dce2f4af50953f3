import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Runs a script on a database while Debezium's engine follows it, and writes what Connect's converters make of each change.
 *
 * <p>Arguments: the JDBC URL, the engine's properties, the script, and the file to write. The script has four sections. The
 * engine runs after each of the first three, until it sees the row whose id is 1001, 1002 or 1003. Its second run commits
 * nothing, so the third repeats it. The last section is the query for the table.
 */
public final class Capture {
    private static final List<String> SCHEMAS = new ArrayList<>();
    private static final List<Object> CHANGES = new ArrayList<>();
    private static final JsonConverter JSON = new JsonConverter();
    private static final AvroData AVRO = new AvroData(100);

    private Capture() {}

    public static void main(String[] arguments) throws Exception {
        JSON.configure(Map.of("schemas.enable", true, "replace.null.with.default", false), false);
        Properties settings = new Properties();
        settings.load(Files.newBufferedReader(Path.of(arguments[1])));
        String[] sections = Files.readString(Path.of(arguments[2])).split("\n-- Next:.*\n");
        try (Connection database = DriverManager.getConnection(arguments[0]); Statement sql = database.createStatement()) {
            for (int run = 0; run < 3; run++) {
                for (String statement : sections[run].split(";\n")) {
                    sql.execute(statement);
                }
                follow(settings, 1001 + run, run != 1);
            }
            ObjectMapper mapper = new ObjectMapper();
            List<String> lines = new ArrayList<>();
            lines.add(mapper.writeValueAsString(Map.of("schemas", SCHEMAS, "table", rows(sql.executeQuery(sections[3])))));
            for (Object change : CHANGES) {
                lines.add(mapper.writeValueAsString(change));
            }
            Files.write(Path.of(arguments[3]), lines);
        }
        System.exit(0);
    }

    private static void follow(Properties settings, int lastId, boolean commits) throws Exception {
        CompletableFuture<Void> done = new CompletableFuture<>();
        DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> consumer = (events, committer) -> {
            boolean isDone = false;
            for (ChangeEvent<SourceRecord, SourceRecord> event : events) {
                SourceRecord record = event.value();
                if (record.topic().endsWith(".items")) {
                    CHANGES.add(new Object[] {part(record.keySchema(), record.key()), part(record.valueSchema(), record.value())});
                    isDone |= ((Struct) record.key()).get("id").equals(lastId);
                }
                if (commits) {
                    committer.markProcessed(event);
                }
            }
            if (commits) {
                committer.markBatchFinished();
            }
            if (isDone) {
                done.complete(null);
            }
        };
        try (var engine = DebeziumEngine.create(Connect.class).using(settings).notifying(consumer)
                .using((succeeded, message, error) -> done.completeExceptionally(new IOException(message, error))).build()) {
            new Thread(engine).start();
            done.get(2, TimeUnit.MINUTES);
        }
    }

    private static Map<String, Object> part(Schema schema, Object value) {
        if (value == null) {
            return null;
        }
        String envelope = new String(JSON.fromConnectData("", schema, value), StandardCharsets.UTF_8);
        int payload = envelope.indexOf(",\"payload\":");
        org.apache.avro.Schema avro = AVRO.fromConnectSchema(schema);
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try {
            new GenericDatumWriter<>(avro).write(AVRO.fromConnectData(schema, value), EncoderFactory.get().directBinaryEncoder(bytes, null));
        } catch (IOException error) {
            throw new IllegalStateException(error);
        }
        Map<String, Object> part = new LinkedHashMap<>();
        part.put("schema", number(envelope.substring("{\"schema\":".length(), payload)));
        part.put("payload", envelope.substring(payload + ",\"payload\":".length(), envelope.length() - 1));
        part.put("avro_schema", number(avro.toString()));
        part.put("avro", HexFormat.of().formatHex(bytes.toByteArray()));
        return part;
    }

    private static int number(String schema) {
        if (!SCHEMAS.contains(schema)) {
            SCHEMAS.add(schema);
        }
        return SCHEMAS.indexOf(schema);
    }

    /** Without their nulls. */
    private static List<Map<String, String>> rows(ResultSet results) throws SQLException {
        List<Map<String, String>> rows = new ArrayList<>();
        while (results.next()) {
            Map<String, String> row = new LinkedHashMap<>();
            for (int column = 1; column <= results.getMetaData().getColumnCount(); column++) {
                if (results.getString(column) != null) {
                    row.put(results.getMetaData().getColumnLabel(column), results.getString(column));
                }
            }
            rows.add(row);
        }
        return rows;
    }
}
