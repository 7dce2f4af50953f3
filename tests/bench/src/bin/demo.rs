//! `./x demo`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use weir_rig::{
    kafka::Kafka,
    orders::{self, Orders, Totals, Workload},
    redis::Redis,
    root,
    weir::Weir,
};

const ORDERS: u64 = 3_000_000;
const PIPELINE: &str = "examples/revenue.yaml";

fn main() -> Result<()> {
    println!("Starting Apache Kafka and Redis on loopback");
    let (kafka, redis, folder) = (Kafka::start()?, Redis::start()?, tempfile::tempdir()?);
    println!("Writing {ORDERS} orders to Kafka, one in twenty a repeat, and their products to Redis");
    orders::load_products(&redis)?;
    let orders = Orders::load(&kafka, "orders", ORDERS, 1000, 1)?;

    // The demo is over in seconds, so it needs more checkpoints than the default gives.
    let pipeline = folder.path().join("revenue.yaml");
    fs::write(&pipeline, fs::read_to_string(root().join(PIPELINE))? + "checkpoint: {interval: 100ms}\n")?;
    let mut command = Command::new(std::env::current_exe()?.with_file_name("weir"));
    command
        .arg("run")
        .arg(pipeline)
        .args(["--drain", "--kafka", &kafka.address, "--redis", &redis.url(), "--state"])
        .arg(folder.path());
    let committed = || anyhow::Ok(redis.query::<Vec<u64>>(&["HVALS", "weir:{revenue}:offsets"])?.iter().sum::<u64>());

    println!("\n$ weir run {PIPELINE} --drain");
    let mut weir = Weir::start(&mut command)?;
    weir.until("a third of the orders", || Ok((committed()? > ORDERS / 3).then_some(())))?;
    let log = weir.log();
    drop(weir);
    ensure!(committed()? < ORDERS, "the run was over before it could be killed");
    println!("{log}Killed with SIGKILL, with {} of {ORDERS} orders committed", committed()?);

    println!("\n$ weir run {PIPELINE} --drain");
    println!("{}", Weir::start(&mut command)?.succeeds()?);
    println!("The first results in the topic `revenue`:");
    kafka.read("revenue")?.iter().take(3).for_each(|result| println!("{}", result.text()));

    let (written, counted) = (Workload::Chain.totals(&kafka, "revenue")?, orders.expected(Workload::Chain));
    println!("\n{:22}{:>8}{:>10}{:>15}", "", "windows", "orders", "revenue");
    for (who, Totals { records, orders, cents }) in [("committed by Weir", written), ("independent count", counted)] {
        println!("{who:22}{records:>8}{orders:>10}{:>12}.{:02}", cents / 100, cents % 100);
    }
    ensure!(written == counted, "the totals differ");
    println!("The totals are equal: each order counted once, through the crash.");
    Ok(())
}
