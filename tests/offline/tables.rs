//! The settings of table sinks.

use anyhow::Result;

use crate::Desk;

fn desk(sinks: &str) -> Result<Desk> {
    Desk::with(&[
        ("p.yaml", &format!("name: p\nsource: {{topics: in}}\nsinks:\n  - {sinks}\n")),
        ("in.jsonl", "{\"id\":1}\n"),
    ])
}

#[test]
fn a_mistake_in_a_table_sink_gets_its_line_and_the_way_on() -> Result<()> {
    for (settings, message) in [
        ("table: orders", "a namespace and a name"),
        ("table: a.../b", "a namespace and a name"),
        ("table: a.b, schema: {n: lng}", "did you mean `long`?"),
        ("table: a.b, schema: {n: 'decimal(50, 2)'}", "from 1 to 38 digits"),
        ("table: a.b, schema: {n: 'struct<a: int, A: int>'}", "there twice"),
        ("table: a.b, schema: {n: timestamp_ns}", "not supported until v3"),
        ("table: a.b, partition_by: dai(ts)", "did you mean `day`?"),
        ("table: a.b, partition_by: ['bucket(0, id)']", "such as day(ts) or bucket(16, id)"),
        ("table: a.b, schema: {n: long}, partition_by: day(n)", "cannot be partitioned by day of `n`"),
        ("table: a.b, mode: append, key: id", "a key is for `mode: upsert`"),
        ("table: a.b, properties: {write.parquet.compression-codec: zip}", "must be zstd"),
        ("table: a.b, catalog: {type: glue}", "Expected one of: sql, rest"),
        ("table: a.b, catalog: {type: rest}", "the catalog's URL"),
        ("table: a.b, catalog: {warehuose: x}", "did you mean `warehouse`?"),
        ("table: a.b, catalog: {warehouse: 's3://b/x'}", "the catalog's database"),
    ] {
        desk(&format!("iceberg: {{{settings}}}"))?.run("check p.yaml")?.assert_failed_with(&["p.yaml:4:", message]);
    }
    let twice = desk("iceberg: {table: a.b}\n  - iceberg: {table: a.b}")?;
    twice.run("check p.yaml")?.assert_failed_with(&["p.yaml:5:", "an earlier sink has this table"]);
    let both = desk("iceberg: {table: a.b}\n  - kafka: {topic: out}")?;
    both.run("check p.yaml")?.assert_failed_with(&["choose how often", "checkpoint: {interval: 1m}"]);
    Ok(())
}

#[test]
fn a_mistake_shows_none_of_a_catalogs_secrets() -> Result<()> {
    let catalog =
        "{uri: 'http://localhost', token: hunter2, s3: {secret-access-key: \"hunter3\"}, header.X-Key: 1234567}";
    let outcome = desk(&format!("iceberg: {{catalog: {catalog}, table: b}}"))?.run("check p.yaml")?;
    outcome.assert_failed_with(&["token: ***, s3: {secret-access-key: \"***\"}, header.X-Key: ***}, table: b"]);
    Ok(())
}

#[test]
fn try_shows_a_tables_records_and_makes_no_table() -> Result<()> {
    let desk = desk("iceberg: {table: a.b, schema: {id: 'BIGINT NOT NULL', more: 'Map<string, list<decimal(9,2)>>'}}")?;
    assert_eq!(desk.run("try p.yaml in.jsonl")?.out, "{\"id\":1}\n");
    assert_eq!(desk.0.path().read_dir()?.count(), 2);
    Ok(())
}

#[test]
fn a_mistake_in_a_hudi_sink_gets_its_line_and_the_way_on() -> Result<()> {
    for (settings, message) in [
        ("table: a.b", "path"),
        ("path: 's3://lake'", "the table's own folder"),
        ("path: a/../b", "no `..`"),
        ("path: t, mode: upsert", "Weir only appends to Hudi tables. Use an `iceberg` sink"),
        ("path: t, key: id", "Add `mode: append`"),
        ("path: t, lock: zookeeper", "Expected one of: filesystem, none"),
        ("path: t, schema: {n: uuid}", "`n` is a uuid"),
        ("path: t, schema: {n: 'map<int, int>'}", "whose keys are not strings"),
        ("path: t, schema: {'a-b': int}", "`a-b` has a name of other than"),
        ("path: t, partition_by: day(ts)", "a Hudi table is partitioned by whole columns"),
        ("path: t, store: {s3.regoin: x}", "did you mean `s3.region`?"),
        ("path: t, properties: {hoodie.table.type: MERGE_ON_READ}", "unknown key"),
        ("path: t, properties: {hoodie.keep.max.commits: 30}", "200 by default"),
        ("path: t, properties: {hoodie.parquet.compression.codec: zip}", "must be zstd"),
        ("store: {s3.secret-access-key: hunter2}, path: /", "s3.secret-access-key: ***"),
    ] {
        desk(&format!("hudi: {{{settings}}}"))?.run("check p.yaml")?.assert_failed_with(&["p.yaml:4:", message]);
    }
    let twice = desk("hudi: {path: t}\n  - hudi: {path: ./t/}")?;
    twice.run("check p.yaml")?.assert_failed_with(&["p.yaml:5:", "an earlier sink has this table"]);
    let changes = "name: p\nsource: {topics: in, format: debezium-json}\nsinks:\n  - hudi: {path: t}\n";
    let refusal = Desk::with(&[("p.yaml", changes)])?.run("check p.yaml")?;
    refusal.assert_failed_with(&["p.yaml:4:", "its records are a change stream", "`mode: append`"]);
    Ok(())
}
