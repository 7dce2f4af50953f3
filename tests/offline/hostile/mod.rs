//! A plugin that breaks the contract fails its pipeline, with a short message that names it and the cause.

mod components;
#[path = "../../plugins/hostile/orders.rs"]
mod orders;
mod shouting;

use std::fs;

use anyhow::Result;
use orders::{CALLS, PLUGIN_MEMORY};
use serde_json::json;

use crate::{Desk, Outcome, outcome, pipeline};

/// With two records, and a snapshot and a restore between them.
fn desk(binary: &[u8], order: &str, cause: &str) -> Result<Desk> {
    let file = pipeline(&orders::operator(order, cause).to_string()) + "shards: 1\n";
    let desk = Desk::with(&[("p.yaml", &file), ("in.jsonl", &format!("{}\n{}\n", orders::record(), json!({"k": 1})))])?;
    fs::write(desk.0.path().join("hostile.wasm"), binary)?;
    Ok(desk)
}

const TRY: [&str; 6] = ["try", "p.yaml", "in.jsonl", "--plugins=.", "--restore-every=1", PLUGIN_MEMORY];

fn obey(order: &str, cause: &str) -> Result<Outcome> {
    outcome(&mut desk(&orders::binary(order)?, order, cause)?.weir(&TRY))
}

#[track_caller]
fn assert_fails(order: &str, place: &str, cause: &str) -> Result<()> {
    let ran = obey(order, cause)?;
    assert!(ran.err.len() < 10_000, "{order}: {} bytes of errors", ran.err.len());
    assert!(!ran.succeeded && ran.err.contains(place) && ran.err.contains(cause), "{order}: {}", ran.err);
    Ok(())
}

#[test]
fn a_hostile_plugin_with_no_order_counts_its_records() -> Result<()> {
    assert_eq!(obey("", "")?.out, "1\n2\n");
    Ok(())
}

#[test]
fn each_deed_in_each_call_fails_with_its_place_and_cause() -> Result<()> {
    CALLS
        .iter()
        .try_for_each(|call| call.orders().try_for_each(|(order, cause)| assert_fails(&order, call.place, cause)))
}

#[test]
fn what_a_plugin_says_of_its_config_is_cut_short() -> Result<()> {
    assert_fails("open error", "p.yaml:4:", "sorry sorry")?;
    assert_fails("open dots", "p.yaml:4:", "`.....")?;
    assert_fails("open fields", "p.yaml:4:", "more than 1024 fields")
}

#[test]
fn a_schema_that_would_take_the_check_for_ever_is_refused() -> Result<()> {
    let place = "the plugin's config schema is unusable";
    assert_fails("describe maze", place, "checking the config against it takes over")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_plugin_that_loops_before_it_has_a_config_has_the_default_time() -> Result<()> {
    assert_fails("start loop", "hostile.wasm: it failed to start", "one call ran for over 10s")?;
    assert_fails("describe loop", "hostile.wasm: it failed to describe itself", "one call ran for over 10s")
}

#[test]
fn a_flood_of_log_lines_is_thinned_out_across_shards() -> Result<()> {
    let desk = desk(&orders::binary("")?, "open chatter", "")?;
    desk.write("p.yaml", &desk.read("p.yaml")?.replace("shards: 1", "shards: 4"))?;
    let ran = outcome(&mut desk.weir(&TRY))?;
    let lines = Vec::from_iter(ran.err.lines().filter(|line| line.contains("chatter")));
    assert!(ran.succeeded && lines.iter().all(|line| line.len() < 2500), "{ran:?}");
    // Of nine instances, each of which may log 60.
    assert!((100..=160).contains(&lines.len()), "{} lines", lines.len());
    Ok(())
}

#[test]
fn a_dead_letter_keeps_the_start_of_a_long_message() -> Result<()> {
    let ran = obey("process reject", "")?;
    assert!(ran.succeeded && ran.err.contains(&format!(r#""message":"{}""#, "sorry".repeat(200))), "{:.2000}", ran.err);
    Ok(())
}
