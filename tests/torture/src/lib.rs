//! `./x torture`: Weir under steady load and rounds of faults, on real servers. It shares no code with the host.
//!
//! A round injects a few faults together, and heals them. Then a record that is written afterwards must come out of
//! both pipelines, with no help but the restart of what was killed. Meanwhile a checker compares all that is committed
//! with a model. It needs Linux.

mod background;
mod checker;
mod faults;
mod flatness;
mod host;
mod input;
mod load;
mod pipelines;
mod redis_pair;
mod report;
mod rounds;
mod schedule;
mod servers;
mod world;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
pub use faults::Kind;
pub use report::Report;
use servers::Servers;
use world::World;

/// Puts Weir through faults under load, and checks each record that it wrote.
#[derive(Parser)]
#[command(bin_name = "./x torture")]
pub struct Options {
    /// Go on for at least this many faults, and until each kind has had its turn
    #[arg(long, default_value_t = 500)]
    pub faults: usize,
    /// And for at least this many records
    #[arg(long, default_value_t = 50_000_000)]
    pub records: u64,
    /// In records a second
    #[arg(long, default_value_t = 45_000, value_parser = clap::value_parser!(u64).range(1000..=100_000))]
    pub rate: u64,
    /// Of the records and the choice of faults. Timing differs from run to run all the same
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Only these kinds of fault
    #[arg(long, num_args = 1.., value_name = "KIND")]
    pub only: Vec<Kind>,
    /// Give each pipeline three tasks, and run the first on a cluster of two hosts
    #[arg(long)]
    pub cluster: bool,
    /// The binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub weir: Option<PathBuf>,
    /// Each run makes a folder in this one, where its hosts' logs stay
    #[arg(long, value_name = "PATH", default_value = "target/torture")]
    pub folder: PathBuf,
}

/// Prints what happens. Any violation is an error.
pub fn run(options: &Options) -> Result<Report> {
    let weir = options.weir.clone().unwrap_or(env::current_exe()?.with_file_name("weir"));
    let weir = weir.canonicalize().with_context(|| weir.display().to_string())?;
    let folder = std::path::absolute(&options.folder)?.join(jiff::Timestamp::now().strftime("%F-%H%M%S").to_string());
    fs::create_dir_all(&folder)?;
    println!("The hosts' logs go to {}", folder.display());

    let servers = Servers::start(&folder)?;
    let (world, mut report) = (World::start(&servers, &weir, &folder, options)?, Report::default());
    let outcome = rounds::run(&world, options, &mut report).and_then(|()| world.finish(&mut report));
    println!("{report}");
    outcome.inspect_err(|_| world.hosts().iter().for_each(|host| host.print_last_lines()))?;
    report.usage.ensure_flat(report.faults() >= flatness::LONG_RUN && !schedule::only_ends_hosts(&options.only))?;
    Ok(report)
}
