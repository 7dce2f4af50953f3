//! Types, new fields, record keys and partitions.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{hudi::without_meta_columns, lake::Table};

use crate::{
    job::assert_mentions,
    tables::{by_id, columns, hudi_job, ids, messages},
};

/// Settings with a column of each type that Hudi has, and rows for them.
pub fn every_type() -> (Value, Vec<Value>) {
    let (mut settings, mut rows) = columns::every_type();
    settings["partition_by"] = json!(["flag", "day", "count"]);
    for (name, kind) in [("at", "string"), ("tag", "string"), ("code", "binary"), ("ranks", "map<string, string>")] {
        settings["schema"][name] = kind.into();
    }
    // Each has a width of its own.
    for digits in 1..=38 {
        let (name, most) = (format!("digits_{digits}"), "9".repeat(digits));
        settings["schema"][&name] = format!("decimal({digits}, 0)").into();
        (rows[0][&name], rows[1][&name], rows[2][&name]) = (Value::Null, format!("-{most}").into(), most.into());
    }
    (settings, rows.into())
}

#[test]
fn every_type_reads_back() -> Result<()> {
    let (mut settings, mut rows) = every_type();
    // The Python package cannot open a table with a timestamp that has no zone. Spark's test has it.
    rows.iter_mut()
        .chain([&mut settings["schema"]])
        .flat_map(Value::as_object_mut)
        .for_each(|own| _ = own.remove("local"));
    let (job, table) = hudi_job(settings)?;
    job.write(0, &rows)?;
    job.run_to_end()?;
    assert_eq!((without_meta_columns(by_id(table.rows()?)), messages(&job)?), (rows, vec![]));
    Ok(())
}

#[test]
fn a_new_field_at_any_depth_is_added_and_a_misfit_is_a_dead_letter() -> Result<()> {
    let (job, table) = hudi_job(json!({"schema": {"small": "int", "price": "decimal(4, 2)"}}))?;
    job.write(0, [r#"{"id":1,"to":{"city":"Oslo"},"none":null,"lines":[{"n":1}],"small":7}"#])?;
    job.run_to_end()?;
    let good = r#"{"ID":2,"to":{"city":"Rome","geo":{"lat":41.9}},"lines":[{"n":2,"tags":["a"]}],"none":true,"small":3000000000}"#;
    let bad = [
        (r#"{"id":5.5}"#, "`id` is 5.5"),
        (r#"{"id":6,"price":123.5}"#, "`price` is 123.5"),
        (r#"{"id":7,"to":{"zip code":1}}"#, "`to.zip code` has a name of other than ASCII letters"),
        (r#"{"id":8,"_hoodie_record_key":"x"}"#, "`_hoodie_record_key` is one of Hudi's own columns"),
    ];
    job.write(0, bad.map(|(record, _)| record).into_iter().chain([good]))?;
    job.run_to_end()?;
    let expected = [
        json!({"id": 1, "small": 7, "price": null, "to": {"city": "Oslo", "geo": null}, "lines": [{"n": 1, "tags": null}], "none": null}),
        json!({
            "id": 2, "small": 3_000_000_000_u32, "price": null, "to": {"city": "Rome", "geo": {"lat": 41.9}},
            "lines": [{"n": 2, "tags": ["a"]}], "none": true,
        }),
    ];
    assert_eq!(without_meta_columns(by_id(table.rows()?)), expected);
    let messages = messages(&job)?;
    assert_eq!(messages.len(), bad.len(), "{messages:?}");
    messages.iter().zip(bad).for_each(|(message, (_, words))| assert_mentions(message, &[words, &table.path]));
    Ok(())
}

#[test]
fn each_row_has_hudis_columns_and_any_text_is_a_partition_within_the_table_or_a_dead_letter() -> Result<()> {
    let (job, table) = hudi_job(json!({"mode": "append", "key": "code", "partition_by": "place"}))?;
    let places = [json!("DE"), json!("../../x"), json!("東京 a=b%20#1"), json!("a\nb"), json!(""), Value::Null];
    job.write(0, (0..).zip(&places).map(|(id, place)| json!({"id": id, "code": format!("k{id}"), "place": place})))?;
    job.write(
        0,
        [json!({"code": "long", "place": "é".repeat(130)}), json!({"code": "", "place": "DE"}), json!({"id": 9})],
    )?;
    job.run_to_end()?;
    let rows = by_id(table.rows()?);
    let column = |name: &str| Vec::from_iter(rows.iter().map(|row| row[name].as_str().unwrap_or_default()));
    let folders = [
        "DE",
        "..%2F..%2Fx",
        "東京 a%3Db%2520%231",
        "a%0Ab",
        "__HIVE_DEFAULT_PARTITION__",
        "__HIVE_DEFAULT_PARTITION__",
    ];
    assert_eq!(column("_hoodie_partition_path"), folders.map(|value| format!("place={value}")));
    assert_eq!(column("_hoodie_record_key"), ["k0", "k1", "k2", "k3", "k4", "k5"]);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["place"].clone())), places);
    assert_eq!(BTreeSet::from_iter(column("_hoodie_commit_seqno")).len(), places.len());
    for (index, file) in column("_hoodie_file_name").into_iter().enumerate() {
        assert!(file.ends_with(&format!("_{}.parquet", column("_hoodie_commit_time")[index])));
        assert!(job.path("orders").join(column("_hoodie_partition_path")[index]).join(file).is_file());
    }
    let messages = messages(&job)?;
    assert_eq!(messages.len(), 3, "{messages:?}");
    let problems = ["`place` is a partition's value", "`code` is the record key", "`code` is missing"];
    messages.iter().zip(problems).for_each(|(message, words)| assert_mentions(message, &[words]));
    assert_eq!(ids(serde_json::from_value(table.ask("rows", json!([["place", "=", "DE"]]))?)?), [0]);
    Ok(())
}

#[test]
fn rows_with_no_key_get_keys_that_differ_across_files_of_any_codec() -> Result<()> {
    for codec in ["zstd", "gzip"] {
        let properties = json!({"hoodie.parquet.compression.codec": codec, "hoodie.parquet.max.file.size": 200_000});
        let (job, table) = hudi_job(json!({"properties": properties, "partition_by": "part"}))?;
        job.write(0, (0..60_000).map(|id| json!({"id": id, "part": (id % 100).min(2)})))?;
        job.run_to_end()?;
        let rows = table.rows()?;
        let distinct = |name: &str| BTreeSet::from_iter(rows.iter().flat_map(|row| row[name].as_str())).len();
        assert_eq!(
            ["_hoodie_record_key", "_hoodie_commit_seqno", "_hoodie_partition_path"].map(distinct),
            [60_000, 60_000, 3]
        );
        assert!(distinct("_hoodie_file_name") > 3);
        assert_eq!(ids(rows), Vec::from_iter(0..60_000));
    }
    Ok(())
}
