//! Beside Hudi's own writer and table services, in Spark.

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    hudi::{Hudi, Spark},
    lake::Table,
};

use super::{assert_is_tidy, columns::every_type, files_of, short_timeline};
use crate::{
    job::assert_mentions,
    tables::{by_id, commits::crash_between_commits, hudi_job, ids, messages, write_ids},
};

fn spark() -> Result<Spark> {
    let mut spark = Spark::start()?;
    spark.sql("SET hoodie.metadata.enable=false")?;
    Ok(spark)
}

/// Makes `t` the name of a table that exists, or with columns and properties creates it.
fn name_t(spark: &mut Spark, table: &Hudi, (columns, rest): (&str, &str)) -> Result<()> {
    spark.sql("DROP TABLE IF EXISTS t")?;
    spark.sql(&format!("CREATE TABLE t {columns} USING hudi {rest} LOCATION '{}'", table.path)).map(drop)
}

fn keys_and_partitions(spark: &mut Spark, table: &Hudi) -> Result<Vec<Value>> {
    spark.select("_hoodie_record_key, _hoodie_partition_path", table, "ORDER BY id")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn spark_reads_every_type_and_updates_rows_in_weirs_files_under_the_same_keys() -> Result<()> {
    let mut spark = spark()?;
    for (key, partitions) in [
        (json!("id"), Value::Null),
        (json!("id"), json!("day")),
        (json!("id"), json!(["flag", "count"])),
        (json!(["id", "name", "day"]), json!("tag")),
    ] {
        let (mut settings, rows) = every_type();
        (settings["mode"], settings["key"], settings["partition_by"]) = ("append".into(), key, partitions.clone());
        let (job, table) = hudi_job(settings)?;
        job.write(0, &rows[1..])?;
        job.run_to_end()?;
        assert_eq!(messages(&job)?, [""; 0]);
        let (before, places) = (by_id(spark.rows(&table)?), keys_and_partitions(&mut spark, &table)?);
        for column in ["id", "flag", "count", "ratio", "day", "name", "code", "blob", "sizes", "stock", "to"] {
            assert_eq!([&before[0][column], &before[1][column]], [&rows[1][column], &rows[2][column]], "{partitions}");
        }
        let exact =
            "string(price) p, string(wealth) w, string(digits_18) d, string(local) l, string(sold) s, string(paid) t";
        let texts = spark.select(exact, &table, "WHERE id = 1")?;
        let expected = json!({
            "p": rows[1]["price"], "w": rows[1]["wealth"], "d": rows[1]["digits_18"], "l": "1900-01-01 00:00:00.5",
            "s": "2027-01-02 08:00:00.123456", "t": "1969-12-31 23:59:59",
        });
        assert_eq!(texts, [expected], "{partitions}");

        // An upsert makes each key and partition anew, and would add a row if they were not Weir's.
        name_t(&mut spark, &table, ("", ""))?;
        spark.sql("SET hoodie.spark.sql.insert.into.operation=upsert")?;
        let columns = Vec::from_iter(
            before[0].as_object().into_iter().flat_map(|row| row.keys()).map(|name| format!("`{name}`")),
        )
        .join(", ");
        spark.sql(&format!(
            "INSERT INTO t ({columns}) SELECT {} FROM t WHERE id = 1",
            columns.replace("`ratio`", "0.5D")
        ))?;
        let mut changed = before;
        changed[0]["ratio"] = 0.5.into();
        assert_eq!(
            (by_id(spark.rows(&table)?), keys_and_partitions(&mut spark, &table)?),
            (changed, places),
            "{partitions}"
        );
        job.write(0, [json!({"id": 5, "name": "x", "day": "2027-01-01", "more": {"a": 1}})])?;
        job.run_to_end()?;
        assert_eq!(ids(spark.rows(&table)?), [1, 5, i64::MAX]);
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn weir_appends_to_sparks_tables_of_both_versions_and_refuses_those_it_cannot_keep() -> Result<()> {
    let (mut spark, columns) = (spark()?, "(id bigint, price decimal(9, 2), to struct<city: string>, place string)");
    let create = |spark: &mut Spark, table: &Hudi, properties: &str| {
        name_t(
            spark,
            table,
            (columns, &format!("PARTITIONED BY (place) TBLPROPERTIES (primaryKey = 'id', {properties})")),
        )?;
        spark.sql("INSERT INTO t VALUES (0, 1.5, named_struct('city', 'Oslo'), 'NO')")
    };
    for version in [8, 9] {
        let (job, table) = hudi_job(json!({}))?;
        let style = "hoodie.datasource.write.hive_style_partitioning = 'false'";
        create(&mut spark, &table, &format!("{style}, hoodie.write.table.version = '{version}'"))?;
        assert_mentions(
            &std::fs::read_to_string(job.path("orders/.hoodie/hoodie.properties"))?,
            &[&format!("table.version={version}")],
        );
        let row = json!({"id": 1, "price": 2.25, "to": {"city": "Bergen", "zip": 5003}, "place": "NO"});
        job.write(0, [row.clone(), json!({"id": 2, "place": "../up"})])?;
        job.run_to_end()?;
        let first = json!({"id": 0, "price": 1.5, "to": {"city": "Oslo", "zip": null}, "place": "NO"});
        assert_eq!((by_id(spark.rows(&table)?), ids(table.rows()?)), (vec![first, row], vec![0, 1]));
        assert_eq!(table.names_in(""), [".hoodie", "NO"]);
        assert_mentions(&messages(&job)?.concat(), &["`place` is a partition's value"]);
    }
    for (setting, properties, reason) in [
        ("hoodie.metadata.enable=true", "type = 'cow'", "it has a metadata table"),
        ("hoodie.metadata.enable=false", "type = 'mor'", "is not copy-on-write"),
        ("hoodie.schema.on.read.enable=true", "type = 'cow'", "hoodie.schema.on.read.enable"),
        ("hoodie.schema.on.read.enable=false", "hoodie.index.type = 'BUCKET'", "it has a bucket index"),
    ] {
        let (job, table) = hudi_job(json!({}))?;
        spark.sql(&format!("SET {setting}"))?;
        create(&mut spark, &table, properties)?;
        if reason == "hoodie.schema.on.read.enable" {
            spark.sql("ALTER TABLE t ADD COLUMNS (cost int AFTER price)")?;
        }
        let before = files_of(&table)?;
        job.write(0, [json!({"id": 1, "place": "NO"})])?;
        job.refuses(&["--until-end"], &[reason])?;
        assert_eq!(files_of(&table)?, before);
        if reason == "it has a metadata table" {
            // As the refusal advises.
            spark.sql("SET hoodie.metadata.enable=false")?;
            spark.sql("DELETE FROM t WHERE id = 0")?;
            job.run_to_end()?;
            assert_eq!(ids(spark.rows(&table)?), [1]);
        }
    }
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn spark_writes_clusters_cleans_and_archives_beside_a_pipeline_with_a_lock_and_stops_one_without() -> Result<()> {
    let ((mut job, table), mut spark) = (hudi_job(json!({"properties": short_timeline()}))?, spark()?);
    let mut weir = job.running(&[])?;
    for id in 0..25 {
        write_ids(&job, id..id + 1)?;
        job.catch_up(&mut weir)?;
    }
    // Most of these commits are in the history that Weir has written.
    assert_eq!(ids(spark.changes("id", &table)?), Vec::from_iter(0..25));
    name_t(&mut spark, &table, ("", ""))?;
    let archived =
        spark.sql("CALL show_archived_commits(table => 't', limit => 100, start_ts => '2000', end_ts => '3000')")?;
    assert_eq!(archived.len() + table.completions().len(), 26);
    spark.sql("INSERT INTO t VALUES (-1)")?;
    write_ids(&job, 25..26)?;
    assert_mentions(&weir.fails()?, &["another writer has made the commit"]);

    // With no lock, Spark rolls back the instant that a crash has left.
    job.run_to_end()?;
    crash_between_commits(&job, 26..27)?;
    spark.sql("INSERT INTO t VALUES (-2)")?;
    assert!(table.names_in(".hoodie/timeline").iter().any(|name| name.ends_with(".rollback")));

    job.pipeline["sinks"][0]["hudi"]["lock"] = "filesystem".into();
    for setting in [
        "hoodie.write.concurrency.mode=optimistic_concurrency_control",
        "hoodie.write.lock.provider=org.apache.hudi.client.transaction.lock.FileSystemBasedLockProvider",
        "hoodie.clean.failed.writes.policy=LAZY",
        "hoodie.clean.commits.retained=1",
        "hoodie.keep.min.commits=2",
        "hoodie.keep.max.commits=3",
    ] {
        spark.sql(&format!("SET {setting}"))?;
    }
    let (mut weir, mut next) = (job.running(&[])?, 27);
    std::thread::scope(|scope| {
        let statements = [
            "INSERT INTO t VALUES (-3)",
            "CALL run_clustering(table => 't')",
            "INSERT INTO t VALUES (-4)",
            "INSERT INTO t VALUES (-5)",
            "INSERT INTO t VALUES (-6)",
        ];
        let spark = &mut spark;
        let other = scope.spawn(move || statements.into_iter().try_for_each(|sql| spark.sql(sql).map(drop)));
        while !other.is_finished() {
            write_ids(&job, next..next + 1)?;
            next += 1;
            job.catch_up(&mut weir)?;
        }
        other.join().expect("it does not panic")
    })?;
    write_ids(&job, next..next + 1)?;
    job.catch_up(&mut weir)?;
    weir.stop()?;
    job.run_to_end()?;
    assert_eq!([ids(spark.rows(&table)?), ids(table.rows()?)], [(); 2].map(|()| Vec::from_iter(-6..=next)));
    assert!(table.names_in(".hoodie/timeline").iter().any(|name| name.ends_with(".clean")));
    assert_is_tidy(&table);
    Ok(())
}
