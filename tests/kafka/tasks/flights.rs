//! A year of flights from New York, in the order in which they left, so that the disorder and the late records are real.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
};

use anyhow::{Context, Result};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::{Value, json};
use weir_rig::{kafka::Record, lake, root, weir::signal};

use super::{cut_off, member, sorted, spread};
use crate::job::{Job, KAFKA};

const ORIGINS: [&str; 3] = ["EWR", "JFK", "LGA"];

fn job() -> Result<Job> {
    let aggregates = json!({
        "flights": "count", "flown": "count(dep_delay)", "seats": "sum(plane.seats)", "miles": "sum(distance)",
        "worst_delay": "max(dep_delay)",
    });
    let mut job = Job::new(
        3,
        json!([
            {"id": "unique", "plugin": "dedup", "key": ["carrier", "flight", "origin", "scheduled"], "config": {"ttl": "2d"}},
            {"id": "plane", "plugin": "lookup", "config": {"table": "planes", "by": "tailnum", "into": "plane"}},
            {"id": "daily", "plugin": "window", "key": ["origin", "plane.manufacturer"],
             "config": {"tumbling": "1d", "timezone": "America/New_York", "aggregates": aggregates}},
        ]),
    )?;
    job.pipeline["source"]["time"] = json!({"field": "scheduled", "delay": "1h", "idle": "1h"});
    (job.pipeline["tables"], job.pipeline["tasks"]) = (json!({"planes": {"key": "plane:{}"}}), 4.into());
    job.pipeline["checkpoint"]["interval"] = "500ms".into();
    Ok(job)
}

/// The results, and the flights that are late, with a partition for each origin.
fn expected(flights: &[&str], planes: &Value) -> Result<(Vec<String>, Vec<String>)> {
    let (zone, mut latest) = (TimeZone::get("America/New_York")?, HashMap::new());
    let (mut days, mut late) = (BTreeMap::<String, Value>::new(), Vec::new());
    for &line in flights {
        let flight: Value = serde_json::from_str(line)?;
        let time: Timestamp = flight["scheduled"].as_str().context("no time")?.parse()?;
        let start = time.to_zoned_datetime(zone.clone()).start_of_day()?;
        let (start, end) = (start.timestamp(), start.tomorrow()?.timestamp());
        let before = latest.entry(flight["origin"].to_string()).or_insert(time);
        if end <= std::mem::replace(before, time.max(*before)) - 1.hour() {
            late.push(line.to_owned());
            continue;
        }
        let plane = &planes[flight["tailnum"].as_str().unwrap_or_default()];
        let new = json!({
            "origin": flight["origin"], "manufacturer": plane["manufacturer"], "window_start": start.to_string(),
            "window_end": end.to_string(), "flights": 0, "flown": 0, "seats": null, "miles": null, "worst_delay": null,
        });
        let (day, delay) = (days.entry(new.to_string()).or_insert(new), flight["dep_delay"].as_i64());
        let seats = plane["seats"].as_str().and_then(|seats| seats.parse().ok());
        for (name, more) in [
            ("flights", Some(1)),
            ("flown", delay.map(|_| 1)),
            ("seats", seats),
            ("miles", flight["distance"].as_i64()),
        ] {
            day[name] = json!(day[name].as_i64().into_iter().chain(more).reduce(|sum, more| sum + more));
        }
        day["worst_delay"] = json!(day["worst_delay"].as_i64().max(delay));
    }
    Ok((sorted(days.values().map(Value::to_string).collect()), sorted(late)))
}

#[test]
#[ignore = "slow: ./x test --all"]
fn four_tasks_on_three_hosts_give_exactly_the_flights_results_whatever_befalls_them() -> Result<()> {
    let (mut job, flights, planes) = (job()?, lake::flights()?, lake::planes()?);
    let mut load = redis::pipe();
    for (tail, plane) in planes.as_object().context("no planes")? {
        for (name, text) in plane.as_object().into_iter().flatten() {
            load.cmd("HSET").arg(format!("plane:{tail}")).arg(name).arg(text.as_str());
        }
    }
    load.exec(&mut job.redis.connect()?)?;
    // One in fifty comes again, a little later.
    let (flights, mut random, mut stream) =
        (Vec::from_iter(flights.lines()), fastrand::Rng::with_seed(2013), Vec::new());
    for index in 0..flights.len() {
        let repeat = (random.u8(..50) == 0).then(|| flights[index.saturating_sub(random.usize(..150))]);
        let origin = |flight: &str| ORIGINS.iter().position(|own| flight.contains(&format!(r#""origin": "{own}""#)));
        stream.extend(
            [flights[index]]
                .into_iter()
                .chain(repeat)
                .map(|own| Record::new(origin(own).map_or(-1, |at| at as i32), own)),
        );
    }
    let (name, input, mut parts) = (&job.name.clone(), job.input.clone(), stream.chunks(stream.len().div_ceil(12)));
    let mut feed = || KAFKA.write(&input, parts.next().unwrap_or_default().to_vec());

    let (first, second, third) = (member(&job, 0)?, member(&job, 1)?, member(&job, 2)?);
    first.apply(&job, &[])?;
    spread(&[&first, &second, &third], name, 4)?;
    feed()?;
    drop(first);
    feed()?;
    spread(&[&second, &third], name, 4)?;
    feed()?;
    let first = member(&job, 0)?;
    spread(&[&first, &second, &third], name, 4)?;

    feed()?;
    signal(second.weir.id(), "STOP")?;
    spread(&[&first, &third], name, 4)?;
    feed()?;
    signal(second.weir.id(), "CONT")?;
    spread(&[&first, &second, &third], name, 4)?;

    feed()?;
    let rule = cut_off(&job, 2);
    spread(&[&first, &second], name, 4)?;
    feed()?;
    drop(rule);
    spread(&[&first, &second, &third], name, 4)?;

    feed()?;
    job.pipeline["operators"][0]["config"]["ttl"] = "3d".into();
    assert_eq!(third.save(&job)?.json(&["apply", "pipeline.yaml"])?["swapped"], json!(["unique"]));
    for tasks in [2, 1] {
        feed()?;
        job.pipeline["tasks"] = tasks.into();
        second.apply(&job, &[])?;
        feed()?;
        spread(&[&first, &second, &third], name, tasks)?;
    }
    first.catch_up(&job)?;
    first.ask(&["stop", name])?;
    job.start(&["--drain"])?.succeeds()?;

    let ((results, late), written) = (expected(&flights, &planes)?, sorted(job.results()?));
    fs::write(root().join("target/flights-results.jsonl"), written.join("\n"))?;
    assert_eq!((written.len(), written.iter().zip(&results).find(|(own, other)| own != other)), (results.len(), None));
    assert_eq!(sorted(job.reasons()?), Vec::from_iter(late.iter().map(|flight| ("late".to_owned(), flight.clone()))));
    assert!(!late.is_empty());
    Ok(())
}
