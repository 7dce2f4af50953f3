use std::{fmt, sync::OnceLock, time::Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use tracing_subscriber::fmt::format::Writer;
use weir_simulation::{Plugins, simulate, simulate_all};

/// Runs the engine against models of its servers, with faults that a seed chooses.
#[derive(Parser)]
#[command(bin_name = "./x simulate")]
struct Flags {
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and show each request and each line of the hosts' logs
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
}

fn virtual_time(out: &mut Writer) -> fmt::Result {
    static START: OnceLock<tokio::time::Instant> = OnceLock::new();
    write!(out, "{:8.3}", START.get_or_init(tokio::time::Instant::now).elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let (Flags { seeds, from, replay }, plugins) = (Flags::parse(), Plugins::build()?);
    if let Some(seed) = replay {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_target(false);
        log.with_timer(virtual_time as fn(&mut Writer) -> fmt::Result).init();
        return simulate(seed, &plugins).map(|report| println!("{report:#?}"));
    }
    let started = Instant::now();
    let (report, errors) = simulate_all(from..from + seeds, std::thread::available_parallelism()?.get(), &plugins);
    report.counts.iter().for_each(|(kind, count)| println!("{count:>12}  {kind}"));
    errors.iter().for_each(|error| eprintln!("{error}"));
    ensure!(errors.is_empty(), "a promise was broken. To see how, pass --replay and its seed");
    println!("{seeds} seeds kept every promise, in {:.0?}", started.elapsed());
    Ok(())
}
