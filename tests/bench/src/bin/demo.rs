//! `./x demo`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use weir_rig::{
    kafka::Kafka,
    orders::{self, Orders, Totals, Workload},
    redis::Redis,
    root, tools,
    weir::{Weir, signal},
};

const ORDERS: u64 = 3_000_000;
const PIPELINE: &str = "examples/revenue.yaml";
const TABLE_PIPELINE: &str = "examples/lake.yaml";
const QUERY: &str = r#"from pyiceberg.catalog import load_catalog
table = load_catalog("default", uri="sqlite:///weir-lake/catalog.db").load_table("shop.orders")
orders = table.scan(selected_fields=("amount",)).to_arrow()
print(orders.group_by([]).aggregate([("amount", "count"), ("amount", "sum")]).to_pylist())"#;

fn main() -> Result<()> {
    println!("Starting Apache Kafka and Redis on loopback");
    let (kafka, redis, folder) = (Kafka::start()?, Redis::start()?, tempfile::tempdir()?);
    println!("Writing {ORDERS} orders to Kafka, one in twenty a repeat, and their products to Redis");
    orders::load_products(&redis)?;
    let orders = Orders::load(&kafka, "orders", ORDERS, 1000, 1)?;

    // The demo is over in seconds, so it needs more checkpoints than the default gives.
    let (pipeline, text) = (
        folder.path().join("revenue.yaml"),
        fs::read_to_string(root().join(PIPELINE))? + "checkpoint: {interval: 100ms}\n",
    );
    fs::write(&pipeline, &text)?;
    let binary = std::env::current_exe()?.with_file_name("weir");
    let start = |flags: &[&str]| {
        println!("\n$ weir run {PIPELINE} {}", flags.join(" "));
        let mut command = Command::new(&binary);
        command.current_dir(&folder).arg("run").arg(&pipeline).args(flags);
        Weir::start(command.args(["--kafka", &kafka.address, "--redis", &redis.url()]))
    };
    let committed = || anyhow::Ok(redis.query::<Vec<u64>>(&["HVALS", "weir:{revenue}:offsets"])?.iter().sum::<u64>());

    let mut weir = start(&[])?;
    weir.until("a third of the orders", || Ok((committed()? > ORDERS / 3).then_some(())))?;
    let log = weir.log();
    drop(weir);
    ensure!(committed()? < ORDERS, "the run was over before it could be killed");
    println!("{log}Killed with SIGKILL, with {} of {ORDERS} orders committed", committed()?);

    let mut weir = start(&[])?;
    weir.until_logged("is running")?;
    println!("Changing dedup's TTL in the file, and sending SIGHUP to swap the operator; then SIGTERM");
    fs::write(&pipeline, text.replace("ttl: 2h", "ttl: 3h"))?;
    signal(weir.id(), "HUP")?;
    weir.until_logged("swapped")?;
    print!("{}", weir.stop()?);

    println!("{}", start(&["--drain"])?.succeeds()?);
    println!("The first results in the topic `revenue`:");
    kafka.read("revenue")?.iter().take(3).for_each(|result| println!("{}", result.text()));

    let (written, counted) = (Workload::Chain.totals(&kafka, "revenue")?, orders.expected(Workload::Chain));
    println!("\n{:22}{:>8}{:>10}{:>15}", "", "windows", "orders", "revenue");
    for (who, Totals { records, orders, cents }) in [("committed by Weir", written), ("independent count", counted)] {
        println!("{who:22}{records:>8}{orders:>10}{:>12}.{:02}", cents / 100, cents % 100);
    }
    ensure!(written == counted, "the totals differ");
    println!("The totals are equal: each order counted once, through the crash and the swap.");

    let kept = root().join("target/demo");
    _ = fs::remove_dir_all(&kept);
    fs::create_dir_all(&kept)?;
    println!("\n$ weir run {TABLE_PIPELINE} --until-end");
    let mut weir = Command::new(&binary);
    weir.current_dir(&kept).arg("run").arg(root().join(TABLE_PIPELINE)).arg("--until-end");
    println!("{}", Weir::start(weir.args(["--kafka", &kafka.address, "--redis", &redis.url()]))?.succeeds()?);
    println!(
        "The Iceberg table stays in target/demo. To query it there, with `pip install 'pyiceberg[pyarrow,sql-sqlite]'`:\n\n{QUERY}\n"
    );
    let answer = tools::run(Command::new(tools::pyiceberg_python()?).current_dir(&kept).args(["-c", QUERY]))?;
    print!("{answer}");
    let expected = [counted.orders.to_string(), format!("'{}.{:02}'", counted.cents / 100, counted.cents % 100)];
    ensure!(expected.iter().all(|total| answer.contains(total)), "the table's totals differ");
    Ok(())
}
