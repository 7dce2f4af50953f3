//! The `weir` binary.

mod commands;
mod files;
mod settings;
mod summary;

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs stateful WebAssembly operators on Kafka topics, exactly once.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    host: settings::HostFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run one pipeline in the foreground
    Run(commands::run::Args),
    /// Run a pipeline's operators on a JSON Lines file, with no Kafka and no Redis
    Try(commands::try_file::Args),
    /// Validate a pipeline file without running it
    Check(commands::check::Args),
    /// Copy a pipeline's last checkpoint into a folder; or list, inspect or delete savepoints
    Savepoint(commands::savepoint::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = settings::Settings::new(cli.host).and_then(|settings| {
        summary::start_logging(settings.log_level);
        match cli.command {
            Command::Run(args) => commands::run::run(&settings, args),
            Command::Try(args) => commands::try_file::run(&settings, args),
            Command::Savepoint(args) => commands::savepoint::run(&settings, args),
            Command::Check(args) => commands::check::run(&settings, args),
        }
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}
