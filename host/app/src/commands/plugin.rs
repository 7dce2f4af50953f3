//! `weir plugin`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use weir_author::{TEMPLATES, toolchain};
use weir_core::plugin::split_reference;
use weir_engine::Workers;

use super::{or_dash, printable, table};
use crate::{
    admin::{
        Plugin,
        plugins::{self, Inspected, Offered},
    },
    cases::{self, Tester},
    client::ClientFlags,
    settings::Settings,
};

const URL_HELP: &str = "A running host [default: none, and the plugin folder is used]";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a crate with an operator, its unit test, a pipeline file and sample records
    New {
        /// A new folder, whose name is the plugin's
        name: PathBuf,
        #[arg(long, default_value = TEMPLATES[0], value_parser = TEMPLATES, ignore_case = true)]
        template: String,
    },
    /// Build a crate into NAME.wasm, in its folder
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Build a crate, and run its cases against the component: straight, twice, and with a restore after every record
    Test {
        /// A plugin's folder, with input.jsonl or cases/NAME/input.jsonl
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Test this component, and build nothing [default: the crate's, or else each NAME.wasm in the folder]
        #[arg(long, value_name = "NAME.wasm")]
        plugin: Option<PathBuf>,
        /// Also test an upgrade from this earlier component
        #[arg(long, value_name = "OLD.wasm")]
        from: Option<PathBuf>,
        #[command(flatten)]
        options: cases::Options,
    },
    /// Put NAME.wasm in the plugin folder, or with --url in a running host's, beside its other versions
    #[command(mut_arg("url", |url| url.help(URL_HELP)))]
    Install {
        file: PathBuf,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show the plugins in the plugin folder and built in, or with --url a running host's
    #[command(mut_arg("url", |url| url.help(URL_HELP)))]
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show a plugin's versions, and what its config takes
    #[command(mut_arg("url", |url| url.help(URL_HELP)))]
    Inspect {
        /// NAME, NAME@VERSION, or a file that ends in .wasm
        plugin: String,
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    match args.command {
        Command::New { name, template } => new(&name, &template.to_lowercase()),
        Command::Build { folder } => build(&folder).map(drop),
        Command::Test { folder, plugin, from, options } => {
            tester(settings, &folder, plugin, from)?.run(&folder, &options)
        }
        Command::Install { file, client } => install(settings, &client, &file),
        Command::List { client } => list(settings, &client),
        Command::Inspect { plugin, client } => inspect(settings, &client, &plugin),
    }
}

fn new(folder: &Path, template: &str) -> Result<()> {
    let name = weir_author::new(folder, template)?;
    Ok(writeln!(
        io::stdout(),
        "made {name}, whose operator is in src/lib.rs. In {}, run `weir plugin test`",
        folder.display()
    )?)
}

/// Gives the files.
fn build(folder: &Path) -> Result<Vec<PathBuf>> {
    ensure!(
        folder.join("Cargo.toml").exists(),
        "there is no {}. Name a plugin's folder, or make one with `weir plugin new NAME`",
        folder.join("Cargo.toml").display()
    );
    let mut files = Vec::new();
    for built in weir_author::build(toolchain::cargo(folder)?.args(["build", "--release"]))? {
        let file = folder.join(format!("{}.wasm", built.name));
        weir_engine::write_durably(&file, &built.component, 0o644).with_context(|| file.display().to_string())?;
        writeln!(io::stdout(), "built {}", file.display())?;
        files.push(file);
    }
    Ok(files)
}

fn tester(settings: &Settings, folder: &Path, plugin: Option<PathBuf>, from: Option<PathBuf>) -> Result<Tester> {
    // Before the build, which may write over it.
    let old = from.as_deref().map(read).transpose()?;
    let files = match plugin {
        Some(file) => vec![file],
        None if folder.join("Cargo.toml").exists() => build(folder)?,
        None => {
            let files =
                folder.read_dir().with_context(|| folder.display().to_string())?.flatten().map(|file| file.path());
            let is_old =
                |file: &Path| from.as_ref().is_some_and(|old| old.canonicalize().ok() == file.canonicalize().ok());
            files.filter(|file| file.extension().is_some_and(|ending| ending == "wasm") && !is_old(file)).collect()
        }
    };
    let library = settings.library()?;
    let compile = |file: &PathBuf| {
        let (name, binary) = read(file)?;
        library.compile(name, binary).with_context(|| file.display().to_string())
    };
    let own = files.iter().map(compile).collect::<Result<Vec<_>>>()?;
    let compile_old = |(name, binary): (&str, _)| match (own.iter().find(|plugin| plugin.pin.name == name), &own[..]) {
        (Some(plugin), _) | (None, [plugin]) => library.compile(&plugin.pin.name, binary).context("--from"),
        _ => bail!("pass --plugin NAME.wasm, to say what {name}.wasm is an earlier version of"),
    };
    let workers = Workers::new(1, settings.workers()?.io().clone())?;
    Ok(Tester { old: old.map(compile_old).transpose()?, workers, library, own })
}

/// The name that a file gives its plugin, and its bytes.
fn read(file: &Path) -> Result<(&str, Vec<u8>)> {
    let stem = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".wasm"));
    let (name, _) = stem.and_then(split_reference).with_context(|| {
        format!("{}: expected a file NAME.wasm, with letters, digits, `.`, `_` and `-` in the name", file.display())
    })?;
    Ok((name, fs::read(file).with_context(|| file.display().to_string())?))
}

fn install(settings: &Settings, flags: &ClientFlags, file: &Path) -> Result<()> {
    let (name, binary) = read(file)?;
    let (installed, place) = match flags.named_client(settings)? {
        Some(client) => {
            (client.send("PUT", &format!("/plugins/{name}"), "application/wasm", binary), "the host".into())
        }
        None => {
            let library = settings.library()?;
            (
                library.install(name, binary).map(|plugin| Plugin::from(&plugin.pin)),
                library.folder().display().to_string(),
            )
        }
    };
    flags.print(&installed.with_context(|| file.display().to_string())?, |Plugin { version, .. }, out| {
        writeln!(
            out,
            "installed {name} {} in {place}. A pipeline that has run takes it at an upgrade",
            printable(version)
        )
    })
}

fn list(settings: &Settings, flags: &ClientFlags) -> Result<()> {
    let all: Vec<Offered> = match flags.named_client(settings)? {
        Some(client) => client.call("GET", "/plugins", &())?,
        None => plugins::list(&settings.library()?),
    };
    flags.print(&all, |all, out| {
        let row = |Offered { reference, built_in, plugin, error }: &Offered| {
            let plugin = plugin.as_ref();
            let (version, state) = (plugin.map(|plugin| &plugin.version), plugin.map(|plugin| plugin.state_version));
            let hash = plugin.map(|plugin| format!("{:.8}", plugin.sha256));
            let note = error.as_deref().unwrap_or(if *built_in { "built in" } else { "" });
            [reference.clone(), or_dash(version), or_dash(state), or_dash(hash), note.to_owned()]
                .map(|cell| printable(&cell))
        };
        table(out, ["PLUGIN", "VERSION", "STATE", "SHA-256", ""], usize::MAX, all.iter().map(row))
    })
}

fn inspect(settings: &Settings, flags: &ClientFlags, which: &str) -> Result<()> {
    let inspected = if which.ends_with(".wasm") {
        let (name, binary) = read(Path::new(which))?;
        plugins::inspect(&*settings.library()?.compile(name, binary).with_context(|| which.to_owned())?)?
    } else {
        split_reference(which).context("expected NAME, NAME@VERSION, or a file that ends in .wasm")?;
        match flags.named_client(settings)? {
            Some(client) => client.call("GET", &format!("/plugins/{which}"), &())?,
            None => plugins::inspect(&*settings.library()?.find(which)?)?,
        }
    };
    flags.print(&inspected, |Inspected { plugin, migrates_from, config }, out| {
        writeln!(out, "{} {}, SHA-256 {}", plugin.name, printable(&plugin.version), plugin.sha256)?;
        let others: String = migrates_from.iter().map(|version| format!(", also reads {version}")).collect();
        writeln!(out, "state version {}{others}\n\nconfig:", plugin.state_version)?;
        describe_keys(out, config, 2)
    })
}

/// Writes each key of an object's schema, with what it takes and its documentation.
fn describe_keys(out: &mut dyn Write, schema: &Value, indent: usize) -> io::Result<()> {
    for (name, key) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let choices =
            key["enum"].as_array().map(|choices| Vec::from_iter(choices.iter().map(Value::to_string)).join(" | "));
        let default =
            Some(&key["default"]).filter(|default| !default.is_null()).map(|default| format!("default {default}"));
        let notes: Vec<_> = is_required.then(|| "required".into()).into_iter().chain(choices).chain(default).collect();
        let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
        writeln!(out, "{:indent$}{}", "", printable(&format!("{name}{notes}")))?;
        for line in key["description"].as_str().unwrap_or_default().lines() {
            writeln!(out, "{:indent$}    {}", "", printable(line))?;
        }
        describe_keys(out, key, indent + 4)?;
    }
    // The keys of a list's items, and of each alternative.
    let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    schema.get("items").into_iter().chain(alternatives).try_for_each(|inner| describe_keys(out, inner, indent))
}
