//! Types, new fields, partitions and files.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{
    encoded::{AVRO_SCHEMA, PROTOBUF_SCHEMA},
    lake::{Lake, Table},
};

use super::{by_id, ids, job, messages, write_ids};
use crate::{job::assert_mentions, serve::Host};

#[test]
fn a_new_field_at_any_depth_is_added_and_a_misfit_is_a_dead_letter_for_every_sink() -> Result<()> {
    let (mut job, lake) = job(json!({"schema": {"small": "int", "price": "decimal(4, 2)"}}))?;
    job.pipeline["sinks"].as_array_mut().expect("a list").push(json!({"kafka": {"topic": job.output}}));
    job.write(
        0,
        [
            r#"{"id":1,"ratio":2,"to":{"city":"Oslo"},"none":null}"#,
            r#"{"id":2,"ratio":2.5,"lines":[{"n":1}],"small":7}"#,
        ],
    )?;
    job.run_to_end()?;
    let good = [
        r#"{"id":3,"to":{"city":"Rome","geo":{"lat":41.9}},"lines":[{"n":2,"tags":["a"]}],"none":true}"#,
        "\u{feff}{ \"ID\" : \"4\", \"small\":3000000000, \"price\":\"123.5\", \"huge\":123456789012345678901234567890 }\r\n",
    ];
    let bad = [
        (r#"{"id":5.5}"#, "`id` is 5.5"),
        (r#"{"id":6,"ratio":9007199254740993}"#, "`ratio` is 9007199254740993"),
        (r#"{"id":7,"price":0.125}"#, "`price` is 0.125"),
        (r#"{"id":8,"never":1,"to":{"geo":{"lat":"north"}}}"#, "`to.geo.lat` is \"north\""),
        (r#"{"id":9,"lines":{"n":1}}"#, "`lines` is an object"),
        (r#"{"id":10,"Id":11}"#, "`id` is there twice"),
        ("[12]", "no object"),
    ];
    job.write(0, good.into_iter().chain(bad.map(|(record, _)| record)))?;
    job.run_to_end()?;

    let columns = json!({
        "small": "long", "price": "decimal(38, 2)", "id": "long", "ratio": "double", "none": "boolean", "huge": "decimal(38, 0)",
        "to": "struct<city: string, geo: struct<lat: double>>", "lines": "list<struct<n: long, tags: list<string>>>",
    });
    assert_eq!(lake.describe()?["columns"], columns);
    let rows = by_id(lake.rows()?);
    assert_eq!((ids(rows.clone()), job.results()?.len()), (vec![1, 2, 3, 4], 4));
    assert_eq!((&rows[0]["to"], &rows[1]["small"]), (&json!({"city": "Oslo", "geo": null}), &json!(7)));
    assert_eq!((&rows[2]["to"]["geo"]["lat"], &rows[2]["lines"]), (&json!(41.9), &json!([{"n": 2, "tags": ["a"]}])));
    assert_eq!(
        [&rows[3]["small"], &rows[3]["price"], &rows[3]["huge"]],
        [&json!(3_000_000_000_u32), &json!("123.50"), &json!("123456789012345678901234567890")]
    );
    let messages = messages(&job)?;
    assert_eq!(messages.len(), bad.len(), "{messages:?}");
    messages.iter().zip(bad).for_each(|(message, (_, words))| assert_mentions(message, &[words, "shop.orders"]));
    Ok(())
}

#[test]
fn a_record_that_is_no_json_is_the_sources_dead_letter_though_only_a_table_reads_it() -> Result<()> {
    let (job, lake) = job(json!({}))?;
    let bad = [r#"{"never":1"#, r#"{"id":01}"#, r#"{"id":2,}"#, r#"{"id":3}{"id":4}"#, r#"{"id":"x" "never":1}"#, ""];
    job.write(
        0,
        [bad[0], "\u{feff}{\"id\":1}\r\n"].into_iter().chain(bad.into_iter().skip(1)).chain([r#"{"id":"x"}"#]),
    )?;
    job.run_to_end()?;
    assert_eq!(lake.rows()?, [json!({"id": 1})]);
    let expected = bad.map(|value| ("decode", value)).into_iter().chain([("column", r#"{"id":"x"}"#)]);
    assert_eq!(job.reasons()?, Vec::from_iter(expected.map(|(reason, value)| (reason.into(), value.into()))));
    Ok(())
}

/// A sink with every type and every transform, and rows for it as readers spell them.
pub fn every_type() -> (Value, [Value; 3]) {
    let schema = json!({
        "id": "long not null", "flag": "boolean", "count": "int", "weight": "float", "ratio": "double", "price": "decimal(9, 2)",
        "sum": "decimal(18, 4)", "wealth": "decimal(38, 10)", "day": "date", "at": "time", "local": "timestamp",
        "sold": "timestamptz", "paid": "timestamptz", "name": "string", "tag": "uuid", "code": "fixed[2]", "blob": "binary",
        "sizes": "list<int>", "stock": "map<string, struct<n: long not null, since: date>>", "ranks": "map<int, string>",
        "to": "struct<country: string not null, zip: int>",
    });
    let partitions = [
        "flag",
        "price",
        "to.country",
        "year(day)",
        "month(local)",
        "days(sold)",
        "hour(paid)",
        "bucket(16, id)",
        "bucket(tag, 8)",
        "bucket(4, wealth)",
        "truncate(2, name)",
        "truncate(10, count)",
        "truncate(1, blob)",
        "truncate(50, sum)",
        "void(at)",
    ];
    let first = json!({
        "id": 1, "flag": true, "count": -2_147_483_640, "weight": 1.5, "ratio": 0.1, "price": "-1234567.89", "sum": "-0.0001",
        "wealth": "1234567890123456789012345678.0123456789", "day": "1969-07-20", "at": "23:59:59.999999",
        "local": "1900-01-01T00:00:00.5", "sold": "2027-01-02T08:00:00.123456Z", "paid": "1969-12-31T23:59:59Z",
        "name": format!("東京 \"{}", "é".repeat(100)), "tag": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "code": "AP8=", "blob": "AP8Q",
        "sizes": [1, null, -2], "stock": {"a/b": {"n": 1, "since": "2027-01-02"}, "": null}, "ranks": {"7": "x"},
        "to": {"country": "../DE=%20", "zip": null},
    });
    let (mut second, mut empty) = (first.clone(), first.clone());
    let others = json!({"id": i64::MAX, "flag": false, "name": "", "blob": "", "sizes": [], "stock": {}, "price": "0.05", "count": 19});
    second.as_object_mut().expect("a row").extend(others.as_object().cloned().unwrap_or_default());
    empty.as_object_mut().expect("a row").values_mut().for_each(|value| *value = Value::Null);
    empty["id"] = 0.into();
    (json!({"schema": schema, "partition_by": partitions}), [empty, first, second])
}

#[test]
fn every_type_reads_back_and_is_found_through_every_transform() -> Result<()> {
    let (mut settings, mut rows) = every_type();
    // pyiceberg reads a null struct as one of nulls, and so refuses one with a required field. It reads a null
    // map of structs as an empty one.
    settings["schema"]["to"] = "struct<country: string, zip: int>".into();
    (rows[0]["to"], rows[0]["stock"]) = (json!({"country": null, "zip": null}), json!({}));
    let (job, lake) = job(settings)?;
    job.write(0, &rows)?;
    job.run_to_end()?;
    assert_eq!((by_id(lake.rows()?), messages(&job)?), (rows.to_vec(), vec![]));
    // A reader skips the files whose partitions or bounds are not those of the value.
    let columns = ["price", "sum", "wealth", "day", "at", "local", "name", "tag"];
    let equal = columns.map(|column| format!("\"{column}\" = '{}'", rows[1][column].as_str().unwrap_or_default()));
    let others = "id = 1 and flag = true and count = -2147483640 and ratio = 0.1 and sold = '2027-01-02T08:00:00.123456+00:00' \
        and paid = '1969-12-31T23:59:59+00:00' and to.country = '../DE=%20'";
    assert_eq!(lake.ask("rows", format!("{} and {others}", equal.join(" and ")).into())?, json!([rows[1]]));
    Ok(())
}

#[test]
fn avro_and_protobuf_give_a_table_their_types() -> Result<()> {
    let order = json!({
        "order_id": "a", "customer_id": 1, "product_id": 2, "quantity": 0, "amount": 12.5, "currency": "EUR", "status": "",
        "shipping": {"country": "DE", "zip": "01"}, "ts": "2027-01-02T10:00:00.5Z",
    });
    for (format, file, schema, amount) in
        [("avro", "o.avsc", AVRO_SCHEMA, "decimal(9, 2)"), ("protobuf", "o.proto", PROTOBUF_SCHEMA, "string")]
    {
        let (mut job, lake) = job(json!({}))?;
        fs::write(job.path(file), schema)?;
        let message = (format == "protobuf").then_some("Order");
        job.pipeline["sinks"] =
            json!({"kafka": {"topic": job.output, "format": format, "schema": file, "message": message}});
        job.write(0, [&order])?;
        job.run_to_end()?;
        job.pipeline["source"] = json!({"topics": job.output, "format": format});
        job.rename("table");
        job.pipeline["sinks"] = lake.sink(json!({"partition_by": "day(ts)"}));
        job.run_to_end()?;
        let (columns, rows) = (lake.describe()?["columns"].take(), lake.rows()?);
        let types =
            ["customer_id", "amount", "shipping", "ts"].map(|column| columns[column].as_str().unwrap_or_default());
        assert_eq!(types, ["int", amount, "struct<country: string, zip: string>", "timestamptz"], "{format}");
        assert_eq!((rows.len(), &rows[0]["ts"], &rows[0]["quantity"]), (1, &order["ts"], &json!(0)), "{format}");
    }
    Ok(())
}

#[test]
fn an_existing_table_keeps_its_columns_if_told_to_and_times_are_read_as_people_spell_them() -> Result<()> {
    let (job, lake) = job(json!({"evolve": false}))?;
    fs::create_dir(job.path("lake"))?;
    let field = |id, name, kind, required| json!({"id": id, "name": name, "type": kind, "required": required});
    lake.ask(
        "create",
        json!({"type": "struct", "fields": [field(1, "id", "int", true), field(2, "At", "timestamptz", false)]}),
    )?;
    let same = [
        json!("2027-01-02T10:00:00.123456Z"),
        json!("2027-01-02 12:00:00.123456 +0200"),
        json!("2027-01-02 10:00:00.123456000 UTC"),
        json!(1_798_884_000_123_456_i64),
        json!(1_798_884_000_123_456_000_i64),
        json!("1798884000.123456"),
    ];
    job.write(0, same.iter().map(|time| json!({"id": 1, "at": time, "blank": null})))?;
    let bad = [
        (json!({"id": 2, "at": "2027-01-02T10:00:00.1234567Z"}), "`At` is"),
        (json!({"id": 2, "at": "2027-01-02 10:00:00"}), "with an offset"),
        (json!({"id": 2, "at": 31_536_000_000_000_i64}), "from 2000 to 2099"),
        (json!({"id": 2, "more": 1}), "`more` is not among the table's columns"),
        (json!({"id": 3_000_000_000_u32}), "`id` is 3000000000"),
        (json!({"id": null}), "`id` is null"),
        (json!({}), "`id` is missing"),
    ];
    job.write(0, bad.iter().map(|(record, _)| record))?;
    job.run_to_end()?;
    assert_eq!(lake.rows()?, vec![json!({"id": 1, "At": same[0]}); same.len()]);
    let messages = messages(&job)?;
    assert_eq!(messages.len(), bad.len(), "{messages:?}");
    messages.iter().zip(bad).for_each(|(message, (_, words))| assert_mentions(message, &[words]));
    Ok(())
}

#[test]
fn a_table_that_keeps_its_columns_takes_no_new_field_at_any_depth() -> Result<()> {
    let schema = json!({"id": "long", "to": "struct<city: string>", "lines": "list<struct<n: long>>"});
    let (job, lake) = job(json!({"evolve": false, "schema": schema}))?;
    let good = json!({"id": 1, "to": {"city": "Oslo"}, "lines": [{"n": 1}]});
    let bad = [json!({"id": 2, "to": {"city": "Rome", "zip": "1"}}), json!({"id": 3, "lines": [{"n": 1, "tag": "a"}]})];
    job.write(0, bad.iter().chain([&good]))?;
    job.run_to_end()?;
    assert_eq!((lake.describe()?["columns"].take(), lake.rows()?), (schema, vec![good]));
    let messages = messages(&job)?;
    assert_eq!(messages.len(), bad.len(), "{messages:?}");
    messages.iter().zip(["zip", "tag"]).for_each(|(message, name)| assert_mentions(message, &[name, "is not among"]));
    Ok(())
}

#[test]
fn a_table_alone_gathers_its_rows_for_a_minute() -> Result<()> {
    let (mut job, lake) = job(json!({}))?;
    job.pipeline["checkpoint"] = Value::Null;
    job.variables.push(("WEIR_ALLOW_LOCATION", job.folder.path().display().to_string()));
    let host = Host::running(&job, &[])?;
    write_ids(&job, 0..5)?;
    host.until(&job.name, |status| status["why_no_output"].to_string().contains("They are 1m apart"))?;
    host.ask(&["stop", &job.name])?;
    assert_eq!((files(&lake)?.len(), ids(lake.rows()?)), (1, Vec::from_iter(0..5)));
    Ok(())
}

fn files(lake: &Lake) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(lake.describe()?["files"].take())?)
}

#[test]
fn each_partition_gets_one_file_until_that_reaches_the_target_size() -> Result<()> {
    let (mut job, lake) =
        job(json!({"partition_by": "part", "properties": {"write.target-file-size-bytes": 200_000}}))?;
    job.pipeline["checkpoint"] = Value::Null;
    let mut random = fastrand::Rng::with_seed(1);
    // One busy partition, and 300 that each have a row now and then.
    let row = |id: i64| json!({"id": id, "part": if id % 10 == 0 { id / 10 % 300 } else { -1 }, "noise": random.u64(..1 << 62)});
    job.write(0, (0..90_000).map(row))?;
    job.run_to_end()?;
    assert_eq!(ids(lake.rows()?), Vec::from_iter(0..90_000));
    let (small, large): (Vec<_>, Vec<_>) = files(&lake)?.into_iter().partition(|file| file["rows"] == 30);
    assert_eq!(small.len(), 300);
    assert!(
        (3..15).contains(&large.len()) && large.iter().all(|file| file["bytes"].as_u64() < Some(400_000)),
        "{large:?}"
    );
    Ok(())
}
