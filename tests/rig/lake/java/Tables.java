import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.io.DataWriter;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.util.ByteBuffers;

/** What another engine does with a table, through Iceberg's Java library: CATALOG TABLE (rows | compact). */
public final class Tables {
    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper();
        Map<String, String> settings = json.readValue(args[0], new TypeReference<>() {});
        if (settings.replace("type", "sql", "jdbc")) settings.put("uri", "jdbc:" + settings.get("uri"));
        else settings.put("io-impl", "org.apache.iceberg.hadoop.HadoopFileIO");
        var catalog = CatalogUtil.buildIcebergCatalog(settings.remove("name"), settings, new Configuration());
        Table table = catalog.loadTable(TableIdentifier.parse(args[1]));
        List<Record> rows = new ArrayList<>();
        for (Record read : IcebergGenerics.read(table).build()) {
            // With deletes it has a position too.
            Record row = GenericRecord.create(table.schema());
            table.schema().columns().forEach(column -> row.setField(column.name(), read.getField(column.name())));
            rows.add(row);
        }
        if (args[2].equals("compact")) compact(table, rows);
        json.writeValue(System.out, spelled(rows));
        System.exit(0);
    }

    /** Leaves one file for each partition, with no deletes, and removes all earlier snapshots and their files. */
    private static void compact(Table table, List<Record> rows) throws IOException {
        var rewrite = table.newRewrite().validateFromSnapshot(table.currentSnapshot().snapshotId());
        for (FileScanTask task : table.newScan().planFiles()) {
            rewrite.deleteFile(task.file());
            task.deletes().forEach(rewrite::deleteFile);
        }
        java.util.Collections.reverse(rows);
        Map<PartitionKey, List<Record>> partitions = new HashMap<>();
        for (Record row : rows) {
            var partition = new PartitionKey(table.spec(), table.schema());
            partition.partition(new InternalRecordWrapper(table.schema().asStruct()).wrap(row));
            partitions.computeIfAbsent(partition, key -> new ArrayList<>()).add(row);
        }
        for (var partition : partitions.entrySet()) {
            var file = table.io().newOutputFile(table.locationProvider().newDataLocation(UUID.randomUUID() + ".parquet"));
            DataWriter<Record> writer = Parquet.writeData(file).forTable(table)
                    .createWriterFunc(GenericParquetWriter::create).withPartition(partition.getKey()).build();
            writer.write(partition.getValue());
            writer.close();
            rewrite.addFile(writer.toDataFile());
        }
        rewrite.commit();
        table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1).commit();
    }

    /** As Weir's docs spell it in JSON. */
    private static Object spelled(Object value) {
        Map<String, Object> members = new LinkedHashMap<>();
        if (value instanceof Record row) row.struct().fields().forEach(field -> members.put(field.name(), spelled(row.getField(field.name()))));
        else if (value instanceof Map<?, ?> map) map.forEach((key, own) -> members.put(key.toString(), spelled(own)));
        else if (value instanceof List<?> items) return items.stream().map(Tables::spelled).toList();
        else if (value instanceof ByteBuffer bytes) return spelled(ByteBuffers.toByteArray(bytes));
        else if (value instanceof byte[] bytes) return Base64.getEncoder().encodeToString(bytes);
        else if (value instanceof LocalTime time) return DateTimeFormatter.ISO_LOCAL_TIME.format(time);
        else if (value instanceof LocalDateTime time) return DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(time);
        else if (value instanceof OffsetDateTime time) return DateTimeFormatter.ISO_OFFSET_DATE_TIME.format(time);
        else if (value instanceof java.math.BigDecimal number) return number.toPlainString();
        else return value == null || value instanceof Number || value instanceof Boolean ? value : value.toString();
        return members;
    }
}
