import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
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
        Map<PartitionKey, List<Record>> partitions = new HashMap<>();
        for (Record row : rows.reversed()) {
            var partition = new PartitionKey(table.spec(), table.schema());
            partition.partition(new InternalRecordWrapper(table.schema().asStruct()).wrap(row));
            partitions.computeIfAbsent(partition, _ -> new ArrayList<>()).add(row);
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
        return switch (value) {
            case Record row -> {
                row.struct().fields().forEach(field -> members.put(field.name(), spelled(row.getField(field.name()))));
                yield members;
            }
            case Map<?, ?> map -> {
                map.forEach((key, own) -> members.put(key.toString(), spelled(own)));
                yield members;
            }
            case List<?> items -> items.stream().map(Tables::spelled).toList();
            case ByteBuffer bytes -> spelled(ByteBuffers.toByteArray(bytes));
            case byte[] bytes -> Base64.getEncoder().encodeToString(bytes);
            case LocalTime time -> DateTimeFormatter.ISO_LOCAL_TIME.format(time);
            case LocalDateTime time -> DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(time);
            case OffsetDateTime time -> DateTimeFormatter.ISO_OFFSET_DATE_TIME.format(time);
            case BigDecimal number -> number.toPlainString();
            case Number _, Boolean _ -> value;
            case null -> null;
            default -> value.toString();
        };
    }
}
