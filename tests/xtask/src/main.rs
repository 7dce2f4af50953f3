//! The chores behind `./x`.

mod fuzz;

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use clap::Parser;
use xtask::{package, plugins, root, tools};

/// Weir's chores. Each fetches what it lacks into a cache folder.
#[derive(Parser)]
#[command(bin_name = "./x")]
enum Chore {
    /// Build target/release/weir
    Build,
    /// Run an orders pipeline on real servers, kill it and swap an operator in mid-run, and check its totals
    Demo,
    /// Run the tests, on real Kafka and Redis
    Test {
        /// Also the slowest suites
        #[arg(long)]
        all: bool,
        /// On this release of Apache Kafka, such as 3.9.1
        #[arg(long, value_name = "VERSION")]
        kafka: Option<String>,
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the engine against models of its servers, with faults that a seed chooses
    #[command(disable_help_flag = true)]
    Simulate {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Check formatting and lints, with warnings denied
    Lint,
    /// Fuzz what Weir parses itself, guided by coverage
    Fuzz {
        /// The default is each in turn
        target: Option<String>,
        /// For each target
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Build the standard plugins into plugins/built
    Plugins,
    /// Make a release archive: the binary, completions, man pages, a systemd unit, docs and examples
    Package,
    /// Time Weir beside its peers
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Put Weir through faults of every kind on three brokers, and check each record that it wrote
    #[command(disable_help_flag = true)]
    Torture {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Chore::parse() {
        Chore::Build => build().map(|folder| println!("{}", folder.join("weir").display())),
        Chore::Demo => run(&mut Command::new(build()?.join("demo"))),
        Chore::Test { all, kafka, filter } => {
            // The tests spend a third of their time waiting for servers.
            let threads = format!("--test-threads={}", std::thread::available_parallelism()?.get() * 3 / 2);
            let only = filter.as_deref().into_iter().chain(all.then_some("--include-ignored"));
            let kafka = kafka.map(|version| (tools::KAFKA_VERSION, version));
            run(through_clippy("test").envs(kafka).args(["--no-fail-fast", "--", &threads]).args(only))
        }
        // From the tests' build, whose assertions are on.
        Chore::Simulate { options } => run(through_clippy("build").args(["--bin", "simulate"]))
            .and_then(|()| run(Command::new(target().join("debug/simulate")).args(options))),
        Chore::Lint => lint(),
        Chore::Fuzz { target, seconds } => fuzz::fuzz(target, seconds),
        Chore::Plugins => build_plugins(),
        Chore::Package => package::archive(&build()?.join("weir")).map(|archive| println!("{}", archive.display())),
        Chore::Bench { options } => run(Command::new(build()?.join("bench")).args(options)),
        Chore::Torture { options } => run(Command::new(build()?.join("torture")).args(options)),
    }
}

fn run(command: &mut Command) -> Result<()> {
    ensure!(
        tools::outside_cargo(command).current_dir(root()).status()?.success(),
        "{} failed",
        command.get_program().display()
    );
    Ok(())
}

fn cargo(arguments: &[&str]) -> Result<()> {
    run(Command::new("cargo").args(arguments))
}

/// Clippy compiles the workspace as it lints it. So the lint and the tests share one build, where `cargo clippy` would
/// go through every dependency a second time.
fn through_clippy(subcommand: &str) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.args([subcommand, "--locked", "--workspace", "--config", "build.rustc-workspace-wrapper='clippy-driver'"]);
    cargo
}

/// Builds for release, and gives the folder of the programs.
fn build() -> Result<PathBuf> {
    if fs::read_to_string(root().join("plugins/built").join(plugins::HASH_FILE)).ok() != Some(plugins::sources_hash()?)
    {
        build_plugins()?;
    }
    // Together, since apart their dependencies would get other features and be built twice.
    cargo(&[
        "build",
        "--locked",
        "--release",
        "--package=weir-host",
        "--package=weir-bench",
        "--package=weir-torture",
    ])?;
    Ok(target().join("release"))
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn build_plugins() -> Result<()> {
    let folder = root().join("plugins/built");
    plugins::build(&plugins::STANDARD, &folder)?;
    Ok(fs::write(folder.join(plugins::HASH_FILE), plugins::sources_hash()?)?)
}

fn lint() -> Result<()> {
    cargo(&["fmt", "--all", "--check"])?;
    run(through_clippy("build").args(["--all-targets", "--config", "build.warnings='deny'"]))?;
    // The SDK's exports exist only in Wasm.
    let wasm = [
        "--target",
        tools::WASM_TARGET,
        "--target-dir",
        "target/plugins",
        "--package",
        "dedup",
        "--package",
        "weir-sdk",
    ];
    run(tools::wasm_cargo()?.args(["clippy", "--locked"]).args(wasm).args(["--", "--deny", "warnings"]))?;
    lint_python()?;
    lint_page()?;
    ["jvm", "iceberg"].into_iter().try_for_each(|peers| tools::jvm_peers(peers).map(drop))
}

fn lint_python() -> Result<()> {
    const SOURCES: &str = "examples/python";
    const FOR_TESTS: &str = "tests/rig";
    const BINDINGS: &str = "target/python/bindings";
    _ = fs::remove_dir_all(root().join(BINDINGS));
    run(tools::componentize_py()?.args(["bindings", BINDINGS]))?;
    let ruff = || anyhow::Ok(Command::new(tools::python_with("ruff==0.17.9")?.with_file_name("ruff")));
    run(ruff()?.args(["format", "--check", "--no-cache", SOURCES, FOR_TESTS]))?;
    run(ruff()?.args(["check", "--no-cache", SOURCES, FOR_TESTS]))?;
    let mypy = ["-m", "mypy", "--strict", "--follow-imports=silent", "--cache-dir=target/python/mypy", SOURCES];
    run(Command::new(tools::python_with("mypy==2.5.0")?).env("MYPYPATH", BINDINGS).args(mypy))
}

/// Node is needed for this alone: the page is served as it is written.
fn lint_page() -> Result<()> {
    run(tools::npm_tool("@biomejs/biome@2.6.13", "biome")?.args(["ci", "--error-on-warnings"]))?;
    run(tools::npm_tool("typescript@7.1.2", "tsc")?.args(["--project", "host/app/jsconfig.json"]))
}
