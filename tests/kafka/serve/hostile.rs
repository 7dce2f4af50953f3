//! A healthy pipeline, beside a plugin that misbehaves in each way in turn.

#[path = "../../plugins/hostile/orders.rs"]
mod orders;

use std::fs;

use anyhow::{Context, Result};
use orders::{CALLS, Call, PLUGIN_MEMORY};
use serde_json::json;

use super::Host;
use crate::{
    job::{Job, Ledger, assert_mentions},
    upgrades::{OWN_FOLDER, install},
};

/// For the whole host. Its plugins may have 300 MiB, and an answer that is being copied takes up to 128 MiB more.
const MOST_MIB: u64 = 1024;

fn hostile(order: &str, cause: &str) -> Result<Job> {
    let mut job = Job::new(1, json!([orders::operator(order, cause)]))?;
    job.pipeline["shards"] = json!(1);
    Ok(job)
}

/// The most memory that the process has had.
#[cfg(target_os = "linux")]
fn peak_mib(host: &Host) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", host.weir.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
}

/// Gives the order, and waits for the failure. `meanwhile` is done once the plugin is at work.
fn see_it_fail(
    host: &Host,
    call: &Call,
    order: &str,
    cause: &str,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if orders::is_before_open(order) {
        fs::create_dir_all(host.folder.join("uploads"))?;
        fs::write(host.folder.join("uploads/hostile.wasm"), orders::binary(order)?)?;
        host.refuses(&["plugin", "install", "uploads/hostile.wasm"], &[call.place, cause])?;
        return meanwhile();
    }
    let wild = hostile(order, cause)?;
    if call.name == "open" {
        host.save(&wild)?.refuses(&["apply", "pipeline.yaml"], &[call.place, cause])?;
        return meanwhile();
    }
    host.apply(&wild, &[])?;
    wild.write(0, [orders::record()])?;
    if call.name == "restore" {
        host.catch_up(&wild)?;
        host.ask(&["stop", &wild.name])?;
        host.call(&format!("PUT /connectors/{}/resume", wild.name), json!(null))?;
    }
    meanwhile()?;
    assert_mentions(&host.until_state(&wild.name, "FAILED")?["error"].to_string(), &[call.place, cause]);
    if call.name != "restore" {
        assert_eq!(wild.results()?, [""; 0], "{order}");
    }
    host.ask(&["delete", &wild.name]).map(drop)
}

fn go_on_beside(is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let mut ledger = Ledger::new()?;
    install(&ledger.job, "running-total")?;
    fs::write(ledger.job.path("hostile.wasm"), orders::binary("")?)?;
    ledger.job.pipeline["shards"] = json!(2);
    let (host, mut fed) = (Host::running(&ledger.job, &[OWN_FOLDER, PLUGIN_MEMORY, "--threads=2"])?, 0);
    for call in &CALLS {
        for (order, cause) in call.orders().filter(|(order, _)| is_chosen(order)) {
            let commit_more = || ledger.feed(200).and_then(|()| host.catch_up(&ledger.job));
            see_it_fail(&host, call, &order, cause, commit_more).context(order.clone())?;
            fed += 200;
            #[cfg(target_os = "linux")]
            assert!(peak_mib(&host)? < MOST_MIB, "{} MiB after {order}", peak_mib(&host)?);
        }
    }
    // Its counts start again with each start.
    assert_eq!(host.status(&ledger.job.name)?["read"], fed);
    host.ask(&["stop", &ledger.job.name])?;
    ledger.assert_exactly_once("beside a hostile plugin")
}

#[test]
fn a_pipeline_goes_on_in_bounded_memory_beside_each_kind_of_hostile_plugin() -> Result<()> {
    const ONE_OF_EACH_KIND: [&str; 12] = [
        "start recurse",
        "describe schema",
        "open alias",
        "process loop",
        "process leak",
        "process stray",
        "process row",
        "process emits",
        "process copies",
        "advance pending",
        "snapshot large",
        "restore error",
    ];
    go_on_beside(|order| ONE_OF_EACH_KIND.contains(&order))
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_pipeline_goes_on_in_bounded_memory_beside_every_deed_of_a_hostile_plugin() -> Result<()> {
    go_on_beside(|_| true)
}

#[test]
fn old_snapshots_are_dropped_whatever_size_a_plugin_claims() -> Result<()> {
    let job = hostile("snapshot boast", "")?;
    job.running(&[])?.until_logged_while("it was asked for its last slice", || job.write(0, [json!({"k": 1})]))
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_swap_takes_a_last_snapshot_that_is_too_large_to_hold_through_the_store() -> Result<()> {
    let mut job = hostile("snapshot bulky", "")?;
    let (mut weir, mut written) = (job.running(&[])?, 0);
    job.pipeline["operators"][0]["limits"]["time"] = json!("2m");
    job.command(&[])?;
    weir_rig::weir::signal(weir.id(), "HUP")?;
    weir.until_logged_while("swapped", || {
        written += 1;
        job.write(0, [json!({"k": 1})])
    })?;
    job.write(0, [json!({"k": 1})])?;
    job.catch_up(&mut weir)?;
    assert_eq!(job.results()?, Vec::from_iter((1..=written + 1).map(|count: u32| count.to_string())));
    Ok(())
}
