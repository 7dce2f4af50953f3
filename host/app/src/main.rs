//! The `weir` binary.

mod admin;
mod api;
mod cases;
mod client;
mod commands;
mod doctor;
mod files;
mod http;
mod log;
mod offline;
mod serve;
mod settings;
mod signals;
mod summary;
mod watch;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use commands::{change, check, control, dlq, help_files, offsets, plugin, run, savepoint, status, try_file};
use serve::Target;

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
    Run(run::Args),
    /// Run a pipeline's operators on a JSON Lines file or a sample of its topics, and print the results
    Try(try_file::Args),
    /// Validate a pipeline file without running it
    Check(check::Args),
    /// Run a host for many pipelines, with a web page, metrics, Kafka Connect's REST API and Weir's own
    Serve(settings::ServeFlags),
    /// Create a pipeline on a running host, or upgrade it to this file
    Apply(change::ApplyArgs),
    /// Swap a pipeline's plugins for those now in the host's folder or built in
    Upgrade(change::UpgradeArgs),
    /// Go back to the version before the last upgrade
    Rollback(change::RollbackArgs),
    /// Show a host's pipelines, or one in full
    Status(status::Args),
    /// Show what an operator remembers of one key
    State(commands::state::Args),
    /// Check Kafka, Redis, the state store and the plugin folder, and say how to mend what is wrong
    Doctor(commands::doctor::Args),
    /// Stop reading, and keep the state in memory
    Pause(control::Args),
    /// Go on with a pipeline that is paused, stopped or failed
    Resume(control::ResumeArgs),
    /// Take a last checkpoint, and free the pipeline's memory
    Stop(control::Args),
    /// Stop a pipeline and take it off the host. Its checkpoint is kept
    Delete(control::Args),
    /// Copy a pipeline's last checkpoint into a folder; or list, inspect or delete savepoints
    Savepoint(savepoint::Args),
    /// Show a pipeline's offsets and lag, or change them
    Offsets(offsets::Args),
    /// Count, show or replay a pipeline's dead letters
    Dlq(dlq::Args),
    /// Make, build, test, install, list or inspect plugins
    Plugin(plugin::Args),
    /// Print the script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder
    Manual { folder: std::path::PathBuf },
}

fn main() -> ExitCode {
    weir_engine::do_chore_if_asked();
    let cli = Cli::parse();
    // Anything but a terminal may be a log. The other two print records anyway.
    let shows_records = std::io::stderr().is_terminal() || matches!(cli.command, Command::Try(_) | Command::Plugin(_));
    let outcome = settings::Settings::new(cli.host).and_then(|settings| {
        log::start(settings.log_level.into(), settings.log_format);
        let settings = &settings;
        match cli.command {
            Command::Run(args) => run::run(settings, args),
            Command::Try(args) => try_file::run(settings, args),
            Command::Check(args) => check::run(settings, args),
            Command::Serve(flags) => commands::serve::run(settings, flags),
            Command::Apply(args) => change::apply(settings, args),
            Command::Upgrade(args) => change::upgrade(settings, args),
            Command::Rollback(args) => change::rollback(settings, args),
            Command::Status(args) => status::run(settings, args),
            Command::State(args) => commands::state::run(settings, args),
            Command::Doctor(args) => commands::doctor::run(settings, args),
            Command::Pause(args) => control::set_target(settings, args, Target::Paused, Default::default()),
            Command::Resume(args) => control::set_target(settings, args.args, Target::Running, args.ways_past),
            Command::Stop(args) => control::set_target(settings, args, Target::Stopped, Default::default()),
            Command::Delete(args) => control::delete(settings, args),
            Command::Savepoint(args) => savepoint::run(settings, args),
            Command::Offsets(args) => offsets::run(settings, args),
            Command::Dlq(args) => dlq::run(settings, args),
            Command::Plugin(args) => plugin::run(settings, args),
            Command::Completions { shell } => help_files::completions(Cli::command(), shell),
            Command::Manual { folder } => help_files::manual(Cli::command(), &folder),
        }
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
        let message = format!("{error:#}");
        let message = if shows_records { message } else { log::without_quotes(&message) };
        match log::is_json() {
            false => _ = writeln!(std::io::stderr(), "error: {}", commands::printable_lines(&message)),
            true => tracing::error!("{message}"),
        }
    }
    ExitCode::FAILURE
}
